"""CSV and TSV. Every cell stays text, so that an id such as 007 keeps its digits."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import polars as pl

from prmonitor.errors import InputError
from prmonitor.ingest.files import table
from prmonitor.ingest.files.formats.numbers import NumberNormaliser
from prmonitor.ingest.files.table import Chunk, Name, Projection, folded, match_columns

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
_NULL = r"\N"
"""As MySQL, PostgreSQL, Hive and ClickHouse write it, in any column."""

# Otherwise a long cell would be read or refused depending on which parser met it.
csv.field_size_limit(max(csv.field_size_limit(), table.MAX_LINE_BYTES))


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    separator: str
    lines: int
    """How many lines come before the first row."""


class DelimitedTable:
    unit = "line"

    def __init__(self, title: str, path: Path, projection: Projection) -> None:
        self.title = title
        self._path = path
        head = (line for data, _, _ in self._blocks() for line in io.BytesIO(data))
        lines = [line.decode() for line in islice(head, HEADER_WITHIN_LINES)] or [""]
        self._header = _find_header(lines, projection)
        self._columns = match_columns(title, self._header.cells, projection)
        self._numbers = [name for name in self._columns if name in projection.numbers]
        self._types = {
            str(at): t for n, at in self._columns.items() if (t := projection.types.get(n))
        }

    def names(self) -> list[Name]:
        renamed = {place: column for column, place in self._columns.items()}
        cells = (renamed.get(place, cell) for place, cell in enumerate(self._header.cells))
        return [tuple(cell.split(".")) for cell in cells if cell]

    def chunks(self) -> Iterator[Chunk]:
        numbers = NumberNormaliser(self.title, self._numbers, self._header.separator)
        line, unfinished, has_escapes = self._header.lines + 1, b"", False
        for new, lines, done in self._blocks():
            if lines.start <= self._header.lines:
                new = b"".join(new.split(b"\n", line - lines.start)[line - lines.start :])
            if b"\\" in new:
                has_escapes = has_escapes or _has_escapes(new.decode(), self._header.separator)
                new = _without_escapes(new) if has_escapes else new
            if not (data := unfinished + new):
                continue
            places = range(line, lines.stop)
            rows = self._read_regular(data, len(places), numbers.point_is_certain)
            if rows is None:
                parser = _RowParser(data.decode(), self._header, line, more_to_come=bool(new))
                unfinished, line = parser.unfinished.encode(), parser.next_line
                chunk = self._tidy(parser.frame(), data, parser.places, numbers)
                chunk = replace(chunk, broken=parser.broken)
            else:
                unfinished, line = b"", places.stop
                chunk = self._tidy(rows, data, places, numbers)
            yield replace(chunk, done=done)

    def _blocks(self) -> Iterator[tuple[bytes, range, float]]:
        """Whole lines of UTF-8, their numbers, and the share that is read. The last is empty."""
        size, line = self._path.stat().st_size, 1
        with table.opened(self._path) as (content, file):
            for data in table.whole_lines(self.title, content):
                if b"\r" in data:
                    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                if not data.isascii():
                    self._require_utf8(data, line)
                first, line = line, line + table.count_lines(data) + (not data.endswith(b"\n"))
                yield data, range(first, line), file.tell() / size
        yield b"", range(line, line), 1

    def _require_utf8(self, data: bytes, first_line: int) -> None:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            line = first_line + table.count_lines(data[: error.start])
            why = f"it is not UTF-8 text, at line {line}"
            raise InputError(f"Cannot read {self.title}: {why}. {table.SAVE_AS}.") from None

    def _read_regular(self, data: bytes, lines: int, typed: bool) -> pl.DataFrame | None:
        """The fast way, for a block in which each line is one well-formed row."""
        separator = self._header.separator
        if b'"' in data and f'{separator} "'.encode() in data:
            return None
        types = self._types if typed else {}
        schema = _schema(self._header) | types
        try:
            rows = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
        except pl.exceptions.PolarsError:
            if types and (text := self._read_regular(data, lines, False)) is not None:
                # A column that mostly is no number, such as ISO times, is not tried again.
                self._types = {
                    name: dtype
                    for name, dtype in types.items()
                    if text[name].cast(dtype, strict=False).count() >= text[name].count() / 2
                }
                return text
            return None
        return rows if len(rows) == lines else None

    def _tidy(
        self, rows: pl.DataFrame, block: bytes, places: Sequence[int], numbers: NumberNormaliser
    ) -> Chunk:
        """Keep the wanted columns, without padding, and the rows that have something in them."""
        wanted = pl.DataFrame({name: rows.to_series(at) for name, at in self._columns.items()})
        cells = pl.col(pl.String)
        if b" " in block or not block.isascii():
            wanted = wanted.with_columns(cells.str.strip_chars())
        for null in ("", _NULL) if b"\\" in block else ("",):
            if any((column == null).any() for column in wanted.select(cells)):
                wanted = wanted.with_columns(pl.when(cells != null).then(cells))
        if all(column.has_nulls() for column in wanted):
            filled = rows.select(
                pl.any_horizontal(pl.all().cast(pl.String).str.strip_chars() != "")
            ).to_series()
            wanted, places = wanted.filter(filled), pl.Series(places).filter(filled).to_list()
        return Chunk(numbers.rewrite(wanted, places), places)


class _RowParser:
    """The slow way: row by row, so that a bad row takes no other with it."""

    def __init__(self, block: str, header: _Header, first_line: int, more_to_come: bool) -> None:
        self._header = header
        self._lines = io.StringIO(block).readlines()
        self._cells: list[str] = []
        """Row after row. A list for each would keep the garbage collector busy."""
        self.places: list[int] = []
        self.broken: dict[int, str] = {}
        self.unfinished = ""
        """The start of a row whose quoted cell goes on in the next block."""
        self.next_line = first_line
        while (start := self.next_line - first_line) < len(self._lines) and not self.unfinished:
            self._read_from(start, more_to_come)

    def frame(self) -> pl.DataFrame:
        schema = _schema(self._header)
        columns = [self._cells[place :: len(schema)] for place in range(len(schema))]
        return pl.DataFrame(columns, schema=schema, orient="col")

    def _read_from(self, start: int, more_to_come: bool) -> None:
        """Take rows up to and including the first with faulty quotes."""
        lines = (self._lines[i] for i in range(start, len(self._lines)))
        separator, taken = self._header.separator, 0
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                self._take(cells, reader.line_num - taken)
                taken = reader.line_num
        except csv.Error:
            line = self._lines[start + taken]
            if more_to_come and start + reader.line_num == len(self._lines):
                rest = "".join(self._lines[start + taken :])
                self.unfinished = rest if len(rest) < table.MAX_LINE_BYTES else ""
            if self.unfinished:
                return
            if line.count('"') % 2:
                self._reject("a quote is never closed", 1)
            else:
                self._take(_cells(line, separator), 1)

    def _take(self, cells: list[str], lines: int) -> None:
        width = len(self._header.cells)
        if len(cells) > width and any(cell.strip() for cell in cells[width:]):
            self._reject(f"the row has {len(cells)} cells and the header {width}", lines)
            return
        if cells:
            self._cells += cells if len(cells) == width else (cells + [""] * width)[:width]
            self.places.append(self.next_line)
        self.next_line += lines

    def _reject(self, why: str, lines: int) -> None:
        self.broken[self.next_line] = why
        self.next_line += lines


def _has_escapes(block: str, separator: str) -> bool:
    r"""Spark writes `\"` in a quoted cell. In standard CSV, no text follows a lone quote there.

    A cell without quotes around it, such as JSON between tabs, means its backslashes.
    """
    within = rf'(?<![^{separator}\n])"(?:[^"\\]++|\\.)*?'
    return '\\"' in block and bool(re.search(rf'{within}\\"(?! *[{separator}"\n]| *\Z)', block))


def _without_escapes(block: bytes) -> bytes:
    return b"\\".join(part.replace(b'\\"', b'""') for part in block.split(b"\\\\"))


def _schema(header: _Header) -> dict[str, type[pl.DataType]]:
    return {str(place): pl.String for place in range(len(header.cells))}


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], projection: Projection) -> _Header:
    """The first line that names the most wanted columns, or failing that the first widest one."""
    known = {folded(column) for column in projection.columns()}
    candidates = []
    for start, line in enumerate(lines):
        for separator in [s for s in SEPARATORS if s in line] or ",":
            # A quoted name may hold a line break.
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)]
            candidates.append(_Header(cells, separator, start + reader.line_num))

    def merit(header: _Header) -> tuple[int, int]:
        matches = len(known & set(map(folded, header.cells)))
        return matches, -header.lines if matches else sum(map(bool, header.cells))

    return max(candidates, key=lambda header: (*merit(header), -header.lines, len(header.cells)))
