"""One version of a table (spec: Table Metadata)."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import orjson

from icemeta.errors import FormatError, InvalidArgument, Unsupported
from icemeta.spec import properties as props
from icemeta.spec.attachments import EncryptionKey, PartitionStatisticsFile, StatisticsFile
from icemeta.spec.jsonio import Fields, Json, dumps, shown, unknown_keys, without_nulls
from icemeta.spec.name_mapping import NameMapping
from icemeta.spec.partitioning import FIRST_PARTITION_FIELD_ID, PartitionSpec
from icemeta.spec.records import Records, Snapshots, read_log, read_records, read_snapshots
from icemeta.spec.schema import Schema
from icemeta.spec.snapshots import MAIN_BRANCH, MetadataLogEntry, Snapshot, SnapshotLogEntry, SnapshotRef
from icemeta.spec.sorting import SortOrder
from icemeta.spec.types import NestedField, StructType

FORMAT_VERSIONS = (1, 2, 3)

_CLOCK_SKEW_MS = 60_000
_parse_name_mapping = lru_cache(maxsize=16)(NameMapping.from_json)


@dataclass(frozen=True, kw_only=True)
class TableMetadata:
    """An immutable version of a table. `apply` makes the next one."""

    format_version: int
    table_uuid: str | None
    location: str
    last_updated_ms: int
    last_column_id: int
    schemas: tuple[Schema, ...]
    current_schema_id: int = 0
    partition_specs: tuple[PartitionSpec, ...] = (PartitionSpec(),)
    default_spec_id: int = 0
    last_partition_id: int = FIRST_PARTITION_FIELD_ID - 1
    sort_orders: tuple[SortOrder, ...] = (SortOrder(),)
    default_sort_order_id: int = 0
    last_sequence_number: int = 0
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    snapshots: Sequence[Snapshot] = ()
    refs: Mapping[str, SnapshotRef] = field(default_factory=dict)
    snapshot_log: Sequence[SnapshotLogEntry] = ()
    metadata_log: Sequence[MetadataLogEntry] = ()
    statistics: Sequence[StatisticsFile] = ()
    partition_statistics: Sequence[PartitionStatisticsFile] = ()
    next_row_id: int | None = None
    encryption_keys: tuple[EncryptionKey, ...] = ()
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        vars(self).update(
            snapshots=Snapshots.of(Snapshot, self.snapshots),
            snapshot_log=Records.of(SnapshotLogEntry, self.snapshot_log),
            metadata_log=Records.of(MetadataLogEntry, self.metadata_log),
            statistics=Records.of(StatisticsFile, self.statistics),
            partition_statistics=Records.of(PartitionStatisticsFile, self.partition_statistics),
        )

    @property
    def current_snapshot_id(self) -> int | None:
        main = self.refs.get(MAIN_BRANCH)
        return main.snapshot_id if main else None

    @property
    def is_encrypted(self) -> bool:
        return props.ENCRYPTION_KEY_ID in self.properties

    @cached_property
    def _schemas(self) -> dict[int, Schema]:
        return {schema.schema_id: schema for schema in self.schemas}

    @cached_property
    def _specs(self) -> dict[int, PartitionSpec]:
        return {spec.spec_id: spec for spec in self.partition_specs}

    def schema(self) -> Schema:
        return self.schema_by_id(self.current_schema_id)

    def spec(self) -> PartitionSpec:
        return self.spec_by_id(self.default_spec_id)

    def sort_order(self) -> SortOrder:
        return next(order for order in self.sort_orders if order.order_id == self.default_sort_order_id)

    def schema_by_id(self, schema_id: int) -> Schema:
        if schema_id not in self._schemas:
            raise InvalidArgument(f"the table at {self.location} has no schema {schema_id}")
        return self._schemas[schema_id]

    def spec_by_id(self, spec_id: int) -> PartitionSpec:
        if spec_id not in self._specs:
            raise InvalidArgument(f"the table at {self.location} has no partition spec {spec_id}")
        return self._specs[spec_id]

    def has_spec(self, spec_id: int) -> bool:
        return spec_id in self._specs

    def newest_schema_with(self, field_ids: Collection[int]) -> Schema | None:
        """The current schema if it has all these fields, or else the last one that does."""
        newest_first = (self.schema(), *reversed(self.schemas))
        return next((schema for schema in newest_first if all(each in schema.by_id for each in field_ids)), None)

    def current_snapshot(self) -> Snapshot | None:
        return self.snapshot_by_id(self.current_snapshot_id)

    def snapshot_by_id(self, snapshot_id: int | None) -> Snapshot | None:
        return Snapshots.of(Snapshot, self.snapshots).find(snapshot_id)

    def snapshot_by_ref(self, name: str) -> Snapshot | None:
        ref = self.refs.get(name)
        return self.snapshot_by_id(ref.snapshot_id) if ref else None

    def snapshot_as_of(self, timestamp_ms: int) -> Snapshot | None:
        """The snapshot that `main` pointed at then, by the snapshot log. None if it has expired or there was none."""
        times = Records.of(SnapshotLogEntry, self.snapshot_log).column("timestamp-ms")
        last = next((at for at in reversed(range(len(times))) if times[at] <= timestamp_ms), None)
        return None if last is None else self.snapshot_by_id(self.snapshot_log[last].snapshot_id)

    def ancestors(self, snapshot_id: int | None) -> Iterator[Snapshot]:
        """That snapshot, its parent, and so on for as long as they are in the table."""
        for _ in range(len(self.snapshots) + 1):
            if (snapshot := self.snapshot_by_id(snapshot_id)) is None:
                return
            yield snapshot
            snapshot_id = snapshot.parent_snapshot_id
        raise FormatError(f"{self.location}: by 'parent-snapshot-id', snapshot {snapshot_id} is its own ancestor")

    def find_field(self, field_id: int) -> NestedField | None:
        """The field as the current schema has it or, if it was dropped, as the newest schema that had it."""
        if current := self.schema().by_id.get(field_id):
            return current
        older = (schema for schema in self.schemas if field_id in schema.by_id)
        newest = max(older, key=lambda schema: schema.schema_id, default=None)
        return newest.by_id[field_id] if newest else None

    def partition_type(self, spec_id: int | None = None) -> StructType:
        """The type of a spec's partition tuples, by today's column types."""
        return (self.spec() if spec_id is None else self.spec_by_id(spec_id)).partition_type_by(self.find_field)

    def name_mapping(self) -> NameMapping | None:
        text = self.properties.get(props.NAME_MAPPING)
        return None if text is None else _parse_name_mapping(text)

    def metadata_folder(self) -> str:
        return self._folder(props.WRITE_METADATA_PATH, "metadata")

    def data_folder(self) -> str:
        return self._folder(props.WRITE_DATA_PATH, "data")

    def _folder(self, key: str, name: str) -> str:
        return self.properties.get(key, "").rstrip("/") or f"{self.location.rstrip('/')}/{name}"

    def to_json(self) -> Json:
        """A copy of its own for the caller. `serialize_metadata` is much faster where bytes will do."""
        obj: Json = orjson.loads(self.to_json_bytes())
        return obj

    def to_json_bytes(self) -> bytes:
        v1, v3 = self.format_version == 1, self.format_version >= 3
        obj = without_nulls(
            {
                "format-version": self.format_version,
                "table-uuid": self.table_uuid,
                "location": self.location,
                "last-sequence-number": (self.last_sequence_number or None) if v1 else self.last_sequence_number,
                "last-updated-ms": self.last_updated_ms,
                "last-column-id": self.last_column_id,
                "schema": orjson.Fragment(self.schema().json_bytes) if v1 else None,
                "current-schema-id": self.current_schema_id,
                "schemas": [orjson.Fragment(schema.json_bytes) for schema in self.schemas],
                "partition-spec": self.spec().to_json()["fields"] if v1 else None,
                "default-spec-id": self.default_spec_id,
                "partition-specs": [spec.to_json() for spec in self.partition_specs],
                "last-partition-id": self.last_partition_id,
                "default-sort-order-id": self.default_sort_order_id,
                "sort-orders": [order.to_json() for order in self.sort_orders],
                "properties": dict(self.properties),
                "next-row-id": self.next_row_id if v3 else None,
                "encryption-keys": [key.to_json() for key in self.encryption_keys] or None,
            },
            {key: value for key, value in self.extra.items() if not (v3 and key == "next-row-id")},
        )
        current = self.current_snapshot_id
        obj["current-snapshot-id"] = -1 if current is None and not v3 else current
        obj["refs"] = {name: ref.to_json() for name, ref in self.refs.items()}
        obj["snapshots"] = Snapshots.of(Snapshot, self.snapshots).fragments()
        obj["statistics"] = Records.of(StatisticsFile, self.statistics).fragments()
        obj["partition-statistics"] = Records.of(PartitionStatisticsFile, self.partition_statistics).fragments()
        obj["snapshot-log"] = Records.of(SnapshotLogEntry, self.snapshot_log).fragments()
        obj["metadata-log"] = Records.of(MetadataLogEntry, self.metadata_log).fragments()
        return dumps(obj, "the table metadata")

    @classmethod
    def from_json(cls, obj: Any) -> "TableMetadata":
        """The result keeps parts of `obj`, which must not be changed afterwards."""
        read = Fields(obj, "table metadata")
        version = read.int32("format-version")
        if version > FORMAT_VERSIONS[-1]:
            raise Unsupported(f"'format-version' is {version}, and icemeta supports format versions 1, 2 and 3")
        if version not in FORMAT_VERSIONS:
            raise read.wrong("format-version", "1, 2 or 3", version)

        def expects(key: str) -> bool:
            """v1 may lack what later versions require."""
            return read.has(key) or version > 1

        def listed(key: str) -> list[Any]:
            return read.optional(key, read.array) or []

        # The single schema and spec of v1 are restated from the lists on writing, and are stale in later versions.
        read.has("schema")
        read.has("partition-spec")
        if expects("schemas"):
            columns: dict[bytes, NestedField] = {}
            schemas = tuple(Schema.from_json(each, columns) for each in read.array("schemas"))
            schema_id = read.int32("current-schema-id")
        else:
            schemas = (Schema.from_json(read.value("schema")),)
            schema_id = read.int32("current-schema-id") if read.has("current-schema-id") else schemas[0].schema_id
        if expects("partition-specs"):
            specs = tuple(map(PartitionSpec.from_json, read.array("partition-specs")))
            spec_id = read.int32("default-spec-id")
        else:
            spec_id = read.optional("default-spec-id", read.int32) or 0
            specs = (PartitionSpec.from_json({"spec-id": spec_id, "fields": read.array("partition-spec")}),)
        orders = tuple(map(SortOrder.from_json, read.array("sort-orders"))) if expects("sort-orders") else ()
        order_id = read.int32("default-sort-order-id") if expects("default-sort-order-id") else 0
        if order_id == 0 and all(order.order_id != 0 for order in orders):
            orders = (SortOrder(), *orders)
        snapshots = read_snapshots(listed("snapshots"))
        metadata = cls(
            format_version=version,
            table_uuid=read.text("table-uuid") if expects("table-uuid") else None,
            location=read.text("location"),
            last_sequence_number=read.int64("last-sequence-number") if expects("last-sequence-number") else 0,
            last_updated_ms=read.int64("last-updated-ms"),
            last_column_id=read.int32("last-column-id"),
            schemas=schemas,
            current_schema_id=schema_id,
            partition_specs=specs,
            default_spec_id=spec_id,
            last_partition_id=read.int32("last-partition-id")
            if expects("last-partition-id")
            else max((spec.last_field_id for spec in specs), default=FIRST_PARTITION_FIELD_ID - 1),
            sort_orders=orders,
            default_sort_order_id=order_id,
            properties=read.optional("properties", read.text_map) or {},
            snapshots=snapshots,
            refs=_read_refs(read, snapshots),
            snapshot_log=read_log(SnapshotLogEntry, listed("snapshot-log"), "snapshot-id"),
            metadata_log=read_log(MetadataLogEntry, listed("metadata-log"), "metadata-file"),
            statistics=read_records(StatisticsFile, listed("statistics")),
            partition_statistics=read_records(PartitionStatisticsFile, listed("partition-statistics")),
            next_row_id=read.int64("next-row-id") if version >= 3 else None,
            encryption_keys=tuple(map(EncryptionKey.from_json, listed("encryption-keys"))),
            extra=read.unknown(),
        )
        _check_selection("schemas", [schema.schema_id for schema in schemas], "current-schema-id", schema_id)
        _check_selection("partition-specs", [spec.spec_id for spec in specs], "default-spec-id", spec_id)
        _check_selection("sort-orders", [order.order_id for order in orders], "default-sort-order-id", order_id)
        _check_history(metadata, snapshots)
        return metadata


def _read_refs(read: Fields, snapshots: Snapshots) -> dict[str, SnapshotRef]:
    refs = {name: SnapshotRef.from_json(obj, name) for name, obj in (read.optional("refs", read.mapping) or {}).items()}
    current = read.optional("current-snapshot-id", read.int64)
    if current is not None and current != -1:
        if current not in snapshots.positions:
            raise FormatError(f"'current-snapshot-id' is {current}, which is not among the 'snapshots'")
        refs.setdefault(MAIN_BRANCH, SnapshotRef(current))
    if MAIN_BRANCH in refs and refs[MAIN_BRANCH].snapshot_id != current:
        raise FormatError(f"'current-snapshot-id' is {current}, but ref 'main' is at {refs[MAIN_BRANCH].snapshot_id}")
    for name, ref in refs.items():
        if ref.snapshot_id not in snapshots.positions:
            raise FormatError(f"ref {shown(name)} is at {ref.snapshot_id}, which is not among the 'snapshots'")
    return refs


def _check_selection(key: str, ids: list[int], selector: str, selected: int) -> None:
    if len(set(ids)) < len(ids):
        raise FormatError(f"two of the '{key}' have the same id, among {shown(ids)}")
    if selected not in ids:
        raise FormatError(f"'{selector}' is {selected}, which is not among the '{key}'")


def _check_history(metadata: TableMetadata, snapshots: Snapshots) -> None:
    highest = max(filter(None, snapshots.column("sequence-number")), default=0)
    if highest > metadata.last_sequence_number:
        raise FormatError(
            f"a snapshot has the 'sequence-number' {highest}, "
            f"above the 'last-sequence-number' {metadata.last_sequence_number}"
        )
    for key, log in (("snapshot-log", metadata.snapshot_log), ("metadata-log", metadata.metadata_log)):
        assert isinstance(log, Records)
        times = [*log.column("timestamp-ms"), metadata.last_updated_ms]
        if times != sorted(times):
            for earlier, later in pairwise(times):
                if earlier - later >= _CLOCK_SKEW_MS:
                    raise FormatError(
                        f"'{key}' and 'last-updated-ms' are out of order by a minute or more: {later} follows {earlier}"
                    )
