"""Signs that files under a table's location are someone else's: another table's, or a newer version's of this one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from icemeta.catalog.metadata_files import SUFFIXES
from icemeta.catalog.protocol import LoadedTable
from icemeta.errors import FileMissing, FormatError
from icemeta.spec import TableMetadata, parse_metadata
from icemeta.storage import FileInfo, Storage, is_within, join, real_location, split

_OTHER_FORMATS = ("/_delta_log/", "/.hoodie/")
_HEAD_BYTES = 4096
_HEAD_FIELDS = re.compile(rb'"(table-uuid|last-updated-ms)"\s*:\s*"?([0-9a-fA-F-]{1,40})')


def other_tables(table: LoadedTable, files: Sequence[FileInfo]) -> set[str]:
    """The real locations of the folders that belong to other tables."""
    root = table.metadata.location
    folders = {
        file.location[: file.location.index(marker, len(root) - 1)]
        for file in files
        for marker in _OTHER_FORMATS
        if marker in file.location[len(root) - 1 :]
    }
    own = _own_folders(table)
    for folder, versions in _versions_by_folder(files).items():
        if real_location(folder) in own:
            continue
        parent, name = split(folder)
        folders.add(parent if name == "metadata" else folder)
        other = _parse(table.storage, max(versions, key=lambda file: (file.modified_ms, file.location)).location)
        if other is not None and other.table_uuid != table.metadata.table_uuid:
            claimed = (other.location, other.data_folder(), other.metadata_folder())
            folders.update(claim for claim in claimed if is_within(real_location(claim), real_location(root)))
    return {real_location(folder) for folder in folders}


def rival_version(table: LoadedTable, files: Sequence[FileInfo]) -> str | None:
    """Why this version of the table may not be the only current one in its folder, if there is a reason.

    `files` were listed before the table was loaded, so none of them is from a commit made since.
    """
    metadata = table.metadata
    current = split(table.metadata_location or "")[1]
    lineage = {current, *(split(entry.metadata_file)[1] for entry in metadata.metadata_log)}
    known_since = min([metadata.last_updated_ms, *(entry.timestamp_ms for entry in metadata.metadata_log)])
    for file in _unknown_versions(table, files, lineage):
        if _is_forerunner(table.storage, file, metadata, known_since):
            continue
        other = _parse(table.storage, file.location)
        if other is None:
            continue
        if other.table_uuid and metadata.table_uuid and other.table_uuid != metadata.table_uuid:
            return (
                f"{file.location} describes another table in the same folder, whose files would look like orphans. "
                "If that table was dropped for good, delete its metadata files first"
            )
        # A commit that lost its race leaves a file that is built on one of our earlier versions. Anything else that
        # is this recent shows that some catalog went on from here, or from an earlier version, without us.
        base = other.metadata_log[-1] if other.metadata_log else None
        if base is None:
            went_on = other.last_updated_ms > metadata.last_updated_ms
        else:
            name = split(base.metadata_file)[1]
            went_on = name == current or (name not in lineage and base.timestamp_ms > known_since)
        if went_on:
            return (
                f"{file.location} is a later version that this catalog does not know, so {table.metadata_location} "
                "may not be current. Use the catalog that the table's writers use. If that file is only left from "
                "a commit that died, delete it or commit once more"
            )
    return None


def metadata_folders(table: LoadedTable) -> list[str]:
    metadata = table.metadata
    folders = [metadata.metadata_folder(), join(metadata.location, "metadata")]
    return [*folders, split(table.metadata_location)[0]] if table.metadata_location else folders


def _own_folders(table: LoadedTable) -> set[str]:
    return {real_location(folder) for folder in metadata_folders(table)}


def _versions_by_folder(files: Iterable[FileInfo]) -> dict[str, list[FileInfo]]:
    found = defaultdict(list)
    for file in files:
        if file.location.endswith(SUFFIXES):
            found[split(file.location)[0]].append(file)
    return found


def _unknown_versions(table: LoadedTable, files: Sequence[FileInfo], lineage: set[str]) -> Iterator[FileInfo]:
    own = _own_folders(table)
    for folder, versions in _versions_by_folder(files).items():
        if real_location(folder) in own:
            yield from (file for file in versions if split(file.location)[1] not in lineage)


def _is_forerunner(storage: Storage, file: FileInfo, metadata: TableMetadata, known_since: int) -> bool:
    """Whether the file's first bytes show a version that has left our log. A table can have very many of those."""
    try:
        head = storage.read_range(file.location, 0, min(_HEAD_BYTES, file.size)) if file.size else b""
    except FileMissing:
        return False
    # Up to the last comma, so that no number is cut short.
    found = {key.decode(): value.decode() for key, value in reversed(_HEAD_FIELDS.findall(head.rpartition(b",")[0]))}
    updated = found.get("last-updated-ms", "")
    return found.get("table-uuid") == metadata.table_uuid and updated.isdigit() and int(updated) < known_since


def _parse(storage: Storage, location: str) -> TableMetadata | None:
    try:
        return parse_metadata(storage.read(location), location)
    except (FileMissing, FormatError):
        return None
