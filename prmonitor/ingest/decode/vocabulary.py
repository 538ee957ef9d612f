"""What the values of a label, or of a decision, mean."""

from collections.abc import Sequence

from prmonitor.config.schema import LabelSource, Scalar
from prmonitor.config.values import DEFAULT_NEGATIVE, DEFAULT_POSITIVE, spelling

UNKNOWN, IGNORED = -2, -3

_LISTED_VALUES = 8


class Vocabulary:
    def __init__(self, source: LabelSource, classes: Sequence[str]) -> None:
        self._otherwise = 0 if source.negative == "other" else UNKNOWN
        negative = () if isinstance(source.negative, str) else source.negative or DEFAULT_NEGATIVE
        positive = source.positive or DEFAULT_POSITIVE
        meanings: list[tuple[Scalar, int]]
        if classes:
            meanings = [(name, i) for i, name in enumerate(classes)]
            self.expected = f"not one of the classes ({_listed(classes)})"
        else:
            meanings = [(value, 0) for value in negative] + [(value, 1) for value in positive]
            self.expected = (
                f"neither positive ({_listed(positive)}) nor negative ({_listed(negative)})"
            )
        meanings += [(value, IGNORED) for value in source.ignore]
        self._meanings = {spelling(value): meaning for value, meaning in meanings}
        # Classes may differ only in case.
        self._exact = {value: meaning for value, meaning in meanings if isinstance(value, str)}

    def meaning(self, value: Scalar) -> int:
        """0, 1, a class index, IGNORED or UNKNOWN. Lacking a value is never `other`."""
        if isinstance(value, str) and value in self._exact:
            return self._exact[value]
        text = spelling(value)
        return self._meanings.get(text, UNKNOWN if text in (None, "nan") else self._otherwise)


def _listed(values: Sequence[Scalar]) -> str:
    shown = [str(v).lower() if isinstance(v, bool) else str(v) for v in values[:_LISTED_VALUES]]
    return ", ".join(shown) + (", ..." if len(values) > _LISTED_VALUES else "")
