"""Conflict checks: what others did to a branch since the caller read it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from icemeta.commit.additions import identity
from icemeta.commit.operation import Attempt
from icemeta.commit.outcomes import starts_from_nothing
from icemeta.commit.scopes import Named, Scope, of_content
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.manifests import DataFile, EntryStatus, FileContent, ManifestContent, ManifestEntry, ManifestFile
from icemeta.scan.deletes import DeleteIndex
from icemeta.scan.listing import written_by, written_manifests
from icemeta.spec import Snapshot
from icemeta.spec.snapshots import OPERATIONS

Isolation = Literal["serializable", "snapshot", "none"]


def check_isolation(level: str) -> None:
    if level not in ("serializable", "snapshot", "none"):
        raise InvalidArgument(f"isolation is 'serializable', 'snapshot' or 'none', not {level!r}")


class Window:
    """The snapshots of others between the one that was read and the parent. Each is checked in one attempt only."""

    def __init__(
        self, attempt: Attempt, parent: Snapshot | None, read_id: int | None, checked: Collection[int]
    ) -> None:
        self.attempt = attempt
        self.parent = parent
        self.snapshots = [
            snapshot
            for snapshot in _since(attempt, parent, read_id)
            if snapshot.snapshot_id not in checked and attempt.base.snapshot_by_id(snapshot.snapshot_id)
        ]
        self._written: dict[int, list[ManifestFile]] = {}

    def entries(
        self, scope: Scope, content: ManifestContent, status: EntryStatus, operations: Collection[str]
    ) -> Iterator[ManifestEntry]:
        # A snapshot that does not say what it did may have done anything.
        chosen = [each for each in self.snapshots if each.operation in operations or each.operation not in OPERATIONS]
        self._read_lists(chosen)
        manifests = [
            manifest
            for snapshot in chosen
            for manifest in of_content(self._written[snapshot.snapshot_id], content)
            if (manifest.added_files_count if status == EntryStatus.ADDED else manifest.deleted_files_count) != 0
        ]
        ids = {snapshot.snapshot_id for snapshot in chosen}
        for found in scope.search(self.attempt, manifests, [status]) if manifests else ():
            yield from (entry for entry in found.entries if entry.snapshot_id in ids)

    def _read_lists(self, snapshots: Sequence[Snapshot]) -> None:
        unread = [each for each in reversed(snapshots) if each.snapshot_id not in self._written]
        if unread and unread[-1] == self.parent:  # the attempt needs this list anyway
            parent = unread.pop()
            self._written[parent.snapshot_id] = written_by(parent, self.attempt.manifests(parent))
        ids = (snapshot.snapshot_id for snapshot in unread)
        self._written.update(zip(ids, written_manifests(self.attempt.storage, unread), strict=True))


def _since(attempt: Attempt, parent: Snapshot | None, read_id: int | None) -> list[Snapshot]:
    if (parent.snapshot_id if parent else None) == read_id:
        return []
    newer = []
    for snapshot in attempt.metadata.ancestors(parent.snapshot_id) if parent else ():
        newer.append(snapshot)
        if snapshot.parent_snapshot_id == read_id and (read_id is not None or starts_from_nothing(snapshot)):
            return newer
    read = f"snapshot {read_id}" if read_id is not None else "the empty table"
    raise ValidationFailed(
        f"The branch's history no longer reaches {read}, which this change was made from, so conflicts cannot be "
        "ruled out. It was rolled back or expired: refresh, read the table again and repeat the change."
    )


Check = Callable[[Window], None]


def _conflict(entry: ManifestEntry, did: str, why: str) -> ValidationFailed:
    return ValidationFailed(
        f"Snapshot {entry.snapshot_id} {did} {entry.data_file.file_path}, which {why}. "
        "Refresh, read the table again and repeat the change."
    )


@dataclass(frozen=True, slots=True)
class NoAddedData:
    scope: Scope

    def __call__(self, window: Window) -> None:
        for entry in window.entries(self.scope, ManifestContent.DATA, EntryStatus.ADDED, ("append", "overwrite")):
            raise _conflict(entry, "added the data file", f"may hold rows that match {self.scope}")


@dataclass(frozen=True, slots=True)
class NoAddedDeletes:
    scope: Scope

    def __call__(self, window: Window) -> None:
        for entry in window.entries(self.scope, ManifestContent.DELETES, EntryStatus.ADDED, ("overwrite", "delete")):
            raise _conflict(entry, "added the delete file", f"may delete rows that match {self.scope}")


@dataclass(frozen=True, slots=True)
class NoRemovedData:
    scope: Scope
    operations: Collection[str] = ("overwrite", "delete", "replace")

    def __call__(self, window: Window) -> None:
        for entry in window.entries(self.scope, ManifestContent.DATA, EntryStatus.DELETED, self.operations):
            raise _conflict(entry, "removed the data file", f"may hold rows that match {self.scope}")


@dataclass(frozen=True, slots=True)
class NoDeletesFor:
    """No delete that the caller missed applies to these data files: replacing them would bring its rows back.

    Files pinned to the sequence number `pinned` are still reached by the equality deletes that came after it, as
    long as their rows stay in one spec: `spec_ids` are those of the new files.
    """

    files: Named
    pinned: int | None = None
    spec_ids: Collection[int] = ()

    def __call__(self, window: Window) -> None:
        added = window.entries(Scope(stats=True), ManifestContent.DELETES, EntryStatus.ADDED, ("overwrite", "delete"))
        for file, delete in self._matches(window, list(added)):
            raise _conflict(delete, "added the delete file", f"deletes rows of {file.file_path}")
        # Tasks say what their reader saw, which also covers a table that was refreshed since they were planned.
        if planned := self.files.planned_deletes:
            attempt = window.attempt
            stored = Scope(stats=True).live(
                attempt, of_content(attempt.manifests(window.parent), ManifestContent.DELETES)
            )
            for file, delete in self._matches(window, [entry for found in stored for entry in found.entries]):
                if file.file_path in planned and identity(delete.data_file) not in planned[file.file_path]:
                    raise _conflict(delete, "added the delete file", f"the scan task of {file.file_path} lacks")

    def _matches(self, window: Window, deletes: list[ManifestEntry]) -> Iterator[tuple[DataFile, ManifestEntry]]:

        if not deletes:
            return
        attempt = window.attempt
        data = of_content(attempt.manifests(window.parent), ManifestContent.DATA)
        entries = [entry for found in self.files.live(attempt, data) for entry in found.entries]
        old_spec_ids = {entry.data_file.spec_id for entry in entries}
        # An equality delete of a partitioned spec reaches only that spec's files, so a row can move in or out of it.
        for delete in filter(self._is_later_equality, deletes):
            spec = attempt.metadata.spec_by_id(delete.data_file.spec_id or 0)
            reached = {spec_id == spec.spec_id for spec_id in (*old_spec_ids, *self.spec_ids)}
            if len(reached) > 1 and not spec.is_unpartitioned:
                raise _conflict(delete, "added the delete file", "would reach other rows in another partition spec")
        lost = {identity(entry.data_file): entry for entry in deletes if not self._is_later_equality(entry)}
        index = DeleteIndex(attempt.metadata, lost.values(), one_snapshot=False)
        for entry, applying in zip(entries, index.match(entries), strict=True):
            yield from ((entry.data_file, lost[identity(delete)]) for delete in applying)

    def _is_later_equality(self, delete: ManifestEntry) -> bool:
        is_equality = delete.data_file.content == FileContent.EQUALITY_DELETES
        return is_equality and self.pinned is not None and (delete.sequence_number or 0) > self.pinned


@dataclass(frozen=True, slots=True)
class NoVectorsFor:
    data_paths: Collection[str]

    def __call__(self, window: Window) -> None:
        operations = ("overwrite", "delete", "replace")
        for entry in window.entries(Scope(), ManifestContent.DELETES, EntryStatus.ADDED, operations):
            file = entry.data_file
            if file.is_deletion_vector and file.referenced_data_file in self.data_paths:
                raise _conflict(entry, "added the deletion vector", f"is also for {file.referenced_data_file}")


def range_checks(scope: Scope, isolation: Isolation) -> Sequence[Check]:
    """The checks of an operation that replaces all rows in the scope."""
    if isolation == "none":
        return []
    checks: list[Check] = [NoAddedDeletes(scope), NoRemovedData(scope)]
    return [*checks, NoAddedData(scope)] if isolation == "serializable" else checks
