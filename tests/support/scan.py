"""Tables laid out entry by entry, so that planning is tested on exactly the manifests that a test describes."""

from dataclasses import replace
from uuid import uuid4

from icemeta.api.inspect import Inspect
from icemeta.api.scan import Scan
from icemeta.manifests import (
    DataFile,
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    ManifestLayout,
    write_manifest,
    write_manifest_list,
)
from icemeta.scan import snapshot_manifests
from icemeta.spec import (
    NestedField,
    PartitionField,
    PartitionSpec,
    Schema,
    Snapshot,
    SnapshotLogEntry,
    SnapshotRef,
    TableMetadata,
    parse_transform,
    to_bytes,
    type_from_json,
)
from icemeta.storage import MemoryStorage


def schema_of(schema_id=0, **types):
    """Optional columns with ids from 1: `schema_of(id="long", name="string")`."""
    fields = (NestedField(i, name, type_from_json(kind)) for i, (name, kind) in enumerate(types.items(), 1))
    return Schema(tuple(fields), schema_id=schema_id)


def spec_of(*fields, spec_id=0):
    """From (name, transform, source id). Each spec has its own field ids."""
    numbered = enumerate(fields, 1000 + 10 * spec_id)
    made = (PartitionField(source, i, name, parse_transform(transform)) for i, (name, transform, source) in numbered)
    return PartitionSpec(tuple(made), spec_id)


class CountingStorage(MemoryStorage):
    def __init__(self):
        super().__init__()
        self.manifests_read = []

    def read(self, location):
        if "/m-" in location:
            self.manifests_read.append(location)
        return super().read(location)


class Lake:
    """Snapshot n has the id n and was committed at n seconds."""

    def __init__(self, schema, *specs, version=2):
        self.storage = CountingStorage()
        self.metadata = TableMetadata(
            format_version=version,
            table_uuid=str(uuid4()),
            location="memory://lake",
            last_updated_ms=0,
            last_column_id=schema.highest_field_id,
            schemas=(schema,),
            partition_specs=specs or (PartitionSpec(),),
            next_row_id=0 if version == 3 else None,
        )

    def file(self, path, *partition, rows=10, spec_id=0, more=None, **bounds):
        """A data file with no nulls or NaNs in the columns given as `name=(lower, upper)`."""
        fields = {self.metadata.schema().find_field(name): ends for name, ends in bounds.items()}
        file = DataFile(
            file_path=path,
            record_count=rows,
            file_size_in_bytes=100,
            partition=partition,
            spec_id=spec_id,
            value_counts={field.field_id: rows for field in fields},
            null_value_counts={field.field_id: 0 for field in fields},
            nan_value_counts={field.field_id: 0 for field in fields},
            lower_bounds={field.field_id: to_bytes(field.type, ends[0]) for field, ends in fields.items()},
            upper_bounds={field.field_id: to_bytes(field.type, ends[1]) for field, ends in fields.items()},
        )
        return replace(file, **more or {})

    def equality_delete(self, path, *partition, keys=(1,), more=None, **others):
        more = {"content": FileContent.EQUALITY_DELETES, "equality_ids": keys, **(more or {})}
        return self.file(path, *partition, more=more, **others)

    def position_delete(self, path, *partition, spec_id=0, **more):
        return self.file(path, *partition, spec_id=spec_id, more={"content": FileContent.POSITION_DELETES, **more})

    def vector(self, path, data_path, *partition, offset=4):
        place = {"content_offset": offset, "content_size_in_bytes": 40}
        return self.position_delete(path, *partition, file_format="PUFFIN", referenced_data_file=data_path, **place)

    def commit(self, *manifests, operation="append", keep=True):
        """Each argument is the files, or entries, of one new manifest. `keep` lists the parent's manifests too."""
        metadata, parent = self.metadata, self.metadata.current_snapshot()
        number = len(metadata.snapshot_log) + 1
        listed = []
        for index, members in enumerate(manifests):
            entries = [
                m if isinstance(m, ManifestEntry) else ManifestEntry(EntryStatus.ADDED, m, number) for m in members
            ]
            first = entries[0].data_file
            layout = ManifestLayout.for_table(metadata, first.spec_id, ManifestContent(min(first.content, 1)))
            encoded, path = write_manifest(entries, layout), f"memory://lake/m-{number}-{index}.avro"
            self.storage.write(path, encoded.data)
            listed.append(encoded.listed(path, number))
        return self.commit_listed([*listed, *(self.manifests() if keep else ())], operation, parent)

    def commit_listed(self, listed, operation="replace", parent=None):
        metadata, number = self.metadata, len(self.metadata.snapshot_log) + 1
        sequence, path = number * (metadata.format_version > 1), f"memory://lake/snap-{number}.avro"
        data, added_rows = write_manifest_list(
            listed,
            format_version=metadata.format_version,
            snapshot_id=number,
            sequence_number=sequence,
            first_row_id=metadata.next_row_id,
        )
        self.storage.write(path, data)
        parent_id, summary = parent and parent.snapshot_id, {"operation": operation}
        snapshot = Snapshot(number, 1000 * number, path, parent_id, sequence, summary, metadata.current_schema_id)
        self.change(
            snapshots=[*metadata.snapshots, snapshot],
            snapshot_log=[*metadata.snapshot_log, SnapshotLogEntry(number, 1000 * number)],
            refs={**metadata.refs, "main": SnapshotRef(number)},
            last_sequence_number=sequence,
            next_row_id=None if metadata.next_row_id is None else metadata.next_row_id + added_rows,
        )
        return number

    def change(self, **fields):
        self.metadata = replace(self.metadata, **fields)

    def evolve(self, schema):
        self.change(schemas=(*self.metadata.schemas, schema), current_schema_id=schema.schema_id)

    def manifests(self):
        return list(snapshot_manifests(self.storage, self.metadata.current_snapshot()))

    def scan(self, where=None, **options):
        return Scan(self.metadata, self.storage, where, **options)

    def paths(self, where=None, **options):
        return sorted(task.file.file_path for task in self.scan(where, **options).plan_files())

    def deletes(self, where=None):
        tasks = self.scan(where).plan_files()
        return {task.file.file_path: sorted(delete.file_path for delete in task.deletes) for task in tasks}

    @property
    def inspect(self):
        return Inspect(self.metadata, self.storage)
