"""Matching another writer's Avro schema to the spec's fields.

Fields are matched by id, or by the spec's name where they have none. The writer's schema is then given our names and
keeps its types, so that decoding yields records keyed as we expect at no cost per record.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import orjson

from icemeta.avro.container import Container
from icemeta.avro.records import read_records
from icemeta.avro.schema import Node, field_id_of, parse_schema
from icemeta.errors import FormatError
from icemeta.manifests.avro_schemas import AvroField, AvroType, entry_schema, list_schema
from icemeta.spec import StructType

FileKind = Literal["manifest", "manifest list"]

UNKNOWN_PREFIX = "unknown_"
_OLD_NAMES = {f"{status}_data_files_count": f"{status}_files_count" for status in ("added", "existing", "deleted")}
_FAMILIES = {"int": "long", "fixed": "bytes"}
_ESSENTIAL = {
    *("manifest_path", "manifest_length", "partition_spec_id", "contains_null"),
    *("status", "data_file", "file_path", "file_format", "record_count", "file_size_in_bytes", "key", "value"),
}
# Spec, Data File Fields: "Deprecated. Do not write."
RETIRED = {105: "block_size_in_bytes", 106: "file_ordinal", 107: "sort_columns", 111: "distinct_counts"}


@dataclass(frozen=True, slots=True)
class StoredPartitionField:
    """A field of the partition struct as the file declares it. Records hold its value under `key`."""

    key: str
    field_id: int | None
    name: str
    avro_type: str
    logical_type: str | None


@dataclass(frozen=True, slots=True)
class Resolved:
    """`wire_format` is equal for two schemas only if their records are the same bytes with the same meaning."""

    schema_json: bytes
    wire_format: tuple[Any, ...]
    partition: tuple[StoredPartitionField, ...]
    has_unknown_fields: bool

    def records(self, container: Container) -> list[dict[str, Any]]:
        return read_records(replace(container, schema_json=self.schema_json))


def resolve(container: Container, kind: FileKind) -> Resolved:
    parse_schema(container.schema_json, container.name)  # refuses what is not Avro, or is past the limits
    try:
        return resolve_schema(container.schema_json, kind)
    except FormatError as error:
        raise FormatError(f"{container.name} is not a valid {kind}: {error}") from error


@lru_cache(maxsize=256)
def resolve_schema(schema_json: bytes, kind: FileKind) -> Resolved:
    expected = entry_schema(3, StructType(())) if kind == "manifest" else list_schema(3)
    schema = orjson.loads(schema_json)
    renamer = _Renamer(schema)
    renamer.match(schema, expected, "the top record")
    renamed = orjson.dumps(schema)
    return Resolved(renamed, _wire_format(parse_schema(renamed)), renamer.partition, renamer.has_unknown_fields)


class _Renamer:
    def __init__(self, schema: AvroType) -> None:
        self.partition: tuple[StoredPartitionField, ...] = ()
        self.has_unknown_fields = False
        self._named: dict[str, AvroType] = {}
        self._collect(schema)

    def _collect(self, kind: AvroType) -> None:
        if isinstance(kind, dict):
            if kind["type"] in ("record", "fixed", "enum"):
                self._named[kind["name"].rpartition(".")[2]] = kind
            fields = kind["fields"] if kind["type"] == "record" else ()
            items = kind["items"] if kind["type"] == "array" else None
            kind = [kind["type"], items, *(field["type"] for field in fields)]
        if isinstance(kind, list):
            for child in kind:
                self._collect(child)

    def _definition(self, kind: AvroType, where: str) -> dict[str, Any]:
        """The type behind a union with null, a wrapper or a name."""
        if isinstance(kind, list):
            branches = [found for branch in kind if (found := self._definition(branch, where))["type"] != "null"]
            if len(branches) > 1:
                raise FormatError(f"{where} is a union of several types")
            return branches[0] if branches else {"type": "null"}
        if isinstance(kind, str):
            return dict(self._named.get(kind.rpartition(".")[2], {"type": kind}))
        return dict(kind) if isinstance(kind["type"], str) else self._definition(kind["type"], where)

    def match(self, theirs: AvroType, ours: AvroType, where: str) -> None:
        found, wanted = self._definition(theirs, where), self._definition(ours, where)
        if found["type"] == "null" and isinstance(ours, list):
            return
        if _FAMILIES.get(found["type"], found["type"]) != _FAMILIES.get(wanted["type"], wanted["type"]):
            raise FormatError(f"{where} is declared as {found['type']}, not {wanted['type']}")
        if wanted["type"] == "array":
            self.match(found["items"], wanted["items"], f"an item of {where}")
        elif wanted.get("name") == "r102":
            self.partition = tuple(self._partition_field(*numbered) for numbered in enumerate(found["fields"]))
        elif wanted["type"] == "record":
            self._match_fields(found["fields"], wanted["fields"], where)

    def _match_fields(self, theirs: list[AvroField], ours: list[AvroField], where: str) -> None:
        by_id = {field["field-id"]: field for field in ours}
        by_name = {field["name"]: field for field in ours}
        for field in theirs:
            field_id, name = field_id_of(field), str(field["name"])
            wanted = by_name.get(_OLD_NAMES.get(name, name)) if field_id is None else by_id.get(field_id)
            if wanted is not None:
                field["name"] = wanted["name"]
                self.match(field["type"], wanted["type"], wanted["name"])
            elif field_id in RETIRED or (field_id is None and name in RETIRED.values()):
                field["name"] = RETIRED.get(field_id or 0, name)
            else:
                field["name"] = UNKNOWN_PREFIX + name
                self.has_unknown_fields = True
        names = [field["name"] for field in theirs]
        if len(set(names)) < len(names):
            raise FormatError(f"{where} declares a field twice")
        for name in by_name:
            if name in _ESSENTIAL and name not in names:
                raise FormatError(f"{where} lacks the field {name} (id {by_name[name]['field-id']})")

    def _partition_field(self, position: int, field: AvroField) -> StoredPartitionField:
        name = str(field.get("iceberg-field-name", field["name"]))
        kind = self._definition(field["type"], f"partition field {name}")
        field["name"] = f"p{position}"
        return StoredPartitionField(field["name"], field_id_of(field), name, kind["type"], kind.get("logicalType"))


def _wire_format(node: Node) -> tuple[Any, ...]:
    return node.kind, node.size, *(name for name, _ in node.fields), *map(_wire_format, node.children)
