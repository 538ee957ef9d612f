"""A blocking connection to one broker, and a thread to wait on it.

kafka-python supplies the protocol, SASL and the TLS settings. Its own transport reads 4 KB at a
time, copies each byte several times and only logs failures, so the socket is ours.
"""

import contextlib
import io
import math
import queue
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.broker_version_data import BrokerVersionData
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from prmonitor.errors import Failure
from prmonitor.ingest.kafka import internals
from prmonitor.ingest.kafka.faults import Fault, explain

MAX_RESPONSE_BYTES = 128 << 20
"""Above the 100 MiB that a broker accepts from a producer."""

Result = TypeVar("Result")
Options = Mapping[str, Any]


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Connection:
    def __init__(self, address: Address, options: Options) -> None:
        self.address = address
        self._options = options
        self._requests = 0
        self._throttled_until = 0.0
        self._frame = memoryview(bytearray(4))
        # Brokers close connections that idle for ten minutes, or whose SASL session ends.
        self._used_at = time.monotonic()
        self._session_ends = math.inf
        self._socket = internals.open_socket(*address, options)
        try:
            self._socket.settimeout(options["request_timeout_ms"] / 1000)
            if options["security_protocol"].endswith("SSL"):
                self._start_tls()
            self._versions = self._negotiate()
            if options["security_protocol"].startswith("SASL"):
                self._authenticate()
        except BaseException:
            self.close()
            raise

    def wait_out_throttle(self) -> None:
        """A broker reads nothing from a client that is over its quota, for the time it stated."""
        if (left_s := self._throttled_until - time.monotonic()) > 0:
            time.sleep(left_s)

    def is_stale(self) -> bool:
        return time.monotonic() > min(self._session_ends, self._used_at + 60)

    def ask(self, request: Any) -> Any:
        """Send the request at the highest version both sides know, and return the response."""
        if request.API_VERSION is None:
            request.API_VERSION = min(known.api_version(request) for known in self._versions)
        self.wait_out_throttle()
        self._requests = (self._requests + 1) % 2**31
        request.with_header(self._requests, self._options["client_id"])
        self._socket.sendall(request.encode(framed=True, header=True))
        size = int.from_bytes(self._receive(4))
        if not 4 <= size <= MAX_RESPONSE_BYTES:
            raise ConnectionError("the answer is not Kafka's")
        frame, kind = self._receive(size), request.header.get_response_class()
        # Left to decode the header too, the library would copy the whole frame for it.
        head = io.BytesIO(frame[:256])
        if kind.parse_header(head).correlation_id != self._requests:
            raise ConnectionError("the answer is not Kafka's")
        response = kind.decode(frame[head.tell() :])
        self._used_at = time.monotonic()
        self._throttled_until = self._used_at + getattr(response, "throttle_time_ms", 0) / 1000
        return response

    def close(self) -> None:
        self._socket.close()

    def interrupt(self) -> None:
        """From another thread, end any wait for an answer."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _receive(self, size: int) -> memoryview:
        # Reusing the buffer saves page faults, which cost more than the copy from the kernel.
        if size > len(self._frame):
            self._frame = np.empty(2 * size, np.uint8).data
        filled = 0
        while filled < size:
            received = self._socket.recv_into(self._frame[filled:size])
            if not received:
                raise ConnectionError("closed by the broker")
            filled += received
        return self._frame[:size]

    def _start_tls(self) -> None:
        try:
            context = internals.tls_context(self._options)
        except OSError as error:
            files = "ssl_cafile, ssl_crlfile, ssl_certfile or ssl_keyfile (with ssl_password)"
            raise Fault("tls", f"cannot load {files} of kafka.options: {error}") from None
        name = self.address.host.rstrip(".")
        self._socket = context.wrap_socket(self._socket, server_hostname=name)

    def _negotiate(self) -> list[Any]:
        offered = self.ask(ApiVersionsRequest(version=0)).api_keys
        ranges = {api.api_key: (api.min_version, api.max_version) for api in offered}
        versions = [BrokerVersionData(api_versions=ranges)]
        if configured := self._options["api_version"]:
            versions.append(BrokerVersionData(configured))
        return versions

    def _authenticate(self) -> None:
        name = self._options["sasl_mechanism"]

        def refused(why: str) -> Fault:
            return Fault("authentication", f"cannot log in to {self.address} with {name}: {why}")

        handshake = self.ask(SaslHandshakeRequest(version=1, mechanism=name))
        if handshake.error_code:
            raise refused(f"the listener offers {', '.join(handshake.mechanisms) or 'no SASL'}")
        mechanism = get_sasl_mechanism(name)(host=self.address.host, **self._options)
        while not mechanism.is_done():
            try:
                answer = self.ask(SaslAuthenticateRequest(auth_bytes=mechanism.auth_bytes()))
                if answer.error_code:
                    raise refused(answer.error_message)
                mechanism.receive(answer.auth_bytes)
            except (Failure, ValueError) as error:
                raise refused(str(error)) from None
        if not mechanism.is_authenticated():
            raise refused("the broker did not accept the credentials")
        if answer.session_lifetime_ms > 0:
            self._session_ends = time.monotonic() + 0.8 * answer.session_lifetime_ms / 1000


class ConnectionWorker:
    """Runs one job at a time against a broker, so that a slow broker delays nothing else.

    The outcome of a job is put on `answers` as a function, for the owning thread to call.
    """

    def __init__(self, options: Options, answers: queue.Queue[Callable[[], None]]) -> None:
        self.busy = False
        self._options = options
        self._answers = answers
        self._connection: Connection | None = None
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # A daemon thread, unlike an executor's, cannot delay the exit while a name resolves.
        threading.Thread(target=self._work, name="kafka", daemon=True).start()

    def submit(
        self,
        address: Address,
        job: Callable[[Connection], Result],
        done: Callable[[Result], None],
        failed: Callable[[Fault], None],
    ) -> None:
        def finish(report: Callable[[], None]) -> None:
            self.busy = False
            report()

        def run() -> None:
            try:
                report = partial(done, job(self._connect(address)))
            except Exception as error:
                self._disconnect()
                report = partial(failed, explain(error, str(address), self._options))
            self._answers.put(partial(finish, report))

        self.busy = True
        self._jobs.put(run)

    def close(self) -> None:
        self._jobs.put(None)
        if connection := self._connection:
            connection.interrupt()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
        self._disconnect()

    def _connect(self, address: Address) -> Connection:
        if connection := self._connection:
            # First, because a SASL session may end meanwhile.
            connection.wait_out_throttle()
            if connection.address != address or connection.is_stale():
                self._disconnect()
        self._connection = self._connection or Connection(address, self._options)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
