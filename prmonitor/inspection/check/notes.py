"""What `check` has to say, and printing it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from prmonitor.config.document import Location
from prmonitor.config.load import ConfigFile
from prmonitor.model.text import escaped

SUBJECT_WIDTH = 13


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


def report(file: ConfigFile, notes: Iterable[Fact | Finding]) -> bool:
    """Print facts as they come and findings at the end. Say whether there was no error."""
    findings = []
    for note in notes:
        if isinstance(note, Finding):
            findings.append(note)
        else:
            if note.subject == "monitor":
                print()
            print(escaped(f"{note.subject:{SUBJECT_WIDTH}}{note.text}"), flush=True)
    print()
    for found in sorted(findings, key=lambda found: found.level):
        print(escaped(f"{found.level}: {file.where(*found.at)}: {found.text}"))
    levels = Counter(found.level for found in findings)
    summary = f"Errors: {levels['error']}, warnings: {levels['warning']}."
    print(summary if levels else "No problems.")
    return not levels["error"]
