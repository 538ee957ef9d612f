"""A Schema Registry on loopback, with as much of the API as Confluent's serializers use."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

_SERIALIZERS = {
    "avro": lambda client, schema, conf: AvroSerializer(client, schema, conf=conf),
    "json_schema": lambda client, schema, conf: JSONSerializer(schema, client, conf=conf),
    "protobuf": lambda client, schema, conf: ProtobufSerializer(schema, client, conf=conf),
}


class MockRegistry:
    def __init__(self, tls=None):
        self.schemas = []
        self.requests = []
        self.authorization = None
        """If set, the header that every request needs."""
        self.status = None
        """If set, the answer to every request."""
        self.headers = {}
        """Of the latest request."""
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        self.client = SchemaRegistryClient({"url": self.url})

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def serialize(self, format, schema, values, in_header=False, part="value"):
        """The bytes and the headers that Confluent's serializer gives for each value."""
        conf = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
        schema = json.dumps(schema) if isinstance(schema, dict) else schema
        serializer = _SERIALIZERS[format](self.client, schema, conf)
        contexts = [SerializationContext("topic", part, []) for _ in values]
        encoded = [serializer(*pair) for pair in zip(values, contexts, strict=True)]
        return encoded, [context.headers for context in contexts]

    def answer(self, path, query, body):
        match [unquote(part) for part in path.strip("/").split("/")]:
            case ["subjects", subject, *_] if body:
                return 200, self._register(subject, body)
            case ["subjects", subject, "versions", version]:
                wanted = {"subject": subject, "version": int(version)}
            case ["schemas", "ids", number]:
                wanted = self._by_id(int(number), query.get("subject", [None])[0])
            case ["schemas", "guids", guid]:
                wanted = {"guid": guid}
            case _:
                return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        for found in self.schemas:
            if wanted.items() <= found.items():
                as_text = found.get("schemaType") == "PROTOBUF" and "format" not in query
                text = found.get("text") or (as_text and 'syntax = "proto3";')
                return 200, found | {"schema": text or found["schema"]}
        return 404, {"error_code": 40403, "message": "Schema not found"}

    def _by_id(self, number, subject):
        """In the default context, unless another has this id under this subject."""
        own = [found["subject"] for found in self.schemas if found["id"] == number]
        qualified = [name for name in own if name.endswith(f":{subject}")]
        default = [name for name in own if not name.startswith(":.")]
        return {"id": number, "subject": next(iter(qualified + default), None)}

    def _register(self, subject, body):
        versions = [found for found in self.schemas if found["subject"] == subject]
        for found in versions:
            if found["schema"] == body["schema"]:
                return found
        number = len(self.schemas) + 1
        names = {"id": number, "guid": str(uuid.UUID(int=number)), "version": len(versions) + 1}
        self.schemas.append(body | names | {"subject": subject})
        if body.get("schemaType") == "AVRO":
            del self.schemas[-1]["schemaType"]  # The real one leaves out its default.
        return self.schemas[-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        registry.requests.append(url.path)
        registry.headers = self.headers
        registry.answering.wait(30)
        if registry.authorization not in (None, self.headers.get("Authorization")):
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        elif registry.status:
            status, answer = registry.status, {"error_code": registry.status, "message": "No"}
        else:
            status, answer = registry.answer(
                url.path, parse_qs(url.query), json.loads(body or "{}")
            )
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def record(name="Event", **fields):
    """An Avro schema."""
    listed = [{"name": field, "type": type} for field, type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def compile_protos(folder, **sources):
    """Return a function from a message's full name to its class. `a="..."` is the file a.proto."""
    paths = [folder / f"{name}.proto" for name in sources]
    for path, text in zip(paths, sources.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    well_known = protoc.__file__.replace("protoc.py", "_proto")
    options = [f"-I{folder}", f"-I{well_known}", "--include_imports", f"-o{folder}/set"]
    assert protoc.main(["protoc", *options, *map(str, paths)]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "set").read_bytes()).file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
