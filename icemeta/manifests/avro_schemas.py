"""The Avro schemas of manifests and manifest lists, for each format version (spec: Appendix A, Avro).

Fields stand in the order that Java writes them, so that its records and ours are the same bytes.
"""

import re
from functools import lru_cache
from typing import Any

import orjson

from icemeta.errors import Unsupported
from icemeta.spec import DecimalType, FixedType, IcebergType, StructType

AvroType = Any
AvroField = dict[str, Any]

COUNT_MAPS = ("column_sizes", "value_counts", "null_value_counts", "nan_value_counts")
BOUND_MAPS = ("lower_bounds", "upper_bounds")
LIST_COUNTS = (
    *("added_files_count", "existing_files_count", "deleted_files_count"),
    *("added_rows_count", "existing_rows_count", "deleted_rows_count"),
)
V1_BLOCK_SIZE = 64 << 20

_PRIMITIVES: dict[str, AvroType] = {
    **{name: name for name in ("boolean", "int", "long", "float", "double", "string")},
    "binary": "bytes",
    "unknown": "null",
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": False},
    "timestamptz": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": True},
    "timestamp_ns": {"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": False},
    "timestamptz_ns": {"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": True},
    "uuid": {"type": "fixed", "name": "uuid_fixed", "size": 16, "logicalType": "uuid"},
}


def avro_name(name: str) -> str:
    """The name, with what Avro forbids escaped: `a.b` becomes `a_x2Eb`, and `9col` becomes `_9col`."""
    escaped = re.sub(r"[^A-Za-z0-9_]", lambda match: f"_x{ord(match[0]):X}", name)
    return f"_{escaped}" if not escaped or escaped[0].isdigit() else escaped


def avro_type(kind: IcebergType) -> AvroType:
    if isinstance(kind, DecimalType):
        return {
            "type": "fixed",
            "name": f"decimal_{kind.precision}_{kind.scale}",
            "size": kind.byte_width,
            "logicalType": "decimal",
            "precision": kind.precision,
            "scale": kind.scale,
        }
    if isinstance(kind, FixedType):
        return {"type": "fixed", "name": f"fixed_{kind.length}", "size": kind.length}
    if str(kind) not in _PRIMITIVES:
        raise Unsupported(f"A partition field cannot have the type {kind}")
    return _PRIMITIVES[str(kind)]


def _required(field_id: int, name: str, kind: AvroType) -> AvroField:
    return {"name": name, "type": kind, "field-id": field_id}


def _optional(field_id: int, name: str, kind: AvroType) -> AvroField:
    return {"name": name, "type": kind if kind == "null" else ["null", kind], "default": None, "field-id": field_id}


def _record(name: str, fields: list[AvroField]) -> AvroType:
    return {"type": "record", "name": name, "fields": fields}


def _array(element_id: int, items: AvroType) -> AvroType:
    return {"type": "array", "items": items, "element-id": element_id}


def _map(key_id: int, value_id: int, values: str) -> AvroType:
    pair = _record(f"k{key_id}_v{value_id}", [_required(key_id, "key", "int"), _required(value_id, "value", values)])
    return {"type": "array", "items": pair, "logicalType": "map"}


def _partition(partition_type: StructType) -> AvroType:
    fields: dict[str, AvroField] = {}
    defined = set()
    for field in partition_type.fields:
        kind = avro_type(field.type)
        if isinstance(kind, dict) and "name" in kind:
            # Avro lets a schema define a name only once, and PyIceberg cannot follow a reference to one.
            if kind["name"] in defined:
                kind = {**kind, "name": f"{kind['name']}_field_{field.field_id}"}
            defined.add(kind["name"])
        name = avro_name(field.name)
        while name in fields:
            name += "_"
        fields[name] = _optional(field.field_id, name, kind)
        if name != field.name:
            fields[name]["iceberg-field-name"] = field.name
    return _record("r102", list(fields.values()))


def entry_schema(format_version: int, partition_type: StructType) -> AvroType:
    def since(version: int, *fields: AvroField) -> tuple[AvroField, ...]:
        return fields if format_version >= version else ()

    data_file = [
        *since(2, _required(134, "content", "int")),
        _required(100, "file_path", "string"),
        _required(101, "file_format", "string"),
        _required(102, "partition", _partition(partition_type)),
        _required(103, "record_count", "long"),
        _required(104, "file_size_in_bytes", "long"),
        *([_required(105, "block_size_in_bytes", "long")] if format_version == 1 else []),
        _optional(108, "column_sizes", _map(117, 118, "long")),
        _optional(109, "value_counts", _map(119, 120, "long")),
        _optional(110, "null_value_counts", _map(121, 122, "long")),
        _optional(137, "nan_value_counts", _map(138, 139, "long")),
        _optional(125, "lower_bounds", _map(126, 127, "bytes")),
        _optional(128, "upper_bounds", _map(129, 130, "bytes")),
        _optional(131, "key_metadata", "bytes"),
        _optional(132, "split_offsets", _array(133, "long")),
        *since(2, _optional(135, "equality_ids", _array(136, "int"))),
        _optional(140, "sort_order_id", "int"),
        *since(3, _optional(142, "first_row_id", "long")),
        *since(2, _optional(143, "referenced_data_file", "string")),
        *since(3, _optional(144, "content_offset", "long"), _optional(145, "content_size_in_bytes", "long")),
    ]
    entry = [
        _required(0, "status", "int"),
        # Nullable in v1 too, as Java has it: a worker writes its manifest before the snapshot id is known.
        _optional(1, "snapshot_id", "long"),
        *since(2, _optional(3, "sequence_number", "long"), _optional(4, "file_sequence_number", "long")),
        _required(2, "data_file", _record("r2", data_file)),
    ]
    return _record("manifest_entry", entry)


def list_schema(format_version: int) -> AvroType:
    count = _optional if format_version == 1 else _required
    files = [count(504 + index, name, "int") for index, name in enumerate(LIST_COUNTS[:3])]
    rows = [count(512 + index, name, "long") for index, name in enumerate(LIST_COUNTS[3:])]
    summary = [
        _required(509, "contains_null", "boolean"),
        _optional(518, "contains_nan", "boolean"),
        _optional(510, "lower_bound", "bytes"),
        _optional(511, "upper_bound", "bytes"),
    ]
    partitions = _optional(507, "partitions", _array(508, _record("r508", summary)))
    snapshot_id = _required(503, "added_snapshot_id", "long")
    fields = [
        _required(500, "manifest_path", "string"),
        _required(501, "manifest_length", "long"),
        _required(502, "partition_spec_id", "int"),
    ]
    if format_version == 1:
        fields += [snapshot_id, *files, partitions, *rows]
    else:
        fields += [
            _required(517, "content", "int"),
            _required(515, "sequence_number", "long"),
            _required(516, "min_sequence_number", "long"),
            *(snapshot_id, *files, *rows, partitions),
        ]
    fields.append(_optional(519, "key_metadata", "bytes"))
    if format_version >= 3:
        fields.append(_optional(520, "first_row_id", "long"))
    return _record("manifest_file", fields)


@lru_cache(maxsize=256)
def entry_schema_json(format_version: int, partition_type: StructType) -> bytes:
    return orjson.dumps(entry_schema(format_version, partition_type))


@lru_cache(maxsize=4)
def list_schema_json(format_version: int) -> bytes:
    return orjson.dumps(list_schema(format_version))
