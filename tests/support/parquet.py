"""Table metadata and Parquet files without a catalog."""

from uuid import UUID

import pyarrow.parquet as pq

from icemeta.data.reader import read_table
from icemeta.expressions import bind
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import NestedField, PartitionSpec, Schema, new_table_metadata, type_from_json
from icemeta.storage import open_storage

STORAGE = open_storage()


def field(field_id, name, type_, **others):
    return NestedField(field_id, name, type_from_json(type_) if isinstance(type_, str) else type_, **others)


def schema_of(**types):
    """Optional columns, numbered from 1."""
    return Schema(tuple(field(number, name, type_) for number, (name, type_) in enumerate(types.items(), 1)))


def metadata_of(folder, schema, *partition_by, version=2, **properties):
    spec = PartitionSpec.of(schema, *partition_by)
    properties = {"format-version": str(version), **properties}
    return new_table_metadata(schema, spec, None, str(folder), properties, table_uuid=UUID(int=1), now_ms=0)


def parquet_file(path, rows, **options):
    pq.write_table(rows, path, **options)
    return str(path)


def read(metadata, files, *, deletes=(), where=None, schema=None, storage=STORAGE):
    tasks = [FileScanTask(file, bind(where, metadata.schema()), tuple(deletes)) for file in files]
    return read_table(metadata, storage, tasks, schema or metadata.schema())
