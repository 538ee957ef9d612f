"""Fetching schemas, without letting a registry that is down stall the other topics."""

import re
import threading
import uuid
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from prmonitor.config.http import authentication, http_client
from prmonitor.config.schema import Endpoint
from prmonitor.errors import Failure

_SCHEMA_NOT_FOUND = 40403


class RegistryUnavailable(Failure):
    """The messages must be tried again later."""


class Unreadable(Exception):
    """A schema that cannot be used, and why."""


@dataclass(frozen=True)
class Schema:
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    """For Protobuf, a FileDescriptorProto in base64, or from some registries `.proto` text."""
    references: dict[str, str]
    """The text of all that it needs, by name, each after what that needs in turn."""


class SchemaKey(NamedTuple):
    subject: str
    """Ids are unique only within a context, which the registry finds from the subject."""
    id: bytes
    """Of four bytes, or a GUID of 16."""


class Registry:
    """Each lookup runs on its own thread, and the next try collects what came too late."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._auth = authentication(endpoint)
        self._pending: dict[SchemaKey, Future[Schema | None]] = {}
        self._trouble: str | None = None

    def schema(self, key: SchemaKey, wait_s: float) -> Schema | None:
        """None if the registry says it has no such schema."""
        if key not in self._pending:
            future = self._pending.setdefault(key, Future())
            # Unlike an executor's thread, this one does not delay the exit.
            threading.Thread(
                target=self._resolve, args=(key, future), name="schema-registry", daemon=True
            ).start()
        if not wait([self._pending[key]], 0 if self._trouble else wait_s).done:
            self._trouble = self._trouble or "has not answered yet"
        else:
            try:
                schema = self._pending.pop(key).result()
            except Exception as error:  # Whatever a proxy or a wrong address may answer.
                self._trouble = _explained(error)
            else:
                self._trouble = None
                return schema
        address = httpx.URL(self._endpoint.url).copy_with(userinfo=b"")
        raise RegistryUnavailable(f"the Schema Registry at {address} {self._trouble}")

    def _resolve(self, key: SchemaKey, future: Future[Schema | None]) -> None:
        try:
            future.set_result(self._fetch(key))
        except Exception as error:
            future.set_exception(error)

    def _fetch(self, key: SchemaKey) -> Schema | None:
        path = f"schemas/{'ids' if len(key.id) == 4 else 'guids'}/{shown(key.id)}"
        with http_client(self._endpoint, self._auth) as client:
            where = {"subject": key.subject} if len(key.id) == 4 else {}
            response = client.get(path, params=where)
            # Under another naming strategy, the topic's subject may be unknown or forbidden.
            if where and response.status_code in (403, 404):
                response, where = client.get(path), {}
            # Any other 404 comes from a wrong address, which must not cost events.
            if response.status_code == 404 and _error_code(response) == _SCHEMA_NOT_FOUND:
                return None
            kind = response.raise_for_status().json().get("schemaType", "AVRO")
            query = {"format": "serialized"} if kind == "PROTOBUF" else {}
            response = client.get(path, params=where | query) if query else response
            found = response.raise_for_status().json()
            references: dict[str, str] = {}
            if kind != "JSON":
                _follow(client, found, query, references, set())
            return Schema(kind, found["schema"], references)


def shown(schema_id: bytes) -> str:
    if len(schema_id) == 4:
        return str(int.from_bytes(schema_id, signed=True))
    return str(uuid.UUID(bytes=schema_id))


def _follow(
    client: httpx.Client, schema: Any, query: dict[str, str], texts: dict[str, str], seen: set[str]
) -> None:
    for reference in schema.get("references") or ():
        if reference["name"] not in seen:
            seen.add(reference["name"])
            # A reference that names no context is in that of its schema.
            context = re.match(r"(:\.[^:]*:)?", schema.get("subject") or "")
            subject = reference["subject"]
            subject = context[0] + subject if context and subject[:2] != ":." else subject
            path = f"subjects/{quote(subject, '')}/versions/{reference['version']}"
            found = client.get(path, params=query | {"deleted": "true"}).raise_for_status().json()
            _follow(client, found, query, texts, seen)
            texts[reference["name"]] = found["schema"]


def _error_code(response: httpx.Response) -> Any:
    is_json = "json" in response.headers.get("content-type", "")
    return response.json().get("error_code") if is_json else None


def _explained(error: Exception) -> str:
    """Without the request, which may hold a secret."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"answered {error.response.status_code} {error.response.reason_phrase}"
    if isinstance(error, httpx.NetworkError | httpx.TimeoutException | OSError):
        return f"cannot be reached: {error}"
    return f"gave an answer that is not a schema ({type(error).__name__})"
