"""The HTTP listener, on a thread of its own."""

import asyncio
import errno
import os
import socket
import ssl
import threading
from collections.abc import Callable

import uvicorn

from prmonitor.config.schema import Tls, WebConfig
from prmonitor.errors import Failure, InputError
from prmonitor.export.routes import make_app
from prmonitor.export.status import Status

CLOSE_S = 1


class _Server(uvicorn.Server):
    """Sleeps until it is stopped, where uvicorn's own loop wakes ten times a second."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    async def main_loop(self) -> None:
        await self.stop.wait()


class WebServer:
    """`status(True)` is asked to fill in timelines. It may block, or raise Failure for a 503."""

    def __init__(
        self, config: WebConfig, status: Callable[[bool], Status], ready: Callable[[], bool]
    ) -> None:
        self._config = config
        self._app = make_app(status, ready, config.basic_auth)
        self._stop: Callable[[], None] | None = None
        self.url = ""
        """With the port that was bound, once started."""

    def start(self) -> None:
        tls = _tls_context(self._config.tls) if self._config.tls else None
        listener = _listen(self._config)
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        self.url = f"{'https' if tls else 'http'}://{host}:{port}"
        settings = uvicorn.Config(
            self._app,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=False,
            # Longer than a scrape interval, so that Prometheus keeps its connection.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=CLOSE_S,
        )
        settings.load()
        settings.ssl = tls
        server, loop = _Server(settings), asyncio.new_event_loop()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(server.serve([listener]))

        def stop() -> None:
            loop.call_soon_threadsafe(server.stop.set)
            thread.join(2 * CLOSE_S)

        thread = threading.Thread(target=serve, name="web", daemon=True)
        thread.start()
        self._stop = stop

    def close(self) -> None:
        stop, self._stop = self._stop, None
        if stop:
            stop()


def _listen(config: WebConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.address[0] else socket.AF_INET
    try:
        return socket.create_server(config.address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause = "the port is taken. Stop the program that has it, or choose another"
        else:
            cause = error.strerror or str(error)
        raise Failure(f"Cannot listen on {config.listen} (web.listen): {cause}.") from error


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for path in (tls.cert_file, tls.key_file):
        if not os.access(path, os.R_OK):
            raise InputError(f"web.tls: cannot read {path}.")
    try:
        # The empty password keeps OpenSSL from asking for one at the terminal.
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise InputError(
            f"web.tls: {tls.cert_file} and {tls.key_file} must be a PEM certificate "
            f"and its own unencrypted key: {error}"
        ) from error
    return context
