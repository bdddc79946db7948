"""Metadata files: keeping them parsed, judging whether they belong where they lie, and finding obsolete ones."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from icemeta.catalog.protocol import LoadedTable
from icemeta.errors import InvalidUpdate
from icemeta.spec import TableMetadata
from icemeta.spec import properties as props
from icemeta.storage import real_location, split

PLAIN_SUFFIX = ".metadata.json"
GZIP_SUFFIX = ".gz.metadata.json"
# In the order in which Java looks for them. The last is only read.
SUFFIXES = (PLAIN_SUFFIX, GZIP_SUFFIX, ".metadata.json.gz")

_CACHED_TABLES = 256
_CACHED_BYTES = 128 << 20


class VersionCache:
    """The version last seen of each table, so that a load parses nothing unless the table has moved."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Hashable, LoadedTable, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, table: Hashable, version: Hashable) -> LoadedTable | None:
        entry = self._entries.get(table)
        return entry[1] if entry is not None and entry[0] == version else None

    def put(self, table: Hashable, version: Hashable, loaded: LoadedTable, size: int) -> LoadedTable:
        with self._lock:
            if replaced := self._entries.pop(table, None):
                self._bytes -= replaced[2]
            self._entries[table] = (version, loaded, size)
            self._bytes += size
            while len(self._entries) > _CACHED_TABLES or (self._bytes > _CACHED_BYTES and len(self._entries) > 1):
                self._bytes -= self._entries.popitem(last=False)[1][2]
        return loaded


def wants_gzip(metadata: TableMetadata) -> bool:
    codec = metadata.properties.get(props.METADATA_COMPRESSION, props.METADATA_COMPRESSION_DEFAULT)
    if codec.lower() not in ("none", "gzip"):
        raise InvalidUpdate(f"{props.METADATA_COMPRESSION} must be none or gzip, not {codec!r}")
    return codec.lower() == "gzip"


def deletes_old_versions(metadata: TableMetadata) -> bool:
    try:
        return props.bool_property(
            metadata.properties, props.METADATA_DELETE_AFTER_COMMIT, props.METADATA_DELETE_AFTER_COMMIT_DEFAULT
        )
    except ValueError:
        return False


def copy_warning(metadata: TableMetadata, metadata_location: str, *own_folders: str) -> str | None:
    """Why the table is read-only, if its metadata file lies in none of the folders that the table calls its own."""
    folder = real_location(split(metadata_location)[0])
    if any(folder == real_location(own) for own in own_folders):
        return None
    return (
        f"{metadata_location} belongs to a table at {metadata.location}, so it is a copy or was moved. It is "
        "read-only, since writing or deleting would harm the original. `icemeta copy` makes an independent table."
    )


def obsolete_versions(base: TableMetadata, metadata: TableMetadata) -> list[str]:
    """The files that this commit pushed out of the metadata log and may delete, oldest first.

    A log can name any file, for instance those of the table that this one was copied from.
    """
    if not deletes_old_versions(metadata):
        return []
    kept = {entry.metadata_file for entry in metadata.metadata_log}
    own = real_location(metadata.metadata_folder())
    return [
        file
        for file in (entry.metadata_file for entry in base.metadata_log)
        if file not in kept and file.endswith(SUFFIXES) and real_location(split(file)[0]) == own
    ]
