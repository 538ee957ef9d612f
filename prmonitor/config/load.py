"""Read a config file, or say everything that is wrong with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from prmonitor.config import document
from prmonitor.config.document import Location, Node
from prmonitor.config.draft import BROKEN, MAX_FAULTS, Drafter, Fault
from prmonitor.config.places import locate
from prmonitor.config.schema import Config
from prmonitor.config.service_rules import all_rules
from prmonitor.config.settings import Model
from prmonitor.config.variables import substitute
from prmonitor.errors import InputError

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    config: Config
    root: Node

    def where(self, *location: str | int) -> str:
        """`file:line: key` for a setting, written or not. Label sources are under `sources`."""
        place = locate(self.root, location)
        return f"{self.path}:{place.line}: {place.key}"

    def __repr__(self) -> str:
        # The root holds secrets as they were written.
        return f"ConfigFile({self.path})"


def load_config(path: Path, *, needs_kafka: bool = True) -> Config:
    """Raise InputError with every problem in the file. Topics are required only for Kafka."""
    return read_config(path, needs_kafka=needs_kafka).config


def read_config(path: Path, *, needs_kafka: bool = True) -> ConfigFile:
    """Like `load_config`, but also knows the line of each setting."""
    try:
        with path.open("rb") as file:
            root = document.parse(file.read(document.MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}") from None
    except document.Malformed as error:
        raise InputError(f"{path}:{error.line}: {error.message}") from None
    folder = path.absolute().parent
    reader = _Reader(root, folder)
    data = reader.data(needs_kafka)
    faults = reader.faults + _faults(Config, data, needs_kafka)
    if problems := reader.repeats + [_describe(root, fault) for fault in faults]:
        problems.sort(key=lambda problem: problem[0])
        raise _refusal([f"{path}:{line}: {message}" for line, message in problems])
    return ConfigFile(path, Config.model_validate(data, context=folder), root)


def config_from(data: Mapping[str, Any], *, needs_kafka: bool = True) -> Config:
    """The same checks for a config that is already data. It has no lines and no variables."""
    return section_from(Config, data, needs_kafka=needs_kafka)


def section_from(model: type[M], data: Mapping[str, Any], *, needs_kafka: bool = True) -> M:
    if faults := _faults(model, dict(data), needs_kafka):
        raise _refusal([f"{'.'.join(map(str, f.location))}: {f.message}" for f in faults])
    return model.model_validate(dict(data))


def _faults(model: type[Model], data: object, needs_kafka: bool) -> list[Fault]:
    drafter = Drafter(all_rules(needs_kafka))
    drafter.draft(model, data)
    return drafter.faults


def _describe(root: Node, fault: Fault) -> tuple[int, str]:
    place = locate(root, fault.location)
    key = place.unknown_key if fault.is_unknown_key else place.key
    if not key:
        # A file that is no config at all may be a private key or a password: do not quote it.
        return place.line, fault.message
    got = f"got {place.value}, " if fault.about_value and place.value else ""
    return place.line, f"{key}: {got}{fault.message}"


def _refusal(lines: list[str]) -> InputError:
    if len(lines) > MAX_FAULTS:
        lines[MAX_FAULTS:] = [f"and {len(lines) - MAX_FAULTS:,} more"]
    return InputError("\n".join(lines))


class _Reader:
    """Turns nodes into data, filling in variables."""

    def __init__(self, root: Node, folder: Path) -> None:
        self._root = root
        self._folder = folder
        self.faults: list[Fault] = []
        self.repeats: list[tuple[int, str]] = []

    def data(self, needs_kafka: bool) -> Any:
        root = self._root
        if not isinstance(root.value, dict):
            return None
        self._note_repeats(root, ())
        data = {}
        for key, node in root.value.items():
            # As in Compose files, keys that begin with x- are room for anchors.
            if key.startswith("x-"):
                continue
            known = len(self.faults)
            data[key] = self._read(node, (key,))
            if not needs_kafka and key != "monitors" and len(self.faults) > known:
                # Replaying files on a laptop should not need the secrets of production.
                del data[key], self.faults[known:]
        return data

    def _read(self, node: Node, at: Location) -> Any:
        self._note_repeats(node, at)
        if isinstance(node.value, dict):
            return {key: self._read(child, (*at, key)) for key, child in node.value.items()}
        if isinstance(node.value, list):
            if at[2:3] == ("thresholds",) and (pair := document.decimal_comma(node.value)):
                one, two = pair.replace(",", "."), pair.replace(",", ", ")
                message = f"{pair} is ambiguous; write {one} for one threshold, or {two} for two"
                self.faults.append(Fault(at, message, about_value=False))
                return BROKEN
            return [self._read(child, (*at, i)) for i, child in enumerate(node.value)]
        if "${" not in node.value:
            return document.scalar(node.value) if node.plain else node.value
        try:
            return substitute(node.value, self._folder)
        except ValueError as error:
            self.faults.append(Fault(at, str(error), about_value=False))
            return BROKEN

    def _note_repeats(self, node: Node, at: Location) -> None:
        for key, line in node.repeated:
            first = locate(self._root, (*at, key))
            self.repeats.append((line, f"{first.key}: repeated; also set on line {first.line}"))
