"""Removing the files under a table's location that nothing refers to."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from urllib.parse import quote_plus

from icemeta.catalog.folder_versions import HINT_NAME, VersionFolder
from icemeta.catalog.metadata_files import SUFFIXES
from icemeta.catalog.protocol import LoadedTable
from icemeta.commit import TableHandle
from icemeta.errors import ValidationFailed
from icemeta.maintenance.candidates import Candidates, Origin
from icemeta.maintenance.neighbours import metadata_folders, sort_out
from icemeta.maintenance.reachable import Workers
from icemeta.maintenance.retention import cutoff_ms
from icemeta.maintenance.sweep import Sweep, require_collectable
from icemeta.maintenance.versions import Disputed, read_version, side_versions
from icemeta.runtime import Progress
from icemeta.spec import TableMetadata
from icemeta.storage import FileInfo, is_within, join, real_location, split

DEFAULT_AGE = timedelta(days=3)

_HIDDEN = ("_", ".")
# A SQLite catalog that was put in the table's folder is referred to by nothing, and is no orphan.
_DATABASES = tuple(
    f".{kind}{part}" for kind in ("db", "sqlite", "sqlite3") for part in ("", "-wal", "-shm", "-journal")
)
_COMMIT_IN_FLIGHT_S = 1.0
_FILES_PER_REPORT = 5000


@dataclass(frozen=True, slots=True, kw_only=True)
class OrphanResult:
    """What was deleted or, in a dry run, would be."""

    dry_run: bool
    deleted_files: tuple[str, ...]
    deleted_bytes: int
    listed_files: int
    other_tables: tuple[str, ...]
    """Folders below the table's location that were passed over, since they hold tables of their own."""
    unknown_versions: tuple[str, ...]
    """Metadata files that were kept with all they reach: each is from a failed commit, or is another catalog's."""


def remove_orphans(
    handle: TableHandle,
    *,
    older_than: timedelta | datetime | None = None,
    equal_schemes: Mapping[str, str] | None = None,
    equal_authorities: Mapping[str, str] | None = None,
    delete_unknown_versions: bool = False,
    dry_run: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> OrphanResult:
    """Delete the unreferenced files that were last changed before `older_than`: three days ago by default.

    A file that a writer has not committed yet looks like an orphan, so the age must be above that of any write.
    `equal_schemes` and `equal_authorities` declare other names for the table's store, such as `{"s3a": "s3"}`.
    `delete_unknown_versions` declares that no other catalog has the table.
    """
    now_ms = handle.runtime.now_ms()
    cutoff = min(now_ms, cutoff_ms(DEFAULT_AGE if older_than is None else older_than, now_ms))
    workers = Workers(executor, progress)
    table = handle.refresh()
    require_collectable(table)
    root = table.metadata.location
    files = _list(table, workers)
    table, others, unknown = _undisputed(handle, files)

    candidates: Candidates[int] = Candidates(_same_store(equal_schemes or {}, equal_authorities or {}))
    may_go = _eligibility(table, root, others)
    for file in files:
        if file.modified_ms < cutoff and may_go(file.location):
            candidates.add(file.location, file.size)
    sweep = Sweep(handle, candidates, workers)
    sweep.catch_up()
    kept = [] if delete_unknown_versions else unknown
    for location in kept:
        if other := read_version(table.storage, location):
            sweep.spare_side_version(location, other)
    for listed, used in candidates.doubts.items():
        raise ValidationFailed(
            f"The table refers to {used}, and its folder holds {listed}: the same path under another scheme or "
            "authority. Nothing was deleted. If both name one store, declare that with equal_schemes or "
            "equal_authorities (--equal-scheme, --equal-authority)."
        )

    sizes = dict(candidates.items())
    orphans = sorted(sizes) if dry_run else sweep.delete(sorted(sizes))
    return OrphanResult(
        dry_run=dry_run,
        deleted_files=tuple(orphans),
        deleted_bytes=sum(sizes[location] for location in orphans),
        listed_files=len(files),
        other_tables=tuple(sorted(others)),
        unknown_versions=tuple(sorted(kept)),
    )


def _list(table: LoadedTable, workers: Workers) -> list[FileInfo]:
    files = []
    for file in table.storage.list_files(table.metadata.location):
        files.append(file)
        if len(files) % _FILES_PER_REPORT == 0:
            workers.report("Listing files", len(files), len(files) + _FILES_PER_REPORT)
    workers.report("Listing files", len(files), len(files))
    return files


def _undisputed(handle: TableHandle, files: Sequence[FileInfo]) -> tuple[LoadedTable, set[str], list[str]]:
    """The current version, other tables' folders, and the versions that may be current in another catalog."""
    table = handle.current
    listed = real_location(table.metadata.location)
    # The listing has neither what lies outside the location nor what is behind a link.
    outside = {folder for folder in metadata_folders(table) if real_location(folder) != join(listed, "metadata")}
    beside = (file for folder in sorted(outside) for file in table.storage.list_files(folder))
    found = list({file.location: file for file in (*files, *beside)}.values())
    versions, others = sort_out(table, found)
    avro_names = {split(file.location)[1] for file in found if file.location.endswith(".avro")}

    def has_own_snapshot(other: TableMetadata) -> bool:
        # A commit that was retried kept its snapshot's id, and an ancestor's other snapshots have been expired.
        return any(
            not table.metadata.snapshot_by_id(one.snapshot_id) and split(one.manifest_list or "")[1] in avro_names
            for one in other.snapshots
        )

    def unknown() -> list[str]:
        return [location for location, other in side_versions(table, versions) if has_own_snapshot(other)]

    table = handle.refresh()
    try:
        return table, others, unknown()
    except Disputed:
        handle.runtime.sleep(_COMMIT_IN_FLIGHT_S)
        table = handle.refresh()
        return table, others, unknown()


def _eligibility(table: LoadedTable, root: str, others: set[str]) -> Callable[[str], bool]:
    """Whether a listed file is of a kind that is deleted when nothing refers to it."""
    names = {field.name for spec in table.metadata.partition_specs for field in spec.fields}
    partitions = tuple(f"{spelling}=" for name in names for spelling in (name, quote_plus(name)))
    hinted = VersionFolder(table.storage, root).hinted_version()

    @lru_cache(maxsize=1 << 16)
    def is_open(folder: str) -> bool:
        levels = folder[len(root.rstrip("/")) :].split("/")
        if any(level.startswith(_HIDDEN) and not level.startswith(partitions) for level in levels):
            return False
        return not any(is_within(real_location(folder), other) for other in others)

    def may_go(location: str) -> bool:
        folder, name = split(location)
        if hinted is not None and name.endswith(SUFFIXES):
            # Readers count upwards from the hint, so no version from there on may be missing.
            number = name.removeprefix("v").partition(".")[0]
            if number.isdecimal() and int(number) >= hinted:
                return False
        special = not name or name == HINT_NAME or name.startswith(_HIDDEN) or name.endswith(_DATABASES)
        return not special and is_open(folder)

    return may_go


def _same_store(schemes: Mapping[str, str], authorities: Mapping[str, str]) -> Callable[[Origin, Origin], bool]:
    aliases = [{name.lower(): same.lower() for name, same in given.items()} for given in (schemes, authorities)]

    def same_store(used: Origin, listed: Origin) -> bool:
        return all(
            not one or {one, alias.get(one, one)} & {other, alias.get(other, other)}
            for alias, one, other in zip(aliases, used, listed, strict=True)
        )

    return same_store
