"""Splitting rows by partition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from icemeta.data.keys import KeyIndex
from icemeta.errors import Unsupported
from icemeta.spec import IcebergType, PartitionField, PartitionSpec, UnknownTransform
from icemeta.spec.arrow import to_internal_list, transform_array

Partition = tuple[Any, ...]


def check_writable(spec: PartitionSpec) -> None:
    for field in spec.fields:
        if isinstance(field.transform, UnknownTransform):
            raise Unsupported(
                f"Partition field {field.name!r} has the unknown transform {field.transform}, "
                "so icemeta cannot tell which partition a row is in."
            )


def split_rows(
    fields: Sequence[PartitionField], types: Sequence[IcebergType], sources: Sequence[pa.Array]
) -> list[tuple[Partition, np.ndarray]]:
    """Each partition among the rows, with its row numbers, given each field's source type and source values."""
    columns = [
        transform_array(field.transform, type_, source)
        for field, type_, source in zip(fields, types, sources, strict=True)
    ]
    index = KeyIndex(columns)
    firsts = index.first_rows()
    values = [
        to_internal_list(field.transform.result_type(type_), column.take(firsts))
        for field, type_, column in zip(fields, types, columns, strict=True)
    ]
    return list(zip(zip(*values, strict=True), index.rows_by_group(), strict=True))
