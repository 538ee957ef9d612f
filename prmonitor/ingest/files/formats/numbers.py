"""Numbers as spreadsheets write them: `0,75`, `1.234,5`, `1,234.5`, `1 234`."""

from collections.abc import Sequence

import polars as pl

from prmonitor.errors import InputError

_OTHER = {",": ".", ".": ","}
_SPACES = "[ '\u00a0\u202f\u2019]"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def _written_with(mark: str) -> str:
    whole = rf"\d*|[1-9]\d{{0,2}}(([{_OTHER[mark]}]|{_SPACES})\d{{3}})+"
    return rf"^[+-]?({whole})([{mark}]\d+)?([eE][+-]?\d+)?$"


class NumberNormaliser:
    """Rewrites the numbers of one file plainly. What it cannot read it leaves to the decoder."""

    def __init__(self, title: str, columns: Sequence[str], separator: str) -> None:
        self._title = title
        self._columns = columns
        self._marks: set[str] = set()
        """The decimal marks that the file has shown beyond doubt."""
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self._point_is_usual = separator != ";"

    @property
    def point_is_certain(self) -> bool:
        return self._marks == {"."} or (self._point_is_usual and not self._marks)

    def rewrite(self, rows: pl.DataFrame, lines: Sequence[int]) -> pl.DataFrame:
        columns = [rows[name] for name in self._columns if rows[name].dtype == pl.String]
        if self.point_is_certain and not any(map(_has_marks, columns)):
            return rows
        styles = [{m: c.str.contains(_written_with(m)) for m in _OTHER} for c in columns]
        self._marks |= {m for s in styles for m in _OTHER if (s[m] & ~s[_OTHER[m]]).any()}
        return rows.with_columns(
            self._plain(column, style, lines) for column, style in zip(columns, styles, strict=True)
        )

    def _plain(
        self, column: pl.Series, style: dict[str, pl.Series], lines: Sequence[int]
    ) -> pl.Series:
        if len(self._marks) != 1:
            self._refuse_doubt(column, lines)
        usual = "," if self._marks == {","} else "."
        for mark in (usual, _OTHER[usual]):
            fits = style[mark] if mark == usual else style[mark] & ~style[usual]
            if fits.any():
                bare = column.str.replace_all(f"[{_OTHER[mark]}]|{_SPACES}", "")
                column = bare.str.replace(",", ".", literal=True).zip_with(fits, column)
        return column

    def _refuse_doubt(self, column: pl.Series, lines: Sequence[int]) -> None:
        doubtful = column.str.contains(_EITHER)
        if self._point_is_usual and not self._marks:
            doubtful &= column.str.contains(",", literal=True)
        if doubtful.any():
            row = doubtful.arg_true()[0]
            value = column[row]
            raise InputError(
                f"{self._title}, line {lines[row]}: {column.name} {value!r} could be "
                f"{value.replace(',', '').replace('.', '')} or a number near {value[:-4]}, and the "
                "other numbers do not say which. Save the file with commas between fields, "
                "decimal points and no thousands separators."
            )


def _has_marks(column: pl.Series) -> bool:
    cells = column.str.join(";")
    # A time has spaces too, but also a colon.
    return "," in cells[0] or (":" not in cells[0] and cells.str.contains(_SPACES).any())
