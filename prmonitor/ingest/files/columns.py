"""Which columns a stream needs, and what to do about those that a file lacks."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from prmonitor.config.monitor import LabelSource, MonitorConfig, PredictionsConfig
from prmonitor.config.values import Field, Path
from prmonitor.errors import InputError
from prmonitor.ingest.files.table import Name, Wanted, plain
from prmonitor.model.text import closest

Settings = PredictionsConfig | LabelSource

DEFAULT_ID = Field.parse("id")
DEFAULT_TIME = Field.parse("timestamp")
_NUMERIC = {"score", "weight", "label", "decision", "time"}
_LISTED_COLUMNS = 20
_USUAL_NAMES = {
    "id": r"(^|[_ .-])(id|uuid|key)$",
    "time": r"time|date|(^|[_ .-])(ts|at)$",
    "score": r"score|prob|confidence|(^|[_ .-])p($|_)",
    "label": r"label|truth|true|actual|target|outcome|^y$",
}


@dataclass(frozen=True)
class Need:
    key: str
    """The setting that names the field."""
    field: Field
    each: Path | None = None

    def names(self) -> Iterator[Name]:
        for path in self.field.paths:
            yield _name(path)
            if self.each:
                yield _name(self.each) + _name(path)


def needs_of(config: MonitorConfig, stream: Settings) -> list[Need]:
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
    return [Need(key, field, stream.each) for key, field in fields]


def id_needs(stream: Settings) -> list[Need]:
    return [Need("id", field, stream.each) for field in stream.id]


def time_need(stream: Settings) -> Need:
    return Need("time", stream.time or DEFAULT_TIME, stream.each)


def wanted_by(config: MonitorConfig, streams: Sequence[Settings]) -> Wanted:
    needs = []
    for stream in streams:
        needs += [*needs_of(config, stream), *id_needs(stream), time_need(stream)]
        conditions = [*stream.where, *(stream.retract if isinstance(stream, LabelSource) else ())]
        needs += [Need("where", Field((path,)), stream.each) for path in conditions]
    uses: dict[str, set[str]] = {}
    for need in needs:
        for path in need.field.paths:
            uses.setdefault(path.text, set()).add(need.key)
    types: dict[str, type[pl.DataType]] = {}
    for text, keys in uses.items():
        if keys <= {"score", "weight"}:
            types[text] = pl.Float64
        elif keys == {"time"} and not any(stream.time_format for stream in streams):
            types[text] = pl.Int64
    return Wanted(
        names=frozenset(name for need in needs for name in need.names()),
        texts=frozenset(uses),
        numbers=frozenset(text for text, keys in uses.items() if keys <= _NUMERIC),
        types=types,
    )


@dataclass(frozen=True)
class Columns:
    title: str
    names: Collection[Name]
    wanted: Wanted

    def has(self, need: Need) -> bool:
        literal = (tuple(path.text.split(".")) for path in need.field.paths)
        return any(map(self._may_hold, (*need.names(), *literal)))

    def _may_hold(self, name: Name) -> bool:
        # An event that is a bare list has no names to check.
        if not name or name in self.names or ("payload", *name) in self.names:
            return True
        # A column with no known members may hold JSON text.
        parents = {known[:-1] for known in self.names}
        return any(name[:n] in self.names and name[:n] not in parents for n in range(1, len(name)))

    def lookalike(self, need: Need) -> str | None:
        """An unused column that may be the one that was meant."""
        spare = {plain(".".join(n)): ".".join(n) for n in self.names if n not in self.wanted.names}
        if close := closest(plain(need.field.text), spare):
            return spare[close]
        usual = _USUAL_NAMES.get(need.key)
        return next((n for n in spare.values() if usual and re.search(usual, n, re.I)), None)

    def require(self, missing: Sequence[tuple[str, Need]], inline: bool) -> None:
        """Each need comes with the name of its section of the config."""
        lines = []
        for section, need in missing:
            setting = need.key if need.key == "segments" else f"{section}.{need.key}"
            lines.append(f"{self.title} has no column {need.field.text!r} ({setting}).")
            if guess := self.lookalike(need):
                lines[-1] = f"{lines[-1][:-1]}; did you mean {guess!r}?"
            elif inline and need.key == "label":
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
