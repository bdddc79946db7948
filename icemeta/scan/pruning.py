"""Judging many manifests or files against a filter at once, from their summaries, partitions and statistics.

Each test in the filter is judged by all the evidence before the tests are combined. So `day = 5 OR id = 7` skips a
file whose partition rules out the first and whose bounds rule out the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa

from icemeta.expressions.binding import promoted
from icemeta.expressions.projection import project_inclusive, project_strict
from icemeta.expressions.ranges import Ranges, from_statistics, from_summaries
from icemeta.expressions.rows import Mask, passes
from icemeta.expressions.tree import AlwaysFalse, AlwaysTrue, Bound, BoundPredicate, fold, predicates
from icemeta.manifests import DataFile, ManifestFile
from icemeta.spec import IcebergType, StructType, TableMetadata, can_promote
from icemeta.spec.primitives import is_floating

T = TypeVar("T")

_TRUE: Bound = AlwaysTrue()
_FALSE: Bound = AlwaysFalse()


def partition_column(field_id: int) -> str:
    return f"partition.{field_id}"


def widest_type(metadata: TableMetadata, field_id: int, kind: IcebergType) -> IcebergType:
    """Today's type of a column that was a `kind`, since files may be newer than the schema that they are read with.

    Replacing a table can give an id to a column of an unrelated type, which says nothing about the old one.
    """
    today = metadata.find_field(field_id)
    return today.type if today and can_promote(kind, today.type, metadata.format_version) else kind


@dataclass(frozen=True, slots=True)
class Statistics:
    """How to find and read one column's statistics."""

    field_id: int
    type: IcebergType
    nested: bool

    @classmethod
    def of(cls, metadata: TableMetadata, field_id: int, kind: IcebergType) -> "Statistics":
        paths = (schema.path_of(field_id) for schema in metadata.schemas if field_id in schema.by_id)
        return cls(field_id, widest_type(metadata, field_id, kind), any(len(path) > 1 for path in paths))

    @property
    def maps(self) -> list[str]:
        nans = ["nan_value_counts"] if is_floating(self.type) else []
        return ["value_counts", "null_value_counts", *nans, "lower_bounds", "upper_bounds"]

    @property
    def columns(self) -> list[str]:
        return ["record_count", *(f"{name}.{self.field_id}" for name in self.maps)]

    def columns_of(self, files: Sequence[DataFile]) -> dict[str, pa.Array]:
        """What `LocatedEntries` would give, for files that are objects already."""
        columns = {"record_count": pa.array([file.record_count for file in files], pa.int64())}
        for name in self.maps:
            values = [(getattr(file, name) or {}).get(self.field_id) for file in files]
            columns[f"{name}.{self.field_id}"] = pa.array(values, pa.binary() if "bounds" in name else pa.int64())
        return columns

    def ranges(self, table: pa.Table) -> Ranges:
        records, values, nulls, *nans, lower, upper = (table[name].combine_chunks() for name in self.columns)
        return from_statistics(
            self.type,
            nested=self.nested,
            records=records,
            values=values,
            nulls=nulls,
            nans=nans[0] if nans else None,
            lower=lower,
            upper=upper,
        )


@dataclass(frozen=True, slots=True)
class _Leaf:
    today: Bound
    inclusive: Bound
    strict: Bound

    @property
    def by_partition_alone(self) -> bool:
        """Whether a file's partition settles the test for all its rows, so that no statistics need be decoded."""
        return self.inclusive == self.strict


class Pruner:
    """A bound filter, made ready for the files of one partition spec. It pickles."""

    def __init__(self, metadata: TableMetadata, spec_id: int, where: Bound) -> None:
        self.where = where
        self._partition_type = metadata.partition_type(spec_id)
        spec = metadata.spec_by_id(spec_id)
        self._statistics: dict[int, Statistics] = {}
        self._leaves: list[_Leaf] = []
        for test in predicates(where):
            statistics = Statistics.of(metadata, test.field_id, test.type)
            today = promoted(test, statistics.type)
            projections = (
                project(today, spec, self._partition_type) for project in (project_inclusive, project_strict)
            )
            self._leaves.append(_Leaf(today, *projections))
            if not self._leaves[-1].by_partition_alone:
                self._statistics[test.field_id] = statistics
        self._inclusive = self._over_leaves(lambda leaf: leaf.inclusive, _TRUE, _FALSE)
        projected = {test.field_id for leaf in self._leaves for test in predicates(leaf.inclusive)}
        projected |= {test.field_id for leaf in self._leaves for test in predicates(leaf.strict)}
        self.partition_columns = [partition_column(field_id) for field_id in sorted(projected)]

    @property
    def statistics(self) -> list[Statistics]:
        return [self._statistics[field_id] for field_id in sorted(self._statistics)]

    @property
    def columns(self) -> list[str]:
        """The columns of entries that the methods below read."""
        names = [name for statistics in self.statistics for name in statistics.columns]
        return list(dict.fromkeys([*(["record_count"] if self._leaves else []), *names, *self.partition_columns]))

    def manifests_may_match(self, manifests: Sequence[ManifestFile]) -> Mask:
        return summaries_may_match(self._inclusive, self._partition_type, manifests)

    def partitions_may_match(self, files: pa.Table) -> Mask:
        return _on_partitions(self._inclusive, files)

    def may_match(self, files: pa.Table, usable: Callable[[int], Mask] | None = None) -> Mask:
        """For delete files, `usable` tells for a field id the files whose statistics for it count."""
        ranges = cache(lambda field_id: self._statistics[field_id].ranges(files))
        every, none = _constants(files.num_rows)

        def by_statistics(test: BoundPredicate) -> Mask:
            may: Mask = ranges(test.field_id).may_match(test)
            return may if usable is None else may | ~usable(test.field_id)

        def by_both(leaf: _Leaf) -> Mask:
            may = _on_partitions(leaf.inclusive, files)
            return may if leaf.by_partition_alone else may & fold(leaf.today, by_statistics, every, none)

        may = self._over_leaves(by_both, every, none)
        return may & (files["record_count"].to_numpy() != 0) if self._leaves and usable is None else may

    def must_match(self, files: pa.Table, *, by_statistics: bool = True) -> Mask:
        ranges = cache(lambda field_id: self._statistics[field_id].ranges(files))
        every, none = _constants(files.num_rows)

        def by_either(leaf: _Leaf) -> Mask:
            must = _on_partitions(leaf.strict, files)
            if by_statistics and not leaf.by_partition_alone:
                counted = files["record_count"].to_numpy() > 0
                proven = fold(leaf.today, lambda test: ranges(test.field_id).must_match(test), every, none)
                must = must | (proven & counted)
            return must

        return self._over_leaves(by_either, every, none)

    def residuals(self, files: pa.Table) -> list[Bound]:
        """What is left of the filter once each file's partition is known. Equal residuals are one object."""
        if not self.partition_columns or not files.num_rows:
            return [self.where] * files.num_rows
        states = [
            _on_partitions(leaf.inclusive, files).astype(np.uint8) + 2 * _on_partitions(leaf.strict, files)
            for leaf in self._leaves
        ]
        rows = np.stack(states, axis=1).astype(np.uint8).view(f"V{len(states)}").ravel()
        patterns, inverse = np.unique(rows, return_inverse=True)
        distinct = [self._residual(pattern.tobytes()) for pattern in patterns]
        return [distinct[index] for index in inverse.tolist()]

    def _residual(self, pattern: bytes) -> Bound:
        states = iter(pattern)
        return fold(self.where, lambda test: (_FALSE, test, _TRUE, _TRUE)[next(states)], _TRUE, _FALSE)

    def _over_leaves(self, judge: Callable[[_Leaf], T], true: T, false: T) -> T:
        leaves = iter(self._leaves)
        return fold(self.where, lambda _: judge(next(leaves)), true, false)


def _constants(count: int) -> tuple[Mask, Mask]:
    return np.ones(count, bool), np.zeros(count, bool)


def _on_partitions(projected: Bound, files: pa.Table) -> Mask:
    return fold(
        projected, lambda test: passes(test, files[partition_column(test.field_id)]), *_constants(files.num_rows)
    )


def summaries_may_match(projected: Bound, partition_type: StructType, manifests: Sequence[ManifestFile]) -> Mask:
    """Which manifests may hold a partition that passes a filter on partition fields."""
    places = {field.field_id: place for place, field in enumerate(partition_type.fields)}

    @cache
    def ranges(field_id: int) -> Ranges:
        summaries = [
            manifest.partitions[places[field_id]]
            if manifest.partitions and len(manifest.partitions) == len(places)
            else None
            for manifest in manifests
        ]
        return from_summaries(
            partition_type.fields[places[field_id]].type,
            nulls=np.array([one is not None and one.contains_null for one in summaries], bool),
            nans=pa.array([one and one.contains_nan for one in summaries], pa.bool_()),
            lower=pa.array([one and one.lower_bound for one in summaries], pa.binary()),
            upper=pa.array([one and one.upper_bound for one in summaries], pa.binary()),
        )

    return fold(projected, lambda test: ranges(test.field_id).may_match(test), *_constants(len(manifests)))
