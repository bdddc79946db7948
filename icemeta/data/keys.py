"""Grouping and matching rows by several columns at once. Null equals null and NaN equals NaN; -0.0 is not 0.0."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.convert import plain


def _hashable(array: pa.Array) -> pa.Array:
    array = plain(array)
    if pa.types.is_floating(array.type):
        one_nan = pc.if_else(pc.is_nan(array), pa.scalar(float("nan"), array.type), array)
        return one_nan.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return array.cast(pa.int8()) if pa.types.is_null(array.type) else array


def _encode(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def look_up(values: pa.Array, among: pa.Array) -> np.ndarray:
    """The place of each value among the others, or -1."""
    found: np.ndarray = pc.index_in(values, value_set=among, skip_nulls=False).fill_null(-1).to_numpy()
    return found


class KeyIndex:
    """The distinct rows of some columns. `groups` numbers each row's key, in order of first appearance."""

    def __init__(self, columns: Sequence[pa.Array]) -> None:
        self.groups, self._first_values = _encode(_hashable(columns[0]))
        self.count = len(self._first_values)
        # Each further column: its values, and the (group so far, value) pairs that occur.
        self._steps: list[tuple[pa.Array, pa.Array]] = []
        for column in columns[1:]:
            codes, values = _encode(_hashable(column))
            self.groups, pairs = _encode(pa.array(self.groups.astype(np.int64) * len(values) + codes))
            self.count = len(pairs)
            self._steps.append((values, pairs))

    def first_rows(self) -> np.ndarray:
        """For each group, the first row that has its key."""
        highest_so_far = np.maximum.accumulate(self.groups)
        return np.flatnonzero(np.diff(highest_so_far, prepend=-1))

    def find(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """For each row of columns of the same types, its group, or -1."""
        groups = look_up(_hashable(columns[0]), self._first_values)
        if not self._steps:
            return groups
        rows = np.flatnonzero(groups >= 0)
        groups = groups[rows]
        for column, (values, pairs) in zip(columns[1:], self._steps, strict=True):
            codes = look_up(_hashable(column.take(rows)), values)
            paired = np.where(codes >= 0, groups.astype(np.int64) * len(values) + codes, -1)
            groups = look_up(pa.array(paired), pairs)
            rows, groups = rows[groups >= 0], groups[groups >= 0]
        found = np.full(len(columns[0]), -1, np.int32)
        found[rows] = groups
        return found

    def rows_by_group(self) -> list[np.ndarray]:
        """For each group, its rows in order."""
        # NumPy sorts 16-bit integers by radix, several times faster than wider ones.
        order = np.argsort(self.groups.astype(np.uint16) if self.count < 1 << 16 else self.groups, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.groups))[:-1])
