"""The text of a model alert, for someone who has just been paged."""

from collections.abc import Collection

from prmonitor.alerting.checks import BoundCheck
from prmonitor.alerting.episode import (
    Breach,
    ConfusionCounts,
    EffectiveLimit,
    Episode,
    Measurement,
    Versus,
)
from prmonitor.alerting.verdict import Alert, Point
from prmonitor.model.events import OTHER_SEGMENT
from prmonitor.model.text import duration, iso

_METRICS = {"flagged": "flagged share", "average_precision": "average precision"}
_CAUSES = {
    "threshold": "The scores have shifted: another threshold meets every limit of this bound.",
    "base_rate": "The share of positives has changed; the model treats each kind as before.",
    "traffic": "The cases have {changed}: each score is borne out as often as before.",
    "model": "No threshold meets every limit of this bound: look at the model and its inputs.",
    "unclear": "The labels so far do not tell the cause.",
}
_AS_GOOD = "keeps both precision and recall within max_drop of the champion's"
_CAUSES_BESIDE_CHAMPION = _CAUSES | {
    "threshold": f"Its scores lie elsewhere: another threshold {_AS_GOOD}.",
    "model": f"No threshold {_AS_GOOD}: look at the model and its inputs.",
}
_CAUSES_AT = _CAUSES | {
    "base_rate": "The share of positives has changed; at the earlier one it would keep the limit.",
    "model": "Look at the model and its inputs.",
}
_TRAFFIC_ENDED = "Resolved without a recovery: predictions no longer have this segment value."
_CHAMPION_REPLACED = "Resolved without a recovery: the champion has changed."
_MOST_DECIMALS = 8


def model_alert(check: BoundCheck, value: str, episode: Episode) -> Alert:
    breach, diagnosis = episode.breach, episode.diagnosis
    summary, description, details = "", "", {}
    if breach and episode.fired_at_ms is not None:
        details = _details(check, episode, breach)
        summary = _summary(check, value, episode, breach)
        description = _description(check, value, episode, breach, details)
        if episode.traffic_ended:
            description = f"{_TRAFFIC_ENDED} {description}"
        elif episode.versus and episode.versus.is_replaced:
            description = f"{_CHAMPION_REPLACED} {description}"
    suggestion = diagnosis.suggestion if diagnosis else None
    return Alert(
        name=check.name,
        severity=check.bound.severity,
        bound=check.bound.name,
        segment=check.bound.per or "",
        segment_value=value,
        target=check.class_name,
        firing=episode.firing,
        fired_at_ms=episode.fired_at_ms,
        resolved_at_ms=episode.resolved_at_ms,
        summary=summary,
        description=description,
        cause=diagnosis.cause if diagnosis else None,
        suggested_threshold=suggestion.threshold if suggestion else None,
        details=details,
        from_ms=breach.start_ms if breach else None,
        to_ms=episode.floor_ms if breach and not episode.firing else None,
        updates=episode.updates if episode.firing else (),
    )


def _metric(check: BoundCheck) -> str:
    name = f"F{check.beta:g}" if check.metric == "f_score" else check.metric
    return "estimated " * check.estimated + _METRICS.get(name, name)


def _summary(check: BoundCheck, value: str, episode: Episode, breach: Breach) -> str:
    """Every figure names its period, since the window may be fine while the episode is not."""
    subject = _metric(check)
    if check.class_name:
        subject += f" of class {check.class_name}"
    if check.bound.per:
        subject += f" for {check.bound.per}={value}"
    if check.bound.at:
        subject += f" {check.bound.at.text}"
    elif not check.monitor.predictions.has_score:
        subject += " of the decisions"
    elif check.metric != "average_precision":
        subject += f" at threshold {check.bound.threshold:.15g}"
    text = _figures(check, episode, breach)
    if episode.versus:
        text = _beside_champion(check, episode, episode.versus, breach)
    return f"{subject[0].upper()}{subject[1:]} {text}"


def _beside_champion(check: BoundCheck, episode: Episode, versus: Versus, breach: Breach) -> str:
    if episode.so_far and versus.so_far:
        verb, theirs = "is" if episode.firing else "was", versus.so_far.value
        own = f"{verb} {episode.so_far.value:.3f} over this episode ({_cases(episode.so_far)})"
    else:
        own, theirs = f"was {breach.value:.3f} when it fired", breach.limit.value + check.setting
    allowed = f"max_drop is {check.setting:g}"
    return f"{own}, against {theirs:.3f} for champion {versus.champion}; {allowed}"


def _figures(check: BoundCheck, episode: Episode, breach: Breach) -> str:
    side = "above" if check.kind == "max" else "below"
    so_far, window, latest = episode.so_far, episode.window, f"the latest {check.bound.window.text}"
    lead = so_far or (window if episode.firing else None)
    ratio, limit = _told_apart(lead.value if lead else breach.value, breach.limit, 3)
    if lead is None:
        text = f"was {ratio} when it fired, {side} {limit}"
    else:
        period = "this episode" if so_far else latest
        text = f"{'is' if episode.firing else 'was'} {ratio} over {period} ({_cases(lead)})"
        is_past = check.orient(lead.value) < check.orient(breach.limit.value)
        text += f", {side} {limit}" if is_past else f", after going {side} {limit}"
    if window and window is not lead:
        text += f"; {latest} has {_told_apart(window.value, breach.limit, 3)[0]}"
    return text


def _cases(measured: Measurement) -> str:
    return f"{measured.cases:,} case{'s' * (measured.cases != 1)}"


def _told_apart(value: float, limit: EffectiveLimit, fewest: int) -> tuple[str, str]:
    """The ratio and the limit, with decimals enough to differ and to show a limit as written."""
    for decimals in range(fewest, _MOST_DECIMALS + 1):
        shown = round(limit.value, decimals)
        differs = shown != round(value, decimals) or value == limit.value
        if differs and (limit.baseline is not None or shown == limit.value):
            break
    return f"{value:.{decimals}f}", f"{limit.value:.{decimals}f}".rstrip("0").rstrip(".")


def _details(check: BoundCheck, episode: Episode, breach: Breach) -> dict[str, str]:
    (ratio, limit), diagnosis = _told_apart(breach.value, breach.limit, 4), episode.diagnosis
    span = f"{iso(breach.start_ms, 'seconds')} to {iso(breach.end_ms, 'seconds')}"
    details = {"value": ratio, "limit": limit, "span": span}
    if breach.limit.baseline is not None:
        details["baseline"] = f"{breach.limit.baseline:.4f}"
    if episode.versus:
        details["champion"] = episode.versus.champion
    for name, measured in (("since_onset", episode.so_far), ("in_window", episode.window)):
        if measured:
            details |= {
                f"value_{name}": f"{measured.value:.4f}",
                f"cases_{name}": str(measured.cases),
            }
    if diagnosis is None:
        return details
    if diagnosis.fired_on and not check.estimated:
        details["counts"] = _counts(diagnosis.fired_on)
    if diagnosis.worst_segments:
        details["worst_segments"] = ", ".join(
            f"{field}={value} ({rate:.3f})" for field, value, rate in diagnosis.worst_segments
        )
    if diagnosis.suggestion:
        details["suggestion"] = _point(diagnosis.suggestion)
    return details


def _description(
    check: BoundCheck, value: str, episode: Episode, breach: Breach, details: dict[str, str]
) -> str:
    length, diagnosis = duration(breach.end_ms - breach.start_ms), episode.diagnosis
    lines = [f"It fired on the {length} of predictions from {iso(breach.start_ms, 'seconds')}"]
    lines[0] += f": {details['counts']}." if "counts" in details else "."
    if check.estimated:
        lines.append("This is inferred from scores, not measured on labels.")
    elif breach.is_projected:
        lines.append("This is projected: labels to come count only as far as they ever have.")
        if diagnosis and diagnosis.labels_short:
            lines.append(
                f"These predictions have {diagnosis.labels_short:.0%} fewer labels than is usual "
                "at their age, so the labels may be the cause."
            )
    elif check.needs_labels and diagnosis and diagnosis.fired_on and diagnosis.fired_on.pending:
        is_early = check.bound.rule == "evidence"
        lines += ["Pending labels are counted in the model's favour."] * is_early
    if episode.versus:
        both = f"{breach.value:.3f} and the champion {breach.limit.baseline:.3f}"
        lines.append(f"On like cases it had {both}, with any pending labels in its favour.")
    elif check.bound.at:
        lines.append("No threshold reaches the goal and keeps the limit.")
    if breach.limit.baseline is not None and not episode.versus:
        lines.append(f"The baseline is {breach.limit.baseline:.3f}.")
    if diagnosis:
        changed = "got easier" if check.kind == "max" else "got harder"
        causes = _CAUSES_AT if check.bound.at else _CAUSES
        causes = _CAUSES_BESIDE_CHAMPION if episode.versus else causes
        cause = causes[diagnosis.cause].format(
            changed="changed" if check.metric == "flagged" else changed
        )
        lines += ["While it lasted:"] * (not episode.firing) + [cause]
    if "suggestion" in details and episode.firing:
        only = f" for {check.bound.per}={value} only" if check.bound.per else ""
        lines.append(f"Try {details['suggestion']}{only}.")
    if "worst_segments" in details:
        lines.append(f"Worst: {details['worst_segments']}.")
    return " ".join(lines)


def broken_most_days(check: BoundCheck, value: str, broken: int, days: int) -> str:
    scope = [
        check.class_name and f" of class {check.class_name}",
        value and f" for {check.bound.per}={value}",
    ]
    return (
        f"Bound {check.bound.name} does not fit this traffic: {_metric(check)}{''.join(scope)} was "
        f"past its limit on {broken} of the last {days} days, by more than chance. "
        "`prmonitor suggest` finds limits that keep to the budget."
    )


def not_compared(named: str | None, champion: str | None, in_use: Collection[str]) -> list[str]:
    """What bounds against the champion leave out. `named` is the champion of the config."""
    bounds = "Bounds with `baseline: champion`"
    if in_use and champion is None:
        why = f"champion {named} has no recent predictions" if named else "there is no champion"
        return [f"{bounds} compare nothing: {why}."]
    if OTHER_SEGMENT in in_use:
        return [f"{bounds} leave out the variants in {OTHER_SEGMENT}. Raise `max_variants`."]
    return []


def _counts(cells: ConfusionCounts) -> str:
    named = {"TP": cells.tp, "FP": cells.fp, "FN": cells.fn, "TN": cells.tn}
    named |= {"pending": cells.pending} if cells.pending else {}
    return ", ".join(f"{name} {round(count, 2):.12g}" for name, count in named.items())


def _point(point: Point) -> str:
    ratios = {"precision": point.precision, "recall": point.recall}
    gives = ", ".join(f"{name} {value:.3f}" for name, value in ratios.items() if value is not None)
    return f"threshold {point.threshold:.15g} ({gives})"
