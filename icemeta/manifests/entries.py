"""The values that manifests and manifest lists hold (spec: Manifests, Manifest Lists)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from icemeta.spec import TableMetadata


class FileContent(IntEnum):
    DATA = 0
    POSITION_DELETES = 1
    EQUALITY_DELETES = 2


class ManifestContent(IntEnum):
    DATA = 0
    DELETES = 1


class EntryStatus(IntEnum):
    EXISTING = 0
    ADDED = 1
    DELETED = 2


LIVE = frozenset({EntryStatus.EXISTING, EntryStatus.ADDED})


@dataclass(frozen=True, slots=True, kw_only=True)
class DataFile:
    """A data file or a delete file.

    `partition` has one value for each field of the spec, with dates and times as integers. Statistics are keyed by
    field id, and bounds are in the spec's single-value binary form. No `spec_id` means the table's default spec.
    """

    file_path: str
    record_count: int
    file_size_in_bytes: int
    partition: tuple[Any, ...] = ()
    spec_id: int | None = None
    content: FileContent = FileContent.DATA
    file_format: str = "PARQUET"
    column_sizes: Mapping[int, int] | None = field(default=None, hash=False)
    value_counts: Mapping[int, int] | None = field(default=None, hash=False)
    null_value_counts: Mapping[int, int] | None = field(default=None, hash=False)
    nan_value_counts: Mapping[int, int] | None = field(default=None, hash=False)
    lower_bounds: Mapping[int, bytes] | None = field(default=None, hash=False)
    upper_bounds: Mapping[int, bytes] | None = field(default=None, hash=False)
    key_metadata: bytes | None = field(default=None, repr=False)
    split_offsets: tuple[int, ...] | None = field(default=None, hash=False)
    equality_ids: tuple[int, ...] | None = field(default=None, hash=False)
    sort_order_id: int | None = None
    first_row_id: int | None = None
    referenced_data_file: str | None = None
    content_offset: int | None = None
    content_size_in_bytes: int | None = None

    @property
    def is_deletion_vector(self) -> bool:
        return self.content == FileContent.POSITION_DELETES and self.file_format.upper() == "PUFFIN"

    def spec_id_in(self, metadata: TableMetadata) -> int:
        return metadata.default_spec_id if self.spec_id is None else self.spec_id


@dataclass(frozen=True, slots=True)
class ManifestEntry:
    """A file and how it came into the table. When writing, None stands for a value to inherit from the list."""

    status: EntryStatus
    data_file: DataFile
    snapshot_id: int | None = None
    sequence_number: int | None = None
    file_sequence_number: int | None = None

    @property
    def is_live(self) -> bool:
        return self.status != EntryStatus.DELETED


@dataclass(frozen=True, slots=True)
class PartitionSummary:
    """The range of one partition field over all entries of a manifest, DELETED ones included."""

    contains_null: bool
    contains_nan: bool | None = None
    lower_bound: bytes | None = None
    upper_bound: bytes | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ManifestFile:
    """A row of a manifest list.

    A manifest that is not committed yet has None for what the commit assigns: its sequence numbers, its first row id
    and, if a worker wrote it, its snapshot id. Counts are None only where a v1 list leaves them out.
    """

    manifest_path: str
    manifest_length: int
    partition_spec_id: int
    content: ManifestContent = ManifestContent.DATA
    sequence_number: int | None = None
    min_sequence_number: int | None = None
    added_snapshot_id: int | None = None
    added_files_count: int | None = None
    existing_files_count: int | None = None
    deleted_files_count: int | None = None
    added_rows_count: int | None = None
    existing_rows_count: int | None = None
    deleted_rows_count: int | None = None
    partitions: tuple[PartitionSummary, ...] | None = None
    key_metadata: bytes | None = field(default=None, repr=False)
    first_row_id: int | None = None

    @property
    def live_files_count(self) -> int | None:
        if self.added_files_count is None or self.existing_files_count is None:
            return None
        return self.added_files_count + self.existing_files_count


@dataclass(frozen=True, slots=True)
class ManifestSource:
    """A manifest's bytes, with the row of the list that its entries inherit from and are checked against."""

    listed: ManifestFile
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedManifest:
    """A manifest that is ready to be stored. Counts of files and rows are indexed by `EntryStatus`."""

    data: bytes = field(repr=False)
    partition_spec_id: int
    content: ManifestContent
    files: tuple[int, int, int]
    rows: tuple[int, int, int]
    min_sequence_number: int | None
    partitions: tuple[PartitionSummary, ...] | None

    def listed(self, path: str, snapshot_id: int | None = None) -> ManifestFile:
        """The row that lists this manifest once it is stored at `path`."""
        return ManifestFile(
            manifest_path=path,
            manifest_length=len(self.data),
            partition_spec_id=self.partition_spec_id,
            content=self.content,
            min_sequence_number=self.min_sequence_number,
            added_snapshot_id=snapshot_id,
            added_files_count=self.files[EntryStatus.ADDED],
            existing_files_count=self.files[EntryStatus.EXISTING],
            deleted_files_count=self.files[EntryStatus.DELETED],
            added_rows_count=self.rows[EntryStatus.ADDED],
            existing_rows_count=self.rows[EntryStatus.EXISTING],
            deleted_rows_count=self.rows[EntryStatus.DELETED],
            partitions=self.partitions,
        )
