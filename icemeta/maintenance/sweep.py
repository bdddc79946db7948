"""The only place where maintenance deletes files.

A file goes only if no snapshot of the table reaches it, judged from complete and consistent manifests. The table is
loaded again before each batch of deletions, so that a commit which arrives meanwhile keeps what it refers to.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from icemeta.catalog.protocol import LoadedTable
from icemeta.commit import TableHandle
from icemeta.errors import FileMissing, FormatError, StorageError, ValidationFailed
from icemeta.maintenance.candidates import Candidates
from icemeta.maintenance.reachable import REMOTE_THREADS, Workers, live_paths, manifests_of
from icemeta.manifests import ManifestFile
from icemeta.runtime import CORES, chunked, run_tasks
from icemeta.spec import Snapshot, TableMetadata
from icemeta.spec import properties as props
from icemeta.spec.copies import GC_ONLY_WITHIN
from icemeta.storage import Storage, is_local, real_location

T = TypeVar("T")
R = TypeVar("R")

_LOADS = 4
_FILES_PER_LOAD = 2000
_FILES_PER_TASK = 50


def require_collectable(table: LoadedTable) -> None:
    table.require_writable()
    properties = table.metadata.properties
    if (folder := properties.get(GC_ONLY_WITHIN)) is not None:
        if real_location(folder) != real_location(table.metadata.location):
            raise ValidationFailed(
                f"The table is a copy that may delete files only within {folder} ({GC_ONLY_WITHIN}), but its location "
                f"is now {table.metadata.location}. Nothing was deleted."
            )
        return
    if not props.bool_property(properties, props.GC_ENABLED, props.GC_ENABLED_DEFAULT):
        raise ValidationFailed(
            f"The table at {table.metadata.location} has gc.enabled=false, which says that other tables may share "
            "its files. No snapshot is expired and no file deleted while that is so."
        )


def on_current(handle: TableHandle, work: Callable[[LoadedTable], R]) -> R:
    """Run `work` on the table as it is now, and again if another expiry took a file from under it."""
    table = handle.refresh()
    for _ in range(_LOADS - 1):
        try:
            return work(table)
        except FileMissing:
            stale, table = table, handle.refresh()
            if table.metadata_location == stale.metadata_location:
                raise
    return work(table)


def statistics_paths(metadata: TableMetadata) -> Iterator[tuple[int, str]]:
    """Of both kinds, each with its snapshot's id."""
    yield from ((file.snapshot_id, file.statistics_path) for file in metadata.statistics)
    yield from ((file.snapshot_id, file.statistics_path) for file in metadata.partition_statistics)


@contextmanager
def _stopping() -> Iterator[None]:
    try:
        yield
    except (FormatError, FileMissing) as error:
        reason = str(error).rstrip(".")
        raise type(error)(f"{reason}. It is not known which files the table needs, so deletion stops.") from error


class Reach(NamedTuple):
    table: LoadedTable
    expiring: Collection[int]
    snapshots: Sequence[Snapshot]
    manifests: Sequence[ManifestFile]


class Sweep(Generic[T]):
    def __init__(self, handle: TableHandle, candidates: Candidates[T], workers: Workers) -> None:
        self._handle = handle
        self._candidates = candidates
        self._workers = workers
        self._snapshots: set[tuple[int, str | None]] = set()
        self._manifests: set[ManifestFile] = set()
        self._version: str | None = None

    def survey(self, table: LoadedTable, expiring: Collection[int] = ()) -> Reach:
        """The snapshots and manifests of this version that were not seen before, but for the `expiring` snapshots."""
        require_collectable(table)
        snapshots = [
            snapshot
            for snapshot in table.metadata.snapshots
            if snapshot.snapshot_id not in expiring
            and (snapshot.snapshot_id, snapshot.manifest_list) not in self._snapshots
        ]
        with _stopping():
            listed = manifests_of(table.metadata, table.storage, snapshots, self._workers)
        return Reach(table, expiring, snapshots, [manifest for manifest in listed if manifest not in self._manifests])

    def spare(self, reach: Reach) -> None:
        """Strike every file that is reached."""
        table, expiring, snapshots, manifests = reach
        metadata, strike = table.metadata, self._candidates.strike
        self._candidates.forget_links()
        with _stopping():
            for _, paths in live_paths(metadata, table.storage, manifests, self._workers):
                strike(paths)
        strike(manifest.manifest_path for manifest in manifests)
        strike(snapshot.manifest_list for snapshot in snapshots if snapshot.manifest_list)
        strike(path for snapshot_id, path in statistics_paths(metadata) if snapshot_id not in expiring)
        strike(entry.metadata_file for entry in metadata.metadata_log)
        strike([table.metadata_location] if table.metadata_location else [])
        self._snapshots.update((snapshot.snapshot_id, snapshot.manifest_list) for snapshot in snapshots)
        self._manifests.update(manifests)

    def spare_side_version(self, location: str, metadata: TableMetadata) -> None:
        """Strike what is left of a version that is not our catalog's."""
        storage, strike = self._handle.current.storage, self._candidates.strike
        snapshots = [one for one in metadata.snapshots if (one.snapshot_id, one.manifest_list) not in self._snapshots]
        listed = manifests_of(metadata, storage, snapshots, self._workers, lenient=True)
        manifests = [manifest for manifest in listed if manifest not in self._manifests]
        for _, paths in live_paths(metadata, storage, manifests, self._workers, lenient=True):
            strike(paths)
        strike(manifest.manifest_path for manifest in manifests)
        strike(snapshot.manifest_list for snapshot in snapshots if snapshot.manifest_list)
        strike([location, *(path for _, path in statistics_paths(metadata))])

    def catch_up(self) -> None:
        """Spare what the table reaches now. Reading takes time, so look again until nothing was added meanwhile."""

        def look(table: LoadedTable) -> bool:
            known = len(self._snapshots)
            if table.metadata_location is None or table.metadata_location != self._version:
                self.spare(self.survey(table))
                self._version = table.metadata_location
            return len(self._snapshots) == known

        # On a table that never rests, each look has less to read than the one before.
        for _ in range(_LOADS):
            if on_current(self._handle, look):
                return

    def delete(self, locations: Sequence[str]) -> list[str]:
        """Delete those that are still candidates when their turn comes, and return them."""
        deleted: list[str] = []
        failures: list[StorageError] = []
        for start in range(0, len(locations), _FILES_PER_LOAD):
            self.catch_up()
            batch = [one for one in locations[start : start + _FILES_PER_LOAD] if one in self._candidates]
            tasks = chunked(batch, _FILES_PER_TASK)
            work = partial(_delete_each, self._handle.current.storage)
            threads = CORES if is_local(locations[start]) else REMOTE_THREADS
            for failed in run_tasks(work, tasks, self._workers.executor, threads=threads):
                failures += failed
            deleted += batch
            self._workers.report("Deleting files", min(start + _FILES_PER_LOAD, len(locations)), len(locations))
        if failures:
            raise StorageError(
                f"{len(failures)} of {len(deleted)} unused files could not be deleted ({failures[0]}). "
                "The table is sound, and running this again finishes the job."
            ) from failures[0]
        return deleted


def _delete_each(storage: Storage, locations: Sequence[str]) -> list[StorageError]:
    failures = []
    for location in locations:
        try:
            storage.delete(location)
        except StorageError as error:
            failures.append(error)
    return failures
