"""The table updater: it makes sure that a batch's namespace, table, branch, schema and spec exist."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from icemeta.api import Catalog, Table
from icemeta.api.arguments import as_properties
from icemeta.api.catalog import Name
from icemeta.catalog import TableName
from icemeta.commit import Batch, UpdateMetadata
from icemeta.errors import (
    CommitConflict,
    CommitUnknown,
    InvalidArgument,
    NoSuchNamespace,
    NoSuchTable,
    TableExists,
    Unsupported,
)
from icemeta.ingest.sink.batches import SinkBatch
from icemeta.ingest.sink.caches import Recent, require_positive
from icemeta.ingest.sink.layouts import (
    Layout,
    Shape,
    find_layout,
    require_layout,
    schema_updates_for,
    spec_updates_for,
)
from icemeta.ingest.sink.schemas import Matching
from icemeta.spec import MAIN_BRANCH, PartitionSpec, Schema, SortOrder, TableMetadata, Update, new_table_metadata
from icemeta.spec.properties import int_property

Creator = Callable[[Catalog, TableName, Schema, PartitionSpec], Table]

# Each round is a commit with the table's own retries.
_ROUNDS = 5


@dataclass(slots=True)
class _Entry:
    """`table` is None for one that was found missing. `layouts` hold while the table's `version` does."""

    table: Table | None
    loaded_at: float
    layouts: Recent[Shape, Layout]
    version: Hashable = None


class TableUpdater:
    """For one thread at a time. Any number of updaters, in any processes, may race on the same tables.

    New tables get `table_properties`, or are made by `creator(catalog, name, schema, spec)`. A batch of a known shape
    costs no request. For a new shape, a table that was loaded over `refresh_ms` ago is loaded again.
    """

    def __init__(
        self,
        catalog: Catalog,
        *,
        table_properties: Mapping[str, Any] | None = None,
        creator: Creator | None = None,
        case_sensitive: bool = True,
        drop_unused_columns: bool = False,
        cache_size: int = 100,
        refresh_ms: int = 1000,
        shapes_per_table: int = 10,
    ) -> None:
        require_positive(cache_size=cache_size, shapes_per_table=shapes_per_table)
        self.catalog = catalog
        self._properties = as_properties(table_properties or {})
        self._creator = creator or self._create_table
        self._matching = Matching(case_sensitive, drop_unused_columns)
        self._entries: Recent[TableName, _Entry] = Recent(cache_size)
        self._refresh_s = refresh_ms / 1000
        self._shapes_per_table = shapes_per_table

    def table(self, name: Name) -> Table | None:
        """The table as it was last seen, or None if it was missing within the last `refresh_ms`."""
        return self._entry(TableName.parse(name)).table

    def refresh(self, name: Name) -> None:
        """Load the table again, if that was last done over `refresh_ms` ago."""
        parsed = TableName.parse(name)
        if entry := self._entries.get(parsed):
            try:
                self._refresh(entry)
            except NoSuchTable:
                self._entries.forget(parsed)

    def update(self, batch: SinkBatch) -> tuple[Table, Layout]:
        """Change what must be changed for this batch, and say how to store it."""
        name = TableName.parse(batch.table)
        with about(name):
            shape = Shape.of(batch, self._matching)
            for _ in range(_ROUNDS - 1):
                try:
                    return self._update(name, batch.branch, shape)
                except (TableExists, NoSuchTable, CommitConflict, CommitUnknown):
                    # Every step looks before it acts, so it is safe to repeat whatever became of it.
                    self._entries.forget(name)
            return self._update(name, batch.branch, shape)

    def _entry(self, name: TableName) -> _Entry:
        entry = self._entries.get(name)
        if entry is None or (entry.table is None and self._is_stale(entry)):
            try:
                table = self.catalog.load_table(name)
            except (NoSuchTable, NoSuchNamespace):
                table = None
            entry = self._entries.put(name, _Entry(table, self._now(), Recent(self._shapes_per_table)))
        return entry

    def _update(self, name: TableName, branch: str, shape: Shape) -> tuple[Table, Layout]:
        if not isinstance(branch, str) or not branch:
            raise InvalidArgument(f"{branch!r} is not a branch name.")
        entry = self._entry(name)
        table = entry.table = entry.table or self._create(name, shape)
        layout = entry.layouts.get(shape) if entry.version == _version(table.metadata) else None
        if layout is None:
            layout = self._resolve(entry, table, shape)
        ref = table.metadata.refs.get(branch)
        if branch != MAIN_BRANCH and (ref is None or ref.type != "branch"):
            table.create_branch(branch, exist_ok=True)
        return table, layout

    def _resolve(self, entry: _Entry, table: Table, shape: Shape) -> Layout:
        self._refresh(entry)
        table.handle.current.require_writable()
        layout = find_layout(table.metadata, shape)
        if layout is None:
            # Each attempt compares afresh, and nothing is committed unless the result takes the batch.
            steps = (schema_updates_for, spec_updates_for, _verify)
            table.commit(Batch(*(UpdateMetadata(partial(step, shape=shape)) for step in steps)))
            layout = find_layout(table.metadata, shape)
        if layout is None:
            raise CommitConflict(f"{table.name}: another commit undid the change of schema or spec")
        if entry.version != (version := _version(table.metadata)):
            entry.version, entry.layouts = version, Recent(self._shapes_per_table)
        return entry.layouts.put(shape, layout)

    def _create(self, name: TableName, shape: Shape) -> Table:
        schema, spec = shape.definition(int_property(self._properties, "format-version", 2))
        # A batch that would be refused must leave no table behind.
        trial = new_table_metadata(
            schema, spec, SortOrder(), "trial", self._properties, table_uuid=str(UUID(int=0)), now_ms=0
        )
        require_layout(trial, shape)
        try:
            return self._creator(self.catalog, name, schema, spec)
        except NoSuchNamespace:
            for depth in range(1, len(name.namespace) + 1):
                self.catalog.create_namespace(name.namespace[:depth], exist_ok=True)
            return self._creator(self.catalog, name, schema, spec)

    def _create_table(self, catalog: Catalog, name: TableName, schema: Schema, spec: PartitionSpec) -> Table:
        return catalog.create_table(name, schema, spec, properties=self._properties)

    def _refresh(self, entry: _Entry) -> None:
        if entry.table and self._is_stale(entry):
            entry.table.refresh()
            entry.loaded_at = self._now()

    def _is_stale(self, entry: _Entry) -> bool:
        return self._now() - entry.loaded_at >= self._refresh_s

    def _now(self) -> float:
        return self.catalog.runtime.monotonic()


def _version(metadata: TableMetadata) -> Hashable:
    defaults = (metadata.current_schema_id, metadata.default_spec_id, metadata.default_sort_order_id)
    return metadata.format_version, defaults, len(metadata.schemas), len(metadata.partition_specs)


def _verify(metadata: TableMetadata, shape: Shape) -> list[Update]:
    require_layout(metadata, shape)
    return []


@contextmanager
def about(name: TableName) -> Iterator[None]:
    """Among many tables, a complaint about a column is of use only with the table's name."""
    try:
        yield
    except (InvalidArgument, Unsupported) as error:
        raise type(error)(f"{name}: {error}") from error
