"""Partitions of one spec as a scope that also covers the files written under other specs."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

from icemeta.commit.operation import Attempt
from icemeta.commit.scopes import Scope, narrowed
from icemeta.commit.summary import Partition
from icemeta.expressions import Expression, all_of, any_of, bind, col
from icemeta.manifests import EntryStatus, ManifestFile
from icemeta.scan.deletes import partition_key
from icemeta.spec import (
    DateType,
    DayTransform,
    HourTransform,
    IdentityTransform,
    IntegerType,
    LongType,
    MonthTransform,
    PartitionField,
    PartitionSpec,
    Schema,
    StringType,
    TableMetadata,
    TimestampNanoType,
    TimestamptzNanoType,
    TruncateTransform,
    VoidTransform,
    YearTransform,
    to_python,
)

if TYPE_CHECKING:
    from icemeta.scan.search import Found

_MICROS_PER_HOUR = 3_600_000_000


class InPartitions(Scope):
    """A file of another spec is wholly inside if its own partition, or else its statistics, prove that."""

    def __init__(self, seen: TableMetadata, spec_id: int, partitions: Collection[tuple[Any, ...]]) -> None:
        super().__init__(partitions=[(spec_id, values) for values in partitions])
        self._schema = seen.schema()
        self._spec = seen.spec_by_id(spec_id)
        self._values = partitions

    def __str__(self) -> str:
        return "the partitions being replaced"

    def search(
        self, attempt: Attempt, manifests: Sequence[ManifestFile], statuses: Collection[EntryStatus]
    ) -> Iterator["Found"]:
        by_spec: dict[int, list[ManifestFile]] = {}
        for manifest in manifests:
            by_spec.setdefault(manifest.partition_spec_id, []).append(manifest)
        for spec_id, group in by_spec.items():
            if spec_id == self._spec.spec_id:
                yield from super().search(attempt, group, statuses)
            else:
                yield from self._search_other(attempt, attempt.metadata.spec_by_id(spec_id), group, statuses)

    def _search_other(
        self, attempt: Attempt, other: PartitionSpec, manifests: list[ManifestFile], statuses: Collection[EntryStatus]
    ) -> Iterator["Found"]:
        places = {(each.source_id, each.transform): place for place, each in enumerate(other.fields)}
        ours = [(place, each) for place, each in enumerate(self._spec.fields) if each.transform != VoidTransform()]
        shared = [(place, places[key]) for place, each in ours if (key := (each.source_id, each.transform)) in places]
        rest = [(place, each) for place, each in ours if (each.source_id, each.transform) not in places]
        # The fields that both specs have are compared as they are. The others become a filter on rows.
        groups: dict[Any, list[tuple[Any, ...]]] = {}
        for values in self._values:
            groups.setdefault(partition_key(0, tuple(values[place] for place, _ in shared)), []).append(values)
        candidates: dict[Any, tuple[dict[ManifestFile, None], list[Partition]]] = {}
        for found in Scope().search(attempt, manifests, statuses):
            keys = list(_keys(found, shared))
            if not rest:
                yield from narrowed(found, (key in groups for key in keys))
            for key, entry in zip(keys, found.entries, strict=True):
                if rest and key in groups:
                    holders, partitions = candidates.setdefault(key, ({}, []))
                    holders[found.manifest] = None
                    partitions.append((other.spec_id, entry.data_file.partition))
        for key, (holders, partitions) in candidates.items():
            terms = [[_rows_of(self._schema, each, values[place]) for place, each in rest] for values in groups[key]]
            exact = all(term is not None for row in terms for term in row)
            where = bind(any_of(all_of(term for term in row if term is not None) for row in terms), self._schema)
            for found in Scope(where=where, partitions=partitions).search(attempt, list(holders), statuses):
                yield found if exact else replace(found, whole=[False] * len(found.entries))


def _keys(found: "Found", shared: list[tuple[int, int]]) -> Iterator[Any]:
    for entry in found.entries:
        yield partition_key(0, tuple(entry.data_file.partition[place] for _, place in shared))


def _rows_of(schema: Schema, field: PartitionField, value: Any) -> Expression | None:
    """A filter for exactly the rows that have this partition value, or None if no filter says that."""
    path = schema.path_of(field.source_id)
    kind, transform = path[-1].type, field.transform
    column = col(*(each.name for each in path))
    if value is None:
        return column.is_null()
    if isinstance(transform, IdentityTransform):
        return (
            column.is_nan() if isinstance(value, float) and math.isnan(value) else column.isin([to_python(kind, value)])
        )
    if isinstance(transform, TruncateTransform):
        if isinstance(kind, IntegerType | LongType):
            return column.between(value, value + transform.width - 1)
        if isinstance(kind, StringType):
            return column.startswith(value) if len(value) == transform.width else column.isin([value])
        return None
    if isinstance(transform, HourTransform):
        hours = (value, value + 1)
    elif isinstance(transform, DayTransform):
        hours = (value * 24, value * 24 + 24)
    elif isinstance(transform, MonthTransform | YearTransform):
        months = 1 if isinstance(transform, MonthTransform) else 12
        hours = (_month_start(value * months), _month_start((value + 1) * months))
    else:
        return None
    scale = _MICROS_PER_HOUR * (1000 if isinstance(kind, TimestampNanoType | TimestamptzNanoType) else 1)
    start, end = (to_python(kind, hour // 24 if isinstance(kind, DateType) else hour * scale) for hour in hours)
    return all_of([column >= start, column < end])


def _month_start(months: int) -> int:
    """In hours since 1970."""
    return (date(1970 + months // 12, months % 12 + 1, 1) - date(1970, 1, 1)).days * 24
