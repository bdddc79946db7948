"""Ingesting, reconciling and adopting.

A lookup holds for one snapshot, so the commit requires `main` to be still there and is never rebased: that would store
a rival's versions again. A writer that loses starts over from the lookup. Every change of the policy also moves `main`,
because a catalog can be asked to assert a ref but not a property.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from icemeta import commit
from icemeta.api import Table
from icemeta.commit.additions import NewRows
from icemeta.commit.appends import Append
from icemeta.commit.options import MAIN, Backoff
from icemeta.commit.snapshots import Target
from icemeta.data.reader import read_batches
from icemeta.errors import CommitConflict, CommitUnknown, IcemetaError
from icemeta.ingest.history.batch import Batch, Part, collect, key_fault, list_pairs, show_pairs
from icemeta.ingest.history.identities import Identities
from icemeta.ingest.history.lookup import look_up
from icemeta.ingest.history.policy import (
    FINGERPRINT_PROPERTY,
    POLICY_PROPERTY,
    Binding,
    HistoryPolicy,
    refuse_other_policy,
)
from icemeta.ingest.history.results import IngestResult, IngestUnknown, PolicyRefused, Reconciliation
from icemeta.ingest.history.schemas import new_columns
from icemeta.scan.listing import snapshot_manifests
from icemeta.scan.planning import plan_files
from icemeta.spec import AssertCurrentSchemaId, Schema, SetProperties, TableMetadata, Update, apply
from icemeta.spec.properties import METRICS_COLUMN_PREFIX, METRICS_MODE, PARQUET_ROW_GROUP_ROWS
from icemeta.storage import Storage

T = TypeVar("T")

ATTEMPTS = 3
# Small row groups are what a lookup skips by, and what bounds its memory.
_ROW_GROUP_ROWS = 65_536
# Identities often share a long prefix, which the usual 16 characters of a bound would not get past.
_IDENTITY_METRICS = "truncate(128)"


@dataclass(frozen=True, slots=True)
class _Aligned:
    """A batch fitted to one version of the table. `metadata` is that version with `updates` applied."""

    batch: Batch
    metadata: TableMetadata
    updates: Sequence[Update]

    @classmethod
    def of(cls, seen: TableMetadata, parts: Sequence[Part], policy: HistoryPolicy, add_columns: bool) -> "_Aligned":
        updates = new_columns(seen, parts) if add_columns else []
        metadata = apply(seen, [], updates, now_ms=seen.last_updated_ms)
        return cls(Batch(parts, metadata.schema(), Binding.of(policy, metadata.schema())), metadata, updates)


class _AsSeen(commit.Operation):
    """Makes the updates, provided that the schema and the policy are still those that the decision rested on."""

    def __init__(self, seen: TableMetadata, updates: Sequence[Update]) -> None:
        self._seen = seen
        self._updates = tuple(updates)

    def prepare(self, attempt: commit.Attempt) -> commit.Change:
        if _premises(attempt.base) != _premises(self._seen):
            raise CommitConflict("the table's schema or history policy changed since the lookup")
        return commit.Change(self._updates, requires=(AssertCurrentSchemaId(self._seen.current_schema_id),))


def _premises(metadata: TableMetadata) -> tuple[object, ...]:
    policy = (metadata.properties.get(key) for key in (POLICY_PROPERTY, FINGERPRINT_PROPERTY))
    return (metadata.current_schema_id, metadata.last_column_id, *policy)


def _commit(table: Table, seen: TableMetadata, updates: Sequence[Update], append: Append) -> int | None:
    pinned = commit.Batch(commit.RequireHead(MAIN, seen.current_snapshot_id), _AsSeen(seen, updates), append)
    return table.commit(pinned, retry=0).snapshot_id


def _repeat(table: Table, attempt: Callable[[TableMetadata, int], T]) -> T:
    """Run the attempt on the newest version of the table, and again if another writer came first."""
    number = 1
    while True:
        seen = table.refresh().metadata
        try:
            return attempt(seen, number)
        except (CommitConflict, commit.HeadMoved) as conflict:
            if number == ATTEMPTS:
                raise CommitConflict(
                    f"{table.name}: other writers came first {ATTEMPTS} times, and nothing was stored. "
                    "It is safe to run this again."
                ) from conflict
        table.handle.runtime.sleep(
            Backoff.for_commits(seen.properties, None).wait_s(number, table.handle.runtime.random)
        )
        number += 1


def ingest_history(
    table: Table,
    data: Any,
    policy: HistoryPolicy,
    *,
    add_columns: bool = False,
    summary: Mapping[str, str] | None = None,
) -> IngestResult:
    """Append to `main` the versions in `data` that it lacks. Repeating a call is always safe.

    `data` is Arrow data, a list of it, or a mapping from the names that errors should use. It is one batch, held in
    memory. Raises `PayloadConflict` or `PolicyRefused` with nothing stored, `CommitConflict` after three lost races,
    and `IngestUnknown` if the catalog's answer was lost and the table does not show the commit.
    """
    parts = collect(data, policy)
    target = Target.of({"summary": summary})

    def attempt(seen: TableMetadata, number: int) -> IngestResult:
        refuse_other_policy(policy, seen)
        if POLICY_PROPERTY not in seen.properties and _has_files(seen, table.storage):
            raise PolicyRefused(
                f"{table.name} has rows but no history policy, so it may hold a version twice. "
                "Stop its other writers and adopt it, which validates it and binds the policy."
            )
        aligned = _Aligned.of(seen, parts, policy, add_columns)
        batch = aligned.batch
        batch.binding.refuse_other(seen)
        found = look_up(aligned.metadata, table.storage, batch)
        batch.refuse_conflicts(found.stored, found.differs, number)
        new = batch.first_rows(~found.stored)
        result = IngestResult(inserted=new.num_rows, skipped=len(batch.rows) - new.num_rows, attempts=number)
        if not new.num_rows:
            return result
        binds = [] if batch.binding.is_bound(seen) else [SetProperties(batch.binding.properties())]
        append = Append(target, NewRows(_tuned_for_lookups(aligned.metadata, policy), new))
        return replace(result, snapshot_id=_commit(table, seen, [*aligned.updates, *binds], append))

    try:
        return _repeat(table, attempt)
    except CommitUnknown as unknown:
        raise _explain(table, parts, policy, unknown) from unknown


def _has_files(metadata: TableMetadata, storage: Storage) -> bool:
    snapshot = metadata.current_snapshot()
    listed = any(manifest.live_files_count != 0 for manifest in snapshot_manifests(storage, snapshot))
    return listed and any(task.file.record_count for task in plan_files(metadata, storage, snapshot))


def _tuned_for_lookups(metadata: TableMetadata, policy: HistoryPolicy) -> TableMetadata:
    """The table with the write settings that help later lookups, wherever it has none of its own."""
    helpful = {PARQUET_ROW_GROUP_ROWS: str(_ROW_GROUP_ROWS)}
    if METRICS_MODE not in metadata.properties:
        helpful |= {METRICS_COLUMN_PREFIX + name: _IDENTITY_METRICS for name in (policy.entity, policy.version)}
    return replace(metadata, properties={**helpful, **metadata.properties})


def _explain(table: Table, parts: Sequence[Part], policy: HistoryPolicy, unknown: CommitUnknown) -> IngestUnknown:
    reconciliation = None
    try:
        reconciliation = _reconcile(table, parts, policy)
        findings = str(reconciliation)
    except (IcemetaError, OSError) as error:
        findings = f"A reconciliation is unavailable ({error})"
    return IngestUnknown(
        f"{table.name}: the catalog's answer was lost, so the batch may be stored, now or later. {findings}. "
        "It is safe to ingest the batch again.",
        reconciliation,
        token=unknown.token,
    )


def reconcile_history(table: Table, data: Any, policy: HistoryPolicy) -> Reconciliation:
    """How many of the batch's versions the table now has, lacks, or has with another payload. Nothing is written."""
    return _reconcile(table, collect(data, policy), policy)


def _reconcile(table: Table, parts: Sequence[Part], policy: HistoryPolicy) -> Reconciliation:
    seen = table.refresh().metadata
    aligned = _Aligned.of(seen, parts, policy, add_columns=True)
    found = look_up(aligned.metadata, table.storage, aligned.batch)
    conflicting = aligned.batch.at_odds | found.differs
    return Reconciliation(
        versions_present=int((found.stored & ~conflicting).sum()),
        versions_missing=int((~found.stored & ~conflicting).sum()),
        versions_conflicting=int(conflicting.sum()),
        snapshot_id=seen.current_snapshot_id,
        policy_bound=aligned.batch.binding.is_bound(seen),
    )


def adopt_history(table: Table, policy: HistoryPolicy, *, replace: bool = False) -> int | None:
    """Check that the table has each version once, and bind the policy. Stop its other writers first.

    `replace` takes over from another policy. Returns the id of the empty snapshot that carries the binding, or None if
    the table was bound to this policy already.
    """

    def attempt(seen: TableMetadata, _: int) -> int | None:
        binding = Binding.of(policy, seen.schema())
        if binding.is_bound(seen):
            return None
        if not replace:
            binding.refuse_other(seen)
        _validate(str(table.name), seen, table.storage, binding)
        return _commit(table, seen, [SetProperties(binding.properties())], Append(Target(), merge=False))

    return _repeat(table, attempt)


def _validate(name: str, metadata: TableMetadata, storage: Storage, binding: Binding) -> None:
    keys = Schema(tuple(field for field in binding.fields if field.name in binding.policy.keys))
    pieces = []
    for rows in read_batches(metadata, storage, plan_files(metadata, storage, metadata.current_snapshot()), keys):
        for column in keys.fields:
            if fault := key_fault(rows[column.name]):
                raise PolicyRefused(f"{name} cannot be adopted: a row has {fault[0]} in the column {column.name!r}.")
        pieces.append([_unbounded(column) for column in rows.columns[:2]])
    if not pieces:
        return
    entities, versions = (pa.concat_arrays(column) for column in zip(*pieces, strict=True))
    index = Identities(binding, entities, versions)
    if len(repeated := index.first_rows[np.bincount(index.of_row) > 1]):
        examples = list_pairs(binding, show_pairs(binding, entities.take(repeated), versions.take(repeated)))
        raise PolicyRefused(
            f"{name} cannot be adopted: it stores {len(repeated)} of its versions more than once ({examples}). "
            "Leave one row for each."
        )


def _unbounded(values: pa.Array) -> pa.Array:
    """In a type whose arrays may pass 2 GiB."""
    return values.cast({pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(values.type, values.type))
