// Keeps the selection in the address, fetches what it needs, and puts the panels together.

const REFRESH_MS = 3000;
const TIMEOUT_MS = 15000;
const PLACE = ["window", "view", "class"];
const live = !byId("data");
let data = live ? null : JSON.parse(byId("data").textContent);
let wanted = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let timer;
let requests = 0;

/** What the reader chose, as far as it exists; the rest follows the monitor's headline. */
function selection() {
  const monitor = data.monitors.find(({ name }) => name === wanted.monitor)
    ?? data.monitors.find(({ state }) => state === "firing") ?? data.monitors[0];
  const options = { window: monitor.windows, view: live ? ["live", "settled"] : ["settled"], class: monitor.classes };
  const place = Object.fromEntries(PLACE.map((name) => (
    [name, options[name].includes(wanted[name]) ? wanted[name] : monitor.headline[name]]
  )));
  const table = monitor.tables.find((candidate) => PLACE.every((name) => candidate[name] === place[name]));
  // An alert elsewhere must not take the page away from what is being read.
  wanted.monitor = monitor.name;
  return { monitor, options, place, table };
}

/** The slider's stops: the fine curve, and the configured thresholds with their own counts. */
function stopsOf({ curve, thresholds }) {
  const rows = (columns, configured) => columns.threshold.map((t, i) => [t, { ...pick(columns, i), configured }]);
  return [...new Map([...rows(curve, false), ...rows(thresholds, true)]).values()].sort((a, b) => a.threshold - b.threshold);
}

function sceneOf(monitor, table) {
  const stops = stopsOf(table);
  const own = monitor.bounds.filter((bound) => bound.class === table.class)
    // To stay where one is, is no suggestion worth a mark.
    .map((bound) => (bound.suggestion?.threshold === bound.threshold ? { ...bound, suggestion: null } : bound));
  const inWindow = own.filter((bound) => bound.window === table.window);
  const bounds = inWindow.length ? inWindow : own;
  const configured = table.thresholds.threshold;
  const usual = [monitor.headline.threshold, bounds[0]?.threshold, configured[0]].find((t) => configured.includes(t));
  const asked = Number.isFinite(parseFloat(wanted.threshold)) ? parseFloat(wanted.threshold) : usual;
  // Stops come and go with the scores in the window, so the one asked for may be gone.
  const stop = stops.find((row) => row.threshold >= asked) ?? stops.at(-1);
  const distances = configured.map((t) => Math.abs(t - stop.threshold));
  const nearest = distances.indexOf(Math.min(...distances));
  const firing = (bound) => monitor.alerts.some((a) => a.firing && a.bound === bound.name && a.class === bound.class);
  return { monitor, table, stops, stop, bounds, nearest, firing, reasons: data.reasons };
}

function showControls({ monitor, options, place, table }) {
  const hints = {
    live: "Ends now, with the labels seen so far",
    settled: `Ends ${monitor.wait} ago, when labels are no longer awaited`,
  };
  const choice = (name, control) => options[name].length > 1 && h("div.choice", h("span.quiet", capital(name)), control);
  const chips = (name) => h("div.chips", options[name].map((value) => chip(name, value, place[name], value, hints[value])));
  const classes = options.class.map((name) => h("option", { value: name, selected: name === place.class ? "" : undefined }, name));
  fill("controls",
    h("div", h("h2", monitor.name), h("p.quiet", joined(
      `${count(table.predictions)} predictions`,
      table.label_coverage !== null && `${percent(table.label_coverage)} labelled`,
      `labels may take ${monitor.wait}`,
      monitor.missing === "negative" && "no label means negative",
    ))),
    choice("class", h("select", { "aria-label": "Class" }, classes)),
    choice("window", chips("window")),
    choice("view", chips("view")));
}

function showModel(monitor, table) {
  byId("model").hidden = !table.predictions;
  if (!table.predictions) return;
  const scene = sceneOf(monitor, table);
  showStop(scene);
  showChartNotes(scene);
  showBreakdown(scene);
  drawTradeoff(scene);
  drawCurve(scene);
  byId("history-panel").hidden = !(table.history?.start.length > 1);
  if (!byId("history-panel").hidden) drawHistory(scene);
  for (const id of ["tradeoff", "curve"]) {
    byId(id).removeAllListeners("plotly_click");
    byId(id).on("plotly_click", ({ points: [point] }) => {
      const threshold = id === "tradeoff" ? point.x : point.customdata;
      if (threshold !== undefined) choose("threshold", threshold);
    });
  }
}

function show() {
  const chosen = selection();
  const { monitor, table } = chosen;
  fill("monitors", data.monitors.map((each) => monitorCard(each, monitor.name, live)));
  if (!table) return;
  byId("detail").hidden = false;
  showControls(chosen);
  fill("notices", notices(monitor, table, live));
  showAlerts(monitor, live ? data.now : monitor.clock);
  showEvents(monitor, live ? data.now : null);
  showModel(monitor, table);
}

async function load(query) {
  // Built from the origin, because fetch refuses an address that has a password in it.
  const url = new URL(`api/v1/monitors?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}: ${(await response.text()).slice(0, 200)}`);
  return response.json();
}

/** Asks for the one table on screen, so that an open page costs the daemon little. */
async function refresh() {
  clearTimeout(timer);
  const request = ++requests;
  const before = data && selection();
  const query = before ? { monitor: before.monitor.name, ...before.place } : { monitor: "" };
  const answer = await load(query).catch((error) => error);
  if (request !== requests) return;
  const failed = answer instanceof Error;
  document.body.classList.toggle("stale", failed);
  let delay = REFRESH_MS;
  if (failed) {
    fill("banners", callout("bad", "The daemon does not answer.", `${data ? "What is shown is out of date. " : ""}${answer.message}`));
  } else {
    data = answer;
    const after = selection();
    if (JSON.stringify({ monitor: after.monitor.name, ...after.place }) !== JSON.stringify(query)) delay = 0;
    fill("banners", daemonBanners(data));
    fill("updated", `Updated ${instant(data.now)}`);
    document.title = data.monitors.some(({ state }) => state === "firing") ? "Firing · prmonitor" : "prmonitor";
  }
  if (!document.hidden || !delay) timer = setTimeout(refresh, delay);
  if (!failed) show();
}

function choose(name, value) {
  if (name === "monitor") wanted = {};
  if (name === "class") delete wanted.threshold;
  wanted[name] = value;
  show();
  if (live && name !== "threshold") refresh();
  remember();
}

let remembering;
function remember() {
  // Browsers limit how often the address may change, and a dragged slider is faster.
  clearTimeout(remembering);
  remembering = setTimeout(() => history.replaceState(null, "", `#${new URLSearchParams(wanted)}`), 200);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-key]");
  if (button) choose(button.dataset.key, button.dataset.value);
});
byId("controls").addEventListener("change", ({ target }) => choose("class", target.value));
byId("slider").addEventListener("input", ({ target }) => {
  const { table } = selection();
  if (table) choose("threshold", stopsOf(table)[target.valueAsNumber].threshold);
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => data && show());
byId("links").hidden = !live;
if (live) {
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refresh();
} else {
  show();
}
