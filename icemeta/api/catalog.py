"""Catalogs, and the ways to reach a table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeAlias, Unpack

from icemeta.api.arguments import Location, as_properties, new_location, table_definition
from icemeta.api.table import Table
from icemeta.api.transaction import Transaction
from icemeta.catalog import CatalogBackend, LoadedTable, Namespace, NamespaceChanges, TableName, connect
from icemeta.catalog.folder import create_location, open_location
from icemeta.commit import CommitOptions, CommitResult, SnapshotOptions, run_commit
from icemeta.commit.options import refuse_unknown
from icemeta.errors import InvalidArgument, NamespaceExists, NoSuchNamespace, NoSuchTable, NotAuthorized, TableExists
from icemeta.runtime import SYSTEM, Runtime
from icemeta.spec import PartitionSpec, SortOrder, replacement_updates

Name: TypeAlias = str | Sequence[str] | TableName
Partitioning: TypeAlias = PartitionSpec | Sequence[str] | str | None
Sorting: TypeAlias = SortOrder | Sequence[str] | str | None


def open_table(location: Location, /, *, runtime: Runtime = SYSTEM, **properties: Any) -> Table:
    """Open a table folder, or a metadata JSON file, which is read-only. `properties` configure the storage."""
    store, name = open_location(location, as_properties(properties), runtime)
    return Table(store, name, runtime=runtime)


def create_table(
    location: Location,
    /,
    schema: Any,
    partition_by: Partitioning = None,
    *,
    sort_by: Sorting = None,
    properties: Mapping[str, Any] | None = None,
    exist_ok: bool = False,
    runtime: Runtime = SYSTEM,
    **storage_properties: Any,
) -> Table:
    """Create a table in a folder, with no catalog. The arguments are those of `Catalog.create_table`."""
    definition = table_definition(schema, partition_by, sort_by, None, properties)
    try:
        store, name = create_location(location, definition, as_properties(storage_properties), runtime)
    except TableExists:
        if not exist_ok:
            raise
        return open_table(location, runtime=runtime, **storage_properties)
    return Table(store, name, runtime=runtime)


def load_catalog(uri: Location, /, *, runtime: Runtime = SYSTEM, **properties: Any) -> "Catalog":
    """Connect to `sqlite:///...`, `postgresql://...`, a REST catalog's URL, a warehouse folder or a configured name."""
    return Catalog(connect(str(uri), as_properties(properties), runtime), runtime)


def _namespace(namespace: str | Sequence[str]) -> Namespace:
    levels = tuple(namespace.split(".") if isinstance(namespace, str) and namespace else namespace)
    if not all(levels):
        raise InvalidArgument(f"{namespace!r} is not a namespace: one of its levels is empty")
    return levels


class Catalog:
    """Namespaces and tables by name: `"db.events"`, or `("db", "events")` if a level holds a dot."""

    def __init__(self, backend: CatalogBackend, runtime: Runtime = SYSTEM) -> None:
        self.backend = backend
        self.runtime = runtime

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_namespace(
        self, namespace: str | Sequence[str], properties: Mapping[str, Any] | None = None, *, exist_ok: bool = False
    ) -> None:
        with suppress(*[NamespaceExists] if exist_ok else []):
            self.backend.create_namespace(_namespace(namespace), as_properties(properties or {}))

    def namespace_exists(self, namespace: str | Sequence[str]) -> bool:
        try:
            self.load_namespace_properties(namespace)
        except NoSuchNamespace:
            return False
        return True

    def list_namespaces(self, parent: str | Sequence[str] = ()) -> list[Namespace]:
        return self.backend.list_namespaces(_namespace(parent))

    def load_namespace_properties(self, namespace: str | Sequence[str]) -> dict[str, str]:
        return self.backend.namespace_properties(_namespace(namespace))

    def update_namespace_properties(
        self, namespace: str | Sequence[str], removals: Iterable[str] = (), updates: Mapping[str, Any] | None = None
    ) -> NamespaceChanges:
        return self.backend.update_namespace_properties(_namespace(namespace), as_properties(updates or {}), removals)

    def drop_namespace(self, namespace: str | Sequence[str]) -> None:
        self.backend.drop_namespace(_namespace(namespace))

    def create_table(
        self,
        name: Name,
        schema: Any,
        partition_by: Partitioning = None,
        *,
        sort_by: Sorting = None,
        location: "Location | None" = None,
        properties: Mapping[str, Any] | None = None,
        exist_ok: bool = False,
    ) -> Table:
        """`schema` is an Iceberg or Arrow schema. Partitioning and sorting are as `["day(ts)"]` and `["id desc"]`."""
        definition = table_definition(schema, partition_by, sort_by, location, properties)
        # Look first: some servers answer a second create by replacing the table. Others hide absence behind a 403.
        with suppress(NoSuchTable, NoSuchNamespace, NotAuthorized):
            existing = self.load_table(name)
            if not exist_ok:
                raise TableExists(f"{existing.name} already exists")
            return existing
        try:
            return self._table(name, self.backend.create(TableName.parse(name), definition))
        except TableExists:
            if not exist_ok:
                raise
            return self.load_table(name)

    def create_table_transaction(
        self,
        name: Name,
        schema: Any,
        partition_by: Partitioning = None,
        *,
        sort_by: Sorting = None,
        location: "Location | None" = None,
        properties: Mapping[str, Any] | None = None,
        **options: Unpack[SnapshotOptions],
    ) -> Transaction:
        """A table that appears together with its first data, when the transaction commits."""
        definition = table_definition(schema, partition_by, sort_by, location, properties)
        staged = self.backend.create(TableName.parse(name), definition, stage=True)
        return Transaction(self._table(name, staged), options, creates=True)

    def replace_table_transaction(
        self,
        name: Name,
        schema: Any,
        partition_by: Partitioning = None,
        *,
        sort_by: Sorting = None,
        location: "Location | None" = None,
        properties: Mapping[str, Any] | None = None,
        or_create: bool = False,
        **options: Unpack[SnapshotOptions],
    ) -> Transaction:
        """Give the table a new layout and an empty main branch. Its snapshots and other refs stay."""
        from icemeta.api.evolution import Evolve

        try:
            table = self.load_table(name)
        except NoSuchTable:
            if not or_create:
                raise
            return self.create_table_transaction(
                name, schema, partition_by, sort_by=sort_by, location=location, properties=properties, **options
            )
        new = table_definition(schema, partition_by, sort_by, location, properties)
        transaction = table.transaction(**options)
        seen = transaction.metadata
        folder = new.location and new_location(new.location)
        updates = replacement_updates(seen, new.schema, new.spec, new.sort_order, folder, new.properties)
        # Files are written with the ids chosen here, so a replay must not choose others.
        transaction.apply(Evolve(seen, updates))
        return transaction

    def commit_transactions(
        self, transactions: Iterable[Transaction], **options: Unpack[CommitOptions]
    ) -> list[CommitResult]:
        """Commit transactions on several of this catalog's tables, all or none."""
        refuse_unknown(options, CommitOptions)
        pending = list(transactions)
        if any(options.get(key) for key in ("check", "executor", "progress")):
            raise InvalidArgument("check=, executor= and progress= concern one table: pass them to its transaction()")
        if any(each.table.handle.store is not self.backend for each in pending):
            raise InvalidArgument("Only tables that were loaded from this catalog can commit together")
        if len({each.table.name for each in pending}) < len(pending):
            raise InvalidArgument("Each table can have only one transaction in a commit")
        for each in pending:
            each._require_open()
        results = run_commit([each._hand_over() for each in pending], **options) if pending else []
        for each, result in zip(pending, results, strict=True):
            each.result = result
            each.table._thread.seen = None
        return results

    def load_table(self, name: Name) -> Table:
        return self._table(name, self.backend.load(TableName.parse(name)))

    def table_exists(self, name: Name) -> bool:
        try:
            self.backend.load(TableName.parse(name))
        except (NoSuchTable, NoSuchNamespace):
            return False
        return True

    def list_tables(self, namespace: str | Sequence[str]) -> list[TableName]:
        return self.backend.list_tables(_namespace(namespace))

    def register_table(self, name: Name, metadata_location: Location) -> Table:
        """Take in an existing table by its current metadata file."""
        return self._table(name, self.backend.register(TableName.parse(name), str(metadata_location)))

    def rename_table(self, name: Name, to: Name) -> Table:
        self.backend.rename(TableName.parse(name), TableName.parse(to))
        return self.load_table(to)

    def drop_table(self, name: Name) -> None:
        """Forget the table. Its data files stay."""
        self.backend.drop(TableName.parse(name))

    def _table(self, name: Name, loaded: LoadedTable) -> Table:
        return Table(self.backend, TableName.parse(name), loaded, self.runtime)
