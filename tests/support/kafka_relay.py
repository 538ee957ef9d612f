"""An HTTP proxy to one broker, which lets a test see requests and change answers."""

import contextlib
import socket
import socketserver
import struct
import threading
from functools import partial

from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

_REQUESTS = {kind.API_KEY: kind for kind in (FetchRequest, ListOffsetsRequest, MetadataRequest)}


class Relay(socketserver.ThreadingTCPServer):
    """A context manager. Clients get to it with `options`.

    `edits` maps a request class to a function of the request and its response, which may change
    the response in place. Such requests go on without their leader epochs, so that a test can
    make up its own.
    """

    daemon_threads = True

    def __init__(self, broker, edits=None):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.broker, self.edits, self.targets, self.errors = broker, edits or {}, set(), []
        self.options = {"proxy_url": f"http://127.0.0.1:{self.server_address[1]}"}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        assert not self.errors

    def answer(self, question, ask):
        key, version = struct.unpack_from(">hh", question, 4)
        if not (edit := self.edits.get(_REQUESTS.get(key))):
            return ask(question)
        request, sent = (_REQUESTS[key].decode(question, version, True, True) for _ in range(2))
        for topic in sent.topics:
            for partition in getattr(topic, "partitions", ()):
                partition.current_leader_epoch = -1
                if key == FetchRequest.API_KEY:
                    partition.last_fetched_epoch = -1
        answer = ask(sent.encode(header=True, framed=True))
        response = request.header.get_response_class().decode(answer, header=True, framed=True)
        edit(request, response)
        return response.encode(header=True, framed=True)


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        try:
            with (
                contextlib.suppress(ConnectionError),
                socket.create_connection(relay.broker.split(":")) as broker,
            ):
                relay.targets.update(word.decode() for word in client.recv(4096).split()[1:2])
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while True:
                    client.sendall(relay.answer(_frame(client), partial(_ask, broker)))
        except Exception as error:
            relay.errors.append(error)
            raise


def _ask(broker, question):
    broker.sendall(question)
    return _frame(broker)


def _frame(source):
    size = source.recv(4, socket.MSG_WAITALL)
    if len(size) < 4:
        raise ConnectionError
    return size + source.recv(int.from_bytes(size), socket.MSG_WAITALL)
