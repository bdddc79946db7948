"""Fields, and the types that are made of them (spec: Nested Types)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from icemeta.spec.jsonio import Json, unknown_keys, without_nulls
from icemeta.spec.primitives import IcebergType, PrimitiveType


@dataclass(frozen=True, slots=True)
class NestedField:
    """A column, or a field of a struct. Defaults are values in internal form."""

    field_id: int
    name: str
    type: IcebergType
    required: bool = False
    doc: str | None = None
    initial_default: Any = field(default=None, hash=False)
    write_default: Any = field(default=None, hash=False)
    extra: Mapping[str, Any] = unknown_keys()

    def __str__(self) -> str:
        return f"{self.field_id}: {self.name}: {'required' if self.required else 'optional'} {self.type}"

    def to_json(self) -> Json:
        obj = {
            "id": self.field_id,
            "name": self.name,
            "required": self.required,
            "type": self.type.to_json(),
            "doc": self.doc,
        }
        if self.initial_default is not None or self.write_default is not None:
            from icemeta.spec.value_json import value_to_json  # values are defined by types, and defaults are values

            obj["initial-default"] = value_to_json(self.type, self.initial_default)
            obj["write-default"] = value_to_json(self.type, self.write_default)
        return without_nulls(obj, self.extra)


@dataclass(frozen=True)
class StructType(IcebergType):
    fields: tuple[NestedField, ...] = ()
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))

    def __str__(self) -> str:
        return f"struct<{', '.join(map(str, self.fields))}>"

    def to_json(self) -> Json:
        return {"type": "struct", "fields": [child.to_json() for child in self.fields], **self.extra}


@dataclass(frozen=True)
class ListType(IcebergType):
    element_id: int
    element: IcebergType
    element_required: bool = False
    extra: Mapping[str, Any] = unknown_keys()

    @cached_property
    def fields(self) -> tuple[NestedField]:
        return (NestedField(self.element_id, "element", self.element, self.element_required),)

    def __str__(self) -> str:
        return f"list<{self.element}>"

    def to_json(self) -> Json:
        return {
            "type": "list",
            "element-id": self.element_id,
            "element": self.element.to_json(),
            "element-required": self.element_required,
            **self.extra,
        }


@dataclass(frozen=True)
class MapType(IcebergType):
    key_id: int
    key: IcebergType
    value_id: int
    value: IcebergType
    value_required: bool = False
    extra: Mapping[str, Any] = unknown_keys()

    @cached_property
    def fields(self) -> tuple[NestedField, NestedField]:
        return (
            NestedField(self.key_id, "key", self.key, True),
            NestedField(self.value_id, "value", self.value, self.value_required),
        )

    def __str__(self) -> str:
        return f"map<{self.key}, {self.value}>"

    def to_json(self) -> Json:
        return {
            "type": "map",
            "key-id": self.key_id,
            "key": self.key.to_json(),
            "value-id": self.value_id,
            "value": self.value.to_json(),
            "value-required": self.value_required,
            **self.extra,
        }


NestedType = StructType | ListType | MapType


def children(kind: IcebergType) -> tuple[NestedField, ...]:
    """A struct's fields, a list's element, or a map's key and value. Other types have none."""
    return kind.fields if isinstance(kind, NestedType) else ()


def with_children(kind: IcebergType, fields: tuple[NestedField, ...]) -> IcebergType:
    """The inverse of `children`."""
    match kind:
        case StructType():
            return replace(kind, fields=fields)
        case ListType():
            (element,) = fields
            return ListType(element.field_id, element.type, element.required, extra=kind.extra)
        case MapType():
            key, value = fields
            return MapType(key.field_id, key.type, value.field_id, value.type, value.required, extra=kind.extra)
    return kind


def descendants(kind: IcebergType) -> Iterator[NestedField]:
    """Every field below a type, each before its own children."""
    pending = list(reversed(children(kind)))
    while pending:
        yield (current := pending.pop())
        if not isinstance(current.type, PrimitiveType):
            pending.extend(reversed(children(current.type)))


def renumber(kind: IcebergType, new_id: Callable[[NestedField], int]) -> IcebergType:
    """Give every field a new id, in Java's order: a struct's own fields first, then their children."""
    fields = children(kind)
    ids = [new_id(child) for child in fields]
    renumbered = []
    for child, field_id in zip(fields, ids, strict=True):
        new_type = renumber(child.type, new_id)
        renumbered.append(
            replace(
                child,
                field_id=field_id,
                type=new_type,
                initial_default=_rekeyed(child.initial_default, child.type, new_type),
                write_default=_rekeyed(child.write_default, child.type, new_type),
            )
        )
    return with_children(kind, tuple(renumbered))


def _rekeyed(value: Any, old: IcebergType, new: IcebergType) -> Any:
    """A struct value is keyed by field id, so a default that holds one follows its fields' new ids."""
    if value is None:
        return None
    match old, new:
        case StructType() as before, StructType() as after:
            pairs = zip(before.fields, after.fields, strict=True)
            return {b.field_id: _rekeyed(value[a.field_id], a.type, b.type) for a, b in pairs if a.field_id in value}
        case ListType() as before, ListType() as after:
            return [_rekeyed(item, before.element, after.element) for item in value]
        case MapType() as before, MapType() as after:
            return {key: _rekeyed(item, before.value, after.value) for key, item in value.items()}
    return value
