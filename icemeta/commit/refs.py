"""Branches, tags, rollback and cherry-pick."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from icemeta.commit.additions import NewFiles
from icemeta.commit.appends import Append
from icemeta.commit.conflicts import Check, NoAddedData, NoAddedDeletes
from icemeta.commit.files import Edit, EditFiles
from icemeta.commit.operation import Attempt, Change, Operation
from icemeta.commit.options import MAIN
from icemeta.commit.overwrites import partitions_of
from icemeta.commit.removal import Removal
from icemeta.commit.scopes import Named, Scope
from icemeta.commit.snapshots import Target, move_branch
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.manifests import DataFile, EntryStatus, FileContent
from icemeta.scan.listing import written_by
from icemeta.spec import RemoveSnapshotRef, SetSnapshotRef, Snapshot, SnapshotRef, TableMetadata, Update


def require_snapshot(metadata: TableMetadata, snapshot: int | str) -> Snapshot:
    """By its id, or by the name of a branch or tag."""
    by_name = isinstance(snapshot, str)
    found = metadata.snapshot_by_ref(snapshot) if isinstance(snapshot, str) else metadata.snapshot_by_id(snapshot)
    if found is None:
        raise ValidationFailed(f"The table has no {'branch or tag' if by_name else 'snapshot'} {snapshot!r}")
    return found


def require_ref(metadata: TableMetadata, name: str, kind: str) -> SnapshotRef:
    ref = metadata.refs.get(name)
    if ref is None or ref.type != kind:
        raise ValidationFailed(f"The table has no {kind} {name!r}" + (f": that is a {ref.type}" if ref else ""))
    return ref


def is_ancestor(metadata: TableMetadata, snapshot_id: int, of: int) -> bool:
    return any(each.snapshot_id == snapshot_id for each in metadata.ancestors(of))


class CreateRef(Operation):
    """`ref` gives the kind and retention. With no snapshot to point at, a branch starts from an empty one."""

    def __init__(self, name: str, at: int | str | None, ref: SnapshotRef, *, exist_ok: bool, overwrite: bool) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidArgument(f"{name!r} is not a name for a {ref.type}")
        self._name, self._at, self._ref = name, at, ref
        self._exist_ok, self._overwrite = exist_ok, overwrite
        self._first = Append(Target(name), merge=False)

    def prepare(self, attempt: Attempt) -> Change:
        metadata = attempt.metadata
        if existing := metadata.refs.get(self._name):
            if existing.type != self._ref.type or not (self._exist_ok or self._overwrite):
                raise ValidationFailed(f"The table already has a {existing.type} {self._name!r}")
            if not self._overwrite:
                return Change()
        if self._at is not None or metadata.current_snapshot_id is not None:
            change, snapshot = Change(), require_snapshot(metadata, MAIN if self._at is None else self._at)
        elif self._ref.type == "branch" and not existing:
            change = self._first.prepare(attempt)
            (snapshot,) = change.snapshots
        else:
            raise ValidationFailed(f"The table has no snapshot for the {self._ref.type} {self._name!r} to point at")
        return change + Change((SetSnapshotRef(self._name, replace(self._ref, snapshot_id=snapshot.snapshot_id)),))


def set_branch(metadata: TableMetadata, name: str, to: int | str) -> Iterator[Update]:
    if name != MAIN:
        require_ref(metadata, name, "branch")
    yield move_branch(metadata, name, require_snapshot(metadata, to).snapshot_id)


def set_retention(metadata: TableMetadata, name: str, settings: Mapping[str, Any]) -> Iterator[Update]:
    require_snapshot(metadata, name)
    yield SetSnapshotRef(name, replace(metadata.refs[name], **settings))


def fast_forward(metadata: TableMetadata, name: str, to: int | str) -> Iterator[Update]:
    target = require_snapshot(metadata, to).snapshot_id
    if name in metadata.refs and not is_ancestor(metadata, require_ref(metadata, name, "branch").snapshot_id, target):
        raise ValidationFailed(f"{name!r} cannot fast-forward to {to!r}: it has commits that would be lost")
    yield move_branch(metadata, name, target)


def roll_back(metadata: TableMetadata, name: str, to: int | str | None, as_of_ms: int | None) -> Iterator[Update]:
    head = require_ref(metadata, name, "branch").snapshot_id
    if to is not None:
        target = require_snapshot(metadata, to).snapshot_id
        if not is_ancestor(metadata, target, head):
            raise ValidationFailed(f"Snapshot {target} is not in the history of {name!r}. move_branch() goes anywhere.")
    else:
        old = (each for each in metadata.ancestors(head) if as_of_ms is not None and each.timestamp_ms <= as_of_ms)
        if (found := next(old, None)) is None:
            raise ValidationFailed(f"The history of {name!r} has no snapshot as old as that")
        target = found.snapshot_id
    yield move_branch(metadata, name, target)


def remove_ref(metadata: TableMetadata, name: str, kind: str) -> Iterator[Update]:
    if name == MAIN:
        raise InvalidArgument("The main branch cannot be removed")
    require_ref(metadata, name, kind)
    yield RemoveSnapshotRef(name)


def staged_snapshot(metadata: TableMetadata, wap_id: str) -> int:
    staged = [each.snapshot_id for each in metadata.snapshots if each.summary.get("wap.id") == wap_id]
    if len(staged) != 1:
        raise ValidationFailed(f"{len(staged)} snapshots have the wap id {wap_id!r}, and exactly one must")
    return staged[0]


class CherryPick(EditFiles):
    """Publishes a snapshot: by moving the branch if that loses nothing, else by repeating its change on the head."""

    def __init__(self, target: Target, source: int | None, wap_id: str | None = None) -> None:
        super().__init__(target)
        self._source_id, self._wap_id = source, wap_id
        self._edit: Edit | None = None
        self._checks: Sequence[Check] = ()
        self._added = Named()
        self._tried_moving = False

    def prepare(self, attempt: Attempt) -> Change:
        metadata = attempt.metadata
        if self._source_id is None:
            self._source_id = staged_snapshot(metadata, self._wap_id or "")
        source, head = require_snapshot(metadata, self._source_id), self.target.head(metadata)
        history = list(metadata.ancestors(head.snapshot_id)) if head else []
        for ancestor in history:
            if ancestor.snapshot_id == source.snapshot_id and self._tried_moving:
                return Change()
            _refuse_repeat(source, ancestor)
        if source.parent_snapshot_id == (head.snapshot_id if head else None) and not self.target.stage:
            self._tried_moving = True
            return Change((move_branch(metadata, self.target.branch, source.snapshot_id),))
        if self._edit is None:
            self._read(attempt, source)
        if history:
            _refuse_hidden_repeat(source, history[-1])
        return super().prepare(attempt)

    def checks(self, attempt: Attempt) -> Sequence[Check]:
        return self._checks

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        assert self._edit is not None, "the source is read first"
        for found in self._added.live(attempt, attempt.manifests(parent)):
            path = found.entries[0].data_file.file_path
            raise ValidationFailed(f"Snapshot {self._source_id} is already published: the branch has its file {path}")
        return self._edit

    def _read(self, attempt: Attempt, source: Snapshot) -> None:
        replaces = source.operation == "overwrite" and source.summary.get("replace-partitions") == "true"
        if source.operation != "append" and not replaces:
            raise ValidationFailed(
                f"Snapshot {source.snapshot_id} ({source.operation}) was not made on the branch's head. Only an append "
                "or a replacement of partitions can be repeated on another snapshot."
            )
        added, removed = (_files_of(attempt, source, status) for status in (EntryStatus.ADDED, EntryStatus.DELETED))
        self._added = Named(file.file_path for file in added)
        summary = {"source-snapshot-id": str(source.snapshot_id)}
        if "wap.id" in source.summary:
            summary["published-wap-id"] = source.summary["wap.id"]
        edit = Edit(operation="append", add=[NewFiles(attempt.metadata, added)], summary=summary)
        if replaces:
            partitions = partitions_of(attempt.metadata, added)
            scope = partitions.rows or Scope()
            self.read_id = source.parent_snapshot_id
            self._checks = [NoAddedData(scope), NoAddedDeletes(scope)]
            named = Named(file.file_path for file in removed if file.content == FileContent.DATA)
            removal = Removal(named=[named], deletes=partitions.deletes)
            edit = replace(
                edit, operation="overwrite", remove=removal, summary={**summary, "replace-partitions": "true"}
            )
        self._edit = edit


def _origins(snapshot: Snapshot) -> set[str]:
    own = str(snapshot.snapshot_id)
    return {own, snapshot.summary.get("source-snapshot-id", own)}


def _refuse_hidden_repeat(source: Snapshot, oldest: Snapshot) -> None:
    """An expired snapshot of the branch may have published the source, unless all of those are older than it."""
    if oldest.parent_snapshot_id in (None, source.parent_snapshot_id):
        return
    if (oldest.sequence_number, oldest.timestamp_ms) >= (source.sequence_number, source.timestamp_ms):
        raise ValidationFailed(
            f"Snapshot {source.snapshot_id} may be published already: the branch's history since it was made is "
            "partly expired. If its rows are not in the branch, append its files."
        )


def _refuse_repeat(source: Snapshot, ancestor: Snapshot) -> None:
    if _origins(source) & _origins(ancestor):
        raise ValidationFailed(f"Snapshot {source.snapshot_id} is already published, as {ancestor.snapshot_id}")
    wap_id = source.summary.get("wap.id")
    if wap_id and wap_id in (ancestor.summary.get("wap.id"), ancestor.summary.get("published-wap-id")):
        raise ValidationFailed(f"The wap id {wap_id!r} is already published, as snapshot {ancestor.snapshot_id}")


def _files_of(attempt: Attempt, snapshot: Snapshot, status: EntryStatus) -> list[DataFile]:
    written = written_by(snapshot, attempt.manifests(snapshot))
    hits = Scope(stats=True).search(attempt, written, [status])
    return [entry.data_file for found in hits for entry in found.entries if entry.snapshot_id == snapshot.snapshot_id]
