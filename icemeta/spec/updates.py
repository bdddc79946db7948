"""Every change to a table as a value, with the REST spec's JSON (`TableUpdate`). `apply` carries them out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self, get_args

from icemeta.errors import FormatError
from icemeta.spec.attachments import EncryptionKey, PartitionStatisticsFile, StatisticsFile
from icemeta.spec.jsonio import Fields, Json, shown
from icemeta.spec.partitioning import PartitionSpec
from icemeta.spec.schema import Schema
from icemeta.spec.snapshots import Snapshot, SnapshotRef
from icemeta.spec.sorting import SortOrder

LAST_ADDED = -1
"""As a schema, spec or sort order id: the one that this commit added last."""

Reader = Callable[[Fields, str], Any]


def nullable(reader: Reader) -> Reader:
    return lambda read, key: reader(read, key) if read.has(key) else None


def _nested(kind: Any) -> Reader:
    return lambda read, key: kind.from_json(read.value(key))


@dataclass(frozen=True)
class Message:
    """An update or a requirement. Its JSON keys are its field names with hyphens; `readers` has one for each field."""

    tag_key: ClassVar[str] = "action"
    tag: ClassVar[str] = ""
    readers: ClassVar[tuple[Reader, ...]] = ()

    def to_json(self) -> Json:
        obj: Json = {self.tag_key: self.tag}
        for member in fields(self):
            value = getattr(self, member.name)
            if hasattr(value, "to_json"):
                value = value.to_json()
            elif isinstance(value, Mapping):
                value = dict(value)
            elif isinstance(value, tuple | set | frozenset):
                value = list(value)
            if value is not None or member.default is not None:
                obj[member.name.replace("_", "-")] = value
        return obj

    @classmethod
    def from_json(cls, obj: Any) -> Self:
        read = Fields(obj, cls.tag)
        return cls(
            *(reader(read, f.name.replace("_", "-")) for f, reader in zip(fields(cls), cls.readers, strict=True))
        )


@dataclass(frozen=True)
class AssignUUID(Message):
    uuid: str
    tag, readers = "assign-uuid", (Fields.text,)


@dataclass(frozen=True)
class UpgradeFormatVersion(Message):
    format_version: int
    tag, readers = "upgrade-format-version", (Fields.int32,)


@dataclass(frozen=True)
class AddSchema(Message):
    """`last_column_id` is deprecated, but older servers insist on it."""

    schema: Schema
    last_column_id: int | None = None
    tag, readers = "add-schema", (_nested(Schema), nullable(Fields.int32))


@dataclass(frozen=True)
class SetCurrentSchema(Message):
    schema_id: int
    tag, readers = "set-current-schema", (Fields.int32,)


@dataclass(frozen=True)
class AddPartitionSpec(Message):
    spec: PartitionSpec
    tag, readers = "add-spec", (_nested(PartitionSpec),)


@dataclass(frozen=True)
class SetDefaultSpec(Message):
    spec_id: int
    tag, readers = "set-default-spec", (Fields.int32,)


@dataclass(frozen=True)
class AddSortOrder(Message):
    sort_order: SortOrder
    tag, readers = "add-sort-order", (_nested(SortOrder),)


@dataclass(frozen=True)
class SetDefaultSortOrder(Message):
    sort_order_id: int
    tag, readers = "set-default-sort-order", (Fields.int32,)


@dataclass(frozen=True)
class AddSnapshot(Message):
    snapshot: Snapshot
    tag, readers = "add-snapshot", (_nested(Snapshot),)


@dataclass(frozen=True)
class SetSnapshotRef(Message):
    """Create or replace a ref. Its retention settings become exactly those of `ref`."""

    ref_name: str
    ref: SnapshotRef
    tag = "set-snapshot-ref"

    def to_json(self) -> Json:
        # Strict servers refuse keys that they do not know. Ours keeps a stored ref's unknown keys by itself.
        known = {key: value for key, value in self.ref.to_json().items() if key not in self.ref.extra}
        return {"action": self.tag, "ref-name": self.ref_name, **known}

    @classmethod
    def from_json(cls, obj: Any) -> Self:
        name = Fields(obj, cls.tag).text("ref-name")
        return cls(name, SnapshotRef.from_json({k: v for k, v in obj.items() if k not in ("action", "ref-name")}, name))


@dataclass(frozen=True)
class RemoveSnapshots(Message):
    snapshot_ids: tuple[int, ...]
    tag, readers = "remove-snapshots", (Fields.int64s,)


@dataclass(frozen=True)
class RemoveSnapshotRef(Message):
    ref_name: str
    tag, readers = "remove-snapshot-ref", (Fields.text,)


@dataclass(frozen=True)
class SetLocation(Message):
    location: str
    tag, readers = "set-location", (Fields.text,)


@dataclass(frozen=True)
class SetProperties(Message):
    updates: Mapping[str, str] = field(hash=False)
    tag, readers = "set-properties", (Fields.text_map,)


@dataclass(frozen=True)
class RemoveProperties(Message):
    removals: tuple[str, ...]
    tag, readers = "remove-properties", (Fields.texts,)


@dataclass(frozen=True)
class SetStatistics(Message):
    statistics: StatisticsFile
    tag = "set-statistics"

    def to_json(self) -> Json:
        # The outer id is deprecated, but older servers insist on it.
        return {**super().to_json(), "snapshot-id": self.statistics.snapshot_id}

    @classmethod
    def from_json(cls, obj: Any) -> Self:
        read = Fields(obj, cls.tag)
        statistics = StatisticsFile.from_json(read.value("statistics"))
        if (outer := read.optional("snapshot-id", read.int64)) not in (None, statistics.snapshot_id):
            raise read.wrong("snapshot-id", f"that of the statistics, {statistics.snapshot_id}", outer)
        return cls(statistics)


@dataclass(frozen=True)
class RemoveStatistics(Message):
    snapshot_id: int
    tag, readers = "remove-statistics", (Fields.int64,)


@dataclass(frozen=True)
class SetPartitionStatistics(Message):
    partition_statistics: PartitionStatisticsFile
    tag, readers = "set-partition-statistics", (_nested(PartitionStatisticsFile),)


@dataclass(frozen=True)
class RemovePartitionStatistics(Message):
    snapshot_id: int
    tag, readers = "remove-partition-statistics", (Fields.int64,)


@dataclass(frozen=True)
class RemovePartitionSpecs(Message):
    spec_ids: tuple[int, ...]
    tag, readers = "remove-partition-specs", (Fields.int32s,)


@dataclass(frozen=True)
class RemoveSchemas(Message):
    schema_ids: tuple[int, ...]
    tag, readers = "remove-schemas", (Fields.int32s,)


@dataclass(frozen=True)
class AddEncryptionKey(Message):
    encryption_key: EncryptionKey
    tag, readers = "add-encryption-key", (_nested(EncryptionKey),)


@dataclass(frozen=True)
class RemoveEncryptionKey(Message):
    key_id: str
    tag, readers = "remove-encryption-key", (Fields.text,)


Update = (
    AssignUUID | UpgradeFormatVersion | AddSchema | SetCurrentSchema | AddPartitionSpec | SetDefaultSpec | AddSortOrder
    | SetDefaultSortOrder | AddSnapshot | SetSnapshotRef | RemoveSnapshots | RemoveSnapshotRef | SetLocation
    | SetProperties | RemoveProperties | SetStatistics | RemoveStatistics | SetPartitionStatistics
    | RemovePartitionStatistics | RemovePartitionSpecs | RemoveSchemas | AddEncryptionKey | RemoveEncryptionKey
)  # fmt: skip

_BY_ACTION: dict[str, type[Update]] = {kind.tag: kind for kind in get_args(Update)}


def update_from_json(obj: Any) -> Update:
    action = Fields(obj, "update").text("action")
    if action not in _BY_ACTION:
        raise FormatError(f"update: the 'action' {shown(action)} is not one that applies to tables")
    return _BY_ACTION[action].from_json(obj)
