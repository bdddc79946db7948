"""A note of the snapshots that an expiry is about to remove.

Once the commit is made, the table no longer says where their files are. If the run dies then, the next one finds the
note and finishes the job. A note only proposes candidates: whether a file goes is always decided from the table.
"""

from dataclasses import dataclass, replace

import orjson

from icemeta.errors import FileMissing
from icemeta.spec import Snapshot, TableMetadata
from icemeta.storage import Storage, join

PREFIX = "icemeta-expiry-"

_VERSION = 1


@dataclass(frozen=True, slots=True)
class Journal:
    location: str
    written_ms: int
    snapshots: tuple[Snapshot, ...]
    statistics: tuple[tuple[int, str], ...]

    def write(self, storage: Storage, metadata: TableMetadata) -> None:
        document = {
            "version": _VERSION,
            "table-uuid": metadata.table_uuid,
            "written-ms": self.written_ms,
            "snapshots": [replace(snapshot, summary={}).to_json() for snapshot in self.snapshots],
            "statistics": self.statistics,
        }
        storage.write(self.location, orjson.dumps(document))


def read_journals(storage: Storage, metadata: TableMetadata) -> list[Journal]:
    """This table's notes. One that cannot be understood is left, with its files, to orphan removal."""
    journals = []
    for name in sorted(storage.list_names(metadata.metadata_folder(), (PREFIX,))):
        location = join(metadata.metadata_folder(), name)
        try:
            found = orjson.loads(storage.read(location))
            if found["version"] == _VERSION and found["table-uuid"] == metadata.table_uuid:
                snapshots = tuple(map(Snapshot.from_json, found["snapshots"]))
                statistics = tuple((int(snapshot_id), str(path)) for snapshot_id, path in found["statistics"])
                journals.append(Journal(location, int(found["written-ms"]), snapshots, statistics))
        except (FileMissing, ValueError, KeyError, TypeError):
            continue
    return journals
