"""How a monitor's field mapping applies to one file, which may lack ids or times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prmonitor.config.monitor import LabelSource, MonitorConfig, PredictionsConfig
from prmonitor.errors import InputError
from prmonitor.ingest.decode.fields import DEFAULT_TIME
from prmonitor.ingest.decode.mapping import Role
from prmonitor.ingest.files.columns import (
    DEFAULT_ID,
    AvailableColumns,
    RequiredField,
    StreamSettings,
    id_fields,
    required_fields,
    time_field,
)
from prmonitor.model.events import Stream

_TIME_SETTINGS = ("time", "time_unit", "time_format", "time_zone")
_TOTALS_ONLY = "there are totals only: no alerts, and no label is late"
_KNOWN_AT_ONCE = "labels count as known at once, and alerts may come sooner than they would live"


@dataclass(frozen=True)
class FileLayout:
    config: MonitorConfig
    """Labels beside their predictions borrow the id and time that they lack."""
    roles: tuple[Role, ...]
    """The predictions, if the file has them, and then its label sources."""
    shares_time: bool
    """Each label has the very time of the prediction in its row."""
    notes: tuple[str, ...]


def layout_of(
    config: MonitorConfig, columns: AvailableColumns, sources: Sequence[int | None]
) -> FileLayout:
    """None stands for the predictions. Raise InputError, naming every column that is missing."""
    inline = None in sources and len(sources) > 1
    if inline:
        borrowed = tuple(_borrow(s, config.predictions, columns) for s in config.labels.sources)
        labels = config.labels.model_copy(update={"sources": borrowed})
        config = config.model_copy(update={"labels": labels})
    streams = settings_of(config, sources)
    _refuse_fixed_values(streams, columns.title)
    rows_are_cases = inline and all(_share_rows(config.predictions, s) for s in streams[1:])
    missing = [
        (_section(stream), required)
        for stream in streams
        for required in [*required_fields(config, stream), *id_fields(stream), time_field(stream)]
        if not columns.has(required)
    ]
    spared = ("id", "time") if rows_are_cases else ("time",)
    fatal = [(s, n) for s, n in missing if n.key not in spared or _is_misspelt(n, columns)]
    columns.require(fatal, inline)
    has_id = not any(required.key == "id" for _, required in missing)
    roles = tuple(
        Role(source, has_id, columns.has(time_field(stream)), optional=len(sources) > 1)
        for source, stream in zip(sources, streams, strict=True)
    )
    shares_time = rows_are_cases and len({time_field(stream).field for stream in streams}) == 1
    return FileLayout(config, roles, shares_time, tuple(_notes(columns, roles, streams)))


def settings_of(config: MonitorConfig, sources: Sequence[int | None]) -> list[StreamSettings]:
    return [config.predictions if i is None else config.labels.sources[i] for i in sources]


def _notes(
    columns: AvailableColumns, roles: Sequence[Role], streams: Sequence[StreamSettings]
) -> Iterator[str]:
    if not roles[0].has_id:
        yield _lacks(columns, id_fields(streams[0])[0], "each row is one case")
    for role, stream in zip(roles, streams, strict=True):
        if not role.has_time:
            effect = _TOTALS_ONLY if role.source is None else _KNOWN_AT_ONCE
            yield _lacks(columns, time_field(stream), effect)
            return


def _share_rows(predictions: StreamSettings, labels: StreamSettings) -> bool:
    apart = predictions.where and labels.where and predictions.where != labels.where
    return predictions.each == labels.each and not apart


def _section(stream: StreamSettings) -> Stream:
    return "labels" if isinstance(stream, LabelSource) else "predictions"


def _borrow(
    source: LabelSource, predictions: PredictionsConfig, columns: AvailableColumns
) -> LabelSource:
    changes = {}
    if _share_rows(predictions, source) and not all(map(columns.has, id_fields(source))):
        changes["id"] = predictions.id
    required = time_field(source)
    lacks_time = not columns.has(required) and not _is_misspelt(required, columns)
    unformatted = not source.model_fields_set & set(_TIME_SETTINGS[1:])
    lacks_time &= _share_rows(predictions, source)
    if lacks_time or (required.field == time_field(predictions).field and unformatted):
        changes |= {key: getattr(predictions, key) for key in _TIME_SETTINGS}
    return source.model_copy(update=changes)


def _is_misspelt(required: RequiredField, columns: AvailableColumns) -> bool:
    """A file may do without an id or a time, but not if it seems to have the one that was named."""
    return (
        required.field not in (DEFAULT_ID, DEFAULT_TIME) and columns.lookalike(required) is not None
    )


def _lacks(columns: AvailableColumns, required: RequiredField, effect: str) -> str:
    note = f"{columns.title} has no column {required.field.text!r}, so {effect}."
    guess = columns.lookalike(required)
    return f"{note} If it is {guess!r}, set `{required.key}` to that." if guess else note


def _refuse_fixed_values(streams: Sequence[StreamSettings], title: str) -> None:
    sources = [stream for stream in streams if isinstance(stream, LabelSource)]
    if streams[1:] and any(source.value is not None and not source.where for source in sources):
        raise InputError(
            f"A label source has a fixed `value`, so every row of {title} would get that label. "
            "Give each source its own file with --labels, or a `where` that picks its rows."
        )
