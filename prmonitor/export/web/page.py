"""The page's HTML. The live page and a report differ only in where their data comes from."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template

from prmonitor.export.report import MonitorReport, Report
from prmonitor.export.web.api import document

_ASSETS = Path(__file__).parent / "assets"
PLOTLY = _ASSETS / "plotly" / "plotly-basic.min.js"
"""From npm's plotly.js-basic-dist-min, unchanged. It has scatter, bar and pie traces."""
PLOTLY_ROUTE = "/static/plotly.min.js"
_SCRIPTS = ("dom.js", "charts.js", "model.js", "health.js", "app.js")


@cache
def live_page() -> str:
    # Addresses are relative, so that the page works under a proxy's path prefix.
    scripts = f'<script src=".{PLOTLY_ROUTE}"></script>'
    return _page("prmonitor", scripts, "script-src 'self' {}; connect-src 'self'")


def html_report(monitors: Sequence[MonitorReport], title: str) -> str:
    """One file that needs no server and no network. Write it as UTF-8."""
    end_ms = max(monitor.snapshot.counters.watermark_ms for monitor in monitors)
    content = document(Report(end_ms, tuple(monitors)), {})
    plotly = PLOTLY.read_text(encoding="utf-8")
    # Without a "<", users' text cannot end the element.
    data = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    scripts = f'<script>{plotly}</script><script type="application/json" id="data">{data}</script>'
    return _page(title, scripts, f"script-src {_hash(plotly)} {{}}")


def _page(title: str, scripts: str, policy: str) -> str:
    """`policy` has a place for the hash of our script."""
    own = "\n".join(map(_asset, _SCRIPTS))
    # Plotly writes style elements of its own.
    base = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        policy=f"{base}; {policy.format(_hash(own))}",
        style=_asset("page.css"),
        scripts=f"{scripts}<script>{own}</script>",
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
