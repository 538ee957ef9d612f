"""Which columns a stream needs, and what to do about those that a file lacks."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from prmonitor.config.monitor import LabelSource, MonitorConfig, PredictionsConfig
from prmonitor.config.values import Field, Path
from prmonitor.errors import InputError
from prmonitor.ingest.decode.fields import DEFAULT_TIME
from prmonitor.ingest.files.table import Name, Projection, folded
from prmonitor.model.text import closest

StreamSettings = PredictionsConfig | LabelSource

DEFAULT_ID = Field.parse("id")
_NUMERIC = {"score", "weight", "label", "decision", "time"}
_LISTED_COLUMNS = 20
_USUAL_NAMES = {
    "id": r"(^|[_ .-])(id|uuid|key)$",
    "time": r"time|date|(^|[_ .-])(ts|at)$",
    "score": r"score|prob|confidence|(^|[_ .-])p($|_)",
    "label": r"label|truth|true|actual|target|outcome|^y$",
}


@dataclass(frozen=True)
class RequiredField:
    key: str
    """The setting that names the field."""
    field: Field
    each: Path | None = None

    def names(self) -> Iterator[Name]:
        for path in self.field.paths:
            yield _name(path)
            if self.each:
                yield _name(self.each) + _name(path)


def required_fields(config: MonitorConfig, stream: StreamSettings) -> list[RequiredField]:
    """Without these no event can be read. The id and the time are decided apart."""
    fields = [
        ("where", Field((path,))) for path, values in stream.where.items() if None not in values
    ]
    fields += [("weight", stream.weight)] if stream.weight else []
    if isinstance(stream, LabelSource):
        fields += [("label", stream.label)] if stream.value is None else []
    elif stream.decision:
        fields.append(("decision", stream.decision))
    else:
        scores = stream.score.values() if isinstance(stream.score, dict) else stream.score
        fields += [("score", f) for f in ([scores] if isinstance(scores, Field) else scores)]
    if isinstance(stream, PredictionsConfig):
        fields += [("segments", field) for field in config.segments]
    return [RequiredField(key, field, stream.each) for key, field in fields]


def id_fields(stream: StreamSettings) -> list[RequiredField]:
    return [RequiredField("id", field, stream.each) for field in stream.id]


def time_field(stream: StreamSettings) -> RequiredField:
    return RequiredField("time", stream.time or DEFAULT_TIME, stream.each)


def projection_of(config: MonitorConfig, streams: Sequence[StreamSettings]) -> Projection:
    fields = []
    for stream in streams:
        fields += [*required_fields(config, stream), *id_fields(stream), time_field(stream)]
        conditions = [*stream.where, *(stream.retract if isinstance(stream, LabelSource) else ())]
        fields += [RequiredField("where", Field((path,)), stream.each) for path in conditions]
    uses: dict[str, set[str]] = {}
    for required in fields:
        for path in required.field.paths:
            uses.setdefault(path.text, set()).add(required.key)
    types: dict[str, type[pl.DataType]] = {}
    for text, keys in uses.items():
        if keys <= {"score", "weight"}:
            types[text] = pl.Float64
        elif keys == {"time"} and not any(stream.time_format for stream in streams):
            types[text] = pl.Int64
    return Projection(
        names=frozenset(name for required in fields for name in required.names()),
        texts=frozenset(uses),
        numbers=frozenset(text for text, keys in uses.items() if keys <= _NUMERIC),
        types=types,
    )


@dataclass(frozen=True)
class AvailableColumns:
    title: str
    names: Collection[Name]
    projection: Projection

    def has(self, required: RequiredField) -> bool:
        literal = (tuple(path.text.split(".")) for path in required.field.paths)
        return any(map(self._may_hold, (*required.names(), *literal)))

    def _may_hold(self, name: Name) -> bool:
        # An event that is a bare list has no names to check.
        if not name or name in self.names or ("payload", *name) in self.names:
            return True
        # A column with no known members may hold JSON text.
        parents = {known[:-1] for known in self.names}
        return any(name[:n] in self.names and name[:n] not in parents for n in range(1, len(name)))

    def lookalike(self, required: RequiredField) -> str | None:
        """An unused column that may be the one that was meant."""
        spare = {
            folded(".".join(n)): ".".join(n) for n in self.names if n not in self.projection.names
        }
        if close := closest(folded(required.field.text), spare):
            return spare[close]
        usual = _USUAL_NAMES.get(required.key)
        return next((n for n in spare.values() if usual and re.search(usual, n, re.I)), None)

    def require(self, missing: Sequence[tuple[str, RequiredField]], inline: bool) -> None:
        """Each field comes with the name of its section of the config."""
        lines = []
        for section, required in missing:
            setting = required.key if required.key == "segments" else f"{section}.{required.key}"
            lines.append(f"{self.title} has no column {required.field.text!r} ({setting}).")
            if guess := self.lookalike(required):
                lines[-1] = f"{lines[-1][:-1]}; did you mean {guess!r}?"
            elif inline and required.key == "label":
                lines[-1] += " If the labels are in another file, name it with --labels."
        if lines:
            columns = [repr(".".join(name)[:60]) for name in self.names]
            more = ", ..." * (len(columns) > _LISTED_COLUMNS)
            listed = ", ".join(columns[:_LISTED_COLUMNS]) or "no columns"
            raise InputError("\n".join([*dict.fromkeys(lines), f"It has {listed}{more}."]))


def _name(path: Path) -> Name:
    root = () if path.root == "value" else (f"${path.root}",)
    keys = (step for step in path.steps if isinstance(step, str))
    return (*root, *(part for key in keys for part in key.split(".")))
