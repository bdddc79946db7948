"""Comparing payloads row by row. Null equals null and NaN equals NaN at any depth, and a map has no order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.convert import entries, plain
from icemeta.expressions.rows import to_mask


def same_rows(left: Sequence[pa.Array], right: Sequence[pa.Array], rows: int) -> np.ndarray:
    """Which rows are equal in every column. Each pair of columns has one type."""
    same = np.ones(rows, bool)
    for one, other in zip(left, right, strict=True):
        same &= _same(plain(one), plain(other))
    return same


def _same(left: pa.Array, right: pa.Array) -> np.ndarray:
    if pa.types.is_null(left.type):
        return np.ones(len(left), bool)
    if pa.types.is_struct(left.type):
        same = same_rows(left.flatten(), right.flatten(), len(left))
    elif pa.types.is_nested(left.type):
        same = _same_collections(left, right)
    else:
        same = to_mask(pc.equal(left, right))
        if pa.types.is_floating(left.type):
            same = same | to_mask(pc.and_(pc.is_nan(left), pc.is_nan(right)))
    if not left.null_count and not right.null_count:
        return same
    left_null, right_null = to_mask(left.is_null()), to_mask(right.is_null())
    return np.where(left_null | right_null, left_null & right_null, same)


def _same_collections(left: pa.Array, right: pa.Array) -> np.ndarray:
    same: np.ndarray = entries(left)[0] == entries(right)[0]
    rows = np.flatnonzero(same)
    (lengths, left_parts), (_, right_parts) = entries(left.take(rows)), entries(right.take(rows))
    owners = np.repeat(rows, lengths)
    if pa.types.is_map(left.type):
        left_parts, right_parts = _by_key(owners, left_parts), _by_key(owners, right_parts)
    same[owners[~same_rows(left_parts, right_parts, len(owners))]] = False
    return same


def _by_key(owners: np.ndarray, parts: list[pa.Array]) -> list[pa.Array]:
    keys = _sortable(plain(parts[0]))
    columns = pa.table([owners, *keys], names=[str(number) for number in range(len(keys) + 1)])
    order = pc.sort_indices(columns, [(name, "ascending") for name in columns.column_names])
    return [part.take(order) for part in parts]


def _sortable(keys: pa.Array) -> list[pa.Array]:
    """Arrow cannot order lists or maps, so keys that differ only in those are compared in the order given."""
    if pa.types.is_struct(keys.type):
        return [column for inner in keys.flatten() for column in _sortable(plain(inner))]
    return [] if pa.types.is_nested(keys.type) else [keys]
