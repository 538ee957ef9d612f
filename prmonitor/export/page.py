"""The page's HTML. The live page and a report differ only in where their data comes from."""

import base64
import hashlib
import html
import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

PLOTLY_ROUTE = "/static/plotly.min.js"
_SCRIPTS = ("dom.js", "charts.js", "model.js", "health.js", "app.js")


def plotly_script() -> Path:
    """From npm's plotly.js-basic-dist-min, unchanged. It has scatter, bar and pie traces."""
    return Path(str(files(__package__) / "assets" / "plotly" / "plotly-basic.min.js"))


@cache
def live_page() -> str:
    # Addresses are relative, so that the page works under a proxy's path prefix.
    scripts = f'<script src=".{PLOTLY_ROUTE}"></script>'
    return _page("prmonitor", scripts, "script-src 'self' {}; connect-src 'self'")


def report_page(title: str, document: dict[str, Any]) -> str:
    plotly = plotly_script().read_text(encoding="utf-8")
    # Without a "<", users' text cannot end the element.
    data = json.dumps(document, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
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
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
