"""What the listener serves."""

import base64
import secrets
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from prmonitor.config.schema import BasicAuth
from prmonitor.errors import Failure
from prmonitor.export import api, metrics, page
from prmonitor.export.status import Status

HEALTHY, READY = "/-/healthy", "/-/ready"
_FRESH = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def make_app(
    status: Callable[[bool], Status], ready: Callable[[], bool], auth: BasicAuth | None
) -> Starlette:
    # Starlette runs plain functions on worker threads, so that probes never wait behind them.
    def scrape(request: Request) -> Response:
        return StreamingResponse(metrics.render(status(False)), media_type=metrics.CONTENT_TYPE)

    def monitors(request: Request) -> Response:
        if unknown := sorted(request.query_params.keys() - api.FILTERS):
            known = ", ".join(api.FILTERS)
            return PlainTextResponse(f"Unknown parameter {unknown[0]!r}. Use {known}.\n", 400)
        return JSONResponse(api.document(status(True), request.query_params), headers=_FRESH)

    def home(request: Request) -> Response:
        return HTMLResponse(page.live_page(), headers=_FRESH)

    def plotly(request: Request) -> Response:
        return FileResponse(
            page.plotly_script(), headers={"Cache-Control": "private, max-age=86400"}
        )

    async def is_healthy(request: Request) -> Response:
        return PlainTextResponse("Healthy.\n")

    async def is_ready(request: Request) -> Response:
        return PlainTextResponse("Ready.\n") if ready() else PlainTextResponse("Not ready.\n", 503)

    async def unavailable(request: Request, error: Exception) -> Response:
        return PlainTextResponse(f"{error}\n", 503)

    middleware = [Middleware(GZipMiddleware, compresslevel=1)]
    if auth:
        middleware.append(Middleware(_RequirePassword, auth))
    routes = [
        Route("/", home),
        Route(page.PLOTLY_ROUTE, plotly),
        Route("/api/v1/monitors", monitors),
        Route("/metrics", scrape),
        Route(HEALTHY, is_healthy),
        Route(READY, is_ready),
    ]
    return Starlette(
        routes=routes, middleware=middleware, exception_handlers={Failure: unavailable}
    )


class _RequirePassword:
    """Basic auth on everything but the probes, which reveal nothing."""

    def __init__(self, app: ASGIApp, auth: BasicAuth) -> None:
        self._app = app
        pair = f"{auth.username}:{auth.password.get_secret_value()}"
        self._expected = base64.b64encode(pair.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        known = scheme.lower() == "basic" and secrets.compare_digest(given.encode(), self._expected)
        if known or scope["path"] in (HEALTHY, READY):
            await self._app(scope, receive, send)
        else:
            challenge = {"WWW-Authenticate": 'Basic realm="prmonitor", charset="UTF-8"'}
            await PlainTextResponse("Unauthorized.\n", 401, challenge)(scope, receive, send)
