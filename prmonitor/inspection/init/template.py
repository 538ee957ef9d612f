"""The text of the config that `init` writes."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from prmonitor.config.document import scalar
from prmonitor.inspection.init.guess import Guess, Sections

COMMENT_COLUMN = 38

_HEAD = """\
# Written by `prmonitor init` from a sample of the topics. Look over the lines marked "guess",
# then try it with `prmonitor check` and start it with `prmonitor run`."""
_TAIL = """\
    export: {{segments: bounds}}        # /metrics has segments only where a bound is; or all, none
    # To be alerted, say where the model must stay:
    # bounds:
    #   - name: production
    #     threshold: {threshold}
    #     precision: {{min: 0.70}}
    #     recall: {{min: 0.80}}

# alertmanagers: ["http://localhost:9093"]
"""


def config_text(kafka: Mapping[str, Any], name: str, monitor: tuple[Guess, ...]) -> str:
    """`kafka` is as the user wrote it."""
    lines = [_HEAD, *_block({"kafka": kafka}, 0), "", "monitors:", f"  {_quoted(name)}:"]
    lines += _guessed(monitor, 4)
    thresholds = next((g.value for g in monitor if g.key == "thresholds"), [0.5])
    middle = thresholds[(len(thresholds) - 1) // 2]
    return "\n".join([*lines, _TAIL.format(threshold=_inline(middle))])


def _block(settings: Mapping[str, Any], indent: int) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield f"{' ' * indent}{key}:"
            yield from _block(value, indent + 2)
        else:
            yield f"{' ' * indent}{key}: {_quoted(value)}"


def _guessed(section: tuple[Guess, ...], indent: int) -> Iterator[str]:
    for guess in section:
        if isinstance(guess.value, tuple):
            yield f"{' ' * indent}{guess.key}:"
            yield from _guessed(guess.value, indent + 2)
            continue
        is_list = isinstance(guess.value, Sections)
        line = f"{' ' * indent}{guess.key}:" + ("" if is_list else f" {_inline(guess.value)}")
        yield f"{line:{COMMENT_COLUMN - 2}}  # guess: {guess.why}" if guess.why else line
        for entry in guess.value if is_list else ():
            first, *rest = _guessed(entry, indent + 4)
            yield from (f"{' ' * indent}  - {first.lstrip()}", *rest)


def _inline(value: Any) -> str:
    """A value that came from the events, and so must not be taken for a variable."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_quoted(k)}: {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str):
        return _quoted(value.replace("${", "$${"))
    return str(value).lower().removesuffix(".0")


def _quoted(text: str) -> str:
    """Bare only if both this loader and any other YAML reader take it for that text."""
    is_simple = re.fullmatch(
        r"([A-Za-z_$][\w$./-]*|[0-9]+[mhd]|[0-9.]+(?=:))(:[0-9]+)?", text, re.ASCII
    )
    if is_simple and scalar(text) == text == yaml.safe_load(text):
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
