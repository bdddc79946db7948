"""Finding a batch's versions in a table.

Files are pruned by the batch's entities and versions, and row groups by its pairs. What is left is read a row group at
a time: first its identity columns, then the compared columns if a pair matched. So memory follows the batch, however
many other entities share its version numbers.
"""

from dataclasses import dataclass, replace
from functools import partial
from uuid import UUID

import numpy as np

from icemeta.data.convert import take_rows
from icemeta.data.metrics import column_facts, leaves
from icemeta.data.reader import RowGroup, map_row_groups
from icemeta.expressions import AlwaysTrue, Bound, BoundPredicate, Op
from icemeta.ingest.history.batch import Batch
from icemeta.ingest.history.identities import Ranked
from icemeta.scan.planning import plan_files
from icemeta.spec import TableMetadata, UUIDType
from icemeta.spec.arrow.buffers import one_array
from icemeta.storage import Storage

# Longer lists rarely rule out a file that their range does not, and cost more to build than they save.
_MAX_LISTED_VALUES = 2000


@dataclass(frozen=True, slots=True)
class Findings:
    """For each version of the batch: whether it is stored, and whether with another payload."""

    stored: np.ndarray
    differs: np.ndarray


def _span(column: Ranked, group: RowGroup) -> range:
    """The ranks of the batch's values that the row group's statistics leave possible."""
    for leaf in leaves(group.file.sources, [column.field]):
        facts = column_facts([group.file.groups[group.index]], leaf)
        return column.span((facts.lower, facts.upper))
    return column.span((None, None))


def _search(batch: Batch, group: RowGroup) -> tuple[np.ndarray, np.ndarray]:
    """The batch's versions that the row group holds, and those of them that it holds with another payload."""
    identities, nothing = batch.identities, np.empty(0, np.int64)
    spans = _span(identities.entities, group), _span(identities.versions, group)
    if not identities.any_within(*spans):
        return nothing, nothing
    # Rows that nobody checked may lack a value, and that is a difference to report, not a broken file.
    fields = [replace(field, required=False) for field in batch.binding.fields]
    entities, versions = map(one_array, group.read(fields[:2], encoded=True))
    rows, found = identities.find(entities, versions, spans)
    if len(rows) and not (live := group.live_rows()[rows]).all():
        rows, found = rows[live], found[live]
    if not len(rows):
        return nothing, nothing
    payloads = [one_array(take_rows(column, rows)) for column in group.read(fields[2:])]
    return found, found[~batch.agrees(found, payloads)]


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
    for stored, differing in map_row_groups(partial(_search, batch), metadata, storage, tasks):
        findings.stored[stored] = True
        findings.differs[differing] = True
    return findings
