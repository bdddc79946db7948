"""Finding a batch's versions in a table.

Files are pruned by the batch's entities and versions, and row groups by its pairs. What is left is read a row group at
a time: first its identity columns, then the compared columns if a pair matched. So memory follows the batch, however
many other entities share its version numbers.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.keys import KeyIndex
from icemeta.data.metrics import column_facts, leaves
from icemeta.data.parquet import ParquetInput
from icemeta.data.reader import RowTest, read_batches
from icemeta.expressions import AlwaysTrue, Bound, BoundPredicate, Op, all_of
from icemeta.expressions.rows import comparable
from icemeta.ingest.history.batch import Batch, identity
from icemeta.scan.planning import plan_files
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import NestedField, Schema, TableMetadata
from icemeta.spec.arrow import to_internal_list
from icemeta.storage import Storage

# Longer lists rarely rule out a file that their range does not, and cost more to build than they save.
_MAX_LISTED_VALUES = 2000


@dataclass(frozen=True, slots=True)
class Findings:
    """By version of the batch: whether it is stored, and whether with another payload."""

    stored: np.ndarray
    differs: np.ndarray


class _Pairs:
    """The batch's identities in order, as a filter of stored rows."""

    def __init__(self, batch: Batch) -> None:
        self._fields = (batch.binding.entity, batch.binding.version)
        self._keys = [
            comparable(field.type, keys) for field, keys in zip(self._fields, batch.identities(), strict=True)
        ]
        self._sorted = [keys.take(batch.order) for keys in self._keys]
        self.field_ids = [field.field_id for field in self._fields]

    def tests(self, task: FileScanTask, file: ParquetInput) -> dict[int, RowTest]:
        stored = {leaf.field_id: leaf for leaf in leaves(file.sources, self._fields)}
        tests: dict[int, RowTest] = {}
        for group in file.filled_groups():
            ranges = [
                column_facts([file.groups[group]], stored[field_id]) if field_id in stored else None
                for field_id in self.field_ids
            ]
            bounds = [(_key(facts.lower), _key(facts.upper)) if facts else (None, None) for facts in ranges]
            if len(self._within(bounds)[0]):
                tests[group] = partial(self._matches, bounds)
        return tests

    def _within(self, bounds: list[tuple[Any, Any]]) -> list[pa.Array]:
        """The pairs that lie inside a row group's bounds."""
        (first, last), (oldest, newest) = bounds
        entities, versions = self._sorted
        if first is not None:
            start = bisect_left(entities, first, key=_python_value)
            end = bisect_right(entities, last, start, key=_python_value)
            entities, versions = entities[start:end], versions[start:end]
        if oldest is None or not len(versions):
            return [entities, versions]
        lower, upper = (pa.scalar(bound, versions.type) for bound in (oldest, newest))
        inside = pc.and_(pc.greater_equal(versions, lower), pc.less_equal(versions, upper))
        return [entities.filter(inside), versions.filter(inside)]

    def _matches(self, bounds: list[tuple[Any, Any]], columns: Mapping[int, pa.Array], rows: int) -> np.ndarray:
        stored = [comparable(field.type, identity(columns[field.field_id])) for field in self._fields]
        return KeyIndex(self._within(bounds)).find(stored) >= 0


def _key(bound: Any) -> Any:
    return bound.bytes if isinstance(bound, UUID) else bound


def _python_value(scalar: pa.Scalar) -> Any:
    return scalar.as_py()


def _covering(field: NestedField, keys: pa.Array, values: pa.Array) -> Bound:
    """A filter that every one of the values passes. `keys` are the same values, fit to be hashed and ordered."""
    test = BoundPredicate(Op.NOT_NULL, field.field_id, field.type, (field.name,))
    distinct = pc.unique(keys[: 4 * _MAX_LISTED_VALUES])
    if len(distinct) <= _MAX_LISTED_VALUES and len(distinct := pc.unique(keys)) <= _MAX_LISTED_VALUES:
        rows = pc.index_in(distinct.sort(), value_set=keys)
        return test.with_test(Op.IN, *to_internal_list(field.type, values.take(rows)))
    extremes = pc.min_max(keys)
    rows = pa.array([pc.index(keys, extremes[end]).as_py() for end in ("min", "max")])
    lowest, highest = to_internal_list(field.type, values.take(rows))
    return all_of([test.with_test(Op.GT_EQ, lowest), test.with_test(Op.LT_EQ, highest)])


def look_up(metadata: TableMetadata, storage: Storage, batch: Batch) -> Findings:
    """Hold the batch against the current snapshot."""
    findings = Findings(np.zeros(batch.versions, bool), np.zeros(batch.versions, bool))
    snapshot = metadata.current_snapshot()
    if snapshot is None or not batch.versions:
        return findings
    binding = batch.binding
    identities = list(zip((binding.entity, binding.version), batch.identities(), strict=True))
    where = all_of(_covering(field, comparable(field.type, values), values) for field, values in identities)
    tasks = (replace(task, residual=AlwaysTrue()) for task in plan_files(metadata, storage, snapshot, where))
    # Rows that nobody checked may lack a value, and that is a difference to report, not a broken file.
    wanted = Schema(tuple(replace(field, required=False) for field in binding.fields))
    waiting: list[pa.RecordBatch] = []
    count = 0
    for found in read_batches(metadata, storage, tasks, wanted, row_filter=_Pairs(batch)):
        waiting.append(found)
        count += found.num_rows
        # Each comparison hashes the whole batch anew, so it waits for as many stored rows.
        if count >= batch.versions:
            _compare(batch, waiting, findings)
            waiting, count = [], 0
    if waiting:
        _compare(batch, waiting, findings)
    return findings


def _compare(batch: Batch, found: list[pa.RecordBatch], findings: Findings) -> None:
    rows = pa.concat_batches(found)
    versions = batch.index.find([identity(column) for column in rows.columns[:2]])
    assert versions.min() >= 0, "the reader returns only the batch's versions"
    findings.stored[versions] = True
    findings.differs[versions[~batch.agrees(versions, rows)]] = True
