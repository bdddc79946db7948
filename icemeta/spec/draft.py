"""A table while one commit's updates are applied to it. Every method raises InvalidArgument for a bad update."""

import re
from collections.abc import Mapping
from dataclasses import replace
from uuid import NAMESPACE_URL, uuid5

from icemeta.errors import InvalidArgument
from icemeta.spec import copies
from icemeta.spec import properties as props
from icemeta.spec import updates as u
from icemeta.spec.draft_history import DraftHistory
from icemeta.spec.jsonio import shown
from icemeta.spec.metadata import FORMAT_VERSIONS, TableMetadata
from icemeta.spec.name_mapping import NameMapping
from icemeta.spec.partitioning import PartitionSpec
from icemeta.spec.records import Snapshots
from icemeta.spec.rules import HIGHEST_FIELD_ID, check_new_spec, check_schema, check_type_changes
from icemeta.spec.schema import Schema
from icemeta.spec.snapshots import Snapshot
from icemeta.spec.sorting import SortOrder
from icemeta.spec.transforms import UnknownTransform


class Draft:
    def __init__(self, base: TableMetadata, now_ms: int) -> None:
        self._base = base
        self._now_ms = now_ms
        self._history = DraftHistory(base, now_ms)
        self._version = base.format_version
        self._uuid = base.table_uuid
        self._location = base.location
        self._properties = dict(base.properties)
        self._schemas = {schema.schema_id: schema for schema in base.schemas}
        self._specs = {spec.spec_id: spec for spec in base.partition_specs}
        self._orders = {order.order_id: order for order in base.sort_orders}
        self._keys = {key.key_id: key for key in base.encryption_keys}
        self._schema_id = base.current_schema_id
        self._spec_id = base.default_spec_id
        self._order_id = base.default_sort_order_id
        self._last_column_id = base.last_column_id
        self._last_partition_id = base.last_partition_id
        self._last_added: dict[str, int] = {}
        self._removed_schemas: set[int] = set()

    def apply(self, update: u.Update) -> None:
        history = self._history
        match update:
            case u.AddSnapshot(snapshot):
                history.add(snapshot, self._version)
                if snapshot.schema_id is not None and snapshot.schema_id not in self._schemas:
                    raise InvalidArgument(f"the table has no schema {snapshot.schema_id}")
            case u.SetSnapshotRef(name, ref):
                history.set_ref(name, ref)
            case u.RemoveSnapshots(snapshot_ids):
                history.remove(snapshot_ids)
            case u.RemoveSnapshotRef(name):
                history.remove_ref(name)
            case u.SetProperties(values):
                self._set_properties(values)
            case u.RemoveProperties(keys):
                for key in keys:
                    self._properties.pop(key, None)
            case u.AssignUUID(uuid):
                self._assign_uuid(uuid)
            case u.UpgradeFormatVersion(version):
                self._upgrade(version)
            case u.SetLocation(location):
                if not location.strip():
                    raise InvalidArgument("the location is empty")
                self._location = location.rstrip("/") or location
            case u.AddSchema(schema, last_column_id):
                self._last_added["schema"] = self._add_schema(schema, last_column_id or 0)
            case u.AddPartitionSpec(spec):
                self._last_added["partition spec"] = self._add_spec(spec)
            case u.AddSortOrder(order):
                self._last_added["sort order"] = self._add_order(order)
            case u.SetCurrentSchema(schema_id):
                self._schema_id = self._resolve("schema", schema_id, self._schemas)
            case u.SetDefaultSpec(spec_id):
                self._spec_id = self._resolve("partition spec", spec_id, self._specs)
            case u.SetDefaultSortOrder(order_id):
                self._order_id = self._resolve("sort order", order_id, self._orders)
            case u.RemoveSchemas(schema_ids):
                if self._schema_id in schema_ids:
                    raise InvalidArgument(f"schema {self._schema_id} is the current one")
                self._removed_schemas.update(gone for gone in schema_ids if self._schemas.pop(gone, None))
            case u.RemovePartitionSpecs(spec_ids):
                if self._spec_id in spec_ids:
                    raise InvalidArgument(f"partition spec {self._spec_id} is the default one")
                for spec_id in spec_ids:
                    self._specs.pop(spec_id, None)
            case u.SetStatistics(statistics):
                history.require(statistics.snapshot_id)
                history.statistics[statistics.snapshot_id] = statistics
            case u.RemoveStatistics(snapshot_id):
                history.statistics[snapshot_id] = None
            case u.SetPartitionStatistics(file):
                history.require(file.snapshot_id)
                history.partition_statistics[file.snapshot_id] = file
            case u.RemovePartitionStatistics(snapshot_id):
                history.partition_statistics[snapshot_id] = None
            case u.AddEncryptionKey(new_key):
                if self._version < 3:
                    raise InvalidArgument("encryption keys need format version 3")
                if self._keys.setdefault(new_key.key_id, new_key) != new_key:
                    raise InvalidArgument(f"another key has the id {shown(new_key.key_id)}")
            case u.RemoveEncryptionKey(key_id):
                self._keys.pop(key_id, None)

    def _assign_uuid(self, uuid: str) -> None:
        if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uuid.lower()):
            raise InvalidArgument(f"{shown(uuid)} is not a UUID")
        if self._uuid and self._uuid.lower() != uuid.lower():
            raise InvalidArgument(f"the table already has the UUID {self._uuid}")
        self._uuid = self._uuid or uuid.lower()

    def _upgrade(self, version: int) -> None:
        if version not in FORMAT_VERSIONS:
            raise InvalidArgument(f"format version {version} is not supported: icemeta supports 1, 2 and 3")
        if version < self._version:
            raise InvalidArgument(f"the format version cannot go down from {self._version} to {version}")
        self._version = version

    def _set_properties(self, values: Mapping[str, str]) -> None:
        props.check_properties(values)
        if props.NAME_MAPPING in values:
            NameMapping.from_json(values[props.NAME_MAPPING])
        self._upgrade(props.int_property(values, props.FORMAT_VERSION, self._version))
        if props.GC_ENABLED in values:
            # A user's own `false` means all files, where a copy's first one meant the original's.
            self._properties.pop(copies.GC_ONLY_WITHIN, None)
        self._properties.update((key, value) for key, value in values.items() if key not in props.RESERVED)

    def _resolve(self, what: str, wanted: int, known: Mapping[int, object]) -> int:
        if wanted == u.LAST_ADDED:
            if what not in self._last_added:
                raise InvalidArgument(f"the id -1 means the {what} that was added last, and this commit has added none")
            wanted = self._last_added[what]
        if wanted not in known:
            raise InvalidArgument(f"the table has no {what} {wanted}")
        return wanted

    def _current_schema(self) -> Schema:
        if self._schema_id not in self._schemas:
            raise InvalidArgument("the table has no current schema")
        return self._schemas[self._schema_id]

    def _add_schema(self, schema: Schema, last_column_id: int) -> int:
        if last_column_id > HIGHEST_FIELD_ID:
            raise InvalidArgument(f"'last-column-id' {last_column_id} is above {HIGHEST_FIELD_ID}")
        self._last_column_id = max(self._last_column_id, last_column_id, schema.highest_field_id)
        for known in self._schemas.values():
            if known.same_columns(schema):
                return known.schema_id
        schema_id = max([*self._schemas, *self._removed_schemas], default=-1) + 1
        self._schemas[schema_id] = replace(schema, schema_id=schema_id)
        return schema_id

    def _add_spec(self, spec: PartitionSpec) -> int:
        for known in self._specs.values():
            if known.same_fields(spec):
                return known.spec_id
        spec.check(self._current_schema())
        check_new_spec(spec, self._specs.values(), self._version)
        spec_id = max([*self._specs, *(old.spec_id for old in self._base.partition_specs)], default=-1) + 1
        self._specs[spec_id] = replace(spec, spec_id=spec_id)
        self._last_partition_id = max(self._last_partition_id, spec.last_field_id)
        return spec_id

    def _add_order(self, order: SortOrder) -> int:
        for known in self._orders.values():
            if known.fields == order.fields:
                return known.order_id
        order.check(self._current_schema())
        for child in order.fields:
            if isinstance(child.transform, UnknownTransform):
                raise InvalidArgument(f"the sort order has the unknown transform {shown(child.transform.name)}")
        order_id = max(self._orders, default=0) + 1 if order.fields else 0
        self._orders[order_id] = replace(order, order_id=order_id)
        return order_id

    def finish(self) -> TableMetadata:
        """The table after the updates, with its time and metadata log not yet moved on."""
        base = self._base
        if not base.schemas:
            self._complete_new_table()
            for key in (copies.COPY_OF, copies.GC_ONLY_WITHIN):  # given a copy's properties, it is still no copy
                self._properties.pop(key, None)
        copies.check_stays_apart(base, self._location, self._properties)
        if self._uuid is None and (self._version > 1 or self._history.added or not base.schemas):
            # Derived, not drawn, so that applying stays a pure function.
            self._uuid = str(uuid5(NAMESPACE_URL, f"{self._location}#{self._now_ms}"))
        table = replace(
            base,
            format_version=self._version,
            table_uuid=self._uuid,
            location=self._location,
            properties=self._properties,
            schemas=tuple(self._schemas.values()),
            current_schema_id=self._schema_id,
            last_column_id=self._last_column_id,
            partition_specs=tuple(self._specs.values()),
            default_spec_id=self._spec_id,
            last_partition_id=self._last_partition_id,
            sort_orders=tuple(self._orders.values()),
            default_sort_order_id=self._order_id,
            next_row_id=self._history.next_row_id if self._version >= 3 else None,
            encryption_keys=tuple(self._keys.values()),
            **self._history.finish(),
        )
        self._check_layout(table)
        self._check_still_used(table)
        return table

    def _complete_new_table(self) -> None:
        self._current_schema()
        if not self._location:
            raise InvalidArgument("a new table needs a location")
        if self._spec_id not in self._specs:
            if any(spec.fields for spec in self._specs.values()):
                raise InvalidArgument("a partition spec was added, but none was made the default")
            self._spec_id = self._add_spec(PartitionSpec())
        if self._order_id not in self._orders:
            self._order_id = self._add_order(SortOrder())

    def _check_layout(self, table: TableMetadata) -> None:
        """Check what changed, and only that: another writer's oddity must not block unrelated commits."""
        base, schema = self._base, table.schema()
        stored = {old.schema_id for old in base.schemas}
        for added in table.schemas:
            if added.schema_id not in stored:
                check_schema(added, self._version)
        new_schema = self._schema_id != base.current_schema_id
        if new_schema or self._spec_id != base.default_spec_id:
            table.spec().check(schema)
            for spec in table.partition_specs:
                spec.check_names(schema)
        if new_schema or self._order_id != base.default_sort_order_id:
            table.sort_order().check(schema)
        # Replacing a table removes main, and Java then reuses column ids whatever their types were.
        if new_schema and base.snapshots and not self._history.main_was_removed:
            check_type_changes(base, schema, self._version)

    def _check_still_used(self, table: TableMetadata) -> None:
        removed_keys = {key.key_id for key in self._base.encryption_keys} - self._keys.keys()
        for what, key, removed in (("schema", "schema-id", self._removed_schemas), ("key", "key-id", removed_keys)):
            if removed and (used := removed.intersection(Snapshots.of(Snapshot, table.snapshots).column(key))):
                raise InvalidArgument(f"{what} {shown(used.pop())} cannot be removed: a snapshot uses it")
