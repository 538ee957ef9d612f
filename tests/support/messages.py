"""Build `Messages` without a broker."""

import json

import numpy as np

from prmonitor.ingest.messages import Messages


def varint(number):
    bits, out = (number << 1) ^ (number >> 63), bytearray()
    while bits >= 0x80:
        out.append(bits & 0x7F | 0x80)
        bits >>= 7
    return bytes([*out, bits])


def encoded(value):
    """None and bytes stay as they are, text becomes UTF-8 and anything else JSON."""
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def make_messages(topic, values, keys=None, headers=None, timestamps=None):
    """`headers` has a dict or a list of pairs for each value. `timestamps` may be one number."""
    count, data, spans = len(values), bytearray(), []

    def append(value):
        value = encoded(value)
        length = -1 if value is None else len(value)
        data.extend(varint(length))
        data.extend(value or b"")
        return len(data) - max(length, 0), length

    for value, key, own in zip(
        values, keys or [None] * count, headers or [()] * count, strict=True
    ):
        spans.append((*append(key), *append(value), len(data)))
        pairs = list(own.items() if isinstance(own, dict) else own or ())
        data.extend(varint(len(pairs)))
        for name, content in pairs:
            append(name)
            append(content)
    return Messages(
        topic,
        np.frombuffer(bytes(data), np.uint8),
        np.zeros(count, np.int32),
        np.arange(count),
        np.full(count, 0 if timestamps is None else timestamps, np.int64),
        *np.array(spans, np.int64).reshape(count, 5).T.copy(),
    )
