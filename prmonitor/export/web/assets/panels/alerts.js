// Alerts: those that fire, the episode that is open, and all that are remembered.

const CAUSES = {
  threshold: "Another threshold meets the bounds",
  base_rate: "The share of positives has moved",
  traffic: "The cases have changed, and the scores mean what they did",
  model: "No threshold meets the bounds",
  unclear: "Too little evidence to name a cause",
};
/** More would push the charts off the screen. The others are in the list of episodes. */
const MOST_CALLOUTS = 3;

const toneOf = (severity) => (["critical", "page"].includes(severity) ? "bad" : "warn");
const scope = (alert) => joined(alert.bound, alert.variant, alert.class, alert.segment && `${alert.segment} = ${alert.segment_value}`);
const withWholeTimes = (text) => text.split(/(\d{4}-\d\d-\d\dT[\d:.]+Z)/).map((part, i) => (i % 2 ? html`<time>${part}</time>` : part));
const stillFiring = (isLive) => (isLive ? "still firing" : "still firing when the input ends");

function AlertCallout({ scene, alert }) {
  const { monitor, table, episode, isLive, open } = scene;
  const { cause, suggested_threshold: suggested, fired_at: firedAt, resolved_at: resolvedAt } = alert;
  return html`
    <div class="callout ${toneOf(alert.severity)} ${alert === episode ? "open" : ""}">
      <div class="tags">
        <b class="toned">${alert.alert}</b><span>${scope(alert)}</span>
        <${Pill}>${alert.severity}<//>
        ${!alert.firing && html`<${Pill} tone="good">resolved<//>`}
        ${cause && html`<${Pill} tone="plain" title=${CAUSES[cause]}>Cause: ${words(cause)}<//>`}
        ${suggested !== null && html`<${Pill} tone="advice">◆ Try ${decimal(suggested)}<//>`}
        ${alert !== episode && html`<button class="link" onClick=${() => open(alert.id)}>Show its data</button>`}
        <span class="quiet">${firedAt && html`
          fired <${Time} at=${firedAt} />, ${resolvedAt ? html`resolved <${Time} at=${resolvedAt} after=${firedAt} />` : stillFiring(isLive)}
          ${` (${duration(firedAt, resolvedAt ?? monitor.end)})`}`}
        </span>
      </div>
      <p>${alert.summary}</p>
      ${(alert === episode || !alert.bound) && html`<p class="quiet">${withWholeTimes(alert.description)}</p>`}
      ${alert === episode && alert.bound && lengthOf(table, monitor) > WIDER * lengthOf(alert, monitor) && html`
        <p class="quiet"><b>The figures below cover more than this episode,</b> because nothing finer is kept of that time.</p>`}
    </div>`;
}

function Alerts({ scene }) {
  const { monitor, episode } = scene;
  const firing = monitor.episodes.filter((alert) => alert.firing);
  const worst = firing.slice(0, MOST_CALLOUTS);
  const shown = episode && !worst.includes(episode) ? [episode, ...worst] : worst;
  const more = firing.filter((alert) => !shown.includes(alert)).length;
  const toList = () => document.getElementById("episodes").scrollIntoView();
  return html`
    <div id="firing" class="stack">
      ${shown.map((alert) => html`<${AlertCallout} scene=${scene} alert=${alert} />`)}
      ${more > 0 && html`<p><button class="link" onClick=${toList}>${count(more)} more firing, none of them worse</button></p>`}
    </div>`;
}

function Episodes({ scene: { monitor, episode, isLive, open } }) {
  const row = (alert) => [
    html`
      <button class="link" onClick=${() => { open(alert.id); document.getElementById("controls").scrollIntoView(); }}><b>${alert.alert}</b></button>
      ${" "}<${Pill} tone=${toneOf(alert.severity)}>${alert.severity}<//><p class="quiet">${scope(alert)}</p>`,
    html`<p>${alert.summary}</p><p class="quiet">${joined(alert.cause && `Cause: ${words(alert.cause)}`,
      alert.suggested_threshold !== null && `suggested threshold ${decimal(alert.suggested_threshold)}`)}</p>`,
    alert.fired_at && html`<${Time} at=${alert.fired_at} />`,
    alert.resolved_at ? html`<${Time} at=${alert.resolved_at} />` : html`<b class="bad toned">${stillFiring(isLive)}</b>`,
    alert.fired_at && duration(alert.fired_at, alert.resolved_at ?? monitor.end),
  ];
  return monitor.episodes.length > 0 && html`
    <${Panel} id="episodes" title=${isLive ? "Episodes" : "Alerts that would have fired"} hint="worst first while they fire; then the latest, with segment values last">
      <${List} headings=${["Alert", "What happened", "Fired", "Ended", "Lasted#"]} stacked
        rows=${monitor.episodes.map(row)} chosen=${monitor.episodes.indexOf(episode)} />
    <//>`;
}
