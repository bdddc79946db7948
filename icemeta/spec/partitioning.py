"""Partition specs (spec: Partitioning)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus

from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec.jsonio import Fields, Json, shown, unknown_keys
from icemeta.spec.primitives import UnknownType
from icemeta.spec.schema import Schema
from icemeta.spec.terms import check_source, parse_term, term_from_json, term_to_json
from icemeta.spec.transforms import (
    BucketTransform,
    IdentityTransform,
    TimeTransform,
    Transform,
    TruncateTransform,
    UnknownTransform,
    VoidTransform,
)
from icemeta.spec.types import NestedField, StructType

FIRST_PARTITION_FIELD_ID = 1000


@dataclass(frozen=True, slots=True)
class PartitionField:
    """`source_ids` is empty unless the transform takes several columns, and `source_id` is then the first."""

    source_id: int
    field_id: int
    name: str
    transform: Transform
    source_ids: tuple[int, ...] = field(default=(), kw_only=True)
    extra: Mapping[str, Any] = unknown_keys()

    @property
    def is_void(self) -> bool:
        return isinstance(self.transform, VoidTransform)

    @property
    def term(self) -> tuple[int, tuple[int, ...], Transform]:
        """What decides the field's values."""
        return self.source_id, self.source_ids, self.transform

    def to_json(self) -> Json:
        return {"name": self.name, **term_to_json(*self.term), "field-id": self.field_id, **self.extra}

    @classmethod
    def from_json(cls, obj: Any, position: int = 0) -> "PartitionField":
        """Early v1 tables have no field ids: there they follow from the position."""
        read = Fields(obj, "partition field")
        name = read.text("name")
        read.what = f"partition field {shown(name)}"
        source_id, source_ids, transform = term_from_json(read)
        field_id = read.int32("field-id") if read.has("field-id") else FIRST_PARTITION_FIELD_ID + position
        return cls(source_id, field_id, name, transform, source_ids=source_ids, extra=read.unknown())


def partition_name(column: str, transform: Transform, *, evolving: bool) -> str:
    """The name that Java gives a field. Once a spec evolves, two widths of one column must not share a name."""
    match transform:
        case IdentityTransform():
            return column
        case BucketTransform(count):
            return f"{column}_bucket_{count}" if evolving else f"{column}_bucket"
        case TruncateTransform(width):
            return f"{column}_trunc_{width}" if evolving else f"{column}_trunc"
        case VoidTransform():
            return f"{column}_null"
    return f"{column}_{transform}"


def _escaped(text: str) -> str:
    """Form encoding as Java's URLEncoder does it."""
    return quote_plus(text, safe="*").replace("~", "%7E")


@dataclass(frozen=True, slots=True)
class PartitionSpec:
    fields: tuple[PartitionField, ...] = ()
    spec_id: int = 0
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))

    @classmethod
    def of(cls, schema: Schema, *terms: str) -> "PartitionSpec":
        """A first spec, from terms such as `"day(ts)"`, `"bucket(16, id)"` and `"region"`."""
        fields: list[PartitionField] = []
        for field_id, text in enumerate(terms, FIRST_PARTITION_FIELD_ID):
            source, transform = parse_term(schema, text)
            column = schema.column_name(source.field_id) or source.name
            name = partition_name(column, transform, evolving=False)
            if any(earlier.name == name for earlier in fields):
                name = partition_name(column, transform, evolving=True)
            fields.append(PartitionField(source.field_id, field_id, name, transform))
        check_no_redundancy(fields)
        spec = cls(tuple(fields))
        spec.check(schema)
        return spec

    def __str__(self) -> str:
        return "[" + ", ".join(f"{f.name}: {f.transform}({f.source_id})" for f in self.fields) + "]"

    @property
    def is_unpartitioned(self) -> bool:
        return all(child.is_void for child in self.fields)

    @property
    def has_unknown_transform(self) -> bool:
        """If so, no data may be committed under this spec."""
        return any(isinstance(child.transform, UnknownTransform) for child in self.fields)

    @property
    def last_field_id(self) -> int:
        return max((child.field_id for child in self.fields), default=FIRST_PARTITION_FIELD_ID - 1)

    def same_fields(self, other: "PartitionSpec") -> bool:
        """The spec's equivalence, which leaves out all ids."""
        return [(f.term, f.name) for f in self.fields] == [(f.term, f.name) for f in other.fields]

    def check(self, schema: Schema) -> None:
        """Raise InvalidArgument unless data of that schema can be partitioned this way."""
        for child in self.fields:
            check_source(schema, child.source_id, child.transform, f"the partition field {shown(child.name)}")
        self.check_names(schema)

    def check_names(self, schema: Schema) -> None:
        """Java cannot load a table in which any spec, however old, fails this."""
        for child in self.fields:
            namesake = schema.find_field(child.name)
            if namesake and namesake.field_id != child.source_id and child.source_id in schema.by_id:
                raise InvalidArgument(f"the partition field {shown(child.name)} has the name of another column")

    def partition_type(self, schema: Schema) -> StructType:
        """The type of a partition tuple. For a spec whose sources may be dropped, ask the table metadata instead."""
        return self.partition_type_by(schema.find_field)

    def partition_type_by(self, find_field: Callable[[int], NestedField | None]) -> StructType:
        fields = []
        for child in self.fields:
            source = find_field(child.source_id)
            result = child.transform.result_type(source.type if source else UnknownType())
            fields.append(NestedField(child.field_id, child.name, result))
        return StructType(tuple(fields))

    def partition_path(self, schema: Schema, values: Sequence[Any]) -> str:
        """The folders of a partition, such as `ts_day=2024-03-09/region=eu`."""
        if len(values) != len(self.fields):
            raise InvalidArgument(f"spec {self.spec_id} has {len(self.fields)} fields, not {len(values)}")
        parts = []
        for child, value in zip(self.fields, values, strict=True):
            source = schema.find_field(child.source_id)
            text = child.transform.to_human(source.type if source else UnknownType(), value)
            parts.append(f"{_escaped(child.name)}={_escaped(text)}")
        return "/".join(parts)

    def to_json(self) -> Json:
        return {"spec-id": self.spec_id, "fields": [child.to_json() for child in self.fields], **self.extra}

    @classmethod
    def from_json(cls, obj: Any) -> "PartitionSpec":
        read = Fields(obj, "partition spec")
        fields = tuple(PartitionField.from_json(child, at) for at, child in enumerate(read.array("fields")))
        for key, values in (("field-id", [f.field_id for f in fields]), ("name", [f.name for f in fields])):
            if len(set(values)) < len(values):
                raise FormatError(f"partition spec: two fields have the same '{key}', among {shown(values)}")
        return cls(fields, read.optional("spec-id", read.int32) or 0, extra=read.unknown())


def check_no_redundancy(fields: Sequence[PartitionField]) -> None:
    """Refuse a repeated field, and two time transforms of one column: the finer one already says everything."""
    seen: dict[object, PartitionField] = {}
    for child in fields:
        key = (child.source_id, "time") if isinstance(child.transform, TimeTransform) else child.term
        if key in seen and not child.is_void:
            raise InvalidArgument(
                f"the partition field {shown(child.name)} is redundant beside {shown(seen[key].name)}"
            )
        seen[key] = child
