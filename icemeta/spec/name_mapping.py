"""Field ids for data files that have none (spec: Column Projection, Name Mapping Serialization)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from icemeta.errors import FormatError, LimitExceeded
from icemeta.spec.jsonio import MAX_TYPE_DEPTH, Fields, Json, dumps, loads, shown, unknown_keys, without_nulls
from icemeta.spec.schema import Schema
from icemeta.spec.types import NestedField, children


@dataclass(frozen=True)
class MappedField:
    field_id: int | None
    names: tuple[str, ...]
    fields: tuple["MappedField", ...] = ()
    extra: Mapping[str, Any] = unknown_keys()

    @cached_property
    def _by_name(self) -> dict[str, "MappedField"]:
        return {name: child for child in self.fields for name in child.names}

    def find(self, *names: str) -> "MappedField | None":
        """The field below this one that has that name at each level."""
        current: MappedField | None = self
        for name in names:
            current = current._by_name.get(name) if current else None
        return current

    def to_json(self) -> Json:
        fields = [child.to_json() for child in self.fields] or None
        return without_nulls({"field-id": self.field_id, "names": list(self.names), "fields": fields}, self.extra)


@dataclass(frozen=True)
class NameMapping:
    fields: tuple[MappedField, ...] = ()

    @classmethod
    def from_schema(cls, schema: Schema) -> "NameMapping":
        return cls().updated(schema)

    @cached_property
    def _root(self) -> MappedField:
        return MappedField(None, (), self.fields)

    def find(self, *names: str) -> MappedField | None:
        """By the name at each level: `find("tags", "element")`. A dot in a name is only a character."""
        return self._root.find(*names)

    def updated(self, schema: Schema) -> "NameMapping":
        """With the schema's new fields and new names. Old names stay, unless another field has taken them."""
        return NameMapping(_updated(self.fields, schema.fields))

    def to_json(self) -> list[Json]:
        return [child.to_json() for child in self.fields]

    def to_text(self) -> str:
        """As the table property `schema.name-mapping.default` holds it."""
        return dumps(self.to_json(), "the name mapping").decode()

    @classmethod
    def from_json(cls, obj: Any) -> "NameMapping":
        """From the list of fields, or from its text."""
        fields = loads(obj, "the name mapping") if isinstance(obj, str) else obj
        if not isinstance(fields, list):
            raise FormatError(f"the name mapping must be a list, not {shown(fields)}")
        return cls(_level_from_json(fields, 1))


def _updated(mapped: tuple[MappedField, ...], fields: tuple[NestedField, ...]) -> tuple[MappedField, ...]:
    owners = {child.name: child.field_id for child in fields}
    unmapped = {child.field_id: child for child in fields}
    result = []
    for entry in mapped:
        names = tuple(name for name in entry.names if owners.get(name, entry.field_id) == entry.field_id)
        below = entry.fields
        if entry.field_id is not None and (child := unmapped.pop(entry.field_id, None)):
            names = tuple(dict.fromkeys((*names, child.name)))
            below = _updated(below, children(child.type))
        result.append(replace(entry, names=names, fields=below))
    result += [MappedField(f.field_id, (f.name,), _updated((), children(f.type))) for f in unmapped.values()]
    return tuple(result)


def _level_from_json(objs: list[Any], depth: int) -> tuple[MappedField, ...]:
    if objs and depth > MAX_TYPE_DEPTH:
        raise LimitExceeded(f"the name mapping is nested more than {MAX_TYPE_DEPTH} levels deep")
    level = []
    owners: dict[str, int | None] = {}
    for obj in objs:
        read = Fields(obj, "name mapping")
        field_id, names = read.optional("field-id", read.int32), read.optional("names", read.texts) or ()
        for name in names:
            if owners.setdefault(name, field_id) != field_id:
                raise FormatError(f"name mapping: {shown(name)} is in the 'names' of two fields")
        below = _level_from_json(read.optional("fields", read.array) or [], depth + 1)
        level.append(MappedField(field_id, names, below, extra=read.unknown()))
    return tuple(level)
