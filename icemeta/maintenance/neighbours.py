"""Other tables in folders below a table's location."""

from collections import defaultdict
from collections.abc import Sequence

from icemeta.catalog.metadata_files import SUFFIXES
from icemeta.catalog.protocol import LoadedTable
from icemeta.maintenance.versions import read_version
from icemeta.storage import FileInfo, is_within, join, real_location, split

_OTHER_FORMATS = ("/_delta_log/", "/.hoodie/")


def metadata_folders(table: LoadedTable) -> list[str]:
    metadata = table.metadata
    folders = [metadata.metadata_folder(), join(metadata.location, "metadata")]
    return [*folders, split(table.metadata_location)[0]] if table.metadata_location else folders


def sort_out(table: LoadedTable, files: Sequence[FileInfo]) -> tuple[list[str], set[str]]:
    """The metadata files that may be this table's, and the real locations of the folders that are other tables'."""
    root = table.metadata.location
    folders = {
        file.location[: file.location.index(marker, len(root) - 1)]
        for file in files
        for marker in _OTHER_FORMATS
        if marker in file.location[len(root) - 1 :]
    }
    by_folder = defaultdict(list)
    for file in files:
        if file.location.endswith(SUFFIXES):
            by_folder[split(file.location)[0]].append(file)
    own = {real_location(folder) for folder in metadata_folders(table)}
    ours: list[str] = []
    for folder, versions in by_folder.items():
        if real_location(folder) in own:
            ours += (file.location for file in versions)
            continue
        parent, name = split(folder)
        folders.add(parent if name == "metadata" else folder)
        newest = max(versions, key=lambda file: (file.modified_ms, file.location)).location
        if (other := read_version(table.storage, newest)) is None:
            continue
        if other.table_uuid == table.metadata.table_uuid:
            ours.append(newest)
        else:
            claimed = (other.location, other.data_folder(), other.metadata_folder())
            folders.update(claim for claim in claimed if is_within(real_location(claim), real_location(root)))
    return ours, {real_location(folder) for folder in folders}
