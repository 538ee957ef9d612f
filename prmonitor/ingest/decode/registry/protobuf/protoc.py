"""Compiling `.proto` text, which Apicurio and Redpanda before 25.2 give in place of descriptors."""

import base64
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import descriptor_pb2

from prmonitor.ingest.decode.registry.client import Unreadable

_TIMEOUT_S = 30
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
_SAFE_NAME = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*")
"""A reference's name becomes a path, which must stay inside the folder."""
_BUILT_IN = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}
"""What Kafka Connect's schemas import, and registries serve no reference for."""


def descriptors(texts: Mapping[str, str]) -> list[descriptor_pb2.FileDescriptorProto]:
    """Of files by name, in their order. Each is `.proto` text or a descriptor in base64."""
    files = {}
    for name, text in texts.items():
        if _BASE64.fullmatch(text):
            files[name] = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
            files[name].name = name
    if sources := {name: text for name, text in texts.items() if name not in files}:
        files |= _compiled(sources, descriptor_pb2.FileDescriptorSet(file=files.values()))
    return [files[name] for name in texts]


def _compiled(
    sources: Mapping[str, str], known: descriptor_pb2.FileDescriptorSet
) -> dict[str, descriptor_pb2.FileDescriptorProto]:
    """In a process of its own, because protoc reports errors only on its stderr."""
    if not find_spec("grpc_tools"):
        raise Unreadable("it is .proto text, and compiling that needs the package grpcio-tools")
    if odd := [name for name in sources if not _SAFE_NAME.fullmatch(name)]:
        raise Unreadable(f"{odd[0]!r} is not the name of a .proto file")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {**_BUILT_IN, **sources}.items():
            (path := Path(folder, "src", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        Path(folder, "in").write_bytes(known.SerializeToString())
        options = ["-Isrc", "--descriptor_set_in=in", "--descriptor_set_out=out"]
        # With -P, the folder's files cannot stand in for Python's modules.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, *sources]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT_S)
        if done.returncode:
            # Lines of protoc's own log come between those about the files.
            lines = done.stderr.decode(errors="replace").splitlines() or ["protoc failed"]
            raise Unreadable(
                next((own for own in lines if re.match(r"\S+\.proto:", own)), lines[-1])
            )
        found = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "out").read_bytes())
    return {file.name: file for file in found.file}
