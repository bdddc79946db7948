"""Arrow arrays as NumPy views, and back."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from icemeta.errors import InvalidArgument
from icemeta.spec.arrow.schemas import type_to_arrow
from icemeta.spec.primitives import IcebergType

Vector = NDArray[Any]


def one_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def storage_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def with_type(storage: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    extended = isinstance(arrow_type, pa.BaseExtensionType)
    return pa.ExtensionArray.from_storage(arrow_type, storage) if extended else storage


def stored(kind: IcebergType, array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The values as one array of exactly the type that stores `kind`, so that its buffers can be read."""
    array = one_array(array)
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    wanted = storage_type(type_to_arrow(kind))
    try:
        return array if array.type == wanted else array.cast(wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InvalidArgument(f"Arrow values of type {array.type} do not fit type {kind}: {error}") from None


def validity(array: pa.Array) -> Vector | None:
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def bitmap_of(valid: Vector | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))


def fixed_view(array: pa.Array, dtype: str) -> Vector:
    """The values of a fixed-width array. What stands under a null is arbitrary."""
    width = array.type.byte_width
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return data[array.offset * width : (array.offset + len(array)) * width].view(dtype)


def binary_view(array: pa.Array) -> tuple[Vector, Vector, Vector]:
    """The bytes of a string or binary array, where each value starts, and its length (-1 for a null)."""
    if not len(array):
        return np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64)
    if array.type not in (pa.binary(), pa.string(), pa.large_binary()):
        array = array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.uint8)
    width = 8 if array.type == pa.large_binary() else 4
    ends = ends[array.offset * width : (array.offset + len(array) + 1) * width].view(f"<i{width}")
    lengths = np.diff(ends)
    if (valid := validity(array)) is not None:
        lengths[~valid] = -1
    return np.frombuffer(data or b"", np.uint8), ends[:-1], lengths


def gather(data: Vector, starts: Vector, dtype: str) -> Vector:
    """The item of that type at each byte position, aligned or not."""
    positions = len(data) - np.dtype(dtype).itemsize + 1
    if not len(starts):
        return np.empty(0, dtype)
    return np.ndarray((positions,), dtype, data, strides=(1,))[starts]


def from_fixed(values: Vector, valid: Vector | None, arrow_type: pa.DataType) -> pa.Array:
    """A fixed-width array over these bytes."""
    data = pa.py_buffer(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
    return with_type(pa.Array.from_buffers(storage_type(arrow_type), len(values), [bitmap_of(valid), data]), arrow_type)
