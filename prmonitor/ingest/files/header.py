"""Match the columns that a file has with those that the config names."""

from collections.abc import Sequence

from prmonitor.errors import InputError
from prmonitor.ingest.files.table import Wanted, plain


def match_columns(title: str, header: Sequence[str], wanted: Wanted) -> dict[str, int]:
    """The position of each wanted column that exists. Its exact spelling wins over others."""
    spellings = [plain(name) for name in header]
    found = {}
    for column in sorted(wanted.columns()):
        alike = [i for i, spelling in enumerate(spellings) if spelling == plain(column)]
        places = [i for i in alike if header[i] == column] or alike
        if len(places) > 1:
            listed = " and ".join(f"{i + 1} ({header[i]!r})" for i in places)
            raise InputError(f"{title}: {column!r} could be columns {listed}. Rename one of them.")
        if places:
            found[column] = places[0]
    return found
