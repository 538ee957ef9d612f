// Charts over the thresholds: the tradeoff, the curve and the calibration.

function fScore({ tp, fp, fn, f1 }, beta) {
  return f1 === null ? null : ((1 + beta ** 2) * tp) / ((1 + beta ** 2) * tp + beta ** 2 * fn + fp);
}

/** For each limit that a threshold can meet: whether this row does, or null if that is unknown. */
function verdicts({ limits: { average_precision: _, ...limits }, beta }, row) {
  return Object.entries(limits).map(([metric, { lower = 0, upper = 1 }]) => {
    const value = (metric === "f_score" ? fScore(row, beta) : row[metric]) ?? null;
    return value === null ? null : lower <= value && value <= upper;
  });
}

/** Bounds on all predictions. Those with `per` say nothing of the totals, and those on decisions nothing of the scores. */
const wholeBounds = ({ bounds }) => bounds.filter((bound) => !bound.per && typeof bound.threshold === "number");

/** The stretches of thresholds that meet all of these bounds. Each stop holds from the one before it. */
function meetingRanges(bounds, stops) {
  const ranges = [];
  stops.forEach((row, i) => {
    const all = bounds.flatMap((bound) => verdicts(bound, row));
    if (!all.length || !all.every(Boolean)) return;
    const from = (stops[i - 1] ?? row).threshold;
    if (ranges.at(-1)?.[1] === from) ranges.at(-1)[1] = row.threshold;
    else ranges.push([from, row.threshold]);
  });
  return ranges;
}

/** A suggestion is for one episode's data, and would promise too much of any other. */
function suggestedThreshold(scene) {
  const { episode, choice, table, alerts } = scene;
  if (episode) {
    const isShown = !episode.segment && episode.class === table.class && episode.variant === table.variant;
    return isShown ? episode.suggested_threshold : null;
  }
  const advised = wholeBounds(scene).find((bound) => bound.window === choice.window && bound.suggestion);
  return advised && !alerts.length && advised.suggestion.threshold !== advised.threshold ? advised.suggestion.threshold : null;
}

const beforeLine = (xs, ys, name, shape) => (
  { x: xs, y: ys, mode: "lines", line: { color: faint(name, 0.6), width: 1.25, dash: "2px,3px", shape }, hoverinfo: "skip" }
);

function Tradeoff({ scene }) {
  const { stops, stopsBefore, stop, table, reasons, choose } = scene;
  const nearest = nearestOf(wholeBounds(scene).map((bound) => bound.threshold), stop.threshold);
  const bounds = wholeBounds(scene).filter((bound) => bound.threshold === nearest);
  const ranges = meetingRanges(bounds, stops);
  const xs = stops.map((row) => row.threshold);
  // Thresholds such as 0.001 beside scores near 1 would be squeezed against the axis.
  const crowded = Math.min(...xs) > 0 && table.thresholds.threshold[0] < Math.max(...xs) / 100;
  // Between few distinct scores, a slope would show ratios that no threshold gives.
  const steps = stops.length < 100;
  const figure = () => ({
    traces: [
      stopsBefore && PAIR.map((metric) => beforeLine(
        stopsBefore.map((row) => row.threshold), stopsBefore.map((row) => row[metric]), metric, steps ? "vh" : "linear",
      )),
      PAIR.map((metric) => banded(metric, xs, stops, steps)),
      PAIR.map((metric) => marker(stop.threshold, stop[metric], dot(metric, 11))),
    ],
    x: { title: "Threshold", type: crowded ? "log" : "linear", exponentformat: "e", hoverformat: "~g" },
    y: ratioAxis(),
    hovermode: "x unified",
    shapes: [
      ranges.map(([from, to]) => ({ ...stripe(from, to, faint("good", 0.13)), name: "meets" })),
      limitLines(bounds),
      { ...upright(stop.threshold, stroke("quiet")), layer: "between" },
    ],
  });
  const names = bounds.map((bound) => bound.name).join(", ");
  return html`
    <${Panel} title="By threshold" hint=${about(scene)}>
      <${Key} entries=${[...PAIR_KEY, stopsBefore && BEFORE_KEY, names && ["idle", "╌", "Bounds"], ranges.length && ["good", "▮", `Meets ${names}`]]} />
      <${Chart} id="tradeoff" figure=${figure} onPoint=${([point]) => choose({ threshold: point.x })} />
      <${Withheld} rows=${stops} reasons=${reasons} ignored="undefined" />
    <//>`;
}

/** Red is kept for what has paged someone. */
function operatingPoints(scene) {
  return wholeBounds(scene).flatMap((bound) => {
    const row = scene.stops.find((own) => own.threshold === bound.threshold);
    if (!row) return [];
    const alerted = scene.alerts.some((alert) => alert.bound === bound.name);
    return [{ bound, row, tone: verdicts(bound, row).includes(false) ? (alerted ? "bad" : "warn") : "good", alerted }];
  });
}

const bothRatios = ({ precision, recall }) => `Precision ${percent(precision)}, recall ${percent(recall)}`;

function Curve({ scene }) {
  const { stops, stopsBefore, stop, table, before, reasons, choose } = scene;
  const hover = (label, point) => present([literal(label), `Threshold ${decimal(point.threshold)}`, bothRatios(point)]).join("<br>");
  const isKnown = (row) => row && row.precision !== null && row.recall !== null;
  const place = (label, row, style) => isKnown(row) && { ...marker(row.recall, row.precision, style, hover(label, row)), customdata: [row.threshold] };
  const boxed = wholeBounds(scene).filter((bound) => bound.limits.precision || bound.limits.recall);
  const boxes = () => boxed.map(({ limits: { precision, recall } }) => ({
    type: "rect", layer: "below", fillcolor: faint("good", 0.11), line: { color: faint("good", 0.6), width: 1 },
    x0: recall?.lower ?? 0, x1: recall?.upper ?? 1, y0: precision?.lower ?? 0, y1: precision?.upper ?? 1,
  }));
  const points = operatingPoints(scene);
  const decided = table.decision && pick(table.decision.thresholds, 0);
  const chosen = scene.bounds.filter(({ at }) => at && at.threshold !== null).map(({ name, at }) => [name, stopAt(stops, at.threshold)]);
  const suggested = suggestedThreshold(scene) !== null && stopAt(stops, suggestedThreshold(scene));
  const figure = () => ({
    traces: [
      stopsBefore && beforeLine(stopsBefore.map((row) => row.recall), stopsBefore.map((row) => row.precision), "text"),
      {
        x: stops.map((row) => row.recall), y: stops.map((row) => row.precision), customdata: stops.map((row) => row.threshold),
        mode: "lines", line: stroke("text", 1.75), hoverinfo: "text", text: stops.map((row) => hover("", row)),
      },
      stops.filter((row) => row.configured).map((row) => place("", row, dot("quiet", 8))),
      stopsBefore && place("Before", stopAt(stopsBefore, stop.threshold), { color: colour("quiet"), size: 12, symbol: "square-open" }),
      place("Suggested", suggested, { ...dot("advice", 13), symbol: "diamond" }),
      points.map(({ bound, row, tone }) => place(bound.name, row, dot(tone, 13))),
      chosen.map(([name, row]) => place(name, row, { ...dot("good", 14), symbol: "triangle-up" })),
      isKnown(decided) && { ...marker(decided.recall, decided.precision, { ...dot("warn", 17), symbol: "star" }, `Decisions<br>${bothRatios(decided)}`), name: "decision" },
      marker(stop.recall, stop.precision, { symbol: "circle-open", size: 18, color: colour("text"), line: { width: 1.5 } }),
    ],
    x: ratioAxis("Recall"),
    y: ratioAxis("Precision"),
    hovermode: "closest",
    shapes: boxes(),
    annotations: present([
      boxes().map(({ x1, y1 }, i) => ({
        text: literal(boxed[i].name), x: x1, y: y1, yshift: -14 * i, xanchor: "right", yanchor: "top",
        showarrow: false, font: { color: colour("good"), size: 11 },
      })),
      !stops.some(isKnown) && { text: "The curve needs both ratios.", x: 0.5, y: 0.5, showarrow: false },
    ]),
  });
  const { value, reason } = table.average_precision;
  const earlier = before?.average_precision.value;
  return html`
    <${Panel} id="curve-panel" title="Precision against recall" hint=${about(scene)}>
      <${Key} entries=${[points.length && ["idle", "●", "Operating point"], suggested && ["advice", "◆", "Suggestion"],
        isKnown(decided) && ["warn", "★", "Decisions"], chosen.length && ["good", "▲", "Chosen for a goal"], ["plain", "○", "Slider"], stopsBefore && ["idle", "┄□", "Before"]]} />
      <${Chart} id="curve" figure=${figure} onPoint=${([point]) => point.customdata !== undefined && choose({ threshold: point.customdata })} />
      <p class="note">${reason ? `Average precision is withheld. ${reasons[reason]}`
        : `Average precision ${value.toFixed(3)}${earlier ? `, before ${earlier.toFixed(3)}` : ""}`}</p>
      ${decided && html`<p class="note">Decisions: ${bothRatios(decided).toLowerCase()}</p>`}
      ${points.filter(({ tone }) => tone === "warn").map(({ bound }) => html`
        <p class="note warn"><b class="toned">Outside ${bound.name}, without an alert.</b> ${scene.isDated
          ? "An alert needs more evidence than one ratio beyond a limit." : "Alerts need times."}</p>`)}
    <//>`;
}

const CALIBRATION_BINS = 10;

/** The mean score and the share of positives among the labelled, in equal stretches of the scores. `stricter` is the step to the next threshold. */
function calibrationOf({ curve }, [lowest, highest], stricter) {
  const bins = Array.from({ length: CALIBRATION_BINS }, () => ({ positives: 0, cases: 0, scores: 0 }));
  curve.threshold.forEach((score, i) => {
    const [positives, negatives] = [curve.tp, curve.fp].map((flagged) => flagged[i] - (flagged[i + stricter] ?? 0));
    const place = Math.floor((CALIBRATION_BINS * (score - lowest)) / (highest - lowest || 1) + 1e-9);
    const bin = bins[Math.min(Math.max(place, 0), CALIBRATION_BINS - 1)];
    bin.positives += positives;
    bin.cases += positives + negatives;
    bin.scores += score * (positives + negatives);
  });
  return bins.filter(({ cases }) => cases > 1e-9).map(({ positives, cases, scores }) => ({ x: scores / cases, y: positives / cases, cases }));
}

function Calibration({ scene }) {
  const { monitor, table, before, reasons } = scene;
  const [lowest, highest] = [Math.min(...table.curve.threshold), Math.max(...table.curve.threshold)];
  const areChances = lowest >= 0 && highest <= 1;
  const extent = areChances ? [0, 1] : [lowest, highest];
  const [y0, y1, stricter] = monitor.lower_is_positive ? [1, 0, -1] : [0, 1, 1];
  const reasonOf = (own) => own.curve.precision_withheld.find((why) => why && why !== "undefined");
  const points = calibrationOf(table, extent, stricter);
  const earlier = before && !reasonOf(before) && calibrationOf(before, extent, stricter);
  const most = Math.max(...points.map(({ cases }) => cases));
  const figure = () => ({
    traces: [
      earlier && beforeLine(earlier.map(({ x }) => x), earlier.map(({ y }) => y), "text"),
      {
        x: points.map(({ x }) => x), y: points.map(({ y }) => y), name: "calibration", mode: "lines+markers", line: stroke("text", 1.75),
        marker: { ...dot("text", points.map(({ cases }) => 7 + 11 * Math.sqrt(cases / most))), opacity: 1 }, cliponaxis: false, hoverinfo: "text",
        text: points.map(({ x, y, cases }) => `Scores near ${x.toPrecision(2)}<br>${percent(y)} of ${count(cases)} are positive`),
      },
    ],
    x: { title: "Score", range: areChances ? [-0.02, 1.02] : undefined },
    y: ratioAxis("Positive"),
    hovermode: "closest",
    shapes: [areChances && { type: "line", x0: 0, y0, x1: 1, y1, line: stroke("good"), layer: "below" }],
  });
  return html`
    <${Panel} id="calibration-panel" title="Calibration" hint=${about(scene)}>
      ${reasonOf(table) ? html`<p class="note">It is withheld. ${reasons[reasonOf(table)]}</p>` : html`
        <${Key} entries=${[["plain", "●", "Share of positives, sized by cases"], earlier && BEFORE_KEY, areChances && ["good", "━", "Calibrated"]]} />
        <${Chart} id="calibration" figure=${figure} />`}
    <//>`;
}
