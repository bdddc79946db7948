"""Metadata files that are no ancestors of a table's current one.

Such a file is from a commit that failed, from another table in the same folder, or from a second catalog in which the
table was registered. Two of them in a row prove a second catalog, since no commit builds on a failed one. A single one
could be either.

The files must have been listed before the table was loaded, so that none is from a commit made since.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest

from icemeta.catalog.protocol import LoadedTable
from icemeta.errors import FileMissing, FormatError, ValidationFailed
from icemeta.spec import TableMetadata, parse_metadata
from icemeta.storage import Storage, join, split

# Folders name a version `v7`, and catalogs `00007-<uuid>`.
_NUMBERED = re.compile(r"(v?)([0-9]{1,18})[.-].*metadata\.json(\.gz)?")
_FIRST_CHARACTERS = tuple("v0123456789")
_VERSIONS_READ = 8


class Disputed(ValidationFailed):
    """The catalog's version may not be the only current one."""


@dataclass(frozen=True, slots=True)
class _Lineage:
    names: set[str]
    since_ms: int

    def lacks_base_of(self, other: TableMetadata) -> bool:
        """Whether it was built on a version that is recent enough to be known to us, and is not."""
        return any(
            _name(base.metadata_file) not in self.names and base.timestamp_ms > self.since_ms
            for base in other.metadata_log[-1:]
        )


def read_version(storage: Storage, location: str) -> TableMetadata | None:
    try:
        return parse_metadata(storage.read(location), location)
    except (FileMissing, FormatError):
        return None


def list_versions(table: LoadedTable) -> list[str]:
    """The numbered metadata files beside the current one."""
    if table.metadata_location is None:
        return []
    folder = split(table.metadata_location)[0]
    names = table.storage.list_names(folder, _FIRST_CHARACTERS)
    return [join(folder, name) for name in names if _NUMBERED.fullmatch(name)]


def refuse_fork(table: LoadedTable, locations: Iterable[str]) -> None:
    """Raise if a recent one of these files proves that another catalog commits to the table. It reads few of them."""
    lineage = _lineage(table, ())
    unknown = [location for location in locations if _name(location) not in lineage.names]
    for style in ("v", ""):
        oldest = min(_numbers(lineage.names, style).values(), default=-1)
        numbers = _numbers(unknown, style)
        recent = nlargest(_VERSIONS_READ, (one for one in numbers if numbers[one] > oldest), key=numbers.__getitem__)
        for location, other in _strangers(table, recent, lineage):
            if other.table_uuid == table.metadata.table_uuid and lineage.lacks_base_of(other):
                raise _later_version(table, location)


def _numbers(locations: Iterable[str], style: str) -> dict[str, int]:
    matches = ((location, _NUMBERED.fullmatch(_name(location))) for location in locations)
    return {location: int(match[2]) for location, match in matches if match and match[1] == style}


def side_versions(table: LoadedTable, locations: Sequence[str]) -> Iterator[tuple[str, TableMetadata]]:
    """The table's versions that are neither its ancestors nor later ones. Raises on a later one, or another table's."""
    metadata, lineage = table.metadata, _lineage(table, locations)
    for location, other in _strangers(table, locations, lineage):
        if other.table_uuid and metadata.table_uuid and other.table_uuid != metadata.table_uuid:
            raise Disputed(
                f"{location} describes another table in the same folder, whose files would look like orphans. "
                "Nothing was deleted. If that table was dropped for good, delete its metadata files first."
            )
        if other.metadata_log:
            is_next = _name(other.metadata_log[-1].metadata_file) == _name(table.metadata_location or "")
        else:
            is_next = other.last_updated_ms > metadata.last_updated_ms
        if is_next or lineage.lacks_base_of(other):
            raise _later_version(table, location)
        yield location, other


def _later_version(table: LoadedTable, location: str) -> Disputed:
    return Disputed(
        f"{location} is a later version that this catalog does not know, so {table.metadata_location} may not be "
        "current. Nothing was deleted. Use the catalog that the table's writers use. If no catalog uses that file, "
        "delete it."
    )


def _lineage(table: LoadedTable, locations: Iterable[str]) -> _Lineage:
    """A log has the last hundred versions or so. Its oldest, if among `locations`, has those before."""
    unread = {_name(location): location for location in locations}
    names, since_ms = {_name(table.metadata_location or "")}, table.metadata.last_updated_ms
    version: TableMetadata | None = table.metadata
    while version is not None and (log := version.metadata_log):
        names.update(_name(entry.metadata_file) for entry in log)
        since_ms = min(since_ms, *(entry.timestamp_ms for entry in log))
        oldest = unread.pop(_name(log[0].metadata_file), None)
        version = None if oldest is None else read_version(table.storage, oldest)
    return _Lineage(names, since_ms)


def _strangers(table: LoadedTable, locations: Iterable[str], lineage: _Lineage) -> Iterator[tuple[str, TableMetadata]]:
    for location in locations:
        if _name(location) not in lineage.names and (other := read_version(table.storage, location)):
            yield location, other


def _name(location: str) -> str:
    return split(location)[1]
