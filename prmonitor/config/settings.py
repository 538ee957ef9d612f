"""The types of single settings. Each says in plain words what it accepts."""

import contextlib
import functools
import math
import pathlib
import re
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

import pydantic
from pydantic import BeforeValidator, ByteSize, PlainValidator, SecretStr, TypeAdapter

from prmonitor.config.values import Duration, Field, Path, as_text

NAME_PATTERN = r"[^\x00-\x1f]{1,128}"

_TEXT = {"type": ["string", "number", "boolean"]}
# Wherever a number or a switch is expected, a ${VAR} may stand.
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_PATH = {"type": ["string", "integer"]}
_FIRST_OF = {
    "type": "object",
    "properties": {"first_of": {"type": "array", "items": _PATH, "minItems": 1}},
    "required": ["first_of"],
    "additionalProperties": False,
}


class Model(pydantic.BaseModel):
    """A mapping in the config file. A key with no value is as good as absent."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )
    refused: ClassVar[Mapping[str, str]] = {}
    """Keys that people will try, and why they are not accepted."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Rewrite shorthand as the full mapping."""
        return data

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expanded(cls, data: Any) -> Any:
        data = cls.expand(data)
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Setting:
    """Annotates a type with the function that reads it and its JSON Schema."""

    def __init__(self, parse: Callable[..., Any], schema: dict[str, Any]) -> None:
        self.parse = parse
        self.__get_pydantic_core_schema__ = PlainValidator(parse).__get_pydantic_core_schema__
        self.__get_pydantic_json_schema__ = pydantic.WithJsonSchema(
            schema
        ).__get_pydantic_json_schema__


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def one_or_more(item: Any, least: int = 0, most: int = 1000) -> BeforeValidator:
    """A list, or one item on its own."""

    def check(value: Any) -> Any:
        items = listed(value)
        if len(items) < least:
            raise ValueError("expected at least one entry")
        if len(items) > most:
            raise ValueError(f"expected at most {most} entries")
        return items

    return BeforeValidator(check, json_schema_input_type=item | list[item])


def text(expected: str, pattern: str = r"(?s).+") -> Setting:
    def parse(value: object) -> str:
        found = as_text(value)
        if found is None or not re.fullmatch(pattern, found):
            raise ValueError(f"expected {expected}")
        return found

    return Setting(parse, _TEXT)


def number(expected: str, accepts: Callable[[float], bool], **limits: float) -> Setting:
    def parse(value: object) -> float:
        with contextlib.suppress(ValueError):
            if math.isfinite(found := float(as_text(value) or "")) and accepts(found):
                return found + 0.0  # -0.0 would make a label of its own.
        raise ValueError(f"expected {expected}")

    return Setting(parse, {"anyOf": [{"type": "number", **limits}, _VARIABLE]})


def threshold_or(word: str, meaning: float) -> Setting:
    schema = {"anyOf": [{"type": "number"}, {"const": word}, _VARIABLE]}
    read = number(f"a number, such as 0.5, or {word}", math.isfinite).parse
    return Setting(lambda value: meaning if value == word else read(value), schema)


def whole(least: int, most: int) -> Setting:
    def parse(value: object) -> int:
        with contextlib.suppress(ValueError):
            if (found := float(as_text(value) or "")).is_integer() and least <= found <= most:
                return int(found)
        raise ValueError(f"expected a whole number from {least} to {most}")

    schema = {"type": "integer", "minimum": least, "maximum": most}
    return Setting(parse, {"anyOf": [schema, _VARIABLE]})


def duration(shortest: str, *words: str, longest: str = "400d") -> Setting:
    """A duration, or one of the words."""

    def parse(value: object) -> Duration | str:
        if isinstance(value, str) and value in words:
            return value
        try:
            found = Duration.parse(value)
        except ValueError as error:
            raise ValueError(", or ".join([str(error), *words])) from None
        if not Duration.parse(shortest).ms <= found.ms <= Duration.parse(longest).ms:
            raise ValueError(f"expected a duration from {shortest} to {longest}")
        return found

    pattern = "|".join([r"^([0-9.]+ ?(ms|[smhdwy]) ?)+$", r"\$\{", *(f"^{w}$" for w in words)])
    return Setting(parse, {"type": "string", "pattern": pattern})


def by_shape(single: Any, many: Any, mapping: Any) -> PlainValidator:
    """Choose the type by what was written, so that errors speak of that form only."""
    adapter = functools.cache(TypeAdapter)

    def parse(value: Any) -> Any:
        if isinstance(value, dict) and "first_of" not in value:
            kind = mapping
        else:
            kind = many if isinstance(value, list | tuple) else single
        return adapter(kind).validate_python(value)

    return PlainValidator(parse, json_schema_input_type=single | many | mapping)


def _scalar(value: object) -> object:
    if value is not None and as_text(value) is None:
        raise ValueError("expected a text, a number, true, false or null")
    return value


def _switch(value: object) -> bool:
    word = (as_text(value) or "").lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("expected true or false")
    return word in ("true", "yes", "on", "1")


def _secret(value: object) -> SecretStr:
    if isinstance(value, SecretStr):
        return value
    if not (found := as_text(value)):
        raise ValueError("expected a text that is not empty; quote it, or use ${VAR}")
    return SecretStr(found)


def _token(value: object) -> SecretStr:
    token = _secret(value).get_secret_value().strip()
    # Left to httpx, the complaint about a bad header would quote it.
    if not re.fullmatch(r"[ -~]+", token):
        raise ValueError("expected a token on one line of ASCII")
    return SecretStr(token)


def _location(value: object) -> pathlib.Path:
    found = str(value) if isinstance(value, pathlib.Path) else as_text(value)
    if found and "\0" not in found:
        with contextlib.suppress(RuntimeError):  # ~name, where there is no such user
            return pathlib.Path(found).expanduser()
    raise ValueError("expected the path of a file or folder")


def _file(value: object, info: pydantic.ValidationInfo) -> pathlib.Path:
    folder: pathlib.Path = info.context or pathlib.Path()
    return folder / _location(value)


def _url(value: object) -> str:
    url = as_text(value) or ""
    # Libraries put URLs in their errors, so none may hold a secret.
    if "@" in url:
        raise ValueError("expected a URL with no user or password in it; they have their own keys")
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if re.fullmatch(r"https?://[!-~]+", url) and parts.hostname and parts.port != 0:
            return url
    raise ValueError("expected a URL that begins with http:// or https://")


def _zone(value: object) -> str:
    name = as_text(value) or ""
    try:
        return name if name == "UTC" else zoneinfo.ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("expected a time zone such as UTC or Europe/Berlin") from None


def _size(value: object) -> ByteSize:
    # Kubernetes writes 2Gi and the JVM 2g.
    found = re.sub(r"(?i)(?<=[kmgt])(i?)$", r"\1B", as_text(value) or "")
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9.]+ ?[A-Za-z]*", found):
            sizes = TypeAdapter[ByteSize](Annotated[ByteSize, pydantic.Field(ge=10**6)])
            return sizes.validate_python(found)
    raise ValueError("expected a size of 1MB or more, such as 500MB or 2GiB")


def split_address(address: str) -> tuple[str, int] | None:
    """`host:port`, `[::1]:port` or `:port`. The host may be empty."""
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):([0-9]{1,5})", address)
    if not found or int(found[3]) > 65535:
        return None
    return found[1] or found[2], int(found[3])


def _listen(value: object) -> str:
    address = as_text(value) or ""
    if not split_address(address):
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8990, or :8990 for all interfaces")
    return f"0.0.0.0{address}" if address.startswith(":") else address


def _brokers(value: object) -> tuple[str, ...]:
    names = [part.strip() for item in listed(value) for part in (as_text(item) or "?").split(",")]
    brokers = tuple(n if re.search(r":[0-9]*$", n) else f"{n}:9092" for n in names if n)
    addresses = [split_address(broker) or ("", 0) for broker in brokers]
    if not addresses or not all(host and port for host, port in addresses):
        raise ValueError("expected HOST:PORT, or several in a list or with commas between them")
    return brokers


Text = Annotated[str, text("a text that is not empty")]
Name = Annotated[str, text("a name of 1 to 128 characters on one line", NAME_PATTERN)]
Topic = Annotated[
    str, text("a Kafka name: letters, digits, dots, _ and -", r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
]
TimeFormat = Annotated[str, text("a format with % codes, such as %d/%m/%Y %H:%M", r".*%.+")]
Secret = Annotated[SecretStr, Setting(_secret, _TEXT)]
Token = Annotated[SecretStr, Setting(_token, _TEXT)]
Url = Annotated[str, Setting(_url, {"type": "string"})]
Zone = Annotated[str, Setting(_zone, {"type": "string"})]
Listen = Annotated[str, Setting(_listen, {"type": "string"})]
Brokers = Annotated[
    tuple[str, ...], Setting(_brokers, {"type": ["string", "array"], "items": {"type": "string"}})
]
File = Annotated[pathlib.Path, Setting(_file, {"type": "string"})]
"""A relative path starts at the config's folder."""
Folder = Annotated[pathlib.Path, Setting(_location, {"type": "string"})]
"""A relative path starts at the working directory."""
Size = Annotated[ByteSize, Setting(_size, {"type": ["string", "integer"]})]
Switch = Annotated[bool, Setting(_switch, {"anyOf": [{"type": "boolean"}, _VARIABLE]})]
Threshold = Annotated[float, number("a number, such as 0.5", math.isfinite)]
Share = Annotated[
    float, number("a number from 0 to 1, such as 0.8", lambda x: 0 <= x <= 1, minimum=0, maximum=1)
]
Window = Annotated[Duration, duration("1s")]
PathSetting = Annotated[Path, Setting(Path.parse, _PATH)]
PathText = Annotated[str, Setting(lambda value: Path.parse(value).text, _PATH)]
FieldSetting = Annotated[Field, Setting(Field.parse, {"anyOf": [_PATH, _FIRST_OF]})]
Scalar = bool | int | float | str | None
ScalarSetting = Annotated[
    Scalar, Setting(_scalar, {"type": ["string", "number", "boolean", "null"]})
]
Scalars = Annotated[tuple[ScalarSetting, ...], one_or_more(ScalarSetting, least=1)]
Conditions = dict[PathSetting, Scalars]
