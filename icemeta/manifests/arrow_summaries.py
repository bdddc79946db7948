"""Partition summaries from Arrow columns."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from icemeta.manifests.summaries import Summaries, summarize_columns
from icemeta.spec import IcebergType, StructType, UUIDType
from icemeta.spec.arrow import to_internal_list
from icemeta.spec.arrow.buffers import one_array


def summarize_arrays(partition_type: StructType, arrays: Sequence[pa.Array | pa.ChunkedArray]) -> Summaries | None:
    """As `summarize`, from one array for each partition field, typed by `type_to_arrow`."""
    pairs = zip(partition_type.fields, arrays, strict=True)
    return summarize_columns(partition_type, [_telling_values(field.type, array) for field, array in pairs])


def _telling_values(kind: IcebergType, array: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A few values that have the same summary as the whole array."""
    if array.null_count == len(array):
        return [None] if len(array) else []
    array = one_array(array)
    if pa.types.is_floating(array.type):
        # Told apart by their bits, since Arrow takes -0.0 and 0.0 for one value and skips NaN.
        bits = pa.int32() if array.type == pa.float32() else pa.int64()
        return to_internal_list(kind, pc.unique(array.view(bits)).view(array.type))
    if isinstance(kind, UUIDType):
        return to_internal_list(kind, pc.unique(array.cast(pa.binary(16))).cast(array.type))
    extremes = pa.concat_arrays([pa.repeat(bound, 1) for bound in pc.min_max(array).values()])
    return to_internal_list(kind, extremes) + [None] * bool(array.null_count)
