// From what the reader asked for to what is shown. A view is loaded whole, so its parts agree.

const DAY_MS = 86400000;
/** How far back the history chart can be told to reach. By default it surrounds the period. */
const RANGES = { "1d": DAY_MS, "7d": 7 * DAY_MS, "30d": 30 * DAY_MS, all: Infinity };
/** Buckets that make an episode so much longer change its figures. */
const WIDER = 1.1;
const NO_PERIOD = { window: null, view: null, episode: null, from: null, to: null };

const known = (value, options, otherwise) => (options.includes(value) ? value : otherwise);
const boundOf = (monitor, episode) => monitor.bounds.find((b) => b.name === episode.bound && b.class === episode.class);

/** The period that was asked for, as the address says it. Without one, the worst firing alert's. */
function periodOf(wanted, monitor, isLive, misses) {
  const hasHistory = Boolean(monitor.history_from);
  const named = monitor.episodes.find(({ id }) => id === wanted.episode);
  if (named) return { episode: named.id };
  if (wanted.episode) misses.push(["That alert is not known.", "It may be older than the history, or from before a reset."]);
  if (wanted.from || wanted.to) {
    const [from, to] = [ms(wanted.from ?? monitor.history_from), ms(wanted.to ?? Math.max(ms(monitor.end), ms(wanted.from)) + 1)];
    if (hasHistory && from >= 0 && from < to) return { from: iso(from), to: wanted.to && iso(to) };
    misses.push(["That period cannot be shown.", hasHistory ? "It needs two ISO 8601 times, in order." : "There is no history."]);
  }
  const worst = isLive && !wanted.window && !misses.length && monitor.episodes.find(({ firing, bound }) => firing && bound);
  if (worst) return { episode: worst.id };
  return isLive ? { window: known(wanted.window, monitor.windows, monitor.headline.window) } : {};
}

/** Every part of the address, with those that were left out or do not exist filled in. */
function choiceOf(wanted, monitor, isLive, misses) {
  const period = periodOf(wanted, monitor, isLive, misses);
  const episode = monitor.episodes.find(({ id }) => id === period.episode);
  const start = episode?.from ?? period.from;
  // Where negatives are assumed, only the settled part has a precision. Recall shows sooner.
  const needsLatest = episode?.firing && episode.alert !== "PrecisionLow";
  const settles = monitor.missing === "negative" && ms(start) < ms(monitor.settled_until) && !needsLatest;
  const viewOfPeriod = settles ? "settled" : "live";
  const view = start ? viewOfPeriod : monitor.headline.view;
  // An episode opens with its own class and segment value, unless the address goes on to say more.
  const split = "threshold" in wanted || wanted.segment ? wanted : { segment: episode?.segment, value: episode?.segment_value };
  return {
    monitor: monitor.name,
    ...period,
    view: isLive ? known(wanted.view, ["live", "settled"], view) : null,
    class: known(wanted.class, monitor.classes, known(episode?.class, monitor.classes, monitor.headline.class)),
    variant: wanted.variant ?? episode?.variant,
    ...(monitor.segments.includes(split.segment) && split.value ? { segment: split.segment, value: split.value } : {}),
    range: isLive ? known(wanted.range, Object.keys(RANGES), null) : null,
  };
}

const endOf = (period, monitor) => Math.min(ms(period.to ?? monitor.end), ms(monitor.end));
const lengthOf = (period, monitor) => endOf(period, monitor) - ms(period.from);

/** Healthy minutes on either side would water an episode down, so it keeps to the buckets within it, if it has any. */
async function narrowed(ask, monitor, table, episode, query) {
  const { start, end } = table.history;
  const within = start.map((_, i) => i).filter((i) => ms(start[i]) >= ms(episode.from) && (!episode.to || ms(end[i]) <= ms(episode.to)));
  const isWider = lengthOf(table, monitor) > WIDER * lengthOf(episode, monitor);
  if (!isWider || !within.length) return table;
  return (await ask("tables", { ...query, from: start[within[0]], to: end[within.at(-1)] })).tables[0] ?? table;
}

/** The same length of time up to `start`, if the history has any of it. */
async function tableBefore(ask, monitor, table, start, query) {
  const from = iso(Math.max(start - lengthOf(table, monitor), ms(monitor.history_from)));
  const until = async (to) => (ms(from) < ms(to) ? (await ask("tables", { ...query, from, to })).tables[0] : null);
  let before = monitor.history_from && await until(iso(start));
  // The history may be coarser than a window, and then has a bucket that lies in both.
  if (before && ms(before.to) > start) before = await until(before.history.start.at(-1));
  return before?.predictions ? before : null;
}

function rangeOf(choice, monitor, table, isLive) {
  const [start, end] = [ms(table.from), endOf(table, monitor)];
  if (!monitor.history_from) return [start, end];
  const reach = isLive ? RANGES[choice.range] : Infinity;
  const [from, to] = reach ? [ms(monitor.end) - reach, Infinity] : [start - 2 * (end - start), end + (end - start)];
  const last = Math.min(to, ms(monitor.end));
  return [Math.max(Math.min(Math.max(from, ms(monitor.history_from)), last - 1000), 0), last];
}

async function loadView(ask, wanted, isLive) {
  const overview = await ask("overview");
  if (!overview.monitors.length) {
    return { wanted, overview, misses: [["No monitor is running.", "Correct the config and reload it."]] };
  }
  const name = wanted.monitor ?? overview.monitors[0].name;
  if (!overview.monitors.some((card) => card.name === name)) {
    return { wanted, overview, misses: [[`No monitor is named “${name}”.`, "Choose one of those above."]] };
  }
  const found = await ask("monitor", { monitor: name });
  const monitor = { ...found, end: found.last_event_at ?? overview.now };
  const misses = [];
  const choice = choiceOf(wanted, monitor, isLive, misses);
  const episode = monitor.episodes.find(({ id }) => id === choice.episode);
  // Without a history, the nearest thing to an episode is its window.
  const window = choice.window ?? (isLive && !monitor.history_from && (boundOf(monitor, episode)?.window ?? monitor.headline.window));
  const { from, to } = episode ?? choice;
  const period = window ? { window } : { from, to: to && iso(Math.max(ms(to), ms(from) + 1)) };
  const split = { segment: choice.segment, value: choice.value };
  const asked = { monitor: name, class: choice.class, view: choice.view, ...split };
  const tableFor = async (variant) => (await ask("tables", { ...asked, variant, ...period })).tables[0];
  const whole = await tableFor(choice.variant) ?? await tableFor();
  if (choice.variant && choice.variant !== whole.variant) misses.push([`Variant “${choice.variant}” has no predictions in this period.`]);
  choice.variant = whole.variant;
  const subject = { monitor: name, class: choice.class, variant: choice.variant };
  const query = { ...asked, ...subject };
  const table = episode && !window ? await narrowed(ask, monitor, whole, episode, query) : whole;
  const range = rangeOf(choice, monitor, table, isLive);
  const timeline = (more) => ask("history", { ...subject, ...more, from: iso(range[0]), to: iso(range[1] + 1) });
  const compared = { monitor: name, class: choice.class, view: choice.view, ...(window ? period : { from: table.from, to: table.to }) };
  const projected = { ...subject, view: "projected", window: window || monitor.headline.window };
  const [projection, before, history, valueHistory, { comparisons }] = await Promise.all([
    isLive ? ask("tables", projected).then(({ tables }) => tables[0]) : null,
    tableBefore(ask, monitor, table, ms(whole.from), query),
    monitor.history_from ? timeline({}) : table.history,
    monitor.history_from && choice.segment ? timeline(split) : null,
    choice.variant && table.predictions ? ask("comparisons", compared) : { comparisons: [] },
  ]);
  return { wanted, overview, misses, monitor, choice, episode, table, projection, before, range, history, valueHistory, comparisons };
}

/** The slider's stops: the fine curve, and the configured thresholds with their own counts. Each flags less than the one before. */
function stopsOf({ curve, thresholds }, monitor) {
  const sign = monitor.lower_is_positive ? -1 : 1;
  const rows = (columns, configured) => columns.threshold.map((t, i) => [t, { ...pick(columns, i), configured, sign }]);
  return [...new Map([...rows(curve, false), ...rows(thresholds, true)]).values()].sort((a, b) => sign * (a.threshold - b.threshold));
}

/** A threshold between two stops flags what the later one does. */
const stopAt = (stops, threshold) => stops.find((row) => row.sign * (row.threshold - threshold) >= 0);
const nearestOf = (values, x) => values.reduce((best, value) => (Math.abs(value - x) < Math.abs(best - x) ? value : best), Infinity);

/** A view at the slider's threshold: what every panel is given. */
function sceneOf(view, wantedThreshold) {
  const { monitor, table, episode, before } = view;
  const stops = stopsOf(table, monitor);
  const configured = table.thresholds.threshold;
  const bounds = (monitor.variants[table.variant] ?? monitor).bounds.filter((bound) => bound.class === table.class);
  const usual = [episode && boundOf(monitor, episode)?.threshold, monitor.headline.threshold, bounds[0]?.threshold, configured[0]];
  const asked = Number.isFinite(parseFloat(wantedThreshold)) ? parseFloat(wantedThreshold) : usual.find((t) => configured.includes(t));
  const stop = stopAt(stops, asked) ?? stops.at(-1);
  const threshold = nearestOf(configured, stop.threshold);
  const episodes = monitor.episodes.filter((own) => own.bound && own.class === table.class && own.variant === table.variant);
  return {
    ...view,
    stops,
    stop,
    stopsBefore: before && stopsOf(before, monitor),
    /** History and segments have only the configured thresholds. This is the nearest, and its place. */
    threshold,
    column: configured.indexOf(threshold),
    bounds,
    episodes,
    /** Those that are about some of the predictions shown. */
    alerts: episodes.filter((own) => ms(own.from) < ms(table.to) && (!own.to || ms(own.to) > ms(table.from))),
    reasons: view.overview.reasons,
    // An input without times lies in the first second of 1970.
    isDated: ms(table.to) > 1000,
  };
}
