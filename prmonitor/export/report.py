"""The page's charts as one file that needs no server and no network."""

from collections.abc import Sequence
from dataclasses import replace

from prmonitor.export.api import document
from prmonitor.export.page import report_page
from prmonitor.export.status import MonitorStatus, Status
from prmonitor.model.spec import FOREVER_MS


def html_report(monitors: Sequence[MonitorStatus], title: str) -> str:
    """Each verdict may hold one alert per episode. Write the result as UTF-8."""
    end_ms = max(monitor.snapshot.counters.watermark_ms for monitor in monitors)
    return report_page(title, document(Status(end_ms, tuple(map(_whole_input, monitors))), {}))


def _whole_input(monitor: MonitorStatus) -> MonitorStatus:
    """Keep only the window that never ends, if there is one: the others hold the last minutes."""
    snapshot = monitor.snapshot
    windows = {name: ms for name, ms in snapshot.spec.windows if ms == FOREVER_MS}
    if not windows:
        return monitor
    spec = replace(snapshot.spec, windows=tuple(windows.items()))
    tables = tuple(table for table in snapshot.tables if table.window in windows)
    return replace(monitor, snapshot=replace(snapshot, spec=spec, tables=tables))
