"""The tuned loop's decoder for each encoding. It is given the schemas, and asks no registry."""

from collections.abc import Callable
from datetime import datetime
from io import BytesIO
from typing import Any

import msgspec

from benchmarks.peers.schemas import FIELDS, avro_schema, protobuf_file


class Prediction(msgspec.Struct, gc=False):
    id: str
    timestamp: int
    score: float
    country: str


class Label(msgspec.Struct, gc=False):
    id: str
    label: int


class IsoPrediction(msgspec.Struct, gc=False):
    id: str
    timestamp: datetime
    score: float
    country: str


Decoders = tuple[Callable[[bytes], Any], Callable[[bytes], Any]]
"""Each returns something with the attributes of a Prediction, and of a Label."""


def decoders(encoding: str) -> Decoders:
    return {"iso": _iso, "avro": _avro, "protobuf": _protobuf}.get(encoding, _json)()


def _json() -> Decoders:
    return msgspec.json.Decoder(Prediction).decode, msgspec.json.Decoder(Label).decode


def _iso() -> Decoders:
    decode = msgspec.json.Decoder(IsoPrediction).decode

    def prediction(value: bytes) -> Any:
        event: Any = decode(value)
        event.timestamp = int(event.timestamp.timestamp() * 1000)
        return event

    return prediction, msgspec.json.Decoder(Label).decode


def _avro() -> Decoders:
    from fastavro import parse_schema, schemaless_reader

    of_predictions, of_labels = (parse_schema(avro_schema(stream)) for stream in FIELDS)

    def prediction(value: bytes) -> Prediction:
        event: Any = schemaless_reader(BytesIO(value[5:]), of_predictions, None)
        return Prediction(event["id"], event["timestamp"], event["score"], event["country"])

    def label(value: bytes) -> Label:
        event: Any = schemaless_reader(BytesIO(value[5:]), of_labels, None)
        return Label(event["id"], event["label"])

    return prediction, label


def _protobuf() -> Decoders:
    from google.protobuf.message_factory import GetMessages

    classes = GetMessages([protobuf_file(stream) for stream in FIELDS])
    parse_prediction, parse_label = (classes[f"{stream}.Event"].FromString for stream in FIELDS)

    def prediction(value: bytes) -> Prediction:
        # Copied out, because each message that is kept holds an arena of its own.
        event = parse_prediction(value[6:])
        return Prediction(event.id, event.timestamp, event.score, event.country)

    return prediction, lambda value: parse_label(value[6:])
