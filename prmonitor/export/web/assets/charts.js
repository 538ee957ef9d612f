// The three charts. Each takes the scene that app.js puts together.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const faint = (name, alpha) => {
  const hex = colour(name);
  return `rgba(${[1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16))},${alpha})`;
};
const key = (tone, symbol, text) => h(`span.${tone}`, h("b", symbol), text);
const pairKey = () => PAIR.map((metric) => key(metric, "━", capital(metric)));
const stroke = (name, width = 1, dash = "solid") => ({ color: colour(name), width, dash });
const RATIO_AXIS = { range: [-0.02, 1.03], tickformat: ".0%" };

/** Plotly reads tags and entities in its labels. */
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function draw(id, traces, { x, y, ...layout }) {
  const axis = { gridcolor: faint("line", 0.7), zeroline: false, fixedrange: true, automargin: true, ticklabelstandoff: 4 };
  const titled = ({ title, ...rest }) => ({ ...axis, ...rest, title: { text: title, standoff: 6, font: { size: 12 } } });
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: colour("quiet") };
  Plotly.react(id, present(traces), {
    margin: { l: 44, r: 10, t: 10, b: 28 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    font,
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { ...font, color: colour("text") } },
    xaxis: titled(x),
    yaxis: titled(y),
    ...layout,
  }, { displayModeBar: false, responsive: true });
}

/**
 * A ratio's line over its 95% band. Each unbroken stretch has its own band, so gaps stay gaps.
 * With `steps`, each value holds from the previous x on.
 */
function banded(metric, xs, rows, steps = false) {
  const stretches = [[]];
  rows.forEach((row, i) => (row[metric] === null ? stretches.push([]) : stretches.at(-1).push(i)));
  const bands = stretches.filter((stretch) => stretch.length > 1).map((stretch) => {
    const edge = (side) => stretch.flatMap((i, k) => (
      (steps && k ? [i - 1, i] : [i]).map((at) => [xs[at], rows[i][`${metric}_${side}`]])
    ));
    const outline = [...edge("lower"), ...edge("upper").reverse()];
    return {
      x: outline.map(([x]) => x), y: outline.map(([, y]) => y),
      mode: "none", fill: "toself", fillcolor: faint(metric, 0.13), hoverinfo: "skip",
    };
  });
  const alone = new Set(stretches.filter((stretch) => stretch.length === 1).flat());
  return [bands, {
    x: xs, y: rows.map((row) => row[metric]), name: capital(metric),
    line: { ...stroke(metric, 2), shape: steps ? "vh" : "linear" },
    mode: alone.size ? "lines+markers" : "lines",
    marker: { size: rows.map((_, i) => (alone.has(i) ? 5 : 0)), opacity: 1, line: { width: 0 } },
    hovertemplate: `${capital(metric)} %{y:.1%}<extra></extra>`,
  }];
}

function limitLines(bounds) {
  return bounds.flatMap((bound) => PAIR.flatMap((metric) => Object.values(bound.limits[metric] ?? {}).map((y) => (
    { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: stroke(metric, 1, "4px,4px") }
  ))));
}

const upright = (x, line) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line });
const stripe = (x0, x1, fillcolor) => (
  { type: "rect", yref: "paper", x0, x1, y0: 0, y1: 1, fillcolor, line: { width: 0 }, layer: "below" }
);
const marker = (x, y, style, hover) => (
  { x: [x], y: [y], mode: "markers", marker: style, cliponaxis: false, hoverinfo: hover ? "text" : "skip", text: hover }
);
const dot = (name, size) => ({ color: colour(name), size, line: { color: colour("card"), width: 2 } });

function drawTradeoff({ stops, stop, bounds, table, firing }) {
  const xs = stops.map((row) => row.threshold);
  // Thresholds such as 0.001 beside scores near 1 would be squeezed against the axis.
  const crowded = xs[0] > 0 && table.thresholds.threshold[0] < xs.at(-1) / 100;
  const limits = limitLines(bounds);
  const feasible = bounds.filter((bound) => bound.feasible);
  fill("tradeoff-key", pairKey(), limits.length && key("idle", "╌", "Bounds"),
    feasible.length && key("good", "▮", feasible.some(firing) ? "Meets them now" : "Meets them"));
  draw("tradeoff", [
    // Between few distinct scores, a slope would show ratios that no threshold gives.
    PAIR.map((metric) => banded(metric, xs, stops, stops.length < 100)),
    PAIR.map((metric) => marker(stop.threshold, stop[metric], dot(metric, 11))),
  ], {
    x: { title: "Threshold", type: crowded ? "log" : "linear", exponentformat: "e", hoverformat: "~g" },
    y: RATIO_AXIS,
    hovermode: "x unified",
    shapes: [
      ...feasible.map((bound) => stripe(...bound.feasible, faint("good", 0.13))),
      ...limits,
      { ...upright(stop.threshold, stroke("quiet")), layer: "between" },
    ],
  });
}

function drawCurve({ stops, stop, bounds, firing }) {
  const hover = (label, point) => [literal(label), `Threshold ${decimal(point.threshold)}`,
    `Precision ${percent(point.precision)}, recall ${percent(point.recall)}`].filter(Boolean).join("<br>");
  const place = (label, point, style) => (
    point && point.precision !== null && point.recall !== null
    && marker(point.recall, point.precision, style, hover(label, point))
  );
  const boxed = bounds.filter((bound) => bound.limits.precision || bound.limits.recall);
  const boxes = boxed.map(({ limits: { precision, recall } }) => ({
    type: "rect", layer: "below", fillcolor: faint("good", 0.11), line: { color: faint("good", 0.6), width: 1 },
    x0: recall?.lower ?? 0, x1: recall?.upper ?? 1, y0: precision?.lower ?? 0, y1: precision?.upper ?? 1,
  }));
  const running = stops.filter((row) => row.configured);
  const suggested = present(bounds.map((b) => place(`Suggested for ${b.name}`, b.suggestion, { ...dot("advice", 13), symbol: "diamond" })));
  const baselines = present(bounds.map((b) => place(`Baseline of ${b.name}`, b.baseline, { color: colour("quiet"), size: 21, symbol: "square-open" })));
  const operating = present(bounds.map((bound) => {
    const point = running.find((row) => row.threshold === bound.threshold);
    const broken = firing(bound) || PAIR.some((metric) => point && outside(bound, metric, point[metric]));
    return place(bound.name, point, dot(broken ? "bad" : "good", 13));
  }));
  fill("curve-key", boxes.length && key("good", "▮", "Bounds"), operating.length && key("idle", "●", "Operating point"),
    suggested.length && key("advice", "◆", "Suggestion"), baselines.length && key("idle", "□", "Baseline"),
    key("plain", "○", "Slider"));
  draw("curve", [
    {
      x: stops.map((row) => row.recall), y: stops.map((row) => row.precision), customdata: stops.map((row) => row.threshold),
      mode: "lines", line: stroke("text", 1.75), hoverinfo: "text", text: stops.map((row) => hover("", row)),
    },
    running.map((row) => place("", row, dot("quiet", 8))),
    baselines, suggested, operating,
    marker(stop.recall, stop.precision, { symbol: "circle-open", size: 18, color: colour("text"), line: { width: 1.5 } }),
  ], {
    x: { ...RATIO_AXIS, title: "Recall" },
    y: { ...RATIO_AXIS, title: "Precision" },
    hovermode: "closest",
    shapes: boxes,
    annotations: present([
      boxed.map((bound, i) => ({
        text: literal(bound.name), x: boxes[i].x1, y: boxes[i].y1, yshift: -14 * i, xanchor: "right", yanchor: "top",
        showarrow: false, font: { color: colour("good"), size: 11 },
      })),
      stops.every((row) => row.precision === null || row.recall === null)
        && { text: "The curve needs both ratios.", x: 0.5, y: 0.5, showarrow: false },
    ]),
  });
}

/** When any of the alerts fired between two times. Overlaps are merged, or they would darken. */
function firingSpans(alerts, start, end) {
  const spans = [];
  const episodes = alerts.map((alert) => [Math.max(new Date(alert.fired_at), start), Math.min(new Date(alert.resolved_at ?? end), end)]);
  for (const [from, to] of episodes.filter(([a, b]) => a < b).sort(([a], [b]) => a - b)) {
    if (from <= spans.at(-1)?.[1]) spans.at(-1)[1] = Math.max(to, spans.at(-1)[1]);
    else spans.push([from, to]);
  }
  return spans;
}

function drawHistory({ monitor, table, bounds, nearest }) {
  const { history } = table;
  const threshold = table.thresholds.threshold[nearest];
  const xs = history.start.map((iso) => new Date(iso));
  const rows = xs.map((_, i) => pick(history, i, nearest));
  // The bucket in progress starts with a case or two, which would look like a crash each time.
  if (live && rows.slice(0, -1).some((row) => row.flagged !== null)) rows.pop();
  const limits = limitLines(bounds.filter((bound) => bound.threshold === threshold));
  const alerts = monitor.alerts.filter((alert) => alert.fired_at && alert.bound && alert.class === table.class);
  const episodes = firingSpans(alerts, xs[0], xs.at(-1));
  const settled = Math.max(new Date(monitor.settled_until), xs[0]);
  const due = table.view === "live" && settled < xs.at(-1) && stripe(new Date(settled), xs.at(-1), faint("quiet", 0.1));
  fill("history-title", "History ", h("span.quiet", joined(`at threshold ${decimal(threshold)}`,
    `each point is ${duration(xs[0], xs[1])} of predictions`)));
  fill("history-key", pairKey(), limits.length && key("idle", "╌", "Bounds"), episodes.length && key("bad", "▮", "Alert firing"),
    due && key("idle", "▮", "Labels still due"));
  draw("history", PAIR.map((metric) => banded(metric, xs, rows)), {
    x: { type: "date", range: [xs[0], xs.at(-1)] },
    y: RATIO_AXIS,
    hovermode: "x unified",
    shapes: present([due, episodes.map(([from, to]) => stripe(new Date(from), new Date(to), faint("bad", 0.09))), limits]),
  });
}
