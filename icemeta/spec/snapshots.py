"""Snapshots, refs, and the entries of a table's two logs (spec: Snapshots, Snapshot References)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec.jsonio import Fields, Json, shown, unknown_keys, without_nulls

MAIN_BRANCH = "main"
OPERATIONS = ("append", "replace", "overwrite", "delete")


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Early v1 snapshots list their `manifests` inline, and have no `manifest_list`."""

    snapshot_id: int
    timestamp_ms: int
    manifest_list: str | None
    parent_snapshot_id: int | None = None
    sequence_number: int = 0
    summary: Mapping[str, str] = field(default_factory=dict, hash=False)
    schema_id: int | None = None
    first_row_id: int | None = None
    added_rows: int | None = None
    manifests: tuple[str, ...] | None = None
    key_id: str | None = None
    extra: Mapping[str, Any] = unknown_keys()

    @property
    def operation(self) -> str | None:
        """None if the writer did not say, and then the snapshot may have done anything."""
        return self.summary.get("operation")

    def summary_count(self, key: str) -> int | None:
        """A count in the summary. None if it is absent or no count, since writers may put any text there."""
        text = self.summary.get(key, "")
        return int(text) if text.isdecimal() and len(text) < 20 else None

    def to_json(self) -> Json:
        obj = {
            "sequence-number": self.sequence_number or None,
            "snapshot-id": self.snapshot_id,
            "parent-snapshot-id": self.parent_snapshot_id,
            "timestamp-ms": self.timestamp_ms,
            "summary": dict(self.summary) or None,
            "manifest-list": self.manifest_list,
            "manifests": None if self.manifests is None else list(self.manifests),
            "schema-id": self.schema_id,
            "first-row-id": self.first_row_id,
            "added-rows": self.added_rows,
            "key-id": self.key_id,
        }
        return without_nulls(obj, self.extra)

    @classmethod
    def from_json(cls, obj: Any) -> "Snapshot":
        read = Fields(obj, "snapshot")
        snapshot_id = read.int64("snapshot-id")
        read.what = f"snapshot {snapshot_id}"
        manifests = read.optional("manifests", read.texts)
        return cls(
            snapshot_id,
            read.int64("timestamp-ms"),
            read.text("manifest-list") if read.has("manifest-list") or manifests is None else None,
            read.optional("parent-snapshot-id", read.int64),
            read.optional("sequence-number", read.int64) or 0,
            read.optional("summary", read.text_map) or {},
            read.optional("schema-id", read.int32),
            read.optional("first-row-id", read.int64),
            read.optional("added-rows", read.int64),
            manifests,
            read.optional("key-id", read.text),
            extra=read.unknown(),
        )


@dataclass(frozen=True, slots=True)
class SnapshotRef:
    """A branch or a tag. To move one and keep its retention, use `dataclasses.replace`."""

    snapshot_id: int
    type: str = "branch"
    min_snapshots_to_keep: int | None = None
    max_snapshot_age_ms: int | None = None
    max_ref_age_ms: int | None = None
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        if self.type not in ("branch", "tag"):
            raise InvalidArgument(f"a ref's 'type' must be branch or tag, not {shown(self.type)}")
        for key, value in self._retention().items():
            if value is not None and value <= 0:
                raise InvalidArgument(f"'{key}' must be above 0, not {value}")
            if value is not None and self.type == "tag" and key != "max-ref-age-ms":
                raise InvalidArgument(f"a tag cannot have '{key}'")

    @property
    def is_branch(self) -> bool:
        return self.type == "branch"

    def _retention(self) -> dict[str, int | None]:
        return {
            "min-snapshots-to-keep": self.min_snapshots_to_keep,
            "max-snapshot-age-ms": self.max_snapshot_age_ms,
            "max-ref-age-ms": self.max_ref_age_ms,
        }

    def to_json(self) -> Json:
        return without_nulls({"snapshot-id": self.snapshot_id, "type": self.type, **self._retention()}, self.extra)

    @classmethod
    def from_json(cls, obj: Any, name: str | None = None) -> "SnapshotRef":
        read = Fields(obj, "ref" if name is None else f"ref {shown(name)}")
        ref = read.build(
            cls,
            read.int64("snapshot-id"),
            read.text("type").lower(),
            read.optional("min-snapshots-to-keep", read.int32),
            read.optional("max-snapshot-age-ms", read.int64),
            read.optional("max-ref-age-ms", read.int64),
            extra=read.unknown(),
        )
        if name == MAIN_BRANCH and not ref.is_branch:
            raise FormatError("ref 'main' must be a branch, not a tag")
        return ref


@dataclass(frozen=True, slots=True)
class SnapshotLogEntry:
    """From this time on, `main` pointed at this snapshot."""

    snapshot_id: int
    timestamp_ms: int
    extra: Mapping[str, Any] = unknown_keys()

    def to_json(self) -> Json:
        return {"timestamp-ms": self.timestamp_ms, "snapshot-id": self.snapshot_id, **self.extra}

    @classmethod
    def from_json(cls, obj: Any) -> "SnapshotLogEntry":
        read = Fields(obj, "snapshot-log entry")
        return cls(read.int64("snapshot-id"), read.int64("timestamp-ms"), extra=read.unknown())


@dataclass(frozen=True, slots=True)
class MetadataLogEntry:
    """An earlier metadata file, with its `last-updated-ms`."""

    metadata_file: str
    timestamp_ms: int
    extra: Mapping[str, Any] = unknown_keys()

    def to_json(self) -> Json:
        return {"timestamp-ms": self.timestamp_ms, "metadata-file": self.metadata_file, **self.extra}

    @classmethod
    def from_json(cls, obj: Any) -> "MetadataLogEntry":
        read = Fields(obj, "metadata-log entry")
        return cls(read.text("metadata-file"), read.int64("timestamp-ms"), extra=read.unknown())
