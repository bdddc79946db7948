"""The distinct (entity, version) pairs of some rows, in order.

Each column's distinct values are sorted, and a pair becomes one integer made of its two ranks. After that, ordering
pairs, finding them and testing them against a range are all arithmetic on integers.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.convert import plain, take_rows
from icemeta.data.keys import look_up
from icemeta.expressions.rows import comparable
from icemeta.ingest.history.policy import Binding
from icemeta.spec import NestedField

Bounds = tuple[Any, Any]
"""The lowest and the highest value in internal form, or None twice if unknown."""


def _keys(field: NestedField, values: pa.Array) -> pa.Array:
    """The values as they are ordered and matched. The two zeros are one identity."""
    values = plain(values)
    if pa.types.is_floating(values.type):
        return pc.add(values, pa.scalar(0, values.type))
    return values if values.type in (pa.large_string(), pa.large_binary()) else comparable(field.type, values)


@dataclass(frozen=True, slots=True)
class Ranked:
    """One column's distinct values in order, as keys."""

    field: NestedField
    keys: pa.Array

    @classmethod
    def of(cls, field: NestedField, values: pa.Array) -> tuple["Ranked", np.ndarray]:
        """Also returns the rank of each row."""
        encoded = pc.dictionary_encode(_keys(field, values))
        order = pc.sort_indices(encoded.dictionary).to_numpy()
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order))
        return cls(field, encoded.dictionary.take(order)), ranks.take(encoded.indices.to_numpy())

    def span(self, bounds: Bounds) -> range:
        """The ranks of the values within the bounds."""
        lower, upper = (bound.bytes if isinstance(bound, UUID) else bound for bound in bounds)
        if lower is None:
            return range(len(self.keys))
        start = bisect_left(self.keys, lower, key=_python_value)
        return range(start, bisect_right(self.keys, upper, start, key=_python_value))

    def ranks(self, values: pa.Array, span: range) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose values have a rank in the span, and those ranks."""
        among = self.keys[span.start : span.stop]
        if isinstance(values, pa.DictionaryArray) and not values.null_count:
            found = look_up(_keys(self.field, values.dictionary), among).take(values.indices.to_numpy())
        else:
            found = look_up(_keys(self.field, values), among)
        rows = np.flatnonzero(found >= 0)
        return rows, found[rows].astype(np.int64) + span.start


def _python_value(scalar: pa.Scalar) -> Any:
    return scalar.as_py()


class Identities:
    """Numbers the pairs in order. `of_row` has each row's pair, and `first_rows` each pair's first row."""

    def __init__(self, binding: Binding, entities: pa.Array, versions: pa.Array) -> None:
        self.entities, entity_ranks = Ranked.of(binding.entity, entities)
        self.versions, version_ranks = Ranked.of(binding.version, versions)
        self._width = len(self.versions.keys)
        codes = entity_ranks * self._width + version_ranks
        if (codes[1:] > codes[:-1]).all():
            self.of_row = self.first_rows = np.arange(len(codes))
            self._codes = codes
            return
        order = np.argsort(codes)
        starts = np.diff(codes[order], prepend=-1) > 0
        self.of_row = np.empty(len(codes), np.int64)
        self.of_row[order] = np.cumsum(starts) - 1
        self.first_rows = np.minimum.reduceat(order, np.flatnonzero(starts))
        self._codes = codes[self.first_rows]

    def __len__(self) -> int:
        return len(self._codes)

    def _between(self, entities: range) -> np.ndarray:
        """Where the pairs of these entities start and end."""
        return np.searchsorted(self._codes, [entities.start * self._width, entities.stop * self._width])

    def any_within(self, entities: range, versions: range) -> bool:
        start, end = self._between(entities)
        ranks = self._codes[start:end] % self._width
        return bool(((ranks >= versions.start) & (ranks < versions.stop)).any())

    def find(self, entities: pa.Array, versions: pa.Array, spans: tuple[range, range]) -> tuple[np.ndarray, np.ndarray]:
        """The rows that hold one of the pairs, and the number of each one's pair. Only the spans are searched."""
        rows, entity_ranks = self.entities.ranks(entities, spans[0])
        kept, version_ranks = self.versions.ranks(take_rows(versions, rows), spans[1])
        codes = entity_ranks[kept] * self._width + version_ranks
        start, end = self._between(spans[0])
        places = np.minimum(self._codes[start:end].searchsorted(codes) + start, len(self._codes) - 1)
        hit = self._codes[places] == codes
        return rows[kept[hit]], places[hit]
