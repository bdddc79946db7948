"""Table properties: their names, Java's defaults, and typed readers."""

from collections.abc import Mapping

from icemeta.errors import InvalidArgument
from icemeta.spec.jsonio import INT_MAX, LONG_MAX, shown

FORMAT_VERSION = "format-version"
DEFAULT_FORMAT_VERSION = 2
NAME_MAPPING = "schema.name-mapping.default"

COMMIT_NUM_RETRIES, COMMIT_NUM_RETRIES_DEFAULT = "commit.retry.num-retries", 4
COMMIT_MIN_WAIT_MS, COMMIT_MIN_WAIT_MS_DEFAULT = "commit.retry.min-wait-ms", 100
COMMIT_MAX_WAIT_MS, COMMIT_MAX_WAIT_MS_DEFAULT = "commit.retry.max-wait-ms", 60_000
COMMIT_TOTAL_TIMEOUT_MS, COMMIT_TOTAL_TIMEOUT_MS_DEFAULT = "commit.retry.total-timeout-ms", 1_800_000

MANIFEST_TARGET_SIZE_BYTES, MANIFEST_TARGET_SIZE_BYTES_DEFAULT = "commit.manifest.target-size-bytes", 8 << 20
MANIFEST_MIN_MERGE_COUNT, MANIFEST_MIN_MERGE_COUNT_DEFAULT = "commit.manifest.min-count-to-merge", 100
MANIFEST_MERGE_ENABLED, MANIFEST_MERGE_ENABLED_DEFAULT = "commit.manifest-merge.enabled", True
MANIFEST_COMPRESSION, MANIFEST_COMPRESSION_DEFAULT = "write.manifest.compression-codec", "gzip"
MANIFEST_COMPRESSION_LEVEL = "write.manifest.compression-level"
SNAPSHOT_ID_INHERITANCE = "compatibility.snapshot-id-inheritance.enabled"
SUMMARY_PARTITION_LIMIT, SUMMARY_PARTITION_LIMIT_DEFAULT = "write.summary.partition-limit", 0

METADATA_COMPRESSION, METADATA_COMPRESSION_DEFAULT = "write.metadata.compression-codec", "none"
METADATA_PREVIOUS_VERSIONS_MAX, METADATA_PREVIOUS_VERSIONS_MAX_DEFAULT = "write.metadata.previous-versions-max", 100
METADATA_DELETE_AFTER_COMMIT, METADATA_DELETE_AFTER_COMMIT_DEFAULT = "write.metadata.delete-after-commit.enabled", False
WRITE_METADATA_PATH = "write.metadata.path"
WRITE_DATA_PATH = "write.data.path"
# Each names a folder for new files. Only other engines heed the last two.
WRITE_PATHS = (WRITE_DATA_PATH, WRITE_METADATA_PATH, "write.object-storage.path", "write.folder-storage.path")

METRICS_MODE, METRICS_MODE_DEFAULT = "write.metadata.metrics.default", "truncate(16)"
METRICS_COLUMN_PREFIX = "write.metadata.metrics.column."
METRICS_MAX_INFERRED, METRICS_MAX_INFERRED_DEFAULT = "write.metadata.metrics.max-inferred-column-defaults", 100
TARGET_FILE_SIZE_BYTES, TARGET_FILE_SIZE_BYTES_DEFAULT = "write.target-file-size-bytes", 512 << 20
DELETE_TARGET_FILE_SIZE_BYTES, DELETE_TARGET_FILE_SIZE_BYTES_DEFAULT = "write.delete.target-file-size-bytes", 64 << 20
PARQUET_COMPRESSION, PARQUET_COMPRESSION_DEFAULT = "write.parquet.compression-codec", "gzip"
PARQUET_COMPRESSION_LEVEL = "write.parquet.compression-level"
PARQUET_ROW_GROUP_BYTES, PARQUET_ROW_GROUP_BYTES_DEFAULT = "write.parquet.row-group-size-bytes", 128 << 20
PARQUET_ROW_GROUP_ROWS, PARQUET_ROW_GROUP_ROWS_DEFAULT = "write.parquet.row-group-limit", 1 << 20
PARQUET_PAGE_BYTES, PARQUET_PAGE_BYTES_DEFAULT = "write.parquet.page-size-bytes", 1 << 20
PARQUET_DICT_BYTES, PARQUET_DICT_BYTES_DEFAULT = "write.parquet.dict-size-bytes", 2 << 20
OBJECT_STORAGE_ENABLED, OBJECT_STORAGE_ENABLED_DEFAULT = "write.object-storage.enabled", False
OBJECT_STORAGE_PARTITIONED, OBJECT_STORAGE_PARTITIONED_DEFAULT = "write.object-storage.partitioned-paths", True

MAX_SNAPSHOT_AGE_MS, MAX_SNAPSHOT_AGE_MS_DEFAULT = "history.expire.max-snapshot-age-ms", 5 * 86_400_000
MIN_SNAPSHOTS_TO_KEEP, MIN_SNAPSHOTS_TO_KEEP_DEFAULT = "history.expire.min-snapshots-to-keep", 1
MAX_REF_AGE_MS, MAX_REF_AGE_MS_DEFAULT = "history.expire.max-ref-age-ms", LONG_MAX
GC_ENABLED, GC_ENABLED_DEFAULT = "gc.enabled", True
ENCRYPTION_KEY_ID = "encryption.key-id"

NEW_TABLE_PROPERTIES = {PARQUET_COMPRESSION: "zstd"}

# Engines show these among a table's properties, and users copy them. They are never stored.
RESERVED = frozenset({
    FORMAT_VERSION, "uuid", "snapshot-count", "current-snapshot-id", "current-snapshot-summary",
    "current-snapshot-timestamp-ms", "current-schema", "default-partition-spec", "default-sort-order",
})  # fmt: skip

# A column's dotted name follows each of these.
COLUMN_PREFIXES = (
    METRICS_COLUMN_PREFIX,
    "write.parquet.bloom-filter-enabled.column.",
    "write.parquet.bloom-filter-fpp.column.",
    "write.parquet.bloom-filter-ndv.column.",
    "write.parquet.stats-enabled.column.",
)

_RANGES = {
    **dict.fromkeys(
        (COMMIT_NUM_RETRIES, COMMIT_MIN_WAIT_MS, COMMIT_MAX_WAIT_MS, COMMIT_TOTAL_TIMEOUT_MS), (0, INT_MAX)
    ),
    **dict.fromkeys((MANIFEST_MIN_MERGE_COUNT, SUMMARY_PARTITION_LIMIT, MIN_SNAPSHOTS_TO_KEEP), (0, INT_MAX)),
    **dict.fromkeys((MANIFEST_TARGET_SIZE_BYTES, TARGET_FILE_SIZE_BYTES), (1, LONG_MAX)),
    **dict.fromkeys((MAX_SNAPSHOT_AGE_MS, MAX_REF_AGE_MS), (0, LONG_MAX)),
    **dict.fromkeys((METADATA_PREVIOUS_VERSIONS_MAX, METRICS_MAX_INFERRED), (~INT_MAX, INT_MAX)),
}
_FLAGS = (
    MANIFEST_MERGE_ENABLED, SNAPSHOT_ID_INHERITANCE, METADATA_DELETE_AFTER_COMMIT, OBJECT_STORAGE_ENABLED,
    OBJECT_STORAGE_PARTITIONED, GC_ENABLED,
)  # fmt: skip


def int_property(properties: Mapping[str, str], key: str, default: int) -> int:
    if (text := properties.get(key)) is None:
        return default
    try:
        return int(text)
    except ValueError:
        raise InvalidArgument(f"the property {key} must be a whole number, not {shown(text)}") from None


def bool_property(properties: Mapping[str, str], key: str, default: bool) -> bool:
    if (text := properties.get(key)) is None:
        return default
    if (word := str(text).strip().lower()) not in ("true", "false"):
        raise InvalidArgument(f"the property {key} must be true or false, not {shown(text)}")
    return word == "true"


def check_properties(properties: Mapping[str, str]) -> None:
    """Refuse, before they are stored, values that would fail every later commit, in Java as well as here."""
    for key, text in properties.items():
        if key in _RANGES:
            lowest, highest = _RANGES[key]
            # Python would also read "1_000" and " 5", which Java does not.
            if not (
                text.isascii() and text.lstrip("+-").isdigit() and lowest <= int_property(properties, key, 0) <= highest
            ):
                raise InvalidArgument(
                    f"the property {key} must be a whole number from {lowest} to {highest}, not {shown(text)}"
                )
        elif key in _FLAGS:
            bool_property(properties, key, False)
        elif key == METADATA_COMPRESSION and text.lower() not in ("none", "gzip"):
            raise InvalidArgument(f"the property {key} must be none or gzip, not {shown(text)}")
