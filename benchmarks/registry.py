"""A Schema Registry on loopback that knows the workload's schemas."""

import base64
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

from benchmarks.peers.schemas import SCHEMA_IDS, avro_schema, protobuf_file


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        paths = {f"/schemas/ids/{number}": key for key, number in SCHEMA_IDS.items()}
        encoding, stream = paths[urlsplit(self.path).path]
        if encoding == "avro":
            schema = json.dumps(avro_schema(stream))
        else:
            schema = base64.b64encode(protobuf_file(stream).SerializeToString()).decode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"schemaType": encoding.upper(), "schema": schema}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def mock_registry() -> Iterator[str]:
    """Gives its URL."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
