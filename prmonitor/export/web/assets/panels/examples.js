// Which cases: a sample of the errors of the period.

const ERRORS = { false_negative: "False negatives", false_positive: "False positives" };

function Examples({ scene }) {
  const { monitor, table, stop, episode, choice, isDated } = scene;
  const thresholds = table.examples.map((example) => example.threshold);
  const numbers = thresholds.filter((threshold) => threshold !== "decision");
  const onDecisions = !numbers.length || (episode && boundOf(monitor, episode)?.threshold === "decision");
  const threshold = onDecisions ? "decision" : nearestOf(numbers, stop.threshold);
  const hint = about(scene, "a sample", onDecisions ? "of the decisions" : `at threshold ${decimal(threshold)}`,
    choice.segment && `${choice.segment} = ${choice.value}`);
  const isWeighted = table.examples.some(({ weight }) => weight !== 1);
  const row = ({ id, time, score, label, status, weight, segments }) => present([
    html`<code>${id}</code>`,
    isDated && html`<${Time} at=${time} after=${monitor.end} bare />`,
    formats.score.format(score),
    status === "labelled" ? String(label) : "none came",
    isWeighted && count(weight),
    monitor.segments.length > 0 && html`<span class="quiet">${joined(Object.values(segments))}</span>`,
  ]);
  const headings = present(["Id", isDated && "Time", "Score#", "Label#", isWeighted && "Weight#", monitor.segments.length > 0 && "Segments"]);
  return thresholds.includes(threshold) && Object.entries(ERRORS).map(([kind, title]) => {
    const rows = table.examples.filter((example) => example.kind === kind && example.threshold === threshold);
    return html`
      <${Panel} id=${kind} title=${title} hint=${hint}>
        ${rows.length ? html`<${List} headings=${headings} stacked rows=${rows.map(row)} />` : html`<p class="note">None was kept.</p>`}
      <//>`;
  });
}
