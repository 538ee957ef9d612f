from contextlib import ExitStack

import pytest

from prmonitor.config.schema import WebConfig
from prmonitor.export.web.server import WebServer


@pytest.fixture
def serve():
    """Starts a WebServer on a free port. `report` is a Report, or a function that gives one."""
    with ExitStack() as stack:

        def start(report, ready=lambda: True, **settings):
            config = WebConfig.model_validate({"listen": "127.0.0.1:0"} | settings)
            server = WebServer(config, report if callable(report) else lambda _: report, ready)
            stack.callback(server.close)
            server.start()
            return server

        yield start
