"""Changing how a table is partitioned (spec: Partition Evolution)."""

from dataclasses import replace
from typing import Self

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.spec.evolution.builder import Builder
from icemeta.spec.jsonio import shown
from icemeta.spec.layout import conformed_spec, spec_updates
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.partitioning import PartitionField, PartitionSpec, check_no_redundancy, partition_name
from icemeta.spec.schema import Schema
from icemeta.spec.terms import check_source
from icemeta.spec.transforms import IdentityTransform, Transform
from icemeta.spec.types import NestedField
from icemeta.spec.updates import Update


class SpecUpdate(Builder):
    """Edit the default spec field by field, or state the wanted one with `set_fields` or `set_spec`."""

    def __init__(self, metadata: TableMetadata, *, case_sensitive: bool = True) -> None:
        super().__init__(metadata, case_sensitive=case_sensitive)
        self._old = metadata.spec()
        if self._old.has_unknown_transform:
            raise Unsupported(f"the partition spec {self._old} has an unknown transform, so it cannot be changed")
        self._fields = list(self._old.fields)
        self._last_id = max(metadata.last_partition_id, *(spec.last_field_id for spec in metadata.partition_specs))

    def add_field(
        self, source_column_name: str, transform: Transform | str | None = None, partition_field_name: str | None = None
    ) -> Self:
        """Add a field at the end: `add_field("ts", DayTransform())`, or `add_field("day(ts)")`."""
        added = self._new_field(*self._term(source_column_name, transform), partition_field_name)
        old_ids = [child.field_id for child in self._old.fields]
        check_no_redundancy([*(f for f in self._fields if f.field_id not in old_ids or f.term == added.term), added])
        self._free_name(added.name)
        at = len(self._fields)
        if added.field_id in old_ids:  # removing and adding again cancel out, so the field gets its place back
            before = old_ids[: old_ids.index(added.field_id)]
            at = sum(child.field_id in before for child in self._fields)
        self._fields.insert(at, added)
        return self

    def add_identity(self, source_column_name: str) -> Self:
        return self.add_field(source_column_name, IdentityTransform())

    def remove_field(self, name: str) -> Self:
        """Remove a field by its name, or by its term."""
        del self._fields[self._position(name)]
        return self

    def rename_field(self, name: str, new_name: str) -> Self:
        at = self._position(name)
        if self._fields[at].name != new_name:
            self._free_name(new_name)
        self._fields[at] = replace(self._fields[at], name=new_name)
        return self

    def set_fields(self, *terms: str) -> Self:
        """Partition by exactly these terms. In v1 the fields that stay keep their order, and removed ones turn void."""
        return self._set([self._term(text, None) for text in terms])

    def set_spec(self, spec: PartitionSpec, schema: Schema | None = None) -> Self:
        """As `set_fields`, from a spec. If it was made for another `schema`, its columns are matched by name."""
        terms = []
        for child in spec.fields:
            if not child.is_void:
                source = schema and schema.column_name(schema.field(child.source_id).field_id)
                terms.append(
                    (self._base.schema().field(source or child.source_id, self._case_sensitive), child.transform)
                )
        return self._set(terms)

    def _set(self, terms: list[tuple[NestedField, Transform]]) -> Self:
        self._fields = []
        for source, transform in terms:
            self._fields.append(self._new_field(source, transform, None))
        added = [child for child in self._fields if child not in self._old.fields]
        check_no_redundancy(self._fields if added else [])
        # Asking for what the table has must change nothing, though an upgrade from v1 may have left void fields.
        if self._fields == [child for child in self._old.fields if not child.is_void]:
            self._fields = list(self._old.fields)
        return self

    def _new_field(self, source: NestedField, transform: Transform, name: str | None) -> PartitionField:
        schema = self._base.schema()
        check_source(schema, source.field_id, transform, "a partition field")
        taken = {child.field_id for child in self._fields}
        older = self._base.partition_specs[::-1] if self._base.format_version > 1 else ()
        for spec in (self._old, *older):
            for old in spec.fields:
                named_so = name in (None, old.name) or spec is self._old
                if old.term == (source.field_id, (), transform) and old.field_id not in taken and named_so:
                    return replace(old, name=name or old.name)
        self._last_id += 1
        generated = partition_name(schema.column_name(source.field_id) or source.name, transform, evolving=True)
        return PartitionField(source.field_id, self._last_id, generated if name is None else name, transform)

    def _free_name(self, name: str) -> None:
        for at, child in enumerate(self._fields):
            if child.name == name:
                if not child.is_void:
                    raise InvalidArgument(f"there is already a partition field {shown(name)}")
                self._fields[at] = replace(child, name=f"{name}_{child.field_id}")

    def _position(self, name: str) -> int:
        names = [child.name if self._case_sensitive else child.name.lower() for child in self._fields]
        if (key := name if self._case_sensitive else name.lower()) in names:
            return names.index(key)
        if "(" in name:
            source, transform = self._term(name, None)
            for at, child in enumerate(self._fields):
                if child.term == (source.field_id, (), transform):
                    return at
        raise InvalidArgument(
            f"there is no partition field {shown(name)}: the spec has {[f.name for f in self._fields]}"
        )

    def spec(self) -> PartitionSpec:
        """The spec as it would be. Its id is settled when it is committed."""
        if self._base.format_version == 1:
            return conformed_spec(self._base, self._fields, self._base.schema(), 1)
        return replace(self._old, fields=tuple(self._fields))

    def _updates(self) -> list[Update]:
        return spec_updates(self._base, self.spec())
