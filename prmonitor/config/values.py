"""Value types of the config: durations, sizes and field paths."""

import re
from dataclasses import dataclass
from typing import Literal

_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


@dataclass(frozen=True)
class Duration:
    text: str
    """As written, because it becomes the `window` label."""
    ms: int

    @staticmethod
    def parse(text: str) -> "Duration":
        parts = re.findall(r"(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*", text)
        if not parts or not re.fullmatch(r"(\d+(?:\.\d+)?\s*(ms|[smhdw])\s*)+", text):
            raise ValueError("expected a duration with a unit, such as 30s, 10m, 1h30m or 60d")
        return Duration(text, round(sum(float(n) * _UNITS_MS[unit] for n, unit in parts)))


@dataclass(frozen=True)
class Path:
    """Where a field is: `model.p_fraud`, `predictions[0][1]`, `$key.id`, `$header.ce_id`."""

    text: str
    root: Literal["value", "key", "header"]
    steps: tuple[str | int, ...]
    """Under `header`, the one step is the header's name."""

    @staticmethod
    def parse(text: str) -> "Path":
        if text.startswith("$header."):
            return Path(text, "header", (text.removeprefix("$header."),))
        is_key = re.match(r"\$key($|[.\[])", text)
        found = re.findall(r"\[(\d+)\]|([^.\[\]]+)", text[4:] if is_key else text)
        steps = tuple(int(index) if index else name for index, name in found)
        return Path(text, "key" if is_key else "value", steps)


@dataclass(frozen=True)
class Field:
    """A path, or `{first_of: [...]}`: the first of them that is present and not null."""

    paths: tuple[Path, ...]

    @property
    def text(self) -> str:
        return self.paths[0].text

    @staticmethod
    def parse(setting: object) -> "Field":
        texts = setting["first_of"] if isinstance(setting, dict) else [setting]
        return Field(tuple(Path.parse(str(text)) for text in texts))
