// A report has no daemon to ask, so it works out the ratios of a period itself. This follows
// confusion.py, withheld.py and curve.py in aggregate/, and a test holds the two together.
// Everything in a report has settled.

const [UNLABELLED, POSITIVE, NEGATIVE, ASSUMED] = [1, 2, 3, 4];
const [CASES, BASE, WEIGHT, SQUARE] = [0, 1, 2, 3];
const [BELOW, FLAGGED] = [0, 1];
const [STATES, MOMENTS] = [5, 4];
const BIN = STATES * MOMENTS;
const ANY = [UNLABELLED, POSITIVE, NEGATIVE, ASSUMED];
const DECIDED = [POSITIVE, NEGATIVE, ASSUMED];
const OF_THE_INPUT = ["conflicts", "several_labels", "decisions_unread"];
const [Z_95, TOLERATED_BIAS, COVERAGE_Z] = [1.959963984540054, 0.01, 4];

const ratio = (part, whole) => (whole > 0 ? part / whole : NaN);
const clip = (x, low, high) => Math.min(Math.max(x, low), high);
const orNull = (x) => (Number.isNaN(x) ? null : x);

/** From n + 1 score bins, the table at each of the n edges: a function of side, states and moment. */
function confusions(bins, lowerIsPositive = false) {
  const each = Array.from({ length: bins.length / BIN }, (_, i) => bins.subarray(i * BIN, (i + 1) * BIN));
  const running = (rows) => {
    let sum = new Float64Array(BIN);
    return rows.map((row) => (sum = sum.map((x, i) => x + row[i])));
  };
  const sides = [running(each.slice(0, -1)), running(each.slice(1).reverse()).reverse()];
  if (lowerIsPositive) sides.reverse();
  return sides[BELOW].map((_, i) => (side, states, moment = WEIGHT) => (
    states.reduce((sum, state) => sum + sides[side][i][state * MOMENTS + moment], 0)
  ));
}

const both = (of, states, moment) => of(BELOW, states, moment) + of(FLAGGED, states, moment);

function wilson(of, side, states) {
  const [good, goodSquares] = [WEIGHT, SQUARE].map((moment) => of(FLAGGED, [POSITIVE], moment));
  const [bad, badSquares] = [WEIGHT, SQUARE].map((moment) => of(side, states, moment));
  const p = ratio(good, good + bad);
  const unit = orNull((1 - p) * ratio(goodSquares, good) + p * ratio(badSquares, bad)) ?? ratio(goodSquares + badSquares, good + bad);
  const k = Z_95 ** 2 * ratio(unit, good + bad);
  const [centre, half] = [p + k / 2, Math.sqrt(k * p * (1 - p) + k ** 2 / 4)];
  return [clip((centre - half) / (1 + k), 0, p), clip((centre + half) / (1 + k), p, 1)];
}

function recallIsBiased(of, tp, fn) {
  const said = [POSITIVE, NEGATIVE];
  const coverage = (side, moment) => ratio(of(side, DECIDED, moment), of(side, ANY, BASE));
  const differ = (moment) => {
    const pooled = ratio(both(of, said, moment), both(of, ANY, BASE));
    const variance = (side) => {
      const total = of(side, ANY, BASE);
      const mean = ratio(total, of(side, ANY, CASES));
      const unit = moment === WEIGHT ? Math.max(ratio(of(side, said, SQUARE), of(side, said)) || 0, mean) : mean;
      return ratio(pooled * Math.max(unit - pooled * mean, 0), total);
    };
    return (coverage(FLAGGED, moment) - coverage(BELOW, moment)) ** 2 > COVERAGE_Z ** 2 * (variance(FLAGGED) + variance(BELOW));
  };
  const found = ratio(tp, coverage(FLAGGED, WEIGHT));
  const corrected = ratio(found, found + ratio(fn, coverage(BELOW, WEIGHT)));
  const harmless = Math.abs(corrected - ratio(tp, tp + fn)) <= TOLERATED_BIAS;
  return tp + fn > 0 && (coverage(BELOW, WEIGHT) === 0 || (differ(WEIGHT) && differ(BASE) && !harmless));
}

const cellsOf = (of) => ({
  tp: of(FLAGGED, [POSITIVE]), fp: of(FLAGGED, [NEGATIVE, ASSUMED]), fn: of(BELOW, [POSITIVE]), tn: of(BELOW, [NEGATIVE, ASSUMED]),
});

/** For each ratio, whether it could move if the conflicts lay on the side that is best or worst for it. */
function movedBy({ tp, fp, fn }, conflicts) {
  const ends = [[tp + conflicts.fn, fp - conflicts.fp], [tp - conflicts.tp, fp + conflicts.tn]];
  const moves = (of) => ends.some((end) => Math.abs(of(...end) - of(tp, fp)) > TOLERATED_BIAS);
  const [precision, recall] = [moves((found, wrong) => ratio(found, found + wrong)), moves((found) => ratio(found, tp + fn))];
  return { precision, recall, f1: precision || recall };
}

/** One row of the API's columns, as `ratio_table` in windows.py makes it. `whole` is the row that it is a part of. */
function rowOf(of, { missing, whole, misread, conflicts, relabelled }) {
  const { tp, fp, fn, tn } = cellsOf(of);
  const moved = conflicts ? movedBy({ tp, fp, fn }, cellsOf(conflicts)) : {};
  const isRelabelled = relabelled && both(relabelled, ANY) > TOLERATED_BIAS * both(of, [POSITIVE, NEGATIVE]);
  const ratios = { precision: ratio(tp, tp + fp), recall: ratio(tp, tp + fn), f1: ratio(2 * tp, 2 * tp + fn + fp) };
  const biases = {
    precision: missing === "negative" && ratios.precision - ratio(tp, of(FLAGGED, ANY)) > TOLERATED_BIAS && "labels_missed",
    recall: missing !== "negative" && recallIsBiased(of, tp, fn) && "uneven_labels",
  };
  biases.f1 = biases.precision || biases.recall;
  const limits = { precision: wilson(of, FLAGGED, [NEGATIVE, ASSUMED]), recall: wilson(of, BELOW, [POSITIVE]) };
  const row = { tp, fp, fn, tn, flagged: orNull(ratio(of(FLAGGED, ANY, BASE), both(of, ANY, BASE))) };
  for (const [metric, value] of Object.entries(ratios)) {
    const reason = biases[metric] || (Number.isNaN(value) && "undefined") || (moved[metric] && "conflicts") || (isRelabelled && "several_labels")
      || ["uneven_labels", ...OF_THE_INPUT].find((why) => why === whole?.[`${metric}_withheld`]) || misread || "";
    Object.assign(row, { [metric]: reason ? null : value, [`${metric}_withheld`]: reason });
    if (metric in limits) [row[`${metric}_lower`], row[`${metric}_upper`]] = reason ? [null, null] : limits[metric];
  }
  return row;
}

/** Of the curve's tables, from the one that flags the most. `tied` says for each whether all scores in its bin are the same. */
function averagePrecision(tables, tied) {
  const sums = tables.map((of) => [of(FLAGGED, [POSITIVE]), of(FLAGGED, DECIDED), of(FLAGGED, DECIDED, CASES)]);
  const parts = sums.map(([tp, flagged], i) => {
    const [gain, rawSize, rawCases] = sums[i].map((x, k) => x - (sums[i + 1]?.[k] ?? 0));
    const [size, cases] = [Math.max(rawSize, gain), Math.max(rawCases, 1)];
    const [unit, before] = [size / cases, Math.max(flagged - size, 0)];
    const share = clip(ratio(gain - unit, size - unit) || 0, 0, 1);
    const excess = tp - gain + Math.min(unit, gain) - share * (before + unit);
    const rest = Math.log((flagged + unit / 2) / (before + 1.5 * unit));
    const mixed = share + excess * (unit / (before + unit) + rest) / size;
    return gain > 0 ? gain * (tied[i] || cases === 1 ? tp / flagged : clip(mixed, 0, 1)) : 0;
  });
  return parts.reduce((sum, part) => sum + part, 0) / sums[0][0];
}
