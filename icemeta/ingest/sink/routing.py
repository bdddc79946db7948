"""The key generator: which writer takes which row. Nothing in it depends on the process or on Python's `hash`."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.columns import prune
from icemeta.data.conform import conform
from icemeta.data.convert import plain, struct_leaves
from icemeta.errors import InvalidArgument
from icemeta.ingest.sink.caches import Recent, require_positive
from icemeta.spec import (
    MAIN_BRANCH,
    BucketTransform,
    DateType,
    IcebergType,
    IdentityTransform,
    LongType,
    PartitionSpec,
    Schema,
    SortOrder,
    TimestampType,
    Transform,
    UnknownTransform,
    VoidTransform,
)
from icemeta.spec.arrow import transform_array
from icemeta.spec.arrow.buffers import one_array
from icemeta.spec.arrow.murmur import hash_longs

_SAMPLE_ROWS_PER_WRITER = 1000
_WIDEST_BUCKET = BucketTransform((1 << 31) - 1)


class Distribution(StrEnum):
    NONE = "none"
    HASH = "hash"
    RANGE = "range"

    @classmethod
    def of(cls, mode: str) -> "Distribution":
        try:
            return cls(str(mode).lower())
        except ValueError:
            raise InvalidArgument(f"The distribution is one of {', '.join(cls)}, not {mode!r}.") from None


@dataclass(frozen=True, slots=True)
class Route:
    """All that decides how a table's rows are spread. `parallelism` is the most writers that they reach."""

    table: str
    schema: Schema
    spec: PartitionSpec = field(default_factory=PartitionSpec)
    _: KW_ONLY
    branch: str = MAIN_BRANCH
    sort_order: SortOrder = field(default_factory=SortOrder)
    equality_ids: tuple[int, ...] = ()
    distribution: Distribution | str = Distribution.NONE
    parallelism: int = 1


@dataclass(frozen=True, slots=True)
class _Term:
    source_id: int
    transform: Transform = field(default_factory=IdentityTransform)
    order: str = "ascending"


@dataclass(slots=True)
class Selector:
    """Spreads rows over `writers`: by the range or the hash of `terms`, or with no terms in turn."""

    writers: tuple[int, ...]
    terms: tuple[_Term, ...]
    ranged: bool
    bounds: pa.Table | None = None
    turn: int = 0

    def select(self, schema: Schema, rows: pa.Table) -> np.ndarray:
        count = len(self.writers)
        if count == 1 or not rows.num_rows:
            places = np.zeros(rows.num_rows, np.intp)
        elif not self.terms:
            # Runs of rows, not single ones: neighbours compress together and give tight bounds.
            places = (np.arange(rows.num_rows) * min(count, rows.num_rows) // rows.num_rows + self.turn) % count
            self.turn = (int(places[-1]) + 1) % count
        elif self.ranged:
            if self.bounds is None:
                self.fit(schema, rows)
            places = self._ranges(self._values(schema, rows))
        else:
            places = _hashes(self._columns(schema, rows)) % count
        return np.array(self.writers, np.int32)[places]

    def fit(self, schema: Schema, sample: pa.Table) -> None:
        """Set the bounds so that each writer would get an equal share of rows like these."""
        count = len(self.writers)
        if sample.num_rows > (size := _SAMPLE_ROWS_PER_WRITER * count):
            # Scattered, since evenly spaced rows would miss values that repeat with the same period.
            sample = sample.take(hash_longs(np.arange(size)) % sample.num_rows)
        values = self._values(schema, sample)
        self.bounds = values.take(self._sorted(values)[np.arange(1, count) * values.num_rows // count])

    def _ranges(self, values: pa.Table) -> np.ndarray:
        """For each row, how many bounds are not above it. The sort is stable, so a bound goes before its equals."""
        assert self.bounds is not None
        order = self._sorted(pa.concat_tables([self.bounds, values], promote_options="permissive"))
        places = np.empty(len(order), np.intp)
        places[order] = np.cumsum(order < self.bounds.num_rows)
        return places[self.bounds.num_rows :]

    def _sorted(self, values: pa.Table) -> np.ndarray:
        keys = [(name, term.order) for name, term in zip(values.column_names, self.terms, strict=True)]
        order: np.ndarray = pc.sort_indices(values, keys).to_numpy()
        return order

    def _values(self, schema: Schema, rows: pa.Table) -> pa.Table:
        return pa.table({str(at): plain(column) for at, (_, column) in enumerate(self._columns(schema, rows))})

    def _columns(self, schema: Schema, rows: pa.Table) -> list[tuple[IcebergType, pa.Array]]:
        needed = Schema(prune(schema.fields, {term.source_id for term in self.terms}))
        arrays = [one_array(column) for column in conform(rows, needed, drop_unknown=True).columns]
        sources, columns = struct_leaves(needed.fields, arrays), []
        for term in self.terms:
            source = schema.by_id[term.source_id].type
            kind = term.transform.result_type(source)
            column = transform_array(term.transform, source, sources[term.source_id])
            # A date may later be widened to a timestamp, and its key must then stay where it was.
            is_date = isinstance(kind, DateType)
            columns.append(
                (TimestampType(), column.cast(pa.timestamp("us"), safe=False)) if is_date else (kind, column)
            )
        return columns


def _hashes(columns: Sequence[tuple[IcebergType, pa.Array]]) -> np.ndarray:
    """From Iceberg's bucket hash, which gives a value the same hash before and after its column is widened."""
    hashes = np.zeros(len(columns[0][1]), np.uint32)
    for kind, column in columns:
        if _WIDEST_BUCKET.can_transform(kind):
            one = transform_array(_WIDEST_BUCKET, kind, column)
        else:
            numbers = column.cast(pa.float64())
            bits = pc.if_else(pc.is_nan(numbers), float("nan"), numbers).view(pa.int64())
            one = transform_array(_WIDEST_BUCKET, LongType(), bits)
        hashes = hash_longs(hashes.astype(np.int64) << 32 | one.fill_null(0).to_numpy())
    return hashes


class KeyGenerator:
    """Gives each row one of `writers` writers, numbered from 0. For one thread at a time.

    Until `checkpoint()`, rows with equality fields keep the first selector of their table and branch, so that a key
    stays with its writer whatever else changes.
    """

    def __init__(self, writers: int, *, cache_size: int = 100) -> None:
        require_positive(writers=writers, cache_size=cache_size)
        self.writers = writers
        self._cached: Recent[Route, Selector] = Recent(cache_size)
        # Those that no cache may forget, as building them again could give another answer.
        self._pinned: dict[Hashable, Selector] = {}

    def select(self, route: Route, rows: Any) -> np.ndarray:
        """The writer of each of these Arrow rows, whose columns have the names of the route's schema."""
        return self.selector(route).select(route.schema, pa.table(rows))

    def sample(self, route: Route, rows: Any) -> None:
        """Take a RANGE route's bounds from these rows, not from its first batch. Bounds in use stay as they are."""
        selector, sample = self.selector(route), pa.table(rows)
        if selector.ranged and selector.bounds is None and sample.num_rows:
            selector.fit(route.schema, sample)

    def selector(self, route: Route) -> Selector:
        pin = (route.table, route.branch, frozenset(route.equality_ids)) if route.equality_ids else route
        selector = self._pinned.get(pin) or self._cached.get(route) or self._build(route)
        if selector.ranged or route.equality_ids:
            self._pinned[pin] = selector
        return selector

    def checkpoint(self) -> None:
        """Let keys move, and have ranges sampled afresh. Call it once no writer holds any rows."""
        self._pinned.clear()

    def _build(self, route: Route) -> Selector:
        require_positive(parallelism=route.parallelism)
        first = mmh3.hash(str(route.table), signed=False)
        writers = tuple((first + at) % self.writers for at in range(min(route.parallelism, self.writers)))
        mode = Distribution.of(route.distribution)
        terms = _terms(route, mode)
        selector = Selector(writers, terms, ranged=mode is Distribution.RANGE and bool(terms))
        return selector if selector.ranged else self._cached.put(route, selector)


def _terms(route: Route, mode: Distribution) -> tuple[_Term, ...]:
    keys = tuple(_Term(route.schema.field(field_id).field_id) for field_id in sorted(route.equality_ids))
    partitions = tuple(_Term(part.source_id, part.transform) for part in route.spec.fields if not part.is_void)
    if mode is Distribution.HASH and partitions:
        require_keyed_partitions(route.schema, route.spec, route.equality_ids)
        return partitions
    if mode is not Distribution.RANGE:
        return keys
    order = [
        _Term(part.source_id, part.transform, "descending" if part.direction == "desc" else "ascending")
        for part in route.sort_order.fields
        if not isinstance(part.transform, UnknownTransform | VoidTransform)
    ]
    # Any other column could differ between two rows of one key, and part them.
    usable = route.equality_ids or route.schema.by_id
    return (*(term for term in (*partitions, *order) if term.source_id in usable), *keys)


def require_keyed_partitions(schema: Schema, spec: PartitionSpec, equality_ids: Sequence[int]) -> None:
    for part in spec.fields:
        if equality_ids and not part.is_void and part.source_id not in equality_ids:
            raise InvalidArgument(
                f"The equality fields must include {schema.column_name(part.source_id)!r}, which the partition field "
                f"{part.name!r} is made from. Otherwise two rows of one key could lie in different partitions."
            )
