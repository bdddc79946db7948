"""A table's columns, their JSON, and finding them by name or id (spec: Schemas and Data Types)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from icemeta.errors import FormatError, InvalidArgument, LimitExceeded
from icemeta.spec.jsonio import MAX_TYPE_DEPTH, Fields, Json, dumps, shown, unknown_keys
from icemeta.spec.primitives import IcebergType, parse_type
from icemeta.spec.types import ListType, MapType, NestedField, StructType, children, descendants
from icemeta.spec.value_json import value_from_json

# Every field repeats its parents' names in its own, so without a limit a small schema could fill memory.
MAX_COLUMN_NAME_LENGTH = 8192

_AMBIGUOUS = -1 << 40


@dataclass(frozen=True)
class Schema:
    """Nested fields have dotted names: `point.x`, `tags.element`, `scores.key`, `scores.value`."""

    fields: tuple[NestedField, ...] = ()
    schema_id: int = 0
    identifier_field_ids: tuple[int, ...] = ()
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))
        object.__setattr__(self, "identifier_field_ids", tuple(self.identifier_field_ids))

    def __str__(self) -> str:
        return "\n".join(map(str, self.fields))

    def as_struct(self) -> StructType:
        return StructType(self.fields)

    def same_columns(self, other: "Schema") -> bool:
        """Equal but for the schema id."""
        if len(self.fields) != len(other.fields):  # tuples would first compare all the columns that both have
            return False
        return self.fields == other.fields and set(self.identifier_field_ids) == set(other.identifier_field_ids)

    @cached_property
    def by_id(self) -> Mapping[int, NestedField]:
        """Every field at any depth, each before its children."""
        found: dict[int, NestedField] = {}
        for child in descendants(self.as_struct()):
            if child.field_id in found:
                raise InvalidArgument(
                    f"the fields {shown(found[child.field_id].name)} and {shown(child.name)} "
                    f"both have the id {child.field_id}"
                )
            found[child.field_id] = child
        return found

    @cached_property
    def highest_field_id(self) -> int:
        return max(self.by_id, default=0)

    @cached_property
    def _parents(self) -> dict[int, NestedField]:
        return {child.field_id: parent for parent in self.by_id.values() for child in children(parent.type)}

    @cached_property
    def _names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        for field_id, child in self.by_id.items():
            parent = self._parents.get(field_id)
            name = names[field_id] = f"{names[parent.field_id]}.{child.name}" if parent else child.name
            if len(name) > MAX_COLUMN_NAME_LENGTH:
                raise LimitExceeded(f"the column name {shown(name)} is longer than {MAX_COLUMN_NAME_LENGTH} characters")
        return names

    @cached_property
    def _short_names(self) -> dict[int, str]:
        """Names without the `element` or `value` in front of a struct's fields, as SQL writes them."""
        names: dict[int, str] = {}
        skipped: set[int] = set()
        for field_id, child in self.by_id.items():
            parent = self._parents.get(field_id)
            if parent is None:
                names[field_id] = child.name
            elif isinstance(child.type, StructType) and not isinstance(parent.type, StructType) and child.name != "key":
                names[field_id] = names[parent.field_id]
                skipped.add(field_id)
            else:
                names[field_id] = f"{names[parent.field_id]}.{child.name}"
        return {field_id: name for field_id, name in names.items() if field_id not in skipped}

    def _index(self, *, fold: bool) -> dict[str, int]:
        full: dict[str, int] = {}
        short: dict[str, int] = {}
        for index, names in ((full, self._names), (short, self._short_names)):
            for field_id, name in names.items():
                key = name.lower() if fold else name
                index[key] = _AMBIGUOUS if key in index else field_id
        return short | full

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self._index(fold=False)

    @cached_property
    def _folded_ids(self) -> dict[str, int]:
        return self._index(fold=True)

    def find_field(self, name_or_id: str | int, case_sensitive: bool = True) -> NestedField | None:
        if not isinstance(name_or_id, str):
            return self.by_id.get(name_or_id)
        field_id = self._ids.get(name_or_id) if case_sensitive else self._folded_ids.get(name_or_id.lower())
        if field_id == _AMBIGUOUS:
            raise InvalidArgument(f"the name {shown(name_or_id)} fits more than one column")
        return None if field_id is None else self.by_id[field_id]

    def field(self, name_or_id: str | int, case_sensitive: bool = True) -> NestedField:
        """As `find_field`, but a missing column is an error."""
        if found := self.find_field(name_or_id, case_sensitive):
            return found
        from difflib import get_close_matches

        close = get_close_matches(str(name_or_id)[:200].lower(), self._folded_ids, n=1)
        hint = self._names.get(self._folded_ids[close[0]]) if close else None
        raise InvalidArgument(f"there is no column {shown(name_or_id)}" + (f": did you mean {hint!r}?" if hint else ""))

    def column_name(self, field_id: int) -> str | None:
        return self._names.get(field_id)

    def path_of(self, field_id: int) -> tuple[NestedField, ...]:
        """The fields from the top-level column down to this one. Empty if the schema lacks it."""
        path = []
        current = self.by_id.get(field_id)
        while current:
            path.append(current)
            current = self._parents.get(current.field_id)
        return tuple(reversed(path))

    def is_repeated(self, field_id: int) -> bool:
        """Whether the field lies inside a list or a map."""
        return any(not isinstance(parent.type, StructType) for parent in self.path_of(field_id)[:-1])

    @cached_property
    def json_bytes(self) -> bytes:
        return dumps(self.to_json(), "the schema")

    def to_json(self) -> Json:
        identifiers = {"identifier-field-ids": list(self.identifier_field_ids)} if self.identifier_field_ids else {}
        fields = [child.to_json() for child in self.fields]
        return {"type": "struct", "schema-id": self.schema_id, **identifiers, "fields": fields, **self.extra}

    @classmethod
    def from_json(cls, obj: Any, seen: dict[bytes, NestedField] | None = None) -> "Schema":
        """A table's schemas mostly repeat each other. Those that are given one `seen` parse each column once."""
        read = Fields(obj, "schema")
        if read.text("type") != "struct":
            raise read.wrong("type", "'struct'", read.text("type"))
        schema = cls(
            tuple(_column_from_json(child, seen) for child in read.array("fields")),
            read.optional("schema-id", read.int32) or 0,
            read.optional("identifier-field-ids", read.int32s) or (),
            extra=read.unknown(),
        )
        known = read.build(lambda: schema.by_id)
        for field_id in schema.identifier_field_ids:
            if field_id not in known:
                raise FormatError(f"schema: 'identifier-field-ids' names {field_id}, which is not one of its fields")
        return schema


def type_from_json(obj: Any) -> IcebergType:
    return _member_type(Fields({"type": obj}, "type"), "type", 1)


def _member_type(owner: Fields, key: str, depth: int) -> IcebergType:
    if depth > MAX_TYPE_DEPTH:
        raise LimitExceeded(f"{owner.what}: types are nested more than {MAX_TYPE_DEPTH} levels deep")
    if isinstance(obj := owner.value(key), str):
        return owner.build(parse_type, obj)
    read = Fields(owner.mapping(key), owner.what)
    match name := read.text("type"):
        case "struct":
            fields = tuple(_field_from_json(child, depth + 1) for child in read.array("fields"))
            return StructType(fields, extra=read.unknown())
        case "list":
            element = _member_type(read, "element", depth + 1)
            return ListType(read.int32("element-id"), element, read.flag("element-required"), extra=read.unknown())
        case "map":
            return MapType(
                read.int32("key-id"),
                _member_type(read, "key", depth + 1),
                read.int32("value-id"),
                _member_type(read, "value", depth + 1),
                read.flag("value-required"),
                extra=read.unknown(),
            )
    return read.build(parse_type, name)


def _column_from_json(obj: Any, seen: dict[bytes, NestedField] | None) -> NestedField:
    if seen is None:
        return _field_from_json(obj, 1)
    try:
        text = orjson.dumps(obj)
    except TypeError:  # nested too deeply, or no JSON at all, which parsing puts into words
        return _field_from_json(obj, 1)
    return seen.get(text) or seen.setdefault(text, _field_from_json(obj, 1))


def _field_from_json(obj: Any, depth: int) -> NestedField:
    read = Fields(obj, "schema field")
    name = read.text("name")
    read.what = f"schema field {name[:120]!r}"
    kind = _member_type(read, "type", depth)

    def default(key: str) -> Any:
        try:
            return value_from_json(kind, read.value(key))
        except FormatError as error:
            raise FormatError(f"{read.what}: '{key}': {error}") from None

    return NestedField(
        read.int32("id"),
        name,
        kind,
        read.flag("required"),
        read.optional("doc", read.text),
        read.optional("initial-default", default),
        read.optional("write-default", default),
        extra=read.unknown(),
    )
