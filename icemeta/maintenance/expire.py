"""Snapshot expiry.

Everything is read and checked before the commit, so a damaged table is left as it is. Files are deleted after it:
data before the manifests that name it, and those before their lists, so that an interrupted run can find the rest.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Unpack, cast

from icemeta.catalog.protocol import LoadedTable
from icemeta.commit import (
    Attempt,
    Change,
    CommitOptions,
    CommitResult,
    Operation,
    Participant,
    SnapshotOptions,
    TableHandle,
    Workspace,
    run_commit,
)
from icemeta.commit.guards import Guarded
from icemeta.commit.options import refuse_unknown
from icemeta.errors import CommitFailed, InvalidArgument, StorageError
from icemeta.maintenance.candidates import Candidates
from icemeta.maintenance.journal import PREFIX, Journal, read_journals
from icemeta.maintenance.reachable import Workers, live_paths, manifests_of
from icemeta.maintenance.retention import ExpiryPlan, plan_expiry
from icemeta.maintenance.sweep import Sweep, on_current, require_collectable, statistics_paths
from icemeta.maintenance.versions import list_versions, refuse_fork
from icemeta.manifests import ManifestContent
from icemeta.spec import AssertRefSnapshotId, RemoveSnapshotRef, RemoveSnapshots, Snapshot, TableMetadata, Update
from icemeta.spec.copies import is_copy
from icemeta.storage import is_within, join, real_location, split

_KINDS = ("data_files", "delete_files", "manifests", "manifest_lists", "statistics_files")
# By then the run that wrote a journal has committed or given up.
_JOURNAL_LIFE_MS = 86_400_000


@dataclass(frozen=True, slots=True, kw_only=True)
class ExpireResult:
    """What was removed and deleted or, in a dry run, would be."""

    dry_run: bool
    snapshot_ids: tuple[int, ...] = ()
    refs: tuple[str, ...] = ()
    data_files: tuple[str, ...] = ()
    delete_files: tuple[str, ...] = ()
    manifests: tuple[str, ...] = ()
    manifest_lists: tuple[str, ...] = ()
    statistics_files: tuple[str, ...] = ()
    external_files_kept: tuple[str, ...] = ()
    """Files that the table no longer needs, but that lie outside its own locations."""
    commit: CommitResult | None = None

    @property
    def deleted_files(self) -> tuple[str, ...]:
        return tuple(location for kind in _KINDS for location in getattr(self, kind))


@dataclass(frozen=True, slots=True)
class _Survey:
    table: LoadedTable
    plan: ExpiryPlan
    journals: Sequence[Journal]
    candidates: Candidates[str]
    sweep: Sweep[str]


def expire_snapshots(
    handle: TableHandle,
    *,
    older_than: timedelta | datetime | None = None,
    retain_last: int | None = None,
    snapshot_ids: Iterable[int] = (),
    delete_files: bool = True,
    delete_external: bool = False,
    dry_run: bool = False,
    **options: Unpack[CommitOptions],
) -> ExpireResult:
    """Remove the snapshots and refs that are past their retention, and delete the files that only they reached.

    Files outside the table's own locations stay, unless `delete_external` is set. See `plan_expiry` for what goes.
    """
    refuse_unknown(options, CommitOptions)
    runtime, named = handle.runtime, frozenset(snapshot_ids)
    now_ms = runtime.now_ms()
    decide = partial(plan_expiry, now_ms=now_ms, older_than=older_than, retain_last=retain_last, snapshot_ids=named)
    workers = Workers(options.get("executor"), options.get("progress"))
    versions = list_versions(handle.current) if delete_files else []
    survey = on_current(handle, partial(_survey, handle, decide, named, delete_files, workers))
    metadata, storage = survey.table.metadata, survey.table.storage
    refuse_fork(survey.table, versions)
    if delete_external and is_copy(metadata):
        raise InvalidArgument(f"{handle.name} is a copy, so the files outside its folder are the original's to delete")

    plan, commit, own = survey.plan, None, []
    if not dry_run and plan != ExpiryPlan():
        if delete_files:
            location = join(metadata.metadata_folder(), f"{PREFIX}{runtime.uuid()}.json")
            own = [_journal(metadata, plan, location, now_ms)]
        plan, commit = _commit(handle, _Expire(decide, plan), own, options)

    files, external = _by_kind(survey.candidates, metadata, delete_external)
    if not dry_run:
        files = {kind: survey.sweep.delete(locations) for kind, locations in files.items()}
        spent = [one for one in survey.journals if _is_spent(one, metadata, plan, delete_files, now_ms)]
        for journal in (*own, *spent):
            storage.delete(journal.location)
    return ExpireResult(
        dry_run=dry_run,
        snapshot_ids=plan.snapshot_ids,
        refs=plan.refs,
        external_files_kept=tuple(external),
        commit=commit,
        **{kind: tuple(locations) for kind, locations in files.items()},
    )


def _commit(
    handle: TableHandle, operation: "_Expire", journals: Sequence[Journal], options: CommitOptions
) -> tuple[ExpiryPlan, CommitResult]:
    table = handle.current
    for journal in journals:
        journal.write(table.storage, table.metadata)
    guarded = Guarded(operation, cast(SnapshotOptions, options))
    try:
        (result,) = run_commit([Participant(handle, guarded, Workspace(handle.runtime))], **options)
    except CommitFailed:
        for journal in journals:
            with suppress(StorageError):
                table.storage.delete(journal.location)
        raise
    return operation.plan, result


def _by_kind(
    candidates: Candidates[str], metadata: TableMetadata, delete_external: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """The files to delete, in the order of deletion, and those that are not ours to delete."""
    is_own = _ownership(metadata)
    files: dict[str, list[str]] = {kind: [] for kind in _KINDS}
    external: list[str] = []
    for location, kind in candidates.items():
        (files[kind] if delete_external or is_own(split(location)[0]) else external).append(location)
    return files, external


def _is_spent(journal: Journal, before: TableMetadata, done: ExpiryPlan, deleted_files: bool, now_ms: int) -> bool:
    """Whether another run's journal can go. That run may still be on its way to its commit."""
    noted = {snapshot.snapshot_id for snapshot in journal.snapshots}
    if not deleted_files:
        # It would have the next run delete the very files that this one was asked to keep.
        return not noted.isdisjoint(done.snapshot_ids)
    still_there = any(map(before.snapshot_by_id, noted.difference(done.snapshot_ids)))
    return not still_there or now_ms - journal.written_ms > _JOURNAL_LIFE_MS


def _survey(
    handle: TableHandle,
    decide: Callable[[TableMetadata], ExpiryPlan],
    named: Collection[int],
    delete_files: bool,
    workers: Workers,
    table: LoadedTable,
) -> _Survey:
    """The plan, and the files that carrying it out would leave unreachable."""
    require_collectable(table)
    metadata, storage = table.metadata, table.storage
    plan = decide(metadata)
    journals = read_journals(storage, metadata)
    notes = [*journals, _journal(metadata, plan, "", 0)]
    noted = {snapshot.snapshot_id: snapshot for note in notes for snapshot in note.snapshots}
    if unknown := [snapshot_id for snapshot_id in named if snapshot_id not in noted]:
        raise InvalidArgument(f"{handle.name} has no snapshot {unknown[0]!r}")

    candidates: Candidates[str] = Candidates()
    sweep = Sweep(handle, candidates, workers)
    if delete_files and noted:
        reach = sweep.survey(table, set(plan.snapshot_ids))
        _propose(table, list(noted.values()), {one.manifest_path for one in reach.manifests}, candidates, workers)
        for _, path in (pair for note in notes for pair in note.statistics):
            candidates.add(path, "statistics_files")
        sweep.spare(reach)
    return _Survey(table, plan, journals, candidates, sweep)


def _propose(
    table: LoadedTable,
    snapshots: Sequence[Snapshot],
    retained: Collection[str],
    candidates: Candidates[str],
    workers: Workers,
) -> None:
    """What cannot be read here is only left behind, so an expired snapshot may be damaged or half deleted."""
    listed = manifests_of(table.metadata, table.storage, snapshots, workers, lenient=True)
    manifests = {manifest.manifest_path: manifest for manifest in listed if manifest.manifest_path not in retained}
    for content, paths in live_paths(table.metadata, table.storage, manifests.values(), workers, lenient=True):
        for path in paths:
            candidates.add(path, "data_files" if content == ManifestContent.DATA else "delete_files")
    for path in manifests:
        candidates.add(path, "manifests")
    for snapshot in snapshots:
        if snapshot.manifest_list:
            candidates.add(snapshot.manifest_list, "manifest_lists")


def _journal(metadata: TableMetadata, plan: ExpiryPlan, location: str, now_ms: int) -> Journal:
    expiring = set(plan.snapshot_ids)
    snapshots = [one for one in metadata.snapshots if one.snapshot_id in expiring]
    statistics = [pair for pair in statistics_paths(metadata) if pair[0] in expiring]
    return Journal(location, now_ms, tuple(snapshots), tuple(statistics))


def _ownership(metadata: TableMetadata) -> Callable[[str], bool]:
    """Whether a folder is the table's own, once links are followed. A copy owns nothing but its location."""
    folders = [metadata.location]
    if not is_copy(metadata):
        folders += [metadata.data_folder(), metadata.metadata_folder()]
    own = [real_location(folder) for folder in folders]

    @lru_cache(maxsize=1 << 16)
    def is_own(folder: str) -> bool:
        return any(is_within(real_location(folder), root) for root in own)

    return is_own


class _Expire(Operation):
    """Each attempt decides afresh, but removes nothing beyond what was surveyed and noted in the journal."""

    def __init__(self, decide: Callable[[TableMetadata], ExpiryPlan], surveyed: ExpiryPlan) -> None:
        self._decide = decide
        self._surveyed = surveyed
        self.plan = surveyed

    def prepare(self, attempt: Attempt) -> Change:
        metadata = attempt.metadata
        require_collectable(LoadedTable(metadata, None, attempt.storage))
        now = self._decide(metadata)
        refs = tuple(name for name in now.refs if name in self._surveyed.refs)
        heads = {ref.snapshot_id for name, ref in metadata.refs.items() if name not in refs}
        allowed = set(self._surveyed.snapshot_ids) - heads
        self.plan = ExpiryPlan(tuple(one for one in now.snapshot_ids if one in allowed), refs)
        updates: list[Update] = [RemoveSnapshotRef(name) for name in refs]
        if self.plan.snapshot_ids:
            updates.append(RemoveSnapshots(self.plan.snapshot_ids))
        # Other catalogs drop a ref whose snapshot is removed, so one that moved back meanwhile must be a conflict.
        requires = [AssertRefSnapshotId(name, ref.snapshot_id) for name, ref in metadata.refs.items()]
        return Change(tuple(updates), tuple(requires) if updates else ())
