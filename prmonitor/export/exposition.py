"""Prometheus's text format, for whole arrays of values at once.

prometheus-client spends some 14 microseconds on the name and labels of each series. They seldom
change between scrapes, so it writes them once, and later scrapes fill in only the values.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from prmonitor.core.events import Floats
from prmonitor.export import names

Labels = Mapping[str, str | tuple[str, ...]]
"""A tuple stands for an axis of the values, in the order of the mapping."""
_Key = tuple[str, tuple[tuple[str, str | tuple[str, ...]], ...]]

_written: dict[_Key, list[str]] = {}
"""Those of the latest scrape, so that series which have ended are forgotten."""


@dataclass
class _One(Collector):
    family: Metric

    def collect(self) -> Iterator[Metric]:
        yield self.family


def _write(name: names.Name, suffix: str, labels: Labels) -> list[str]:
    """The family's header, and then each series up to its value."""
    family = Metric(name.text.removesuffix("_total"), name.help, name.kind)
    axes = [(own,) if isinstance(own, str) else own for own in labels.values()]
    for values in product(*axes):
        family.add_sample(name.text + suffix, dict(zip(labels, values, strict=True)), 0)
    about, kind, *lines, _ = generate_latest(_One(family)).decode().split("\n")
    return [f"{about}\n{kind}\n", *(line.removesuffix("0.0") for line in lines)]


class Exposition:
    """One scrape. None and NaN are left out."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {name.text: [] for name in names.ALL}
        self._known, self._used = _written, dict[_Key, list[str]]()

    def add(self, name: names.Name, labels: Labels, value: float | None, suffix: str = "") -> None:
        if value is not None:
            self._extend(name, suffix, labels, [float(value)])

    def add_each(self, name: names.Name, labels: Labels, values: Floats) -> None:
        self._extend(name, "", labels, values.ravel().tolist())

    def finish(self) -> bytes:
        global _written
        _written = self._used
        return "".join(map("".join, self._lines.values())).encode()

    def _extend(self, name: names.Name, suffix: str, labels: Labels, values: list[float]) -> None:
        key = name.text + suffix, tuple(labels.items())
        self._used[key] = header, *series = self._known.get(key) or _write(name, suffix, labels)
        lines = [f"{own}{x!r}\n" for own, x in zip(series, values, strict=True) if x == x]
        if lines:
            family = self._lines[name.text]
            family += lines if family else [header, *lines]
