"""One entry to the bytes of its Avro record, with every value checked against the field's type."""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from icemeta.avro.container import Container
from icemeta.avro.records import encode_records
from icemeta.errors import InvalidArgument, Unsupported
from icemeta.manifests.avro_schemas import BOUND_MAPS, COUNT_MAPS, V1_BLOCK_SIZE
from icemeta.manifests.entries import EntryStatus, FileContent, ManifestEntry
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.partitions import (
    Convert,
    instance,
    integer,
    partition_encoder,
    text,
    unmatched_fields,
    untyped_positions,
)
from icemeta.manifests.reading import decode_entries
from icemeta.manifests.resolve import UNKNOWN_PREFIX, resolve, resolve_schema

FIRST_VERSION = {
    "equality_ids": 2,
    "referenced_data_file": 2,
    "first_row_id": 3,
    "content_offset": 3,
    "content_size_in_bytes": 3,
}
"""The optional fields of a data file that v1 lacks."""

_long = partial(integer, 64)


# A tuple names the branch of a union, which spares fastavro from validating each item a second time.
def _counts(mapping: Mapping[int, int]) -> tuple[str, list[dict[str, int]]]:
    pairs = zip(array("i", mapping.keys()), array("q", mapping.values()), strict=True)
    return "array", [{"key": key, "value": value} for key, value in pairs]


def _bounds(mapping: Mapping[int, bytes]) -> tuple[str, list[dict[str, Any]]]:
    if not all(issubclass(kind, bytes) for kind in set(map(type, mapping.values()))):
        raise TypeError("bounds are bytes, as icemeta.spec.to_bytes(type, value) gives them")
    pairs = zip(array("i", mapping.keys()), mapping.values(), strict=True)
    return "array", [{"key": key, "value": value} for key, value in pairs]


def _numbers(code: str, numbers: Iterable[int]) -> tuple[str, list[int]]:
    return "array", array(code, list(numbers)).tolist()


_REQUIRED: dict[str, Convert] = {
    "content": lambda content: FileContent(content).value,
    "file_path": text,
    "file_format": lambda name: text(name).upper(),
    "record_count": _long,
    "file_size_in_bytes": _long,
}
_OPTIONAL: dict[str, Convert] = {
    **dict.fromkeys(COUNT_MAPS, _counts),
    **dict.fromkeys(BOUND_MAPS, _bounds),
    **dict.fromkeys(("first_row_id", "content_offset", "content_size_in_bytes"), _long),
    "key_metadata": partial(instance, bytes),
    "split_offsets": partial(_numbers, "q"),
    "equality_ids": partial(_numbers, "i"),
    "sort_order_id": partial(integer, 32),
    "referenced_data_file": text,
}


class EntryEncoder:
    def __init__(self, layout: ManifestLayout) -> None:
        self.layout = layout
        self._schema_json = resolve_schema(layout.avro_schema_json, "manifest").schema_json
        self._partition = [
            (f"p{position}", f"partition field {field.name} ({field.type})", partition_encoder(field.type))
            for position, field in enumerate(layout.partition_type.fields)
        ]

    def encode(self, entry: ManifestEntry) -> bytes:
        """The record, or `InvalidArgument` naming the file and the field that the layout cannot hold."""
        file, version = entry.data_file, self.layout.format_version
        partition: dict[str, Any] = {}
        stored: dict[str, Any] = {"partition": partition, "block_size_in_bytes": V1_BLOCK_SIZE}
        record: dict[str, Any] = {"data_file": stored}
        name = "status"
        try:
            record[name] = EntryStatus(entry.status).value
            for name in ("snapshot_id", "sequence_number", "file_sequence_number"):
                value = getattr(entry, name)
                record[name] = None if value is None else _long(value)
                if version == 1 and value and name != "snapshot_id":
                    raise ValueError("format version 1 has no sequence numbers")
            for name, convert in _REQUIRED.items():
                stored[name] = convert(getattr(file, name))
                if version == 1 and name == "content" and stored[name]:
                    raise ValueError("format version 1 has no delete files")
            for name, convert in _OPTIONAL.items():
                value = getattr(file, name)
                stored[name] = None if value is None else convert(value)
                # Some writers put an empty list where they mean null.
                if version < FIRST_VERSION.get(name, 1) and value not in (None, (), []):
                    raise ValueError(f"it needs format version {FIRST_VERSION[name]}, and the table has {version}")
            name = "partition"
            if len(instance(tuple, file.partition)) != len(self._partition):
                raise ValueError(
                    f"it has {len(file.partition)} values, and partition spec {self.layout.spec.spec_id} "
                    f"has {len(self._partition)} fields"
                )
            for (key, name, convert), value in zip(self._partition, file.partition, strict=True):  # noqa: B007
                partition[key] = None if value is None else convert(value)
        except (TypeError, ValueError, OverflowError, AttributeError) as error:
            raise InvalidArgument(f"{file.file_path!r}: invalid {name}: {error}") from error
        return encode_records(self._schema_json, [record])


def conform(container: Container, layout: ManifestLayout, *, lossless: bool = True) -> bytes:
    """All records of any manifest in the layout's wire format: uncompressed, and with nothing inherited.

    Raises `Unsupported` if that would lose a value. One who only reads can turn `lossless` off, and does without
    the fields that we do not know.
    """
    resolved = resolve(container, "manifest")
    records = resolved.records(container)
    lost = [field.key for field in unmatched_fields(resolved.partition, layout)]
    entries = decode_entries(records, resolved, layout, container.name)
    if not lossless and (untyped := untyped_positions(layout)):
        entries = [_without_values(entry, untyped) for entry in entries]
    for record in records if lossless and (lost or resolved.has_unknown_fields) else ():
        if any((record["data_file"].get("partition") or {}).get(key) is not None for key in lost):
            raise Unsupported(f"{container.name} has partition values that spec {layout.spec.spec_id} has no field for")
        if name := _unknown_value(record):
            raise Unsupported(f"{container.name} has values in the field {name}, which icemeta would not carry over")
    try:
        return b"".join(map(EntryEncoder(layout).encode, entries))
    except (InvalidArgument, Unsupported) as error:
        fields = [layout.spec.fields[position] for position in untyped_positions(layout)]
        named = "".join(f" (partition field {field.name}, transform {field.transform})" for field in fields)
        raise Unsupported(f"{container.name} cannot be rewritten without loss: {error}{named}") from error


def _without_values(entry: ManifestEntry, positions: list[int]) -> ManifestEntry:
    values = tuple(None if position in positions else value for position, value in enumerate(entry.data_file.partition))
    return replace(entry, data_file=replace(entry.data_file, partition=values))


def _unknown_value(value: Any) -> str | None:
    """The name of a field that we do not know and that holds something."""
    if isinstance(value, dict):
        for name, child in value.items():
            if name.startswith(UNKNOWN_PREFIX) and child not in (None, []):
                return str(name.removeprefix(UNKNOWN_PREFIX))
        value = list(value.values())
    return next(filter(None, map(_unknown_value, value)), None) if isinstance(value, list) else None
