"""Tables that need no catalog: a commit is the creation, if absent, of the next `vN.metadata.json`.

Creating the file is not always proof of having won. Where old versions are deleted, a slow writer can create a number
that was used and deleted long ago, so `_confirm` checks that the table's history really passes through the new file.
"""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import orjson

from icemeta.catalog.committing import Committer, Proposal, table_exists
from icemeta.catalog.folder_versions import ForeignFolder, Head, VersionFolder
from icemeta.catalog.metadata_files import GZIP_SUFFIX, PLAIN_SUFFIX, copy_warning, deletes_old_versions, wants_gzip
from icemeta.catalog.protocol import LoadedTable, TableName
from icemeta.errors import (
    CommitUnknown,
    FileExists,
    FileMissing,
    IcemetaError,
    InvalidUpdate,
    NoSuchTable,
    StorageError,
    TableExists,
    Unsupported,
)
from icemeta.runtime import Runtime
from icemeta.spec import TableMetadata, parse_metadata, serialize_metadata
from icemeta.spec.properties import METADATA_COMPRESSION, WRITE_METADATA_PATH
from icemeta.storage import Storage, join, real_location, split

log = logging.getLogger(__name__)

# Dropping is a commit of this file, so it is atomic and no slow writer can revive the table. 1 is its format version.
TOMBSTONE = orjson.dumps({"icemeta-dropped-table": 1})

_READ_ATTEMPTS = 20
_OPEN_FOLDERS = 1024


@dataclass(frozen=True, slots=True)
class _State:
    """A folder's newest version, and the table in it unless it is empty or was dropped."""

    head: Head | None
    table: LoadedTable | None


class FolderTables(Committer):
    def __init__(self, storage: Storage, runtime: Runtime) -> None:
        super().__init__(storage, runtime)
        self._folders: dict[TableName, VersionFolder] = {}

    @abstractmethod
    def _folder_of(self, name: TableName) -> str:
        """`NoSuchTable` if no folder could have that name."""

    def _require_room(self, name: TableName) -> None:
        """Raise unless the table's folder may hold a table."""

    def load(self, name: TableName) -> LoadedTable:
        state = self._state(name)
        if state.table is None:
            dropped = ": it was dropped, and its files were kept" if state.head else ""
            raise NoSuchTable(f"There is no table at {self._folder_of(name)}{dropped}")
        return state.table

    def drop(self, name: TableName) -> None:
        while True:
            base = self.load(name)
            base.require_writable()
            assert base.metadata_location is not None, "a loaded table has a file"
            if self._create_version(name, _version_of(base.metadata_location) + 1, base, None, TOMBSTONE):
                return

    def _versions(self, name: TableName) -> VersionFolder:
        if (versions := self._folders.get(name)) is None:
            if len(self._folders) >= _OPEN_FOLDERS:
                self._folders.clear()
            versions = self._folders[name] = VersionFolder(self.storage, self._folder_of(name))
        return versions

    def _state(self, name: TableName, *, thorough: bool = False) -> _State:
        versions = self._versions(name)
        for attempt in range(_READ_ATTEMPTS):
            head = versions.head(thorough=thorough or attempt > 0)
            if head is None:
                return _State(None, None)
            # Later commits may delete the file before we read it.
            with suppress(FileMissing):
                table = self._read(name, head)
                versions.may_have_gaps = table is not None and deletes_old_versions(table.metadata)
                if head.listed or attempt > 0 or not versions.may_have_gaps:
                    return _State(head, table)
        raise FileMissing(f"The newest metadata file in {versions.folder} cannot be found")

    def _read(self, name: TableName, head: Head) -> LoadedTable | None:
        # The name alone is no key: someone may have removed the folder and made a new table in its place.
        version = (head.location, self.storage.stamp(head.location))
        if cached := self._cache.get(name, version):
            return cached
        data = self.storage.read(head.location)
        if data == TOMBSTONE:
            return None
        metadata = parse_metadata(data, head.location)
        if head.version is not None and deletes_old_versions(metadata):
            # Two commits since the listing are enough to delete this version, and a slow writer may have created
            # its own file under the name. That one was never committed.
            newest = self._versions(name).head(thorough=True)
            if newest is None or (newest.version or 0) > head.version + 1:
                raise FileMissing(f"{head.location} is no longer the newest version")
        if head.version is None:
            read_only: str | None = (
                f"{self._folder_of(name)} belongs to another catalog, so it is read-only as a folder. Open the table "
                "by name with --catalog or load_catalog, or give it a catalog with `icemeta register`."
            )
        else:
            read_only = copy_warning(metadata, head.location, join(metadata.location, "metadata"))
        loaded = LoadedTable(metadata, head.location, self.storage, read_only)
        return self._cache.put(name, version, loaded, len(data))

    def _require_vacant(self, name: TableName) -> None:
        self._require_room(name)
        try:
            taken = self._state(name, thorough=True).table is not None
        except ForeignFolder as error:
            raise TableExists(str(error)) from None
        if taken:
            raise table_exists(name)

    def _default_location(self, name: TableName, table_uuid: str) -> str:
        return self._folder_of(name)

    def _check(self, proposal: Proposal) -> None:
        metadata, base = proposal.metadata, proposal.base
        folder = self._folder_of(proposal.name)
        moved = base is None or metadata.location != base.metadata.location
        if moved and real_location(metadata.location) != real_location(folder):
            raise InvalidUpdate(f"The table at {folder} is its folder, so its location cannot be {metadata.location}")
        if WRITE_METADATA_PATH in metadata.properties:
            raise InvalidUpdate(
                f"The table at {folder} is found by its metadata folder: {WRITE_METADATA_PATH} is refused"
            )
        wants_gzip(metadata)

    def _publish(self, proposals: Sequence[Proposal]) -> list[LoadedTable] | None:
        if len(proposals) > 1:
            raise Unsupported("Table folders commit one at a time. Use a SQL or REST catalog to commit to several.")
        name, base, metadata = proposals[0].name, proposals[0].base, proposals[0].metadata
        if base is None:
            self._require_room(name)
            state = self._state(name, thorough=True)
            if state.table is not None:
                return None
            version = 1 if state.head is None else _version_of(state.head.location) + 1
        else:
            assert base.metadata_location is not None, "a loaded table has a file"
            version = _version_of(base.metadata_location) + 1
        data = serialize_metadata(metadata, gzip=_compressed_after(base))
        location = self._create_version(name, version, base, metadata, data)
        if location is None:
            return None
        loaded = LoadedTable(metadata, location, self.storage)
        with suppress(IcemetaError):
            self._cache.put(name, (location, self.storage.stamp(location)), loaded, len(data))
        return [loaded]

    def _create_version(
        self, name: TableName, version: int, base: LoadedTable | None, metadata: TableMetadata | None, data: bytes
    ) -> str | None:
        """The new file's location, or None if another writer has the version."""
        versions = self._versions(name)
        location = versions.location(version, GZIP_SUFFIX if _compressed_after(base) else PLAIN_SUFFIX)
        try:
            self.storage.create(location, data)
        except FileExists:
            return None
        except StorageError as error:
            raise _unknown(location, str(error)) from error
        try:
            won = self._confirm(name, Head(version, location), base, metadata)
        except CommitUnknown:
            raise
        except IcemetaError as error:
            raise _unknown(location, str(error)) from error
        if not won:
            with suppress(IcemetaError):
                self.storage.delete(location)
        return location if won else None

    def _confirm(self, name: TableName, ours: Head, base: LoadedTable | None, metadata: TableMetadata | None) -> bool:
        assert ours.version is not None
        versions = self._versions(name)
        files = versions.files_of(ours.version)
        hinted = versions.hinted_version()
        if rivals := [file for file in files if file != ours.location]:
            # Java checks only the name that it chose, and has been told that it won.
            if not versions.files_of(ours.version + 1):
                self.storage.delete(ours.location)
            raise _unknown(ours.location, f"another engine wrote {rivals[0]} at the same time")
        base_stands = base is not None and self.storage.exists(str(base.metadata_location))
        in_doubt = hinted is None or hinted >= ours.version or not base_stands
        if in_doubt or (base is not None and deletes_old_versions(base.metadata)):
            if versions.head(thorough=True) != ours:
                return _descends(self._state(name, thorough=True).table, ours, base, metadata)
            if base is not None and not base_stands:
                # A table's newest version always has its predecessor beside it, unless the folder was emptied.
                self.storage.delete(ours.location)
                raise _unknown(ours.location, "the table's files were removed meanwhile")
        try:
            versions.write_hint(ours.version)
        except IcemetaError as error:
            log.warning("%s is committed, but the version hint was not updated: %s", ours.location, error)
        return True

    def _delete_versions(self, locations: Sequence[str]) -> None:
        """Readers rely on the hint being past whatever is deleted."""
        versions = VersionFolder(self.storage, split(split(locations[0])[0])[0])
        hinted = versions.hinted_version() or 0
        for location in locations:
            if split(location)[1].startswith("v") and _version_of(location) < hinted:
                self.storage.delete(location)


def _descends(head: LoadedTable | None, ours: Head, base: LoadedTable | None, metadata: TableMetadata | None) -> bool:
    """Whether the table's later version was built on our file."""
    if metadata is None:
        # Only a creation follows a tombstone, and a new table keeps no log of the old one.
        if head is None or (base is not None and head.metadata.table_uuid != base.metadata.table_uuid):
            raise _unknown(ours.location, "the table is gone, but another writer may be the one that dropped it")
        return False
    if head is None or head.metadata.table_uuid != metadata.table_uuid:
        raise _unknown(ours.location, "the folder now holds another table, or none")
    if base is None:
        return True
    # A version is deleted only once it has left the log. If it is still there, nobody had the number before us.
    ours_name = split(ours.location)[1]
    for entry in head.metadata.metadata_log:
        if split(entry.metadata_file)[1] == ours_name and entry.timestamp_ms == metadata.last_updated_ms:
            return True
    added = [snapshot for snapshot in metadata.snapshots if base.metadata.snapshot_by_id(snapshot.snapshot_id) is None]
    for snapshot in added:
        # The list's name tells this attempt from an earlier one with the same snapshot id.
        found = head.metadata.snapshot_by_id(snapshot.snapshot_id)
        if found is not None and found.manifest_list == snapshot.manifest_list:
            return True
    # Absence proves nothing, since snapshots expire. But a sequence number is given out only once.
    claimed = {s.sequence_number for s in added if s.sequence_number > base.metadata.last_sequence_number}
    if head.metadata.last_sequence_number < metadata.last_sequence_number or any(
        snapshot.sequence_number in claimed and snapshot.parent_snapshot_id is not None
        for snapshot in head.metadata.snapshots
    ):
        return False
    raise _unknown(ours.location, "the table has moved on so far that its history no longer shows this version")


def _compressed_after(base: LoadedTable | None) -> bool:
    """The base decides, not the new metadata: all who race for a version must race for the same file name."""
    return base is not None and base.metadata.properties.get(METADATA_COMPRESSION, "").lower() == "gzip"


def _version_of(location: str) -> int:
    digits = split(location)[1][1:].partition(".")[0]
    return int(digits) if digits.isascii() and digits.isdigit() else 1 << 63


def _unknown(location: str, reason: str) -> CommitUnknown:
    return CommitUnknown(f"{location} may or may not have been committed: {reason}")
