"""From a setting to its line, and to its value as it may be shown."""

import re
from dataclasses import dataclass, replace

from prmonitor.config.document import Location, Node

MAX_SHOWN = 60

_SECRET_KEYS = {"options", "oauth", "basic_auth", "token"}
_NEAR_SECRETS = {*_SECRET_KEYS, "schema_registry", "alertmanagers"}
_PUBLIC_KEYS = {"security_protocol", "sasl_mechanism", "api_version"}
# What the model has and shorthand leaves out: an inline label source, a list of one, a plain URL.
_IMPLIED = ("sources", 0, "url")


def printable(text: str) -> str:
    text = text if len(text) <= MAX_SHOWN else text[: MAX_SHOWN - 3] + "..."
    return text if text and text.isprintable() and text == text.strip() else repr(text)


@dataclass(frozen=True)
class Place:
    line: int
    """Of the setting or, if it is not written, of the nearest that would enclose it."""
    steps: Location
    node: Node | None

    @property
    def _in_monitors(self) -> bool:
        return self.steps[:1] == ("monitors",)

    def _is_under(self, keys: set[str]) -> bool:
        return not self._in_monitors and not keys.isdisjoint(self.steps)

    @property
    def key(self) -> str:
        parts = (f"[{s}]" if isinstance(s, int) else f".{printable(s)}" for s in self.steps)
        return "".join(parts).removeprefix(".")

    @property
    def unknown_key(self) -> str:
        """In {password: a,b} or {user:password}, part of a secret becomes a key with no value."""
        if self._is_under(_NEAR_SECRETS) and self.node and _is_empty(self.node):
            return replace(self, steps=(*self.steps[:-1], "(a key with no value)")).key
        return self.key

    @property
    def value(self) -> str | None:
        """As written, so never what a variable holds. None if it could be a secret."""
        if not self.node or (self._is_under(_SECRET_KEYS) and self.steps[-1] not in _PUBLIC_KEYS):
            return None
        text = _written(self.node)
        if not self._in_monitors:
            # A URL may hold credentials before an @, or in its query. And without a space after
            # its colon, `password:x` is the value of the key above.
            text = re.sub(r"(?is)(password|secret|token)\W.*", r"\1***", text)
            text = re.sub(r"(?s)\?.*", "?***", re.sub(r"(?s)^(\w+://)?.*@", r"\1***@", text))
        return printable(text)


def _is_empty(node: Node) -> bool:
    return node.value == "" and node.plain


def _written(node: Node) -> str:
    if isinstance(node.value, dict):
        return "a mapping" if node.value else "{}"
    if isinstance(node.value, list):
        return f"[{', '.join(map(_written, node.value[:MAX_SHOWN]))}]"
    return "nothing" if _is_empty(node) else node.value


def locate(root: Node, location: Location) -> Place:
    node = root
    steps: list[str | int] = []
    for i, step in enumerate(location):
        child: Node | None = None
        if isinstance(node.value, dict) and isinstance(step, str):
            child = node.value.get(step)
        elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
            child = node.value[step]
        is_last_key = step == "url" and isinstance(node.value, dict)
        if child is not None:
            node = child
            steps.append(step)
        elif step not in _IMPLIED or is_last_key:
            rest = (later for later in location[i + 1 :] if later not in _IMPLIED)
            return Place(node.line, (*steps, step, *rest), None)
    return Place(node.line, tuple(steps), node)
