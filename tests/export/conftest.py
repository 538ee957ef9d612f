from contextlib import ExitStack

import pytest

from prmonitor.config.schema import WebConfig
from prmonitor.export.web import WebServer


@pytest.fixture
def serve():
    """Starts a WebServer on a free port. `status` is a Status, or a function that gives one."""
    with ExitStack() as stack:

        def start(status, ready=lambda: True, **settings):
            config = WebConfig.model_validate({"listen": "127.0.0.1:0"} | settings)
            server = WebServer(config, status if callable(status) else lambda _: status, ready)
            stack.callback(server.close)
            server.start()
            return server

        yield start
