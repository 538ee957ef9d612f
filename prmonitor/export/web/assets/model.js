// Panels about the model: the confusion matrix, segments and classes.

function outside(bound, metric, value) {
  const { lower = 0, upper = 1 } = bound.limits[metric] ?? {};
  return value !== null && (value < lower || value > upper);
}

function figure(metric, value, below) {
  return h(`span.${metric}`, h("span.quiet", capital(metric)), h("span.figure", percent(value)), h("span.quiet", below));
}

/** One line for each reason that leaves a ratio out of these rows. */
function withheldNotes(rows, reasons, ignored) {
  const partly = (metric) => (rows.some((row) => row[metric] !== null) ? " in places" : "");
  return PAIR.flatMap((metric) => [...new Set(rows.map((row) => row[`${metric}_withheld`]))]
    .filter((reason) => reason && reason !== ignored)
    .map((reason) => h("p.note", `${capital(metric)} is withheld${partly(metric)}. ${reasons[reason]}`)));
}

function showStop({ monitor, table, stops, stop, bounds, reasons }) {
  const slider = byId("slider");
  slider.max = stops.length - 1;
  slider.value = stops.indexOf(stop);
  slider.setAttribute("aria-valuetext", decimal(stop.threshold));
  fill("threshold", decimal(stop.threshold));
  const suggestions = new Set(bounds.filter((bound) => bound.suggestion).map((bound) => bound.suggestion.threshold));
  fill("stops", table.thresholds.threshold.map((t) => chip("threshold", t, stop.threshold, decimal(t))),
    [...suggestions].map((t) => chip("threshold", t, stop.threshold, `◆ ${decimal(t)}`, "Suggested")));
  const cell = (name, tone, label) => h(`td.${tone}`, { id: name }, h("b", count(stop[name])), h("span.quiet", label));
  const interval = (m) => (stop[m] === null ? "withheld" : `${percent(stop[`${m}_lower`])} to ${percent(stop[`${m}_upper`])}`);
  const estimates = table.view !== "live" ? [] : monitor.estimates.filter((estimate) => (
    estimate.window === table.window && estimate.class === table.class && estimate.threshold === stop.threshold
  ));
  fill("matrix",
    h("div.figures", PAIR.map((metric) => figure(metric, stop[metric], interval(metric)))),
    h("table.matrix",
      h("tr", h("th"), h("th", "Flagged"), h("th", "Not flagged")),
      h("tr", h("th", "Positive"), cell("tp", "good", "true positives"), cell("fn", "recall", "false negatives")),
      h("tr", h("th", "Negative"), cell("fp", "precision", "false positives"), cell("tn", "idle", "true negatives"))),
    h("p.note", joined(stop.f1 !== null && `F1 ${percent(stop.f1)}`, `${percent(stop.flagged)} flagged`, "95% intervals")),
    withheldNotes([stop], reasons),
    estimates.map(({ metric, value, error }) => h("p.note",
      `Estimated ${metric}, from scores alone: ${percent(value)}`,
      error !== null && `, lately off by ${(100 * error).toFixed(1)} points`)));
}

function showChartNotes({ table, stops, reasons, bounds, firing }) {
  const { value, reason } = table.average_precision;
  const advised = bounds.filter((bound) => bound.feasible || bound.suggestion);
  const elsewhere = advised.find((bound) => bound.window !== table.window);
  const basis = advised.some(firing) ? "the data since the fault began" : elsewhere && `the latest ${elsewhere.window}`;
  fill("tradeoff-note", withheldNotes(stops, reasons, "undefined"),
    basis && h("p", `Unlike the curves, the green range and the suggestion rest on ${basis}.`));
  fill("curve-note", reason ? `Average precision is withheld. ${reasons[reason]}` : `Average precision ${value.toFixed(3)}`);
}

/** A ratio with its interval. It is red only if the whole interval is out of bounds. */
function measure(metric, row, reasons, bounds = []) {
  const reason = row[`${metric}_withheld`];
  if (reason) return h("span.measure.quiet", { title: reasons[reason] }, h("span", "–"));
  const [lower, upper] = [row[`${metric}_lower`], row[`${metric}_upper`]];
  const broken = bounds.some(({ limits: { [metric]: limit } }) => upper < limit?.lower || lower > limit?.upper);
  return h(`span.measure.${broken ? "bad" : metric}`, { title: `95% interval: ${percent(lower)} to ${percent(upper)}` },
    h(broken ? "b.toned" : "span", percent(row[metric])),
    h("span.track", span("i.range", lower, upper), h("i.point", { style: `left:${100 * row[metric]}%` })));
}

const BREAKDOWN = ["Precision", "Recall", "TP#", "FP#", "FN#"];
const breakdownRow = (name, row, reasons, bounds) => [
  name, ...PAIR.map((metric) => measure(metric, row, reasons, bounds)), ...[row.tp, row.fp, row.fn].map(count),
];

function segmentPanel(field, columns, { table, nearest, bounds, reasons }) {
  const threshold = table.thresholds.threshold[nearest];
  const applying = bounds.filter((bound) => bound.threshold === threshold);
  const rows = columns.value.map((_, i) => pick(columns, i, nearest));
  // By name: an order by value would reshuffle under the reader at every refresh.
  const special = (row) => row.value.startsWith("__");
  rows.sort((a, b) => special(a) - special(b) || a.value.localeCompare(b.value, "en", { numeric: true }));
  return panel(`By ${field}`, `at threshold ${decimal(threshold)}`,
    list(["Value", ...BREAKDOWN], rows.map((row) => breakdownRow(row.value, row, reasons, applying))),
    withheldNotes(rows, reasons));
}

function classPanel({ macro, micro, ...columns }, { reasons }) {
  const rows = columns.class.map((_, i) => pick(columns, i));
  const average = (name, readings) => [
    h("b", `${name} average`), ...PAIR.map((m) => h("b.measure", h("span", percent(readings[m].value)))), "", "", "",
  ];
  return panel("By class", "when the highest score decides",
    list(["Class", ...BREAKDOWN], [
      ...rows.map((row) => breakdownRow(row.class, row, reasons)), average("Macro", macro), average("Micro", micro),
    ]),
    withheldNotes(rows, reasons));
}

function showBreakdown(scene) {
  const { top_class: top, segments } = scene.table;
  fill("breakdown", top && classPanel(top, scene),
    Object.entries(segments).map(([field, columns]) => segmentPanel(field, columns, scene)));
}
