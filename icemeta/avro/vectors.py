"""Records assembled from pieces, thousands at a time.

A column of pieces is an array of Arrow binary views: 16 bytes that hold either up to 12 bytes themselves or a span of
a buffer. Varints and constants fit inside their views, and Arrow's cast from views to plain binary then does all the
copying in one call, without the GIL (Arrow format: Variable-size Binary View Layout).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Pieces = NDArray[np.uint64]
"""One row of two words for each piece, or a single row that stands for the same piece in every record."""

PADDING = bytes(32)
"""What a buffer must end with, since words are loaded whole from any position in it."""

_INLINE_BYTES = 12
_VARINT_STEPS = np.array([1 << 7 * size for size in range(1, 10)], np.uint64)
# By a varint's size less one: the continuation bits of its first eight bytes.
_CONTINUED = np.array([int.from_bytes(b"\x80" * min(size, 8), "little") for size in range(10)], np.uint64)
_LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def words_of(buffer: bytes) -> NDArray[np.uint64]:
    """The little-endian word that starts at each byte. Index it with brackets: `take` would copy it first."""
    return np.ndarray((len(buffer) - 7,), "<u8", buffer, strides=(1,))


def constant(data: bytes) -> Pieces:
    assert len(data) <= _INLINE_BYTES
    return np.frombuffer(len(data).to_bytes(4, "little") + data.ljust(_INLINE_BYTES, b"\0"), np.uint64).reshape(1, 2)


def longs(values: Ints, valid: Mask | None = None) -> Pieces:
    """Varints. With `valid`, each is a branch of the union of null and long."""
    zigzag = ((values << 1) ^ (values >> 63)).view(np.uint64)
    extra = _VARINT_STEPS.searchsorted(zigzag, "right")
    low = (zigzag & 0xFFFFFFF) | ((zigzag & 0xFFFFFFF0000000) << 4)
    low = (low & 0x00003FFF00003FFF) | ((low & 0x0FFFC0000FFFC000) << 2)
    low = (low & 0x007F007F007F007F) | ((low & 0x3F803F803F803F80) << 1) | _CONTINUED.take(extra)
    high = (zigzag >> 56) | (zigzag >> 63 << 8)
    pieces = np.empty((len(values), 2), np.uint64)
    sizes = extra.astype(np.uint64) + 1
    if valid is None:
        pieces[:, 0] = sizes | (low << 32)
        pieces[:, 1] = (low >> 32) | (high << 32)
    else:
        pieces[:, 0] = (sizes + 1) | (2 << 32) | (low << 40)
        pieces[:, 1] = (low >> 24) | (high << 40)
        pieces[~valid] = constant(b"\0")
    return pieces


def spans(buffer: bytes, starts: Ints, ends: Ints) -> Pieces:
    """Ranges of the buffer, which ends with `PADDING`."""
    words = words_of(buffer)
    sizes = ends - starts
    pieces = np.empty((len(starts), 2), np.uint64)
    pieces[:, 0] = sizes.view(np.uint64) | ((words[starts] & _LOW_BYTES.take(np.minimum(sizes, 4))) << 32)
    pieces[:, 1] = starts.view(np.uint64) << 32
    if (inline := sizes <= _INLINE_BYTES).any():
        rest = words[starts + 4] & _LOW_BYTES.take(sizes - 4, mode="clip")
        np.copyto(pieces[:, 1], rest, where=inline)
    return pieces


def join(buffer: bytes, columns: Sequence[Pieces], rows: int, valid: Mask | None = None) -> pa.Array:
    """A binary array whose values are each row's pieces in order."""
    views = np.empty((rows, len(columns), 2), np.uint64)
    for index, column in enumerate(columns):
        views[:, index] = column
    flat = pa.Array.from_buffers(pa.binary_view(), rows * len(columns), [None, *map(pa.py_buffer, (views, buffer))])
    _, offsets, data = flat.cast(pa.binary()).buffers()
    boundaries = np.frombuffer(offsets, np.int32, len(flat) + 1)[:: len(columns)].copy()
    return pa.Array.from_buffers(pa.binary(), rows, [_bitmap(valid), pa.py_buffer(boundaries), data])


def to_arrow(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """Numbers without a copy. Unlike `pyarrow.array`, this never imports pandas."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_bitmap(valid), data])


def from_arrow(array: pa.Array | pa.ChunkedArray) -> tuple[Ints, Mask]:
    """Integers, with 0 for null, and which of them are valid."""
    array = (array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array).cast(pa.int64())
    if not len(array):
        return np.zeros(0, np.int64), np.zeros(0, np.bool_)
    bitmap, data = array.buffers()
    values = np.frombuffer(data, np.int64, len(array), 8 * array.offset)
    if not array.null_count:
        return values, np.ones(len(array), np.bool_)
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=array.offset + len(array), bitorder="little")
    valid = bits[array.offset :].view(np.bool_)
    return values * valid, valid


def binary_parts(array: pa.Array) -> tuple[NDArray[np.int32], memoryview]:
    """A binary array's offsets, and the bytes that they index."""
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset), memoryview(data or b"").cast("B")


def _bitmap(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
