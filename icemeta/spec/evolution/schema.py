"""Changing a table's columns (spec: Schema Evolution)."""

from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from icemeta.errors import InvalidArgument
from icemeta.spec import properties as props
from icemeta.spec.evolution.builder import Builder
from icemeta.spec.evolution.columns import Column
from icemeta.spec.jsonio import shown
from icemeta.spec.layout import schema_updates
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.primitives import IcebergType, can_promote, parse_type
from icemeta.spec.schema import Schema
from icemeta.spec.types import ListType, MapType, NestedField, NestedType, StructType, children, renumber
from icemeta.spec.updates import RemoveProperties, SetProperties, Update
from icemeta.spec.values import to_internal, to_python

if TYPE_CHECKING:
    import pyarrow as pa

Path = str | tuple[str, ...]


class SchemaUpdate(Builder):
    """A path is a dotted name, or a tuple with the name at each level. A column answers to its old and new names.

    `allow_incompatible_changes` permits required columns that existing rows may have no value for.
    """

    def __init__(
        self, metadata: TableMetadata, *, allow_incompatible_changes: bool = False, case_sensitive: bool = True
    ) -> None:
        super().__init__(metadata, case_sensitive=case_sensitive)
        self._allow_incompatible = allow_incompatible_changes
        self._old = metadata.schema()
        self._root = Column(NestedField(-1, "", self._old.as_struct()), None, is_new=False)
        self._stored = {column.field.field_id: column for column in self._root.subtree()}
        self._identifiers = self._old.identifier_field_ids
        self._ids = count(max(metadata.last_column_id, self._old.highest_field_id) + 1)

    def add_column(
        self,
        path: Path,
        field_type: IcebergType | str,
        doc: str | None = None,
        required: bool = False,
        default_value: Any = None,
    ) -> Self:
        """Add a column at the end of its struct. Existing rows read `default_value`, and writers fill it in."""
        *above, name = path.rsplit(".", 1) if isinstance(path, str) else path
        parent = self._find(above[0] if isinstance(path, str) else tuple(above)) if above else self._root
        if isinstance(parent.field.type, ListType | MapType):
            parent = parent.children[-1]
        kind = parse_type(field_type) if isinstance(field_type, str) else field_type
        default = to_internal(kind, default_value)
        if required and default is None and not (self._allow_incompatible or parent.is_new):
            raise InvalidArgument(
                f"the required column {shown(name)} needs a default for existing rows, or allow_incompatible_changes"
            )
        self._add(parent, NestedField(0, name, kind, required, doc, default, default))
        return self

    def delete_column(self, path: Path) -> Self:
        column = self._find_field(path, "dropped")
        if any(below.is_changed or below.is_new for below in column.subtree()):
            raise InvalidArgument(
                f"the column {shown(column.name)} cannot be dropped by an update that also changes it"
            )
        column.drop()
        return self

    def rename_column(self, path_from: Path, new_name: str) -> Self:
        column = self._find_field(path_from, "renamed")
        self._change(column, name=new_name)
        return self

    def update_column(
        self,
        path: Path,
        field_type: IcebergType | str | None = None,
        required: bool | None = None,
        doc: str | None = None,
    ) -> Self:
        """Widen a column, make it optional or required, or set its comment. None leaves a thing as it is."""
        column = self._find(path) if doc is None else self._find_field(path, "given a comment")
        if field_type is not None:
            self._promote(column, parse_type(field_type) if isinstance(field_type, str) else field_type)
        if required and not column.field.required:
            filled = column.is_new and column.field.initial_default is not None
            if not (self._allow_incompatible or filled):
                raise InvalidArgument(
                    f"{shown(column.name)} may hold nulls: making it required needs allow_incompatible_changes"
                )
        if required is not None:
            self._change(column, required=required)
        if doc is not None:
            self._change(column, doc=doc or None)
        return self

    def make_column_optional(self, path: Path) -> Self:
        return self.update_column(path, required=False)

    def set_default_value(self, path: Path, default_value: Any) -> Self:
        """Set what writers fill in from now on. What existing rows read never changes."""
        column = self._find_field(path, "given a default")
        self._change(column, write_default=to_internal(column.field.type, default_value))
        return self

    def set_identifier_fields(self, *fields: Path) -> Self:
        self._identifiers = tuple(dict.fromkeys(self._find(path).field.field_id for path in fields))
        return self

    def move_first(self, path: Path) -> Self:
        return self._move(path, None, 0)

    def move_before(self, path: Path, before_path: Path) -> Self:
        return self._move(path, before_path, 0)

    def move_after(self, path: Path, after_name: Path) -> Self:
        return self._move(path, after_name, 1)

    def union_by_name(self, new_schema: "Schema | pa.Schema") -> Self:
        """Make room for data of that schema: add its columns as optional, widen types, allow nulls. Never drops."""
        if not isinstance(new_schema, Schema):
            from icemeta.spec.arrow import schema_from_arrow

            new_schema = schema_from_arrow(new_schema, format_version=self._base.format_version)
        self._union_fields(self._root, new_schema.fields)
        return self

    def schema(self) -> Schema:
        """The schema as it would be. Its id is settled when it is committed."""
        return replace(self._old, fields=children(self._root.build().type), identifier_field_ids=self._identifiers)

    def _updates(self) -> list[Update]:
        schema = self.schema()
        users = [(field_id, "it is an identifier field") for field_id in self._identifiers]
        users += [
            (f.source_id, f"the partition field {f.name!r} uses it") for f in self._base.spec().fields if not f.is_void
        ]
        users += [(f.source_id, "the sort order uses it") for f in self._base.sort_order().fields]
        for field_id, why in users:
            if field_id in self._old.by_id and field_id not in schema.by_id:
                raise InvalidArgument(f"the column {shown(self._old.column_name(field_id))} cannot be dropped: {why}")
        updates = schema_updates(self._base, schema)
        return updates + _property_updates(self._base, schema) if updates else []

    def _find(self, path: Path) -> Column:
        if not isinstance(path, str):
            column = self._root
            for depth, name in enumerate(path, 1):
                if not (found := self._child(column, name)):
                    raise InvalidArgument(f"there is no column {shown(path[:depth])}")
                column = found
            if column is self._root:
                raise InvalidArgument("a column's path cannot be empty")
            return column
        old = self._old.find_field(path, self._case_sensitive)
        if old and not self._stored[old.field_id].is_dropped:
            return self._stored[old.field_id]
        field_id = self.schema().field(path, self._case_sensitive).field_id
        return next(column for column in self._root.subtree() if column.field.field_id == field_id)

    def _child(self, parent: Column, name: str) -> Column | None:
        def key(text: str) -> str:
            return text if self._case_sensitive else text.lower()

        matches = [child for child in parent.children if key(child.field.name) == key(name)]
        if len(matches) > 1:
            raise InvalidArgument(f"the name {shown(name)} fits more than one column")
        if not matches and isinstance(parent.field.type, ListType | MapType):
            return self._child(parent.children[-1], name)
        return matches[0] if matches else None

    def _find_field(self, path: Path, action: str) -> Column:
        """A field of a struct, as opposed to a list's element or a map's key or value."""
        column = self._find(path)
        if not (column.parent and column.parent.is_struct) or column.is_in_map_key:
            raise InvalidArgument(f"{shown(column.name)} cannot be {action}: it is a fixed part of its list or map")
        return column

    def _add(self, parent: Column, field: NestedField) -> None:
        if not parent.is_struct or parent.is_in_map_key:
            raise InvalidArgument(
                f"no column can be added to {shown(parent.name)}: it is not a struct, or is a map's key"
            )
        if parent.names[field.name] or (not self._case_sensitive and self._child(parent, field.name)):
            raise InvalidArgument(f"there is already a column {shown(f'{parent.name}.{field.name}'.removeprefix('.'))}")
        (numbered,) = children(renumber(StructType((field,)), lambda _: next(self._ids)))
        parent.add(numbered)

    def _change(self, column: Column, **changes: Any) -> None:
        changed = replace(column.field, **changes)
        if changed != column.field and column.is_in_map_key:
            raise InvalidArgument(f"{shown(column.name)} is part of a map's key, which cannot change")
        column.change(changed)

    def _promote(self, column: Column, kind: IcebergType) -> None:
        old = column.field
        if not can_promote(old.type, kind, self._base.format_version):
            later = " before format version 3" if can_promote(old.type, kind, 3) else ""
            raise InvalidArgument(f"the column {shown(column.name)} cannot change from {old.type} to {kind}{later}")
        if old.type == kind:
            return
        initial, write = (to_internal(kind, to_python(old.type, v)) for v in (old.initial_default, old.write_default))
        self._change(
            column, type=renumber(kind, lambda _: next(self._ids)), initial_default=initial, write_default=write
        )
        column.reset(column.field, is_new=True)  # `unknown` can become a nested type

    def _move(self, path: Path, beside: Path | None, offset: int) -> Self:
        column = self._find_field(path, "moved")
        other = None if beside is None else self._find(beside)
        if other and (other is column or other.parent is not column.parent):
            raise InvalidArgument(f"{shown(column.name)} can only move beside another column of the same struct")
        assert column.parent
        siblings = column.parent.children
        siblings.remove(column)
        siblings.insert(siblings.index(other) + offset if other else 0, column)
        return self

    def _union_fields(self, parent: Column, fields: tuple[NestedField, ...]) -> None:
        by_name = {child.field.name: child for child in parent.children}
        for incoming in fields:
            column = by_name.get(incoming.name) or (
                None if self._case_sensitive else self._child(parent, incoming.name)
            )
            if column:
                self._union(column, incoming)
            else:
                self._add(parent, replace(incoming, required=False))

    def _union(self, column: Column, incoming: NestedField) -> None:
        if not incoming.required:
            self._change(column, required=False)
        if incoming.doc is not None and column.parent and column.parent.is_struct:
            self._change(column, doc=incoming.doc)
        kind = column.field.type
        if isinstance(kind, NestedType) and type(kind) is type(incoming.type):
            self._union_fields(column, children(incoming.type))
        elif not can_promote(incoming.type, kind, 3):
            self._promote(column, incoming.type)


def _property_updates(base: TableMetadata, schema: Schema) -> list[Update]:
    """Keep the name mapping, and the properties that name a column, in step with the new schema."""
    old = base.schema()
    changed: dict[str, str] = {}
    stale = []
    for key, value in base.properties.items():
        prefix = next((prefix for prefix in props.COLUMN_PREFIXES if key.startswith(prefix)), None)
        column = old.find_field(key.removeprefix(prefix)) if prefix else None
        if column and (name := schema.column_name(column.field_id)) != old.column_name(column.field_id):
            stale.append(key)
            if name is not None:
                changed[f"{prefix}{name}"] = value
    if (mapping := base.name_mapping()) and (updated := mapping.updated(schema)) != mapping:
        changed[props.NAME_MAPPING] = updated.to_text()
    removals = tuple(key for key in stale if key not in changed)
    return [*([RemoveProperties(removals)] if removals else []), *([SetProperties(changed)] if changed else [])]
