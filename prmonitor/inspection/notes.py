"""What `check` has to say."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from prmonitor.config.document import Location


@dataclass(frozen=True)
class Fact:
    subject: str
    text: str


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    """An error means that `run` would count nothing."""
    at: Location
    """The setting to change."""
    text: str


Notes = Iterator[Fact | Finding]


def finding(is_fatal: bool, at: Location, text: str) -> Finding:
    return Finding("error" if is_fatal else "warning", at, text)
