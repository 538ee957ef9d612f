"""The files that a config includes. A broken one goes back to its last good version, alone."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from prmonitor.config.defaults import config_violations, with_defaults
from prmonitor.config.document import Node
from prmonitor.config.draft import Violation, says
from prmonitor.config.last_good import MAIN, LastGood, Settings
from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.schema import Config
from prmonitor.config.source import Source
from prmonitor.errors import InputError
from prmonitor.model.text import escaped

MAX_FILES = 1000


@dataclass(frozen=True, repr=False)
class IncludedFile:
    source: Source
    monitors: Mapping[str, MonitorConfig] = field(default_factory=dict)
    """Those that are to run."""
    good: Settings = field(default_factory=dict)
    """The file as it is or, if it has faults, as it last was good."""
    faults: tuple[str, ...] = ()
    """Each begins with the file and line."""
    changed: frozenset[str] = frozenset()
    """The monitors that differ from the last good version."""


class Includes:
    """What the files held when the config was read."""

    def __init__(self, main: Source, config: Config, needs_kafka: bool) -> None:
        """Raise InputError if `include` itself is at fault."""
        self.main_monitors = config.monitors
        self.main_settings: Settings = with_defaults(main.data).get("monitors") or {}
        self._main, self._needs_kafka = main, needs_kafka
        self._written = {name: self._read(path) for name, path in _paths(main, config).items()}
        if not self._written and not config.monitors:
            main.refuse([Violation(("include",), "which matches no file, so there is no monitor")])

    def versions(
        self, last_good: LastGood, refusals: Sequence[Mapping[str, str]]
    ) -> dict[str, IncludedFile]:
        """What to run of each file. `refusals` have reasons by monitor, and apply in turn."""
        files, last_good = {}, self._after_moves(last_good)
        for name, file in self._written.items():
            before = last_good.get(name, {})
            changed = frozenset(key for key, own in file.good.items() if own != before.get(key))
            files[name] = (
                self._kept(file, before) if file.faults else replace(file, changed=changed)
            )

        # A name stays with the file that had it, so that no team can take over another's monitor.
        owners = dict.fromkeys(self.main_monitors, self._main.path)
        for name, file in files.items():
            for monitor in file.monitors.keys() & last_good.get(name, {}).keys():
                owners.setdefault(monitor, file.source.path)
        for name, file in files.items():
            taken = {key: path for key, path in owners.items() if path != file.source.path}
            reasons = {key: f"this name is taken in {path}" for key, path in taken.items()}
            files[name] = self._refused(file, reasons, last_good.get(name, {}), set(taken))
            owners |= dict.fromkeys(files[name].monitors, file.source.path)

        for reasons_given in refusals:
            for name, file in files.items():
                others = {key for own in files.values() if own is not file for key in own.monitors}
                others |= self.main_monitors.keys()
                files[name] = self._refused(file, reasons_given, last_good.get(name, {}), others)
        return files

    def _after_moves(self, last_good: LastGood) -> LastGood:
        """A monitor that has moved to another file takes its last good version along."""
        left: dict[str, Any] = {}
        for name, before in last_good.items():
            file = self._written.get(name)
            if file and file.faults:
                continue
            now = file.good if file else {}
            if name == MAIN:
                now = self.main_settings
            left |= {key: own for key, own in before.items() if key not in now}
        moved = dict(last_good)
        for name, file in self._written.items():
            match file.source.data:
                case {"monitors": dict(written)}:
                    arrived = {key: left.pop(key) for key in written if key in left}
                    moved[name] = {**last_good.get(name, {}), **arrived}
        return moved

    def _refused(
        self, file: IncludedFile, reasons: Mapping[str, str], before: Settings, taken: set[str]
    ) -> IncludedFile:
        """If its last good version is refused too, the monitors at fault are left out."""
        refused = [name for name in file.monitors if name in reasons]
        if not refused:
            return file
        faults = (f"{file.source.where('monitors', name)}: {reasons[name]}" for name in refused)
        file = replace(file, faults=tuple(dict.fromkeys([*file.faults, *faults])))
        if file.good != before:
            file = self._kept(file, before)
        else:
            taken = taken.union(refused)
        return replace(file, monitors={n: m for n, m in file.monitors.items() if n not in taken})

    def _kept(self, file: IncludedFile, before: Settings) -> IncludedFile:
        """It may no longer be valid, as when the Schema Registry has left the config."""
        is_valid = not config_violations(
            self._alone(before) | {"defaults": None}, self._needs_kafka
        )
        monitors = _monitors(before, file.source.path) if is_valid else {}
        return IncludedFile(file.source, monitors, before, file.faults)

    def _read(self, path: Path) -> IncludedFile:
        source = Source(path, Node(1, {}))
        try:
            source = Source.read(path, self._needs_kafka)
            source.refuse(self._violations(source.data))
        except InputError as error:
            return IncludedFile(source, faults=tuple(str(error).splitlines()))
        settings = with_defaults(self._alone(source.data["monitors"]))["monitors"]
        return IncludedFile(source, _monitors(settings, path), settings)

    def _violations(self, data: Any) -> list[Violation]:
        if not isinstance(data, dict):
            return [says(that="expected a mapping with the key monitors")]
        message = f"an included file has only monitors; other keys belong in {self._main.path}"
        found = [says(key, that=message) for key in data if key != "monitors"]
        return found + config_violations(self._alone(data.get("monitors")), self._needs_kafka)

    def _alone(self, monitors: Any) -> dict[str, Any]:
        """A config with only these, and what they depend on."""
        shared = {key: self._main.data.get(key) for key in ("kafka", "defaults")}
        return shared | {"monitors": monitors}


def _monitors(settings: Settings, path: Path) -> dict[str, MonitorConfig]:
    folder = path.absolute().parent
    return {n: MonitorConfig.model_validate(own, context=folder) for n, own in settings.items()}


def _paths(main: Source, config: Config) -> dict[str, Path]:
    """By name."""
    folder, found = main.path.parent, {}
    seen = {os.path.realpath(main.path)}
    for i, pattern in enumerate(config.include):
        try:
            names = _matches(pattern, folder)
        except ValueError as error:
            main.refuse([says("include", i, that=str(error))])
        for name in names:
            if (real := os.path.realpath(folder / name)) not in seen:
                seen.add(real)
                found[escaped(os.path.normpath(name))] = folder / name
        if max(len(names), len(found)) > MAX_FILES:
            main.refuse([says("include", i, that=f"more than {MAX_FILES:,} files are included")])
    return found


def _matches(pattern: str, folder: Path) -> list[str]:
    """As in a shell, a wildcard passes over hidden files, such as those of editors."""
    if re.search(r"\{.*,.*\}", pattern):
        raise ValueError("braces are not expanded; give a list with one pattern for each")
    fixed, *wildcards = re.split(r"[*?[]", pattern)
    try:
        # A volume that is not mounted must not pass for teams that have no monitors.
        os.scandir(start := folder / os.path.dirname(fixed)).close()
    except OSError as error:
        raise ValueError(f"cannot read {start}: {error.strerror}") from None
    if not wildcards:
        if os.path.isdir(folder / pattern):
            raise ValueError(f"this is a folder; write {os.path.join(pattern, '*.yaml')}")
        return [pattern]
    matches = glob.iglob(pattern, root_dir=folder, recursive=True)
    return sorted(islice((m for m in matches if not os.path.isdir(folder / m)), MAX_FILES + 1))
