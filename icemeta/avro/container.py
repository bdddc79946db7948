"""The object container file: a header, then blocks that are handled here without being inflated.

Avro's deflate has no checksum, so a flipped bit can become another path or bound. Our files carry one in their sync
marker, which a writer is free to choose: eight random bytes, a tag that is computed from them, and the CRC-32 of
everything in the file but the markers. A tool that rewrites the file draws a marker of its own, which has no such tag.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from isal.isal_zlib import crc32

from icemeta.avro.codecs import decompress
from icemeta.avro.varint import decode_long, encode_long
from icemeta.errors import FormatError, LimitExceeded

MAX_FILE_BYTES = 1 << 30
"""The most that one file's blocks may inflate to. A manifest of the usual 8 MiB inflates to about 25 MiB."""

MAGIC = b"Obj\x01"
_SYNC_BYTES, _NONCE_BYTES = 16, 8
_TAG_PREFIX = b"icemeta.sync.v1"
_last_header: tuple[bytes, dict[str, bytes]] = (b"", {})


class Block(NamedTuple):
    """`count` records, as stored: still compressed."""

    count: int  # type: ignore[assignment]  # shadows tuple.count, which nobody needs of a block
    data: bytes | memoryview


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    schema_json: bytes
    codec: str
    metadata: dict[str, bytes]
    sync: bytes
    blocks: list[Block]
    nonce: bytes | None = None
    """What `write_container` was given, if the file is ours and matches its checksum."""

    def inflate(self, block: Block) -> bytes:
        records = decompress(self.codec, block.data, self.name)
        # Holding the count to the bytes bounds all that is later allocated by count.
        if block.count > len(records) or (records and not block.count):
            raise FormatError(f"{self.name}: a block of {len(records)} bytes claims {block.count} records")
        return records

    def inflated(self, blocks: Iterable[Block] | None = None) -> Iterator[tuple[int, bytes]]:
        """The count and records of each block, or of the given ones, within the limit for one file."""
        total = 0
        for block in self.blocks if blocks is None else blocks:
            records = self.inflate(block)
            total += len(records)
            if total > MAX_FILE_BYTES:
                raise LimitExceeded(f"{self.name}: inflates past the limit of {MAX_FILE_BYTES >> 30} GiB")
            yield block.count, records


def read_container(data: bytes, name: str) -> Container:
    """Split a file into its header and blocks. `name` is the file, for errors."""
    if not data.startswith(MAGIC):
        raise FormatError(f"{name}: not an Avro file" + ("" if data else ": it is empty"))
    try:
        metadata, position = _read_metadata(data)
        sync = data[position : position + _SYNC_BYTES]
        if len(sync) < _SYNC_BYTES:
            raise IndexError
        blocks = _read_blocks(data, position + _SYNC_BYTES, sync)
    except IndexError:
        raise FormatError(f"{name}: the Avro file is cut short or damaged") from None
    nonce = sync[:_NONCE_BYTES] if sync.startswith(_tagged(sync[:_NONCE_BYTES])) else None
    if nonce and sync != _sync(nonce, memoryview(data)[:position], blocks):
        raise FormatError(f"{name}: the file does not match its checksum, so it is damaged or cut short")
    if "avro.schema" not in metadata:
        raise FormatError(f"{name}: the Avro header has no avro.schema")
    codec = metadata.pop("avro.codec", b"null").decode(errors="replace")
    return Container(name, metadata.pop("avro.schema"), codec, metadata, sync, blocks, nonce)


def new_nonce() -> bytes:
    return os.urandom(_NONCE_BYTES)


def write_container(
    schema_json: bytes, codec: str, metadata: Mapping[str, bytes], blocks: Sequence[Block], nonce: bytes | None = None
) -> bytes:
    header = {"avro.schema": schema_json, "avro.codec": codec.encode(), **metadata}
    parts: list[bytes | memoryview] = [MAGIC, encode_long(len(header))]
    for key, value in header.items():
        key_bytes = key.encode()
        parts += (encode_long(len(key_bytes)), key_bytes, encode_long(len(value)), value)
    head = b"".join([*parts, b"\0"])
    sync = _sync(nonce or new_nonce(), head, blocks)
    parts = [head, sync]
    for block in blocks:
        parts += (encode_long(block.count), encode_long(len(block.data)), block.data, sync)
    return b"".join(parts)


def _tagged(nonce: bytes) -> bytes:
    return nonce + crc32(_TAG_PREFIX + nonce).to_bytes(4, "big")


def _sync(nonce: bytes, head: bytes | memoryview, blocks: Sequence[Block]) -> bytes:
    checksum = crc32(head)
    for count, data in blocks:
        checksum = crc32(data, crc32(encode_long(count) + encode_long(len(data)), checksum))
    return _tagged(nonce) + checksum.to_bytes(4, "big")


def _read_metadata(data: bytes) -> tuple[dict[str, bytes], int]:
    """Files that are read together mostly have the same header, so the last one is remembered."""
    global _last_header
    header, metadata = _last_header
    if not (header and data.startswith(header)):
        metadata, size = _parse_metadata(data)
        header = data[:size]
        _last_header = header, metadata
    return dict(metadata), len(header)


def _parse_metadata(data: bytes) -> tuple[dict[str, bytes], int]:
    metadata: dict[str, bytes] = {}
    count, position = decode_long(data, len(MAGIC))
    while count:
        if count < 0:  # the form in which the items' size in bytes follows their count
            _, position = decode_long(data, position)
        for _ in range(abs(count)):
            key_size, key_at = decode_long(data, position)
            size, value_at = decode_long(data, key_at + max(key_size, 0))
            if key_size < 0 or size < 0:
                raise IndexError
            position = value_at + size
            metadata[data[key_at : key_at + key_size].decode(errors="replace")] = data[value_at:position]
        count, position = decode_long(data, position)
    return metadata, position


def _read_blocks(data: bytes, position: int, sync: bytes) -> list[Block]:
    view = memoryview(data)
    blocks = []
    while position < len(data):
        count, position = decode_long(data, position)
        size, start = decode_long(data, position)
        end = start + size
        if not 0 <= count < 1 << 31 or size < 0 or end > len(data) or not data.startswith(sync, end):
            raise IndexError
        blocks.append(Block(count, view[start:end]))
        position = end + _SYNC_BYTES
    return blocks
