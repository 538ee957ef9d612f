"""The message types of a schema, resolved by Google's library."""

import importlib
import subprocess
from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from prmonitor.ingest.decode.registry.client import Schema, Unreadable
from prmonitor.ingest.decode.registry.protobuf.protoc import descriptors

DECIMAL, _DECIMAL_FILE = "confluent.type.Decimal", "confluent/type/decimal.proto"
_UNLISTED = ("confluent.", "google.type.")
"""The registry has these built in and serves no reference for them. Their fields stay bytes."""
_ROOT = "prmonitor/root.proto"
_UNREADABLE = DecodeError, ImportError, OSError, TypeError, ValueError, subprocess.TimeoutExpired

Indexes = tuple[int, ...]


def message_types(schema: Schema) -> dict[Indexes, Any]:
    """The descriptor of each message of the schema's own file, by the indexes that lead to it."""
    pool = descriptor_pool.DescriptorPool()
    try:
        for file in descriptors({**schema.references, _ROOT: schema.text}):
            _add(pool, file, schema.references)
    except _UNREADABLE as error:
        raise Unreadable(str(error)) from error
    names = _names(file.package, (), file.message_type)
    return {indexes: pool.FindMessageTypeByName(name) for indexes, name in names}


def _names(scope: str, above: Indexes, messages: Any) -> Iterator[tuple[Indexes, str]]:
    for index, message in enumerate(messages):
        name = f"{scope}.{message.name}".lstrip(".")
        yield (*above, index), name
        yield from _names(name, (*above, index), message.nested_type)


def _add(pool: Any, file: Any, references: Collection[str]) -> None:
    imports = [n for n in file.dependency if n in references or n.startswith("google/protobuf/")]
    for name in set(imports) - set(references):
        module = importlib.import_module(f"{name.removesuffix('.proto').replace('/', '.')}_pb2")
        _add(
            pool, descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb), ()
        )
    if _DECIMAL_FILE in file.dependency and _DECIMAL_FILE not in references:
        pool.Add(_decimal_file())
        imports.append(_DECIMAL_FILE)
    if len(imports) < len(file.dependency):
        file.dependency[:] = imports
        file.ClearField("public_dependency")
        _keep_unlisted_as_bytes(file.message_type)
    pool.Add(file)


def _decimal_file() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name=_DECIMAL_FILE, package="confluent.type")
    fields = file.message_type.add(name="Decimal").field
    fields.add(name="value", number=1, type="TYPE_BYTES")
    fields.add(name="scale", number=3, type="TYPE_INT32")
    return file


def _keep_unlisted_as_bytes(messages: Any) -> None:
    for message in messages:
        _keep_unlisted_as_bytes(message.nested_type)
        for field in message.field:
            name = field.type_name.lstrip(".")
            if name.startswith(_UNLISTED) and name != DECIMAL:
                field.ClearField("type_name")
                field.type = FieldDescriptor.TYPE_BYTES
