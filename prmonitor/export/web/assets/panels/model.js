// Panels about the model: the confusion matrix, segments and classes.

const Figure = ({ metric, value, children }) => html`
  <span class=${metric}><span class="quiet">${capital(metric)}</span><span class="figure">${percent(value)}</span>${children}</span>`;

/** Both ratios of a row, with their intervals and what they were before. */
const Figures = ({ row, earlier }) => html`
  <div class="figures">${PAIR.map((metric) => html`
    <${Figure} metric=${metric} value=${row[metric]}>
      <span class="quiet whole">${row[metric] === null ? "withheld" : `${percent(row[`${metric}_lower`])} to ${percent(row[`${metric}_upper`])}`}</span>
      ${earlier && html`<span class="quiet whole">before ${percent(earlier[metric])}</span>`}
    <//>`)}
  </div>`;

/** One line for each reason that leaves a ratio out of these rows. */
function Withheld({ rows, reasons, ignored }) {
  const partly = (metric) => (rows.some((row) => row[metric] !== null) ? " in places" : "");
  return PAIR.flatMap((metric) => [...new Set(rows.map((row) => row[`${metric}_withheld`]))]
    .filter((reason) => reason && reason !== ignored)
    .map((reason) => html`<p class="note">${capital(metric)} is withheld${partly(metric)}. ${reasons[reason]}</p>`));
}

function Matrix({ scene }) {
  const { monitor, table, before, stops, stopsBefore, stop, choice, reasons, choose, adjust } = scene;
  const suggested = suggestedThreshold(scene);
  const options = table.thresholds.threshold.map((t) => [t, decimal(t)]);
  if (suggested !== null) options.push([suggested, `◆ ${decimal(suggested)}`, "Suggested"]);
  const earlier = stopsBefore && stopAt(stopsBefore, stop.threshold);
  const cell = (name, tone, label) => html`
    <td id=${name} class=${tone}>
      <b>${count(stop[name])}</b><span class="quiet">${label}</span>
      ${earlier && html`<span class="quiet">before <span class="whole">${count(earlier[name])}</span></span>`}
    </td>`;
  const estimates = monitor.estimates.filter((estimate) => (
    table.view === "live" && estimate.window === table.window && estimate.class === table.class
      && estimate.variant === (table.variant ?? "") && estimate.threshold === stop.threshold
  ));
  const title = html`<label for="slider">At threshold</label> <output id="threshold" for="slider">${decimal(stop.threshold)}</output>`;
  return html`
    <${Panel} id="matrix" title=${title} hint=${about(scene, choice.segment && "all values")}>
      <input id="slider" type="range" min="0" max=${stops.length - 1} value=${stops.indexOf(stop)} aria-valuetext=${decimal(stop.threshold)}
        dir=${monitor.lower_is_positive ? "rtl" : "ltr"} onInput=${({ target }) => adjust({ threshold: stops[target.valueAsNumber].threshold })} />
      <${Chips} options=${options} chosen=${stop.threshold} onChoose=${(threshold) => choose({ threshold })} />
      <${Figures} row=${stop} earlier=${earlier} />
      <div class="scroll"><table class="matrix">
        <tr><th /><th>Flagged</th><th>Not flagged</th></tr>
        <tr><th>Positive</th>${cell("tp", "good", "true positives")}${cell("fn", "recall", "false negatives")}</tr>
        <tr><th>Negative</th>${cell("fp", "precision", "false positives")}${cell("tn", "idle", "true negatives")}</tr>
      </table></div>
      <p class="note">${joined(stop.f1 !== null && `F1 ${percent(stop.f1)}`, `${percent(stop.flagged)} flagged`, "95% intervals")}</p>
      ${before && html`<p class="note">Before: <${Period} table=${before} monitor=${monitor} /></p>`}
      <${Withheld} rows=${[stop]} reasons=${reasons} />
      ${estimates.map(({ metric, value, error }) => html`
        <p class="note">
          Estimated ${metric}, from scores alone: ${percent(value)}${error !== null && `, lately off by ${(100 * error).toFixed(1)} points`}
        </p>`)}
    <//>`;
}

/** Only if the whole interval is out of bounds. */
const isBroken = (metric, row, bounds) => row[metric] !== null && bounds.some(({ limits: { [metric]: limit } }) => (
  row[`${metric}_upper`] < limit?.lower || row[`${metric}_lower`] > limit?.upper
));

/** A ratio with its interval. */
function Measure({ metric, row, earlier, reasons, bounds = [] }) {
  const reason = row[`${metric}_withheld`];
  if (reason) return html`<span class="measure quiet" title=${reasons[reason]}><span>–</span></span>`;
  const [lower, upper] = [row[`${metric}_lower`], row[`${metric}_upper`]];
  const broken = isBroken(metric, row, bounds);
  return html`
    <span class="measure ${broken ? "bad" : metric}" title="95% interval: ${percent(lower)} to ${percent(upper)}">
      <span class=${broken ? "toned" : ""}>${percent(row[metric])}</span>
      <span class="track"><${Bar} kind="range" from=${lower} to=${upper} /><${Bar} kind="point" from=${row[metric]} to=${row[metric]} /></span>
      ${earlier !== undefined && html`<span class="quiet was">${earlier && `was ${percent(earlier[metric])}`}</span>`}
    </span>`;
}

const BREAKDOWN = ["Precision", "Recall", "TP#", "FP#", "FN#"];
const breakdownRow = (name, row, more) => [
  name, ...PAIR.map((metric) => html`<${Measure} metric=${metric} row=${row} ...${more} />`), ...[row.tp, row.fp, row.fn].map(count),
];

const segmentRows = (table, field, column) => table?.segments[field]?.value.map((_, i) => pick(table.segments[field], i, column)) ?? [];
const segmentBounds = ({ bounds, threshold }, field) => bounds.filter((bound) => bound.per === field && bound.threshold === threshold);

function Segment({ scene, field }) {
  const { table, before, column, threshold, alerts, episode, choice, reasons, choose } = scene;
  const bounds = segmentBounds(scene, field);
  const earlier = new Map(segmentRows(before, field, column).map((row) => [row.value, row]));
  const alertOf = (row) => alerts.find((alert) => alert.segment === field && alert.segment_value === row.value);
  const blamed = episode && PAIR.find((metric) => episode.alert.toLowerCase().includes(metric));
  // Worst first, by coarse steps only: a fine order would reshuffle under the reader at every refresh.
  const rank = (row) => [
    alertOf(row) ? alerts.indexOf(alertOf(row)) : alerts.length,
    Number(!PAIR.some((metric) => isBroken(metric, row, bounds))),
    blamed ? Math.round(20 * (row[`${blamed}_upper`] ?? 1)) : 0,
    Number(row.value.startsWith("__")),
  ];
  const rows = segmentRows(table, field, column).map((row) => ({ ...row, rank: rank(row) })).sort((a, b) => (
    a.rank.map((x, i) => x - b.rank[i]).find(Boolean) ?? a.value.localeCompare(b.value, "en", { numeric: true })
  ));
  const name = (row, alert = alertOf(row)) => html`
    <button class="link" onClick=${() => choose({ segment: field, value: row.value })}>${row.value}</button>
    ${alert && html` <${Pill} tone=${toneOf(alert.severity)} title=${alert.summary}>${alert.firing && scene.isLive ? "firing" : "fired"}<//>`}`;
  return html`
    <${Panel} title="By ${field}" hint=${about(scene, `at threshold ${decimal(threshold)}`)}>
      <${List} headings=${["Value", ...BREAKDOWN]} stacked
        chosen=${rows.findIndex((row) => choice.segment === field && row.value === choice.value)}
        rows=${rows.map((row) => breakdownRow(name(row), row, { reasons, bounds, earlier: before ? earlier.get(row.value) ?? null : undefined }))} />
      <${Withheld} rows=${rows} reasons=${reasons} />
    <//>`;
}

const Segments = ({ scene }) => Object.keys(scene.table.segments).map((field) => html`<${Segment} scene=${scene} field=${field} />`);

function Classes({ scene }) {
  const { table, before, reasons } = scene;
  if (!table.top_class) return null;
  const { macro, micro, ...columns } = table.top_class;
  const rows = columns.class.map((_, i) => pick(columns, i));
  const average = (name, ratios) => [
    html`<b>${name} average</b>`, ...PAIR.map((metric) => html`<b class="measure"><span>${percent(ratios[metric].value)}</span></b>`),
  ];
  return html`
    <${Panel} title="By class" hint=${about(scene, "when the highest score decides")}>
      <${List} headings=${["Class", ...BREAKDOWN]} stacked rows=${[
        ...rows.map((row, i) => breakdownRow(row.class, row, { reasons, earlier: before ? pick(before.top_class, i) : undefined })),
        average("Macro", macro), average("Micro", micro),
      ]} />
      <${Withheld} rows=${rows} reasons=${reasons} />
    <//>`;
}
