"""Block compression, under Avro's codec names. Every codec releases the GIL while it works."""

import sys
import zlib
from collections.abc import Callable
from types import ModuleType

from isal import igzip_lib, isal_zlib

from icemeta.errors import FormatError, LimitExceeded, Unsupported

MAX_BLOCK_BYTES = 256 << 20
"""The most that one block may inflate to. Writers use 16 KB to 1 MB."""

_DEFLATE_MAX_RATIO = 1032
_RAW_DEFLATE = -15


def compress(codec: str, data: bytes | memoryview, level: int | None = None) -> bytes:
    """A block as it is stored. A deflate level selects zlib; the default, ISA-L, is far faster and nearly as tight."""
    match codec:
        case "deflate":
            if level is None:
                return igzip_lib.compress(data, 1, igzip_lib.COMP_DEFLATE, igzip_lib.MEM_LEVEL_EXTRA_LARGE)
            return zlib.compress(data, level, _RAW_DEFLATE)
        case "zstandard":
            return bytes(_zstd().compress(data, 1 if level is None else level))
        case "snappy":
            from cramjam import snappy

            return bytes(snappy.compress_raw(data)) + isal_zlib.crc32(data).to_bytes(4, "big")
        case "null":
            return bytes(data)
    raise Unsupported(f"cannot write the Avro codec {codec!r}: use deflate, zstandard, snappy or null")


def decompress(codec: str, data: bytes | memoryview, name: str) -> bytes:
    """A block's records. `name` is the file, for errors."""
    inflate = _INFLATERS.get(codec)
    if inflate is None:
        raise Unsupported(f"{name}: cannot read the Avro codec {codec!r}; {', '.join(_INFLATERS)} are supported")
    try:
        records = inflate(data)
    except Exception as error:  # each library has its own classes, which share no root
        raise FormatError(f"{name}: a {codec} block is damaged: {error}") from error
    if records is None or len(records) > MAX_BLOCK_BYTES:
        raise LimitExceeded(f"{name}: a block inflates past the limit of {MAX_BLOCK_BYTES >> 20} MiB")
    return records


def _zstd() -> ModuleType:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _inflate_deflate(data: bytes | memoryview) -> bytes:
    if len(data) * _DEFLATE_MAX_RATIO <= MAX_BLOCK_BYTES:
        return igzip_lib.decompress(data, igzip_lib.DECOMP_DEFLATE, bufsize=4 * len(data))
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    return _whole(stream.decompress(data, MAX_BLOCK_BYTES + 1), stream.eof)


def _inflate_zstandard(data: bytes | memoryview) -> bytes:
    frames = []
    room = MAX_BLOCK_BYTES + 1
    while len(data) and room:  # a streaming writer may split a block into several frames
        stream = _zstd().ZstdDecompressor()
        frames.append(stream.decompress(data, room))
        room -= len(frames[-1])
        if room and not stream.eof:
            raise EOFError("it is cut short")
        data = stream.unused_data
    return b"".join(frames)


def _whole(records: bytes, ended: bool) -> bytes:
    if not ended and len(records) <= MAX_BLOCK_BYTES:
        raise EOFError("it is cut short")
    return records


def _inflate_snappy(data: bytes | memoryview) -> bytes | None:
    from cramjam import snappy

    body = bytes(data[:-4])
    if snappy.decompress_raw_len(body) > MAX_BLOCK_BYTES:
        return None
    records = bytes(snappy.decompress_raw(body))
    if isal_zlib.crc32(records) != int.from_bytes(data[-4:], "big"):
        raise ValueError("its checksum does not match")
    return records


_INFLATERS: dict[str, Callable[[bytes | memoryview], bytes | None]] = {
    "deflate": _inflate_deflate,
    "zstandard": _inflate_zstandard,
    "snappy": _inflate_snappy,
    "null": bytes,
}
