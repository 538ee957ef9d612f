"""How a monitor's field mapping applies to one file, which may lack ids or times."""

from dataclasses import dataclass

from prmonitor.config.monitor import LabelSource, MonitorConfig, PredictionsConfig
from prmonitor.core.snapshot import STREAMS, Stream
from prmonitor.errors import InputError
from prmonitor.ingest.files.columns import (
    DEFAULT_ID,
    DEFAULT_TIME,
    Columns,
    Need,
    Settings,
    id_needs,
    needs_of,
    time_need,
)

_TIME_SETTINGS = ("time", "time_unit", "time_format", "time_zone")


@dataclass(frozen=True)
class Layout:
    config: MonitorConfig
    """Labels beside their predictions borrow the id and time that they lack."""
    streams: tuple[Stream, ...]
    sources: tuple[int, ...]
    has_id: bool
    dates_predictions: bool
    dates_labels: bool
    shares_time: bool
    """Each label has the very time of the prediction in its row."""
    notes: tuple[str, ...]


def layout_of(
    config: MonitorConfig, columns: Columns, with_predictions: bool, sources: tuple[int, ...]
) -> Layout:
    """Raise InputError, naming every column that is missing."""
    inline = with_predictions and bool(sources)
    if inline:
        borrowed = tuple(_borrow(s, config.predictions, columns) for s in config.labels.sources)
        config = config.model_copy(
            update={"labels": config.labels.model_copy(update={"sources": borrowed})}
        )
    own = [config.labels.sources[i] for i in sources]
    _refuse_fixed_values(own, columns.title, inline)
    streams: list[Settings] = [config.predictions, *own] if with_predictions else [*own]
    rows_are_cases = inline and not any(stream.where for stream in own)
    missing = [
        (_section(stream), need)
        for stream in streams
        for need in [*needs_of(config, stream), *id_needs(stream), time_need(stream)]
        if not columns.has(need)
    ]
    has_id = not any(need.key == "id" for _, need in missing)
    needless = ("id", "time") if rows_are_cases else ("time",)
    columns.require(
        [(s, n) for s, n in missing if n.key not in needless or _is_misspelt(n, columns)], inline
    )
    dates_predictions = with_predictions and columns.has(time_need(config.predictions))
    dates_labels = any(columns.has(time_need(source)) for source in own)
    notes = [] if has_id else [_lacks(columns, id_needs(streams[0])[0], "each row is one case")]
    if with_predictions and not dates_predictions:
        effect = "there are totals only: no alerts, and no label is late"
        notes.append(_lacks(columns, time_need(config.predictions), effect))
    elif own and not dates_labels:
        effect = "labels count as known at once, and alerts may come sooner than they would live"
        notes.append(_lacks(columns, time_need(own[0]), effect))
    return Layout(
        config=config,
        streams=STREAMS if inline else STREAMS[:1] if with_predictions else STREAMS[1:],
        sources=sources,
        has_id=has_id,
        dates_predictions=dates_predictions,
        dates_labels=dates_labels,
        shares_time=rows_are_cases
        and all(time_need(s).field == time_need(config.predictions).field for s in own),
        notes=tuple(notes),
    )


def _section(stream: Settings) -> Stream:
    return "labels" if isinstance(stream, LabelSource) else "predictions"


def _borrow(source: LabelSource, predictions: PredictionsConfig, columns: Columns) -> LabelSource:
    changes = {}
    if not source.where and not all(map(columns.has, id_needs(source))):
        changes["id"] = predictions.id
    need = time_need(source)
    lacks_time = not columns.has(need) and not _is_misspelt(need, columns)
    unformatted = not source.model_fields_set & set(_TIME_SETTINGS[1:])
    if lacks_time or (need.field == time_need(predictions).field and unformatted):
        changes |= {key: getattr(predictions, key) for key in _TIME_SETTINGS}
    return source.model_copy(update=changes)


def _is_misspelt(need: Need, columns: Columns) -> bool:
    """A file may do without an id or a time, but not if it seems to have the one that was named."""
    return need.field not in (DEFAULT_ID, DEFAULT_TIME) and columns.lookalike(need) is not None


def _lacks(columns: Columns, need: Need, effect: str) -> str:
    note = f"{columns.title} has no column {need.field.text!r}, so {effect}."
    guess = columns.lookalike(need)
    return f"{note} If it is {guess!r}, set `{need.key}` to that." if guess else note


def _refuse_fixed_values(sources: list[LabelSource], title: str, inline: bool) -> None:
    if (inline or sources[1:]) and any(s.value is not None and not s.where for s in sources):
        raise InputError(
            f"A label source has a fixed `value`, so every row of {title} would get that label. "
            "Give each source its own file with --labels, or a `where` that picks its rows."
        )
