"""A replay's result for the terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.text import Text

from prmonitor.alerting.verdict import Alert
from prmonitor.alerting.wording import duration
from prmonitor.export import terminal
from prmonitor.export.status import MonitorStatus
from prmonitor.model.counters import Counters
from prmonitor.model.events import STREAMS
from prmonitor.model.text import iso


def summary(status: MonitorStatus, span_ms: tuple[int, int] | None) -> RenderableType:
    snapshot, title = status.snapshot, status.name
    if span_ms:
        first, last = (iso(ms - ms % 1000) for ms in span_ms)
        title += f", {first} to {last}"
    parts = [
        Text(title, "bold"),
        terminal.tradeoff(snapshot, bounds=status.config.bounds),
        *(["", terminal.segments(snapshot)] if snapshot.spec.segments else []),
        "",
        *map(Text, _accounts(snapshot.counters)),
    ]
    if span_ms and status.config.bounds:
        parts += ["", terminal.alerts(_timed(a, span_ms[1]) for a in status.verdict.alerts)]
    return Group(*parts)


def _timed(alert: Alert, end_ms: int) -> Alert:
    if alert.firing:
        lasted = f"Still firing at the end, after {duration(end_ms - (alert.fired_at_ms or 0))}."
    else:
        lasted = f"Lasted {duration((alert.resolved_at_ms or 0) - (alert.fired_at_ms or 0))}."
    return replace(alert, summary=f"{alert.summary}. {lasted}")


def _accounts(counters: Counters) -> Iterator[str]:
    for stream in STREAMS:
        outcomes = [
            (f"{outcome} ({reason})" if reason else outcome, count)
            for (own, outcome, reason), count in counters.events.items()
            if own == stream
        ]
        yield f"{stream.title()}: {_listed(outcomes) or 'none'}."
    left_over = [
        ("predictions assumed negative", counters.fates["assumed_negative"]),
        ("predictions unlabelled", counters.fates["unlabelled"]),
        ("labels without a prediction", counters.orphan_labels),
    ]
    if unmatched := _listed(left_over):
        yield f"Unmatched: {unmatched}."


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts if count)
