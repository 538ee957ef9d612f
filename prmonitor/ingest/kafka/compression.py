"""Kafka's four codecs, each writing into a buffer of fixed size so that no input can use more."""

import zlib

import cramjam
import lz4.frame
import zstandard

XERIAL_MAGIC = b"\x82SNAPPY\x00"
"""Java producers wrap snappy blocks in a framing of their own, after a 16-byte header."""
_STEP_BYTES = 1 << 18


class TooLarge(Exception):
    pass


class Undecodable(Exception):
    pass


class Decompressor:
    def __init__(self) -> None:
        self._lz4_context = lz4.frame.create_decompression_context()
        self._zstd_context = zstandard.ZstdDecompressor()
        self._codecs = _copy, _gzip, _snappy, self._lz4, self._zstd
        """By Kafka's number for each."""

    def into(self, codec: int, source: memoryview, target: memoryview) -> int:
        """Return the number of bytes written."""
        try:
            return self._codecs[codec](source, target)
        except (
            IndexError,
            RuntimeError,
            zlib.error,
            zstandard.ZstdError,
            cramjam.DecompressionError,
        ) as error:
            raise Undecodable from error

    def _lz4(self, source: memoryview, target: memoryview) -> int:
        lz4.frame.reset_decompression_context(self._lz4_context)
        size = 0
        while True:
            part, used, ended = lz4.frame.decompress_chunk(self._lz4_context, source, _STEP_BYTES)
            size += _copy(part, target[size:])
            if ended:
                return size
            if not part and not used:
                raise Undecodable
            source = source[used:]

    def _zstd(self, source: memoryview, target: memoryview) -> int:
        reader = self._zstd_context.stream_reader(source, read_across_frames=True)
        size: int = reader.readinto(target)
        if size == len(target) and reader.read(1):
            raise TooLarge
        return size


def _copy(source: memoryview | bytes, target: memoryview) -> int:
    size = len(source)
    if size > len(target):
        raise TooLarge
    target[:size] = source
    return size


def _gzip(source: memoryview, target: memoryview) -> int:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    size = _copy(stream.decompress(source, _STEP_BYTES), target)
    while not stream.eof and (part := stream.decompress(stream.unconsumed_tail, _STEP_BYTES)):
        size += _copy(part, target[size:])
    return size


def _snappy(source: memoryview, target: memoryview) -> int:
    if source[:8] != XERIAL_MAGIC:
        return _snappy_block(source, target)
    size, at = 0, 16
    while at < len(source):
        end = at + 4 + int.from_bytes(source[at : at + 4])
        size += _snappy_block(source[at + 4 : end], target[size:])
        at = end
    return size


def _snappy_block(source: memoryview, target: memoryview) -> int:
    if cramjam.snappy.decompress_raw_len(source) > len(target):
        raise TooLarge
    return cramjam.snappy.decompress_raw_into(source, target)
