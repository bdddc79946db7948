"""Replacing a table's sort order."""

from dataclasses import replace
from typing import Self

from icemeta.spec.evolution.builder import Builder
from icemeta.spec.layout import sort_order_updates
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.sorting import SortField, default_null_order
from icemeta.spec.transforms import Transform
from icemeta.spec.updates import Update


class SortOrderUpdate(Builder):
    """The fields given here become the whole order. With none, the table becomes unsorted."""

    def __init__(self, metadata: TableMetadata, *, case_sensitive: bool = True) -> None:
        super().__init__(metadata, case_sensitive=case_sensitive)
        self._fields: list[SortField] = []

    def asc(
        self, source_column_name: str, transform: Transform | str | None = None, null_order: str | None = None
    ) -> Self:
        return self._add(source_column_name, transform, "asc", null_order)

    def desc(
        self, source_column_name: str, transform: Transform | str | None = None, null_order: str | None = None
    ) -> Self:
        return self._add(source_column_name, transform, "desc", null_order)

    def by(self, *terms: str) -> Self:
        """Add fields from text such as `"id desc nulls last"`."""
        self._fields += [SortField.parse(self._base.schema(), text, self._case_sensitive) for text in terms]
        return self

    def _add(self, column: str, transform: Transform | str | None, direction: str, null_order: str | None) -> Self:
        source, parsed = self._term(column, transform)
        self._fields.append(SortField(source.field_id, parsed, direction, null_order or default_null_order(direction)))
        return self

    def _updates(self) -> list[Update]:
        return sort_order_updates(self._base, replace(self._base.sort_order(), fields=tuple(self._fields)))
