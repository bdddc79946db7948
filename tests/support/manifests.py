"""Layouts and files to test with, and Avro files read and altered without icemeta's own code."""

import json
from io import BytesIO

import fastavro

from icemeta.manifests import (
    DataFile,
    ManifestContent,
    ManifestFile,
    ManifestLayout,
    ManifestSource,
    added_entries,
    write_manifest,
)
from icemeta.spec import TableMetadata


def table_metadata(*partition, version=2, properties=None):
    """A table with a column `id`, and a column and partition field for each (name, type) or (name, type, transform)."""
    columns = [{"id": 1, "name": "id", "type": "long", "required": False}]
    fields = []
    for position, (name, kind, *transform) in enumerate(partition):
        columns.append({"id": 2 + position, "name": f"c{position}", "type": kind, "required": False})
        transform = transform[0] if transform else "identity"
        fields.append({"source-id": 2 + position, "field-id": 1000 + position, "name": name, "transform": transform})
    return TableMetadata.from_json(
        {
            "format-version": version,
            "table-uuid": "00000000-0000-4000-8000-000000000000",
            "location": "memory://t",
            "last-sequence-number": 0,
            "last-updated-ms": 0,
            "last-column-id": len(columns),
            "schemas": [{"type": "struct", "schema-id": 0, "fields": columns}],
            "current-schema-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": fields}],
            "default-spec-id": 0,
            "last-partition-id": 999 + len(fields),
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": properties or {},
            **({"next-row-id": 0} if version >= 3 else {}),
        }
    )


def layout_of(*partition, version=2, content=ManifestContent.DATA, properties=None):
    return ManifestLayout.for_table(table_metadata(*partition, version=version, properties=properties), 0, content)


def data_file(name="a", *partition, **fields):
    defaults = {"file_path": f"data/{name}.parquet", "record_count": 10, "file_size_in_bytes": 100, "spec_id": 0}
    return DataFile(**{**defaults, "partition": partition, **fields})


def manifest_of(files, layout):
    return write_manifest(added_entries(files), layout)


def source_of(data, **listed):
    """The bytes of a manifest, listed by snapshot 7 at sequence 4, without counts unless they are given."""
    row = {"added_snapshot_id": 7, "sequence_number": 4, "min_sequence_number": 4, "partition_spec_id": 0, **listed}
    return ManifestSource(ManifestFile(manifest_path="m.avro", manifest_length=len(data), **row), data)


def avro_parts(data):
    """An Avro file's schema, records and header as fastavro reads them, with logical types left off the values."""
    blocks = fastavro.block_reader(BytesIO(data))
    schema = json.loads(blocks.metadata["avro.schema"])
    plain = fastavro.parse_schema(_without_logical_types(schema))
    records = [fastavro.schemaless_reader(block.bytes_, plain) for block in blocks for _ in range(block.num_records)]
    return schema, records, blocks.metadata


def _without_logical_types(schema):
    if isinstance(schema, dict):
        return {key: _without_logical_types(value) for key, value in schema.items() if key != "logicalType"}
    return [_without_logical_types(item) for item in schema] if isinstance(schema, list) else schema


def avro_file(schema, records, codec="deflate", **options):
    stream = BytesIO()
    fastavro.writer(stream, schema, records, codec=codec, **options)
    return stream.getvalue()


def avro_fields(schema):
    """Every field of the schema at any depth, each with the list that it stands in."""
    if isinstance(schema, list):
        for branch in schema:
            yield from avro_fields(branch)
    elif isinstance(schema, dict):
        yield from avro_fields(schema.get("items"))
        for field in list(schema.get("fields", ())):
            yield field, schema["fields"]
            yield from avro_fields(field["type"])


def avro_field(schema, name):
    return next(field for field, _ in avro_fields(schema) if field["name"] == name)


def drop_avro_field(schema, name):
    field, siblings = next(pair for pair in avro_fields(schema) if pair[0]["name"] == name)
    siblings.remove(field)


def block_counts(data):
    return [block.num_records for block in fastavro.block_reader(BytesIO(data))]


def with_foreign_sync(data):
    """The same file without our checksum."""
    return data.replace(data[-16:], b"any sixteen byte")


def without_last_block(data):
    return data[: list(fastavro.block_reader(BytesIO(data)))[-1].offset]
