"""YAML text to plain data, remembering where each setting was written.

The data is built from the parser's events rather than by `yaml.safe_load`, which reads `NO` as
false and `007` as 7, lets a repeated key win silently, and expands aliases without limit.
`yaml.compose` refuses an anchor that is defined again and forgets where an alias stood, and a
subclass that mends both is no shorter than this.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import yaml

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_TEXT = 4 << 20
"""These two count every alias as expanded."""

Location = tuple[str | int, ...]
_EXPANDED = "counting what aliases repeat"
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_HINTS = {
    "tab character": "indent with spaces",
    "cannot start any token": "indent with spaces, and quote a value that begins with @, % or `",
    "mapping values are not allowed": "check the indentation, and quote a value that holds ': '",
    "did not find expected key": "check the indentation and the quotes",
    "expected ',' or": "close the bracket, and inside brackets quote any ${VAR} or path with [0]",
    "could not find expected ':'": "write key: value, with a space after the colon",
    "UTF-8": "save the file as UTF-8",
}

MAX_SHOWN = 60

_SECRET_KEYS = {"options", "oauth", "basic_auth", "token"}
_NEAR_SECRETS = {*_SECRET_KEYS, "schema_registry", "alertmanagers"}
_PUBLIC_KEYS = {"security_protocol", "sasl_mechanism", "api_version"}
# What the model has and shorthand leaves out: an inline label source, a list of one, a plain URL.
_IMPLIED = ("sources", 0, "url")


class Malformed(Exception):
    """The text is not YAML that can be read. No message repeats any of it."""

    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


@dataclass(frozen=True)
class Node:
    line: int
    """For an entry of a mapping, the line of its key."""
    value: "str | list[Node] | dict[str, Node]"
    plain: bool = False
    """A scalar with no quotes."""
    start: int = 0
    """Of a scalar, in characters."""
    repeated: list[tuple[str, int]] = field(default_factory=list)
    """Keys of this mapping that were written again, and the lines where."""


def scalar(text: str) -> bool | int | float | str | None:
    """Read an unquoted value. It is a number only if that loses nothing: `1.10` stays text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,30}", text):
        return int(text)
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) and repr(float(text)) == text:
        return float(text)
    return text


def decimal_comma(items: list[Node]) -> str | None:
    """The first `0,5` in a list, which YAML reads as two numbers. `0,5,10` is plainly three."""
    written, end = "", -1
    for item in items:
        text = item.value if isinstance(item.value, str) and item.plain else "?"
        written += ("," if item.start == end + 1 else " ") + text
        end = item.start + len(text)
    found = re.search(r" (-?0,[0-9]+)(,-?0,[0-9]+)*(?= |$)", written)
    return found[1] if found else None


def parse(source: bytes) -> Node:
    if len(source) > MAX_BYTES:
        raise Malformed(1, f"the file is larger than {MAX_BYTES >> 20} MiB")
    try:
        return _Builder(yaml.parse(source, yaml.CSafeLoader)).document()
    except yaml.MarkedYAMLError as error:
        # libyaml's own sentences are fixed. The exception's full text would quote the line.
        problem = error.problem or ""
        unclosed = re.search("expected ',' or|expected ':'|end of stream", problem)
        mark = error.context_mark if unclosed else error.problem_mark
        line = mark.line + 1 if mark else 1
    except yaml.reader.ReaderError as error:
        problem, line = error.reason, source.count(b"\n", 0, error.position) + 1
    hints = [hint for sign, hint in _HINTS.items() if sign in problem]
    if (at := source.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        odd_line = source.count(b"\n", 0, at) + 1
        hints.insert(0, f"line {odd_line} has a no-break space, which YAML does not take for one")
    raise Malformed(line, "; ".join([f"not valid YAML: {problem}", *hints[:1]]))


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._values = self._text = 0

    def document(self) -> Node:
        roots = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 1)).value != "":
                roots.append(node)
        if len(roots) > 1:
            raise Malformed(roots[1].line, "a second YAML document begins here; expected only one")
        return roots[0] if roots else Node(1, {})

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        line, start = (mark.line + 1, mark.index) if (mark := event.start_mark) else (1, 0)
        if isinstance(event, yaml.AliasEvent):
            if (node := self._anchors.get(event.anchor or "")) is None:
                raise Malformed(line, "no such anchor above; quote a value that begins with *")
            self._count(node, line, depth)
            return node
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise Malformed(line, "YAML tags are not read; quote a value that begins with !")
        self._count(Node(line, getattr(event, "value", "")), line, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(line, event.value, not event.style and not event.tag, start)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(line, list(self._items(depth)))
        else:
            node = _mapping(line, self._items(depth))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _items(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _count(self, node: Node, line: int, depth: int) -> None:
        """With all that it holds, which is what an alias repeats."""
        value = node.value
        self._values += 1 + len(node.repeated) + (len(value) if isinstance(value, dict) else 0)
        self._text += 0 if isinstance(value, list) else len("".join(value))  # A text, or the keys.
        if self._text > MAX_TEXT:
            raise Malformed(line, f"more than {MAX_TEXT >> 20} MiB of text, {_EXPANDED}")
        if self._values > MAX_VALUES:
            raise Malformed(line, f"more than {MAX_VALUES:,} values, {_EXPANDED}")
        if depth > MAX_DEPTH:
            raise Malformed(line, f"nested more than {MAX_DEPTH} levels deep")
        if not isinstance(value, str):
            for child in value.values() if isinstance(value, dict) else value:
                self._count(child, line, depth + 1)


def _mapping(line: int, items: Iterator[Node]) -> Node:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    repeated = []
    for key, value in zip(items, items, strict=True):
        if not isinstance(key.value, str):
            raise Malformed(key.line, "expected a plain key; quote a value that begins with {")
        if key.value == "<<" and key.plain:
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise Malformed(key.line, "expected a mapping, or a list of them, after <<")
                merged = source.value | merged
                repeated += source.repeated
        elif key.value in own:
            repeated.append((key.value, key.line))
        else:
            own[key.value] = replace(value, line=key.line)
    return Node(line, merged | own, repeated=repeated)


def printable(text: str) -> str:
    text = text if len(text) <= MAX_SHOWN else text[: MAX_SHOWN - 3] + "..."
    return text if text and text.isprintable() and text == text.strip() else repr(text)


@dataclass(frozen=True)
class WrittenSetting:
    """A setting's line, and its key and value as they may be shown."""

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


def locate(root: Node, location: Location) -> WrittenSetting:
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
            return WrittenSetting(node.line, (*steps, step, *rest), None)
    return WrittenSetting(node.line, tuple(steps), node)
