"""What icemeta needs of a catalog. It deals in metadata; retries and `Table` objects are built above it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from icemeta.errors import InvalidArgument, ReadOnlyTable
from icemeta.spec import PartitionSpec, Requirement, Schema, SortOrder, TableMetadata, Update
from icemeta.storage import Storage

Namespace = tuple[str, ...]


@dataclass(frozen=True, slots=True, order=True)
class TableName:
    namespace: Namespace
    name: str

    @classmethod
    def parse(cls, name: "str | Sequence[str] | TableName") -> "TableName":
        """From `"db.events"`, or from the levels themselves where one of them holds a dot."""
        if isinstance(name, TableName):
            return name
        levels = tuple(name.split(".") if isinstance(name, str) else name)
        if not levels or not all(levels):
            raise InvalidArgument(f"{name!r} is not a table name: expected namespace.table")
        return cls(levels[:-1], levels[-1])

    def __str__(self) -> str:
        return ".".join((*self.namespace, self.name))


@dataclass(frozen=True, slots=True)
class LoadedTable:
    """One version of a table, and the storage that reaches its files. A staged table has no metadata location.

    `read_only` is the reason why nothing may be committed to it, and no file written or deleted on its behalf.
    """

    metadata: TableMetadata
    metadata_location: str | None
    storage: Storage = field(compare=False, repr=False)
    read_only: str | None = None

    def require_writable(self) -> None:
        if self.read_only is not None:
            raise ReadOnlyTable(self.read_only)


@dataclass(frozen=True, slots=True)
class TableDefinition:
    """A table to create. Its ids are assigned afresh, and the catalog chooses the location if there is none."""

    schema: Schema
    spec: PartitionSpec | None = None
    sort_order: SortOrder | None = None
    location: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TableChange:
    name: TableName
    requires: Sequence[Requirement]
    updates: Sequence[Update]


@dataclass(frozen=True, slots=True)
class NamespaceChanges:
    updated: tuple[str, ...]
    removed: tuple[str, ...]
    missing: tuple[str, ...]


class TableStore(Protocol):
    """The part of a catalog that commits need."""

    def load(self, name: TableName) -> LoadedTable:
        """The table's current version, never a stale one."""

    def commit(self, name: TableName, requires: Sequence[Requirement], updates: Sequence[Update]) -> LoadedTable:
        """Check the requirements and apply the updates, all or nothing. `AssertCreate` creates the table.

        `CommitUnknown`: it may have happened, or may yet, so delete no file. After any other `IcemetaError` nothing
        changed, and `CommitConflict` is the one worth another attempt.
        """


class CatalogBackend(TableStore, Protocol):
    """A whole catalog, safe to share between threads. What it does not offer raises `Unsupported`."""

    def create(self, name: TableName, definition: TableDefinition, *, stage: bool = False) -> LoadedTable:
        """Create the table. With `stage`, only return the metadata that a commit with `AssertCreate` builds on."""

    def commit_many(self, changes: Sequence[TableChange]) -> None:
        """Commit to several tables atomically, with the outcomes of `commit`."""

    def register(self, name: TableName, metadata_location: str) -> LoadedTable: ...

    def rename(self, name: TableName, to: TableName) -> None: ...

    def drop(self, name: TableName) -> None:
        """Forget the table, and leave its files."""

    def list_tables(self, namespace: Namespace) -> list[TableName]: ...

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None: ...

    def drop_namespace(self, namespace: Namespace) -> None: ...

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        """The namespaces one level below `parent`, by their full names."""

    def namespace_properties(self, namespace: Namespace) -> dict[str, str]: ...

    def update_namespace_properties(
        self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]
    ) -> NamespaceChanges: ...

    def close(self) -> None: ...
