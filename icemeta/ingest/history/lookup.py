"""Finding a batch's versions in a table.

Files are pruned by the batch's entities and versions, and row groups by its pairs. What is left is read a row group at
a time: first its identity columns, then the compared columns if a pair matched. So memory follows the batch, however
many other entities share its version numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from uuid import UUID

import numpy as np
import pyarrow as pa

from icemeta.data.metrics import column_facts, leaves
from icemeta.data.parquet import ParquetInput
from icemeta.data.reader import RowTest, read_batches
from icemeta.expressions import AlwaysTrue, Bound, BoundPredicate, Op
from icemeta.ingest.history.batch import Batch
from icemeta.ingest.history.identities import Identities, Ranked
from icemeta.scan.planning import plan_files
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import Schema, TableMetadata, UUIDType
from icemeta.storage import Storage

# Longer lists rarely rule out a file that their range does not, and cost more to build than they save.
_MAX_LISTED_VALUES = 2000


@dataclass(frozen=True, slots=True)
class Findings:
    """For each version of the batch: whether it is stored, and whether with another payload."""

    stored: np.ndarray
    differs: np.ndarray


class _Pairs:
    """The batch's identities, as a filter of stored rows."""

    def __init__(self, identities: Identities) -> None:
        self._identities = identities
        self._columns = (identities.entities, identities.versions)
        self.field_ids = [column.field.field_id for column in self._columns]

    def tests(self, task: FileScanTask, file: ParquetInput) -> dict[int, RowTest]:
        stored = {leaf.field_id: leaf for leaf in leaves(file.sources, [column.field for column in self._columns])}

        def span(column: Ranked, group: int) -> range:
            if column.field.field_id not in stored:
                return column.span((None, None))
            facts = column_facts([file.groups[group]], stored[column.field.field_id])
            return column.span((facts.lower, facts.upper))

        spans = {
            group: (span(self._columns[0], group), span(self._columns[1], group)) for group in file.filled_groups()
        }
        return {
            group: partial(self._matches, both) for group, both in spans.items() if self._identities.any_within(*both)
        }

    def _matches(self, spans: tuple[range, range], columns: Mapping[int, pa.Array], rows: int) -> np.ndarray:
        entities, versions = (columns[field_id] for field_id in self.field_ids)
        matches = np.zeros(rows, bool)
        matches[self._identities.find(entities, versions, spans)[0]] = True
        return matches


def _covering(column: Ranked) -> Bound:
    """A filter that every one of the column's values passes."""
    field, listed = column.field, len(column.keys) <= _MAX_LISTED_VALUES
    values = (column.keys if listed else column.keys.take([0, len(column.keys) - 1])).to_pylist()
    if isinstance(field.type, UUIDType):
        values = [UUID(bytes=value) for value in values]
    test = BoundPredicate(Op.IN, field.field_id, field.type, (field.name,), tuple(values))
    return test if listed else test.with_test(Op.GT_EQ, values[0]) & test.with_test(Op.LT_EQ, values[1])


def look_up(metadata: TableMetadata, storage: Storage, batch: Batch) -> Findings:
    """Hold the batch against the current snapshot."""
    identities = batch.identities
    findings = Findings(np.zeros(len(identities), bool), np.zeros(len(identities), bool))
    snapshot = metadata.current_snapshot()
    if snapshot is None or not identities:
        return findings
    where = _covering(identities.entities) & _covering(identities.versions)
    tasks = (replace(task, residual=AlwaysTrue()) for task in plan_files(metadata, storage, snapshot, where))
    # Rows that nobody checked may lack a value, and that is a difference to report, not a broken file.
    wanted = Schema(tuple(replace(field, required=False) for field in batch.binding.fields))
    waiting: list[pa.RecordBatch] = []
    count = 0
    for found in read_batches(metadata, storage, tasks, wanted, row_filter=_Pairs(identities)):
        waiting.append(found)
        count += found.num_rows
        # Each comparison hashes the batch's entities anew, so it waits for as many stored rows.
        if count >= len(identities.entities.keys):
            _compare(batch, waiting, findings)
            waiting, count = [], 0
    if waiting:
        _compare(batch, waiting, findings)
    return findings


def _compare(batch: Batch, found: list[pa.RecordBatch], findings: Findings) -> None:
    rows, identities = pa.concat_batches(found) if len(found) > 1 else found[0], batch.identities
    everything = (range(len(identities.entities.keys)), range(len(identities.versions.keys)))
    _, versions = identities.find(rows.column(0), rows.column(1), everything)
    assert len(versions) == rows.num_rows, "the reader returns only the batch's versions"
    findings.stored[versions] = True
    findings.differs[versions[~batch.agrees(versions, rows)]] = True
