"""Files and manifests as JSON, for workers that hand them to a coordinator.

A `DataFile` has the REST spec's form (`ContentFile`), with bounds in hexadecimal as Java writes and reads them. The
REST spec has no form for a `ManifestFile`, so its keys are the manifest list's field names with hyphens.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from functools import partial
from typing import Any

from icemeta.errors import FormatError, InvalidArgument
from icemeta.manifests.avro_schemas import BOUND_MAPS, COUNT_MAPS, LIST_COUNTS
from icemeta.manifests.entries import DataFile, FileContent, ManifestContent, ManifestFile, PartitionSummary
from icemeta.manifests.partitions import instance, integer, text
from icemeta.spec import StructType, TableMetadata, value_from_json, value_to_json
from icemeta.spec.jsonio import Json

_Form = tuple[Callable[[Any], Any], Callable[[Any], Any]]
"""How a value becomes JSON, and how it comes back."""


def _to_json(value: Any, forms: Mapping[str, _Form]) -> Json:
    found = ((name, write, getattr(value, name)) for name, (write, _) in forms.items())
    return {name.replace("_", "-"): write(member) for name, write, member in found if member is not None}


def _from_json(kind: Any, obj: Any, forms: Mapping[str, _Form]) -> dict[str, Any]:
    if not isinstance(obj, Mapping):
        raise FormatError(f"The JSON of a {kind.__name__} is an object, not {type(obj).__name__}")
    required = {field.name for field in fields(kind) if field.default is MISSING} | {"content"}
    values = {}
    for name, (_, read) in forms.items():
        key = name.replace("_", "-")
        try:
            if obj.get(key) is not None:
                values[name] = read(obj[key])
            elif name in required:
                raise ValueError("it is missing")
        except (TypeError, ValueError, KeyError) as error:
            raise FormatError(f"Invalid '{key}' in the JSON of a {kind.__name__}: {error}") from error
    return values


def _enum(kind: Any) -> _Form:
    return lambda member: kind(member).name.lower().replace("_", "-"), lambda s: kind[text(s).upper().replace("-", "_")]


def _list(items: _Form) -> _Form:
    return lambda values: list(map(items[0], values)), lambda values: tuple(map(items[1], instance(list, values)))


def _map(values: _Form) -> _Form:
    (write_keys, read_keys), (write_values, read_values) = _list(_INT), _list(values)
    return (
        lambda mapping: {"keys": write_keys(mapping.keys()), "values": write_values(mapping.values())},
        lambda obj: dict(zip(read_keys(obj["keys"]), read_values(obj["values"]), strict=True)),
    )


_INT: _Form = (int, partial(integer, 32))
_LONG: _Form = (int, partial(integer, 64))
_TEXT: _Form = (str, text)
_BOOL: _Form = (bool, partial(instance, bool))
_BYTES: _Form = (lambda data: data.hex().upper(), bytes.fromhex)

_DATA_FILE: dict[str, _Form] = {
    "spec_id": _INT,
    "content": _enum(FileContent),
    "file_path": _TEXT,
    "file_format": (str.lower, lambda name: text(name).upper()),
    "file_size_in_bytes": _LONG,
    "record_count": _LONG,
    **dict.fromkeys(COUNT_MAPS, _map(_LONG)),
    **dict.fromkeys(BOUND_MAPS, _map(_BYTES)),
    "key_metadata": _BYTES,
    "split_offsets": _list(_LONG),
    "equality_ids": _list(_INT),
    "sort_order_id": _INT,
    "first_row_id": _LONG,
    "referenced_data_file": _TEXT,
    "content_offset": _LONG,
    "content_size_in_bytes": _LONG,
}
_SUMMARY = {"contains_null": _BOOL, "contains_nan": _BOOL, "lower_bound": _BYTES, "upper_bound": _BYTES}
_MANIFEST_FILE: dict[str, _Form] = {
    "manifest_path": _TEXT,
    "manifest_length": _LONG,
    "partition_spec_id": _INT,
    "content": _enum(ManifestContent),
    **dict.fromkeys(("sequence_number", "min_sequence_number", "added_snapshot_id", *LIST_COUNTS), _LONG),
    "partitions": _list(
        (partial(_to_json, forms=_SUMMARY), lambda obj: PartitionSummary(**_from_json(PartitionSummary, obj, _SUMMARY)))
    ),
    "key_metadata": _BYTES,
    "first_row_id": _LONG,
}


def data_file_to_json(file: DataFile, metadata: TableMetadata) -> Json:
    """The table's metadata gives the types of the partition values."""
    spec_id = file.spec_id_in(metadata)
    types = [field.type for field in metadata.partition_type(spec_id).fields]
    if len(types) != len(file.partition):
        raise InvalidArgument(
            f"{file.file_path!r}: its partition has {len(file.partition)} values, and spec {spec_id} has {len(types)}"
        )
    values = zip(types, file.partition, strict=True)
    partition = [None if value is None else value_to_json(kind, value) for kind, value in values]
    return {"spec-id": spec_id, **_to_json(file, _DATA_FILE), "partition": partition}


def data_file_from_json(obj: Mapping[str, Any], metadata: TableMetadata) -> DataFile:
    values = _from_json(DataFile, obj, _DATA_FILE)
    spec_id = values.get("spec_id")
    if spec_id is None or not metadata.has_spec(spec_id):
        raise FormatError(f"Invalid 'spec-id' in the JSON of {values['file_path']}: the table has no spec {spec_id}")
    try:
        partition = _partition_from_json(metadata.partition_type(spec_id), obj.get("partition", []))
    except (TypeError, ValueError) as error:
        raise FormatError(f"Invalid 'partition' in the JSON of {values['file_path']}: {error}") from error
    return DataFile(partition=partition, **values)


def _partition_from_json(partition_type: StructType, found: Any) -> tuple[Any, ...]:
    if isinstance(found, Mapping):  # as Java wrote it before 1.11
        found = [found.get(str(field.field_id)) for field in partition_type.fields]
    if len(instance(list, found)) != len(partition_type.fields):
        raise ValueError(f"it has {len(found)} values, and the spec has {len(partition_type.fields)} fields")
    pairs = zip(partition_type.fields, found, strict=True)
    return tuple(None if value is None else value_from_json(field.type, value) for field, value in pairs)


def manifest_file_to_json(manifest: ManifestFile) -> Json:
    return _to_json(manifest, _MANIFEST_FILE)


def manifest_file_from_json(obj: Mapping[str, Any]) -> ManifestFile:
    return ManifestFile(**_from_json(ManifestFile, obj, _MANIFEST_FILE))
