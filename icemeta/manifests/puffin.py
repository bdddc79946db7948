"""Puffin files, and the deletion vectors that they hold (Puffin spec)."""

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson
from pyroaring import AbstractBitMap64, BitMap64

from icemeta.errors import FormatError, InvalidArgument, LimitExceeded, Unsupported
from icemeta.spec.jsonio import LONG_MAX, Fields, loads

DELETION_VECTOR = "deletion-vector-v1"
MAX_FOOTER_BYTES = 256 << 20

_MAGIC = b"PFA1"
_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"
_TRAILER = struct.Struct("<iI4s")  # the payload's size, flags, magic
_ROW_POSITION_FIELD_ID = 2147483645


@dataclass(frozen=True, slots=True, kw_only=True)
class BlobMetadata:
    """A blob as the footer describes it. `write_puffin` fills in `offset` and `length`."""

    type: str
    fields: tuple[int, ...] = ()
    snapshot_id: int = -1
    sequence_number: int = -1
    offset: int = 0
    length: int = 0
    compression_codec: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class PuffinFooter:
    blobs: tuple[BlobMetadata, ...]
    properties: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class StoredVector:
    """Where a deletion vector lies in its Puffin file: what its manifest entry needs."""

    referenced_data_file: str
    offset: int
    length: int
    cardinality: int


def read_deletion_vector(blob: bytes, name: str = "A deletion vector", cardinality: int | None = None) -> BitMap64:
    """The deleted positions, from the bytes that an entry's `content_offset` and `content_size_in_bytes` point at.

    `cardinality` is the entry's `record_count`, which the vector is held against.
    """
    body = blob[4:-4]
    if len(blob) < 20 or int.from_bytes(blob[:4], "big") != len(body) or not body.startswith(_VECTOR_MAGIC):
        raise FormatError(f"{name}: the {len(blob)} bytes at this offset are not a deletion vector")
    if zlib.crc32(body) != int.from_bytes(blob[-4:], "big"):
        raise FormatError(f"{name}: the deletion vector is damaged (its checksum is wrong)")
    try:
        positions = BitMap64.deserialize(body[4:])
    except ValueError as error:
        raise FormatError(f"{name}: the deletion vector is not a valid Roaring bitmap") from error
    if positions and positions.max() > LONG_MAX:
        raise FormatError(f"{name}: the deletion vector has a position that does not fit in 63 bits")
    if cardinality is not None and len(positions) != cardinality:
        raise FormatError(f"{name}: the deletion vector has {len(positions)} positions, its entry says {cardinality}")
    return positions


def write_deletion_vectors(vectors: Mapping[str, Iterable[int]]) -> tuple[bytes, list[StoredVector]]:
    """A Puffin file with one vector for each data file's path and deleted positions, and where each vector lies."""
    bitmaps = {path: _bitmap(path, positions) for path, positions in vectors.items()}
    blobs = []
    for path, bitmap in bitmaps.items():
        body = _VECTOR_MAGIC + bitmap.serialize()
        properties = {"referenced-data-file": path, "cardinality": str(len(bitmap))}
        described = BlobMetadata(type=DELETION_VECTOR, fields=(_ROW_POSITION_FIELD_ID,), properties=properties)
        blobs.append((described, len(body).to_bytes(4, "big") + body + zlib.crc32(body).to_bytes(4, "big")))
    data, footer = write_puffin(blobs)
    placed = zip(bitmaps.items(), footer.blobs, strict=True)
    return data, [StoredVector(path, blob.offset, blob.length, len(bitmap)) for (path, bitmap), blob in placed]


def _bitmap(path: str, positions: Iterable[int]) -> BitMap64:
    try:
        # pyroaring would take a buffer's bytes for unsigned 64-bit values, whatever their type.
        bitmap = BitMap64(positions if isinstance(positions, AbstractBitMap64 | range) else list(positions))
    except (OverflowError, TypeError) as error:
        raise InvalidArgument(f"{path}: deleted positions are whole numbers from 0 ({error})") from error
    if bitmap and bitmap.max() > LONG_MAX:
        raise InvalidArgument(f"{path}: the deleted position {bitmap.max()} does not fit in 63 bits")
    bitmap.run_optimize()
    return bitmap


def write_puffin(blobs: Sequence[tuple[BlobMetadata, bytes]]) -> tuple[bytes, PuffinFooter]:
    """A Puffin file of the blobs as they are given, and its footer."""
    placed, offset = [], len(_MAGIC)
    for described, data in blobs:
        placed.append(replace(described, offset=offset, length=len(data)))
        offset += len(data)
    footer = PuffinFooter(tuple(placed), {"created-by": "icemeta"})
    payload = orjson.dumps({"blobs": [_blob_to_json(blob) for blob in placed], "properties": footer.properties})
    parts = [_MAGIC, *(data for _, data in blobs), _MAGIC, payload, _TRAILER.pack(len(payload), 0, _MAGIC)]
    return b"".join(parts), footer


def read_footer(data: bytes, name: str) -> PuffinFooter:
    """The footer of a whole Puffin file."""
    if len(data) < 2 * len(_MAGIC) + _TRAILER.size or not data.startswith(_MAGIC) or not data.endswith(_MAGIC):
        raise FormatError(f"{name} is not a Puffin file, or is truncated")
    size, flags, _ = _TRAILER.unpack(data[-_TRAILER.size :])
    start = len(data) - _TRAILER.size - size - len(_MAGIC)
    if size < 0 or start < len(_MAGIC) or not data.startswith(_MAGIC, start):
        raise FormatError(f"{name}: the Puffin footer is damaged")
    if flags > 1:
        raise Unsupported(f"{name}: the Puffin footer has unknown flags ({flags:#x})")
    payload = data[start + len(_MAGIC) : -_TRAILER.size]
    payload = _inflate_footer(payload, name) if flags else payload
    what = f"{name}: the Puffin footer"
    read = Fields(loads(payload, what), what)
    blobs = tuple(_blob_from_json(blob, name) for blob in read.array("blobs"))
    if any(not len(_MAGIC) <= blob.offset <= blob.offset + blob.length <= start for blob in blobs):
        raise FormatError(f"{name}: the Puffin footer places a blob outside the file")
    return PuffinFooter(blobs, read.optional("properties", read.text_map) or {})


def _inflate_footer(frame: bytes, name: str) -> bytes:
    import cramjam

    if len(frame) < 14 or not frame[4] & 0x08:
        raise FormatError(f"{name}: the compressed Puffin footer is not an LZ4 frame that gives its size")
    size = int.from_bytes(frame[6:14], "little")
    if size > MAX_FOOTER_BYTES:
        raise LimitExceeded(f"{name}: the Puffin footer has {size} bytes, and the limit is {MAX_FOOTER_BYTES}")
    payload = bytearray(size)
    try:
        cramjam.lz4.decompress_into(frame, payload)
    except (cramjam.DecompressionError, OSError) as error:
        raise FormatError(f"{name}: the compressed Puffin footer is damaged ({error})") from error
    return bytes(payload)


def _blob_to_json(blob: BlobMetadata) -> dict[str, Any]:
    return {
        "type": blob.type,
        "fields": blob.fields,
        "snapshot-id": blob.snapshot_id,
        "sequence-number": blob.sequence_number,
        "offset": blob.offset,
        "length": blob.length,
        **({"compression-codec": blob.compression_codec} if blob.compression_codec else {}),
        **({"properties": dict(blob.properties)} if blob.properties else {}),
    }


def _blob_from_json(blob: Any, name: str) -> BlobMetadata:
    read = Fields(blob, f"{name}: a blob in the Puffin footer")
    return BlobMetadata(
        type=read.text("type"),
        fields=read.int32s("fields"),
        snapshot_id=read.int64("snapshot-id"),
        sequence_number=read.int64("sequence-number"),
        offset=read.int64("offset"),
        length=read.int64("length"),
        compression_codec=read.optional("compression-codec", read.text),
        properties=read.optional("properties", read.text_map) or {},
    )
