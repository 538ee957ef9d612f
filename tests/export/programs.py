"""Other people's programs, and a stand-in for whatever receives webhooks."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.support.kafka import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
client = httpx.Client(trust_env=False, timeout=30)


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"`{names[0]}` is not installed")


def run(name, *arguments, **options):
    """Returns all that the program printed. It must succeed."""
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def _serving(command, port, log):
    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return client.get(f"{url}/-/ready").is_success

    url = f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        listen = f"--web.listen-address=127.0.0.1:{port}"
        process = subprocess.Popen([*command, listen], stdout=output, stderr=output)
    try:
        eventually(is_ready)
        yield url
    finally:
        process.kill()
        process.wait()


def alertmanager(config, port):
    command = [program("prometheus-alertmanager", "alertmanager"), f"--config.file={config}"]
    command += [f"--storage.path={config.parent / 'alertmanager'}", "--cluster.listen-address="]
    return _serving(command, port, config.with_suffix(".log"))


def prometheus(config, port):
    command = [program("prometheus"), f"--config.file={config}"]
    command += [f"--storage.tsdb.path={config.parent / 'prometheus'}"]
    return _serving(command, port, config.with_suffix(".log"))


def shipped(name, folder, changes):
    """A copy of a file in deploy/, with each of these texts replaced."""
    text = (DEPLOY / name).read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    copy = folder / Path(name).name
    copy.write_text(text)
    return copy


class Webhook:
    """Keeps what is posted to it. It answers with `statuses` in turn, then with 200."""

    def __init__(self, *statuses):
        self.posts, self.headers, answers = [], [], list(statuses)
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                outer.headers.append(self.headers)
                outer.posts.append(json.loads(body))
                self.send_response(answers.pop(0) if answers else 200)
                self.end_headers()
                self.wfile.write(b"ok")

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


def routing(folder, pager, slack):
    """The shipped Alertmanager config, with other addresses and intervals."""
    (folder / "slack-url").write_text(slack.url)
    changes = {
        "http://pager.invalid/alerts": pager.url,
        "/etc/alertmanager/slack-url": str(folder / "slack-url"),
        "group_wait: 30s": "group_wait: 500ms",
        "group_interval: 5m": "group_interval: 500ms",
    }
    return shipped("alertmanager/alertmanager.yml", folder, changes)
