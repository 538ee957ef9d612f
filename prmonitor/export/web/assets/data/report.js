// A report's source of data: the API's answers, from what embedded.py has put into the file.

const COLUMNS = Object.keys(rowOf(() => 0, {}));
const reasonsOf = ({ thresholds }) => [thresholds.precision_withheld, thresholds.recall_withheld, thresholds.f1_withheld].flat();
const isBias = (reason) => reason && reason !== "undefined";

/** The API's columns, from rows, or from a list of rows for each entry. */
function columnsOf(rows) {
  const column = (name) => rows.map((row) => (Array.isArray(row) ? row.map((each) => each[name]) : row[name]));
  return Object.fromEntries(COLUMNS.map((name) => [name, column(name)]));
}

/** The table of the whole input. */
function wholeOf(monitor, query) {
  const { tables } = monitor.variants[query.variant] ?? monitor;
  return tables.find((table) => table.class === (query.class ?? ""));
}

/** Adds up the buckets of one variant and class in some period. */
class PeriodReader {
  constructor(monitor, query) {
    const [from, to] = [ms(query.from ?? 0), query.to ? ms(query.to) : Infinity];
    this.monitor = monitor;
    this.whole = wholeOf(monitor, query);
    this.unread = reasonsOf(this.whole).find((why) => why === "decisions_unread");
    this.subject = [this.whole.variant ?? "", this.whole.class];
    this.buckets = monitor.past.buckets.filter(({ start, end }) => Math.max(start, from) < Math.min(end, to));
    this.from = Math.min(from, this.buckets[0]?.start ?? from);
    this.to = Math.max(Math.min(to, ms(this.whole.to)), this.buckets.at(-1)?.end ?? 0, from);
    this.indexes = new Map(monitor.past.series.map((names, i) => [JSON.stringify(names), i]));
  }

  bins(names, size, buckets = this.buckets) {
    const [index, bins] = [this.indexes.get(JSON.stringify(names)), new Float64Array(size * BIN)];
    for (const [cells, ...moments] of buckets.map((bucket) => bucket.series[index]).filter(Boolean)) {
      cells.forEach((cell, i) => {
        for (let m = 0; m < MOMENTS; m++) bins[cell * MOMENTS + m] += (moments[m] ?? moments[0])[i];
      });
    }
    return bins;
  }

  /** At each configured threshold. Decisions have one. */
  tables(counted, field = "", value = "", buckets = this.buckets) {
    const isScored = counted !== "decisions";
    const size = isScored ? this.whole.thresholds.threshold.length + 1 : 2;
    const bins = this.bins([...this.subject, counted, field ? "segment" : "total", field, value], size, buckets);
    return confusions(bins, isScored && this.monitor.lower_is_positive);
  }

  rows(counted, field, value, { wholes, misread }) {
    const doubts = counted === "scores" ? ["conflicts", "relabelled"].map((kind) => this.tables(kind, field, value)) : [];
    return this.tables(counted, field, value).map((of, i) => rowOf(of, {
      missing: this.monitor.missing, whole: wholes?.[i], misread, conflicts: doubts[0]?.[i], relabelled: doubts[1]?.[i],
    }));
  }

  history(counted, field, value) {
    const { missing, past: { width } } = this.monitor;
    const wholes = this.rows(counted, field, value, { misread: this.unread });
    const points = [...new Set(this.buckets.map(({ start }) => start - (start % width)))]
      .map((start) => [start, this.tables(counted, field, value, this.buckets.filter((own) => own.start >= start && own.start < start + width))])
      .filter(([, tables]) => both(tables[0], ANY, CASES));
    return {
      start: points.map(([start]) => iso(start)),
      end: points.map(([start]) => iso(start + width)),
      ...columnsOf(points.map(([, tables]) => tables.map((of, i) => rowOf(of, { missing, whole: wholes[i] })))),
    };
  }

  /** `whole` is the same of the whole input. */
  atThresholds(counted, whole, misread) {
    const wholes = this.rows(counted, "", "", { misread });
    const segment = (field) => {
      const values = whole.segments[field].value.filter((value) => both(this.tables(counted, field, value)[0], ANY));
      return { value: values, ...columnsOf(values.map((value) => this.rows(counted, field, value, { wholes }))) };
    };
    return {
      predictions: both(this.tables(counted)[0], ANY, CASES),
      thresholds: { threshold: whole.thresholds.threshold, ...columnsOf(wholes) },
      history: this.history(counted, "", ""),
      segments: Object.fromEntries(Object.keys(whole.segments).map((field) => [field, segment(field)])),
    };
  }

  /** `reason` withholds the average precision. */
  curve(misread, reason) {
    const { whole: { curve: { threshold } }, monitor: { missing, past, lower_is_positive: isLower } } = this;
    const [fine, none] = [this.bins([...this.subject, "scores", "curve", "", ""], threshold.length), new Float64Array(BIN)];
    const used = (items) => items.filter((_, i) => fine.subarray(i * BIN, (i + 1) * BIN).some(Boolean));
    const asFlagged = (items) => (isLower ? [...items].reverse() : items);
    const tables = used(confusions(new Float64Array(isLower ? [...fine, ...none] : [...none, ...fine]), isLower));
    const [, , tied] = past.tied.find(([variant, name]) => variant === this.subject[0] && name === this.subject[1]);
    return {
      average_precision: { value: reason ? null : averagePrecision(asFlagged(tables), asFlagged(used(tied))), reason },
      curve: { threshold: used(threshold), ...columnsOf(tables.map((of) => rowOf(of, { missing, misread }))) },
    };
  }

  topClass(misread) {
    const { classes, missing } = this.monitor;
    const rows = classes.map((name) => rowOf(confusions(this.bins([this.subject[0], name, "scores", "top", "", ""], 2))[0], { missing, misread }));
    const sum = (cell) => rows.reduce((total, row) => total + row[cell], 0);
    const average = (of) => Object.fromEntries(PAIR.map((metric) => {
      const shown = rows.map((row) => row[metric]).filter((value) => value !== null);
      const reason = rows.map((row) => row[`${metric}_withheld`]).filter(isBias).sort()[0] ?? (shown.length ? "" : "undefined");
      return [metric, { value: reason ? null : of(shown, metric), reason }];
    }));
    return {
      class: classes,
      ...columnsOf(rows),
      macro: average((shown) => shown.reduce((total, value) => total + value) / shown.length),
      micro: average((_, metric) => sum("tp") / (sum("tp") + sum(metric === "precision" ? "fp" : "fn"))),
    };
  }

  /** As export/examples.py chooses them. They are embedded highest first. */
  examples({ segment, value }) {
    const { size, groups } = this.monitor.past.examples;
    const [variant, name] = this.subject;
    const isWanted = ({ time, segments }) => ms(time) >= this.from && ms(time) < this.to && (!segment || segments[segment] === value);
    return groups.filter((group) => group.variant === variant && group.class === name).flatMap(({ examples }) => (
      examples.filter(isWanted).slice(0, size).sort((a, b) => b.weight - a.weight || ms(b.time) - ms(a.time))
    ));
  }

  table() {
    const { whole } = this;
    const scores = this.atThresholds("scores", whole, this.unread);
    const misread = OF_THE_INPUT.find((why) => reasonsOf(scores).includes(why));
    const [total] = this.tables("scores");
    const bias = scores.thresholds.f1_withheld.find((why) => isBias(why) && !OF_THE_INPUT.includes(why));
    return {
      ...whole,
      ...scores,
      ...this.curve(misread, bias ?? (both(total, [POSITIVE]) ? misread ?? "" : "undefined")),
      window: "",
      from: iso(this.from),
      to: iso(this.to),
      label_coverage: orNull(ratio(both(total, [POSITIVE, NEGATIVE], BASE), both(total, ANY, BASE))),
      top_class: whole.top_class && this.topClass(misread),
      decision: whole.decision && this.atThresholds("decisions", whole.decision, misread),
    };
  }
}

/** Like `askDaemon`. */
const reportSource = (data) => async (endpoint, query = {}) => {
  if (endpoint === "overview") return data;
  const monitor = data.monitors.find(({ name }) => name === query.monitor);
  if (endpoint === "monitor") return monitor;
  // Only the whole input's are in the file.
  if (endpoint === "comparisons") return { comparisons: monitor.comparisons.filter((own) => own.class === (query.class ?? "")) };
  if (endpoint === "history") return new PeriodReader(monitor, query).history("scores", query.segment, query.value);
  const reader = new PeriodReader(monitor, query);
  return { tables: [{ ...(query.from || query.to ? reader.table() : reader.whole), examples: reader.examples(query) }] };
};
