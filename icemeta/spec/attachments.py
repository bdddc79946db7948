"""What table metadata lists beside its snapshots: statistics files and encryption keys."""

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from icemeta.errors import FormatError
from icemeta.spec.jsonio import Fields, Json, unknown_keys, without_nulls


@dataclass(frozen=True, slots=True)
class BlobMetadata:
    type: str
    snapshot_id: int
    sequence_number: int
    fields: tuple[int, ...]
    properties: Mapping[str, str] = field(default_factory=dict, hash=False)
    extra: Mapping[str, Any] = unknown_keys()

    def to_json(self) -> Json:
        obj = {
            "type": self.type,
            "snapshot-id": self.snapshot_id,
            "sequence-number": self.sequence_number,
            "fields": list(self.fields),
            "properties": dict(self.properties) or None,
        }
        return without_nulls(obj, self.extra)

    @classmethod
    def from_json(cls, obj: Any) -> "BlobMetadata":
        read = Fields(obj, "blob metadata")
        return cls(
            read.text("type"),
            read.int64("snapshot-id"),
            read.int64("sequence-number"),
            read.int32s("fields"),
            read.optional("properties", read.text_map) or {},
            extra=read.unknown(),
        )


@dataclass(frozen=True, slots=True)
class StatisticsFile:
    """A Puffin file of statistics about one snapshot."""

    snapshot_id: int
    statistics_path: str
    file_size_in_bytes: int
    file_footer_size_in_bytes: int
    blob_metadata: tuple[BlobMetadata, ...] = ()
    key_metadata: str | None = field(default=None, repr=False)
    extra: Mapping[str, Any] = unknown_keys()

    def to_json(self) -> Json:
        obj = {
            "snapshot-id": self.snapshot_id,
            "statistics-path": self.statistics_path,
            "file-size-in-bytes": self.file_size_in_bytes,
            "file-footer-size-in-bytes": self.file_footer_size_in_bytes,
            "key-metadata": self.key_metadata,
            "blob-metadata": [blob.to_json() for blob in self.blob_metadata],
        }
        return without_nulls(obj, self.extra)

    @classmethod
    def from_json(cls, obj: Any) -> "StatisticsFile":
        read = Fields(obj, "statistics file")
        return cls(
            read.int64("snapshot-id"),
            read.text("statistics-path"),
            read.int64("file-size-in-bytes"),
            read.int64("file-footer-size-in-bytes"),
            tuple(map(BlobMetadata.from_json, read.array("blob-metadata"))),
            read.optional("key-metadata", read.text),
            extra=read.unknown(),
        )


@dataclass(frozen=True, slots=True)
class PartitionStatisticsFile:
    snapshot_id: int
    statistics_path: str
    file_size_in_bytes: int
    extra: Mapping[str, Any] = unknown_keys()

    def to_json(self) -> Json:
        return {
            "snapshot-id": self.snapshot_id,
            "statistics-path": self.statistics_path,
            "file-size-in-bytes": self.file_size_in_bytes,
            **self.extra,
        }

    @classmethod
    def from_json(cls, obj: Any) -> "PartitionStatisticsFile":
        read = Fields(obj, "partition statistics file")
        return cls(
            read.int64("snapshot-id"),
            read.text("statistics-path"),
            read.int64("file-size-in-bytes"),
            extra=read.unknown(),
        )


@dataclass(frozen=True, slots=True)
class EncryptionKey:
    """A key that is itself encrypted, as base64 text. icemeta carries keys through commits, and decrypts nothing."""

    key_id: str
    encrypted_key_metadata: str = field(repr=False)
    encrypted_by_id: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    extra: Mapping[str, Any] = unknown_keys()

    def to_json(self) -> Json:
        obj = {
            "key-id": self.key_id,
            "encrypted-key-metadata": self.encrypted_key_metadata,
            "encrypted-by-id": self.encrypted_by_id,
            "properties": dict(self.properties) or None,
        }
        return without_nulls(obj, self.extra)

    @classmethod
    def from_json(cls, obj: Any) -> "EncryptionKey":
        read = Fields(obj, "encryption key")
        encoded = read.value("encrypted-key-metadata")
        try:
            b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except (ValueError, TypeError):
            raise FormatError("encryption key: 'encrypted-key-metadata' must be base64 text") from None
        return cls(
            read.text("key-id"),
            encoded,
            read.optional("encrypted-by-id", read.text),
            read.optional("properties", read.text_map) or {},
            extra=read.unknown(),
        )
