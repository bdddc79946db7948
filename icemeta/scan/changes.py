"""Incremental planning: what changed between two snapshots."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from icemeta.errors import InvalidArgument
from icemeta.expressions import Bound
from icemeta.manifests import EntryStatus, FileContent, ManifestContent, ManifestEntry, ManifestFile
from icemeta.scan.listing import snapshot_manifests, written_manifests
from icemeta.scan.planning import Batch
from icemeta.scan.search import search
from icemeta.scan.selection import Wanted
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import Snapshot, TableMetadata
from icemeta.storage import Storage


@dataclass(frozen=True, slots=True)
class Changes:
    """Files that are live in only one of two snapshots, each as its entry in that snapshot."""

    added: list[ManifestEntry]
    removed: list[ManifestEntry]
    added_deletes: list[ManifestEntry]
    removed_deletes: list[ManifestEntry]


def plan_changes(
    metadata: TableMetadata,
    storage: Storage,
    start: Snapshot | None,
    end: Snapshot | None,
    where: Bound | None = None,
    *,
    stats: bool = False,
    executor: Executor | None = None,
) -> Changes:
    """The net change. Only manifests that the two do not share are read, and snapshots between them may be expired."""

    def live_only_in(own: Sequence[ManifestFile], other: Sequence[ManifestFile]) -> dict[Hashable, ManifestEntry]:
        shared = {manifest.manifest_path for manifest in other}
        unshared = [manifest for manifest in own if manifest.manifest_path not in shared]
        found = search(metadata, storage, unshared, Wanted(stats=stats), where=where, executor=executor)
        return {_identity(entry): entry for selected in found for entry in selected.entries}

    old, new = snapshot_manifests(storage, start), snapshot_manifests(storage, end)
    before, after = live_only_in(old, new), live_only_in(new, old)
    changes = Changes([], [], [], [])
    for key, entry in after.items():
        if key not in before:
            (changes.added if entry.data_file.content == FileContent.DATA else changes.added_deletes).append(entry)
    for key, entry in before.items():
        if key not in after:
            (changes.removed if entry.data_file.content == FileContent.DATA else changes.removed_deletes).append(entry)
    return changes


def _identity(entry: ManifestEntry) -> Hashable:
    # Vectors share a Puffin file, and a file that is added again is new: older deletes no longer apply to it.
    return entry.data_file.file_path, entry.data_file.content_offset, entry.sequence_number


def plan_appends(
    metadata: TableMetadata,
    storage: Storage,
    start_id: int | None,
    end: Snapshot | None,
    where: Bound | None = None,
    *,
    stats: bool = False,
    executor: Executor | None = None,
) -> list[FileScanTask]:
    """The files that appends added after `start_id` and up to `end`, oldest first, with no deletes.

    Compactions and deletes add no new rows and are passed over. Any other snapshot that adds data is refused, since
    passing over it would lose its rows and reading it would repeat those that it copied.
    """
    after = reversed(_snapshots_after(metadata, start_id, end))
    lineage = [snapshot for snapshot in after if snapshot.operation not in ("replace", "delete")]
    writers: dict[ManifestFile, set[int | None]] = defaultdict(set)
    for snapshot, manifests in zip(lineage, written_manifests(storage, lineage), strict=True):
        for manifest in manifests:
            if manifest.content == ManifestContent.DATA:
                writers[manifest].add(snapshot.snapshot_id)

    added: dict[int | None, list[FileScanTask]] = defaultdict(list)
    wanted = Wanted(stats=stats, residuals=True)
    for found in search(
        metadata, storage, writers, wanted, where=where, statuses=[EntryStatus.ADDED], executor=executor
    ):
        ids = [writers[manifest] for manifest in found.manifests]
        tasks = Batch(found, [()] * len(found.positions)).tasks()
        for task, added_by, index in zip(
            tasks, found.fields["snapshot_id"], found.manifest_index.tolist(), strict=True
        ):
            if added_by in ids[index]:
                added[added_by].append(task)
    for snapshot in lineage:
        if added[snapshot.snapshot_id] and snapshot.operation != "append":
            raise InvalidArgument(
                f"Snapshot {snapshot.snapshot_id} adds data but is not an append, so its new rows cannot be told "
                "from rows that it rewrote. Ask for the changes between the snapshots instead."
            )
    return [task for snapshot in lineage for task in added[snapshot.snapshot_id]]


def _snapshots_after(metadata: TableMetadata, start_id: int | None, end: Snapshot | None) -> list[Snapshot]:
    snapshots: list[Snapshot] = []
    for snapshot in metadata.ancestors(end.snapshot_id) if end else ():
        if snapshot.snapshot_id == start_id:
            return snapshots
        snapshots.append(snapshot)
    if (snapshots[-1].parent_snapshot_id if snapshots else None) != start_id:
        since = "the table's first snapshot" if start_id is None else f"snapshot {start_id}"
        raise InvalidArgument(
            f"The scanned snapshot's history does not reach back to {since}: it was rolled back, lies on another "
            "branch, or snapshots in between have expired."
        )
    return snapshots
