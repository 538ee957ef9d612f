"""Prometheus's text format, for whole arrays of values, a piece at a time.

prometheus-client wants an object for each series and the whole text in memory, and takes about
ten times as long. The tests hold this writer to that library's output.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from prmonitor.export import names
from prmonitor.model.events import Floats

Labels = Mapping[str, str | tuple[str, ...]]
"""A tuple stands for an axis of the values, in the order of the mapping."""

_LINES_PER_PIECE = 4096


class Exposition:
    """One scrape. None and NaN are left out. Values stay numbers until `pieces` writes them."""

    def __init__(self) -> None:
        self._families: dict[names.Name, list[tuple[str, Labels, Sequence[float] | Floats]]] = {
            name: [] for name in names.ALL
        }

    def add(self, name: names.Name, labels: Labels, value: float | None, suffix: str = "") -> None:
        if value is not None:
            self._families[name].append((suffix, labels, [value]))

    def add_each(self, name: names.Name, labels: Labels, values: Floats) -> None:
        self._families[name].append(("", labels, values.ravel()))

    def pieces(self) -> Iterator[bytes]:
        lines = self._lines()
        while piece := "".join(islice(lines, _LINES_PER_PIECE)):
            yield piece.encode()

    def _lines(self) -> Iterator[str]:
        for name, groups in self._families.items():
            header = f"# HELP {name.text} {name.help}\n# TYPE {name.text} {name.kind}\n"
            for suffix, labels, values in groups:
                line, axes = _template(name.text + suffix, labels)
                for own, value in zip(product(*axes), map(float, values), strict=True):
                    if value == value:
                        yield header + line.format(value, *own)
                        header = ""


def _template(name: str, labels: Labels) -> tuple[str, list[list[str]]]:
    """A line to format with its value and one text from each axis, and the axes."""
    axes, pairs = [], {}
    for key, own in labels.items():
        if isinstance(own, str):
            text = _escaped(own).replace("{", "{{").replace("}", "}}")
        else:
            axes.append([_escaped(value) for value in own])
            text = f"{{{len(axes)}}}"
        pairs[key] = f'{key}="{text}"'
    listed = ",".join([pairs[key] for key in sorted(pairs)])
    return name + ("{{" + listed + "}}" if listed else "") + " {0!r}\n", axes


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
