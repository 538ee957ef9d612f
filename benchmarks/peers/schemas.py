"""The schemas of the Avro and Protobuf workloads, by stream."""

from typing import Any

FIELDS = {
    "predictions": {
        "id": "string",
        "timestamp": "long",
        "score": "double",
        "version": "string",
        "country": "string",
    },
    "labels": {"id": "string", "timestamp": "long", "label": "long"},
}
SCHEMA_IDS = {
    ("avro", "predictions"): 1,
    ("avro", "labels"): 2,
    ("protobuf", "predictions"): 3,
    ("protobuf", "labels"): 4,
}
PROTOBUF_TYPES = {"string": "string", "long": "int64", "double": "double"}


def avro_schema(stream: str) -> dict[str, Any]:
    fields = [{"name": name, "type": kind} for name, kind in FIELDS[stream].items()]
    return {"type": "record", "name": "Event", "fields": fields}


def protobuf_file(stream: str) -> Any:
    """A FileDescriptorProto with one message, `Event`."""
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

    file = FileDescriptorProto(name=f"{stream}.proto", package=stream, syntax="proto3")
    message = file.message_type.add(name="Event")
    for number, (name, kind) in enumerate(FIELDS[stream].items(), 1):
        type_ = getattr(FieldDescriptorProto, f"TYPE_{PROTOBUF_TYPES[kind].upper()}")
        message.field.add(name=name, number=number, type=type_, label="LABEL_OPTIONAL")
    return file
