"""An independent table made from another's metadata.

Manifests are copied byte for byte, so they still name the original's data files, which the copy only ever reads. Its
table metadata is written last: until then the folder holds no table, and running again starts over safely.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from icemeta.catalog.folder_versions import HINT_NAME, VersionFolder
from icemeta.catalog.metadata_files import PLAIN_SUFFIX, SUFFIXES
from icemeta.catalog.protocol import LoadedTable
from icemeta.commit import TableHandle
from icemeta.errors import FileExists, InvalidArgument, TableExists
from icemeta.maintenance.reachable import Workers, list_changes, manifests_of
from icemeta.maintenance.sweep import on_current, statistics_paths
from icemeta.manifests import ManifestFile, ManifestList, write_manifest_list
from icemeta.manifests.avro_schemas import LIST_COUNTS
from icemeta.runtime import Progress, chunked, run_tasks
from icemeta.spec import Snapshot, TableMetadata, serialize_metadata
from icemeta.spec.copies import properties_of_copy
from icemeta.storage import Storage, absolute_location, is_within, join, real_location, split

_LEFT_OVER = (".avro", ".stats", ".puffin", ".tmp")
_FILES_PER_TASK = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class CopyResult:
    """What was copied or, in a dry run, would be. `location` is the new table's folder."""

    dry_run: bool
    location: str
    table_uuid: str
    snapshots: int
    manifests: int
    manifest_bytes: int
    statistics_files: int


def copy_table(
    handle: TableHandle,
    folder: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> CopyResult:
    """Copy the table's whole history into an empty folder, under a new UUID and without its data files."""
    if not os.fspath(folder):
        raise InvalidArgument("The folder for the copy is empty text")
    location = absolute_location(os.fspath(folder)).rstrip("/")
    return on_current(handle, partial(_copy, handle, location, dry_run, Workers(executor, progress)))


def _copy(handle: TableHandle, location: str, dry_run: bool, workers: Workers, table: LoadedTable) -> CopyResult:
    metadata, storage = table.metadata, table.storage
    versions = VersionFolder(storage, location)
    _require_room(table, location, versions.folder)
    snapshots = list(metadata.snapshots)
    sizes = {one.manifest_path: one.manifest_length for one in manifests_of(metadata, storage, snapshots, workers)}
    # Statistics are only hints, and are often deleted without a commit.
    statistics = {path: None for _, path in statistics_paths(metadata) if storage.exists(path)}
    lists = [snapshot.manifest_list for snapshot in snapshots if snapshot.manifest_list]
    moved = _new_locations([*sizes, *statistics, *lists], versions.folder)
    _require_empty(storage, location, versions.folder, set(moved.values()))
    copy = _relocated(metadata, location, moved, str(handle.runtime.uuid()))

    if not dry_run:
        pairs = [(path, moved[path]) for path in (*sizes, *statistics)]
        tasks = chunked(pairs, _FILES_PER_TASK)
        for number, _ in enumerate(run_tasks(partial(_copy_files, storage), tasks, workers.executor), 1):
            workers.report("Copying manifests", min(number * _FILES_PER_TASK, len(pairs)), len(pairs))
        _write_lists(table, snapshots, moved, workers)
        try:
            storage.create(versions.location(1, PLAIN_SUFFIX), serialize_metadata(copy))
        except FileExists:
            raise TableExists(f"There is a table at {location} already") from None
        versions.write_hint(1)
    return CopyResult(
        dry_run=dry_run,
        location=location,
        table_uuid=str(copy.table_uuid),
        snapshots=len(snapshots),
        manifests=len(sizes),
        manifest_bytes=sum(sizes.values()),
        statistics_files=len(statistics),
    )


def _require_room(table: LoadedTable, location: str, metadata_folder: str) -> None:
    metadata, target = table.metadata, real_location(location)
    theirs = [metadata.location, metadata.data_folder(), metadata.metadata_folder()]
    for folder in [*theirs, split(table.metadata_location)[0]] if table.metadata_location else theirs:
        if is_within(target, real_location(folder)) or is_within(real_location(folder), target):
            raise InvalidArgument(f"{location} overlaps {folder}, which is the original's. Choose another folder.")
    if real_location(metadata_folder) != join(target, "metadata"):
        raise InvalidArgument(f"{metadata_folder} is a link, so the copy would not be in its own folder")
    if any(name.endswith(SUFFIXES) for name in table.storage.list_names(metadata_folder)):
        raise TableExists(f"There is a table at {location} already")


def _require_empty(storage: Storage, location: str, metadata_folder: str, expected: Collection[str]) -> None:
    """But for what an interrupted copy leaves. All else would count as the copy's own, and so could be deleted."""
    for file in storage.list_files(location):
        folder, name = split(file.location)
        left_over = file.location in expected or (folder == metadata_folder and name.endswith(_LEFT_OVER))
        if not left_over and not name.startswith("."):
            raise InvalidArgument(f"{location} is not empty: it holds {file.location}")
    for name in storage.list_names(location):  # a listing passes over links
        if name != "metadata" and not name.startswith("."):
            raise InvalidArgument(f"{location} is not empty: it holds {name}")


def _new_locations(paths: Iterable[str], folder: str) -> dict[str, str]:
    """Files keep their names, unless two share one or it would mean something in a table's folder."""
    moved: dict[str, str] = {}
    taken = {"", ".", "..", HINT_NAME}
    for path in dict.fromkeys(paths):
        name = split(path)[1]
        while name.lower() in taken or name.endswith(SUFFIXES):
            name = f"{name}-{len(moved)}"
        taken.add(name.lower())
        moved[path] = join(folder, name)
    return moved


def _relocated(metadata: TableMetadata, location: str, moved: Mapping[str, str], table_uuid: str) -> TableMetadata:
    return replace(
        metadata,
        table_uuid=table_uuid,
        location=location,
        properties=properties_of_copy(metadata, location),
        metadata_log=(),
        snapshots=[
            replace(snapshot, manifest_list=moved[snapshot.manifest_list], manifests=None)
            if snapshot.manifest_list
            else replace(snapshot, manifests=tuple(moved[path] for path in snapshot.manifests or ()))
            for snapshot in metadata.snapshots
        ],
        statistics=[
            replace(file, statistics_path=moved[file.statistics_path])
            for file in metadata.statistics
            if file.statistics_path in moved
        ],
        partition_statistics=[
            replace(file, statistics_path=moved[file.statistics_path])
            for file in metadata.partition_statistics
            if file.statistics_path in moved
        ],
    )


def _copy_files(storage: Storage, pairs: Sequence[tuple[str, str]]) -> None:
    for (_, target), data in zip(pairs, storage.read_many(source for source, _ in pairs), strict=True):
        storage.write(target, data)


def _write_lists(table: LoadedTable, snapshots: Sequence[Snapshot], moved: Mapping[str, str], workers: Workers) -> None:
    previous: Sequence[ManifestFile] = ()
    version = 0
    for done, (snapshot, rows, continues) in enumerate(list_changes(table.storage, snapshots), 1):
        if snapshot.manifest_list:
            version = _list_version(table.metadata, rows, version if continues and previous else None)
            data, _ = write_manifest_list(
                [replace(row, manifest_path=moved[row.manifest_path]) for row in rows],
                previous if continues else (),
                format_version=version,
                snapshot_id=snapshot.snapshot_id,
                parent_snapshot_id=snapshot.parent_snapshot_id,
                sequence_number=snapshot.sequence_number,
                first_row_id=snapshot.first_row_id or 0,
            )
            table.storage.write(moved[snapshot.manifest_list], data)
            previous = ManifestList(data, moved[snapshot.manifest_list])
        workers.report("Writing manifest lists", done, len(snapshots))


def _list_version(metadata: TableMetadata, rows: Sequence[ManifestFile], of_kept_rows: int | None) -> int:
    """The version that holds the rows as they are: a snapshot from before an upgrade must not gain row ids."""
    if of_kept_rows == 3 or any(row.first_row_id is not None for row in rows):
        return 3
    if of_kept_rows == 1 or any(getattr(row, name) is None for row in rows for name in LIST_COUNTS):
        return 1
    return min(2, metadata.format_version)
