"""Manifests as other writers lay them out, made with fastavro from one of ours."""

import io
from dataclasses import replace

import fastavro
import orjson

from icemeta.avro.container import read_container
from icemeta.avro.records import read_records
from icemeta.manifests import ManifestSource


def file_fields(schema):
    return next(field for field in schema["fields"] if field["name"] == "data_file")["type"]["fields"]


def as_it_is(schema):
    pass


def without_later_fields(schema):
    file_fields(schema)[:] = [
        f for f in file_fields(schema) if f["name"] not in ("referenced_data_file", "content_offset")
    ]


def reordered(schema):
    file_fields(schema).reverse()
    schema["fields"].reverse()


def long_equality_ids(schema):
    for field in file_fields(schema):
        if field["name"] == "equality_ids":
            field["type"][1]["items"] = "long"


def unknown_null_field(schema):
    file_fields(schema).insert(3, {"name": "extra", "type": ["null", "string"], "default": None, "field-id": 9999})


def null_last(schema):
    for field in file_fields(schema):
        if isinstance(field["type"], list):
            field["type"].reverse()
            field.pop("default", None)


def without_field_ids(schema):
    for field in [*file_fields(schema), *schema["fields"]]:
        del field["field-id"]


SPLICED_LAYOUTS = [as_it_is, without_later_fields, reordered, long_equality_ids, unknown_null_field]
CONVERTED_LAYOUTS = [null_last, without_field_ids]


def _without_logical_types(schema):
    if isinstance(schema, dict):
        return {key: _without_logical_types(value) for key, value in schema.items() if key != "logicalType"}
    return [_without_logical_types(item) for item in schema] if isinstance(schema, list) else schema


def rewritten(source, change=as_it_is, *, codec="deflate", block_bytes=64000, edit=None):
    """The same entries under a changed Avro schema, keeping the header's other keys as such tools do."""
    opened = read_container(source.data, "original")
    schema = _without_logical_types(orjson.loads(opened.schema_json))
    change(schema)
    records = read_records(opened)
    for record in records if edit else ():
        edit(record)
    out = io.BytesIO()
    metadata = {key: value.decode() for key, value in opened.metadata.items()}
    fastavro.writer(out, schema, records, codec=codec, sync_interval=block_bytes, metadata=metadata)
    return ManifestSource(replace(source.listed, manifest_length=out.tell()), out.getvalue())
