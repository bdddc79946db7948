"""Where new data and delete files go, in the layouts that Iceberg Java uses."""

import mmh3

from icemeta.spec import TableMetadata
from icemeta.spec import properties as props
from icemeta.storage import is_within, join

# A folder's name may have 255 bytes on most file systems, and a whole S3 key 1024.
_MAX_FOLDER_BYTES = 255
_MAX_PARTITION_PATH_BYTES = 600


def data_location(metadata: TableMetadata, partition_path: str, name: str) -> str:
    """The location for a new file. Nothing reads a partition from a path, so one that is too long is cut."""
    cut = [folder[:_MAX_FOLDER_BYTES] for folder in partition_path[:_MAX_PARTITION_PATH_BYTES].split("/")]
    folders = [folder for folder in cut if folder]
    root = metadata.data_folder()
    if not props.bool_property(metadata.properties, props.OBJECT_STORAGE_ENABLED, props.OBJECT_STORAGE_ENABLED_DEFAULT):
        return join(root, *folders, name)
    with_partitions = props.bool_property(
        metadata.properties, props.OBJECT_STORAGE_PARTITIONED, props.OBJECT_STORAGE_PARTITIONED_DEFAULT
    )
    relative = "/".join([*folders, name]) if with_partitions else name
    bits = f"{mmh3.hash(relative) & 0xFFFFF:020b}"
    spread = join(root, bits[:4], bits[4:8], bits[8:12])
    if not is_within(root, metadata.location):
        return join(spread, bits[12:], *metadata.location.rstrip("/").split("/")[-2:], relative)
    return join(spread, bits[12:], relative) if with_partitions else join(spread, f"{bits[12:]}-{name}")
