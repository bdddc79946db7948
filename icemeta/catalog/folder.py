"""Tables found by their path: one folder, one metadata file, or a warehouse of folders as Java's HadoopCatalog has."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from icemeta.catalog.folder_tables import FolderTables
from icemeta.catalog.folder_versions import ForeignFolder
from icemeta.catalog.protocol import LoadedTable, Namespace, NamespaceChanges, TableDefinition, TableName, TableStore
from icemeta.errors import (
    FileExists,
    FormatError,
    InvalidArgument,
    NamespaceExists,
    NamespaceNotEmpty,
    NoSuchNamespace,
    NoSuchTable,
    ReadOnlyTable,
    StorageError,
    TableExists,
    Unsupported,
)
from icemeta.runtime import SYSTEM, Runtime
from icemeta.spec import Requirement, Update, parse_metadata
from icemeta.storage import Storage, absolute_location, is_local, join, local_path, open_storage, split

# Object stores have no empty folders, and a dropped namespace's folder stays while dropped tables' files are in it.
_CREATED = ".namespace"
_DROPPED = ".dropped-namespace"
_MAX_NAME_BYTES = 255


def open_location(
    location: str | os.PathLike[str],
    properties: Mapping[str, str] | None = None,
    runtime: Runtime = SYSTEM,
    *,
    storage: Storage | None = None,
) -> tuple[TableStore, TableName]:
    """Reach a table folder, or a metadata JSON file, which is read-only. Nothing is read until `load`."""
    path, name = _path_and_name(location)
    storage = storage or open_storage(properties)
    if path.endswith((".json", ".json.gz")) and not (is_local(path) and os.path.isdir(local_path(path))):
        return _OneVersion(path, storage), name
    return _OneFolder(path, storage, runtime), name


def create_location(
    location: str | os.PathLike[str],
    definition: TableDefinition,
    properties: Mapping[str, str] | None = None,
    runtime: Runtime = SYSTEM,
    *,
    storage: Storage | None = None,
) -> tuple[TableStore, TableName]:
    path, name = _path_and_name(location)
    store = _OneFolder(path, storage or open_storage(properties), runtime)
    store.create(name, definition)
    return store, name


def _path_and_name(location: str | os.PathLike[str]) -> tuple[str, TableName]:
    given = os.fspath(location)
    if not given:
        raise InvalidArgument("The table's path is empty")
    return absolute_location(given).rstrip("/") or "/", TableName((), given)


class _OneVersion:
    def __init__(self, location: str, storage: Storage) -> None:
        self._location = location
        self._storage = storage
        self._loaded: LoadedTable | None = None
        self._reason = (
            f"{location} is one version of a table, so it is read-only. To change the table, open its folder, or "
            "open it by name with --catalog or load_catalog."
        )

    def load(self, name: TableName) -> LoadedTable:
        if self._loaded is None:
            metadata = parse_metadata(self._storage.read(self._location), self._location)
            self._loaded = LoadedTable(metadata, self._location, self._storage, self._reason)
        return self._loaded

    def commit(self, name: TableName, requires: Sequence[Requirement], updates: Sequence[Update]) -> LoadedTable:
        raise ReadOnlyTable(self._reason)


class _OneFolder(FolderTables):
    def __init__(self, folder: str, storage: Storage, runtime: Runtime) -> None:
        super().__init__(storage, runtime)
        self._folder = folder

    def _folder_of(self, name: TableName) -> str:
        return self._folder

    def load(self, name: TableName) -> LoadedTable:
        try:
            return super().load(name)
        except NoSuchTable as error:
            parent, last = split(self._folder)
            if last == "metadata":
                raise NoSuchTable(f"{error}. A table's folder is the one that holds metadata/: try {parent}") from None
            raise


class FolderCatalog(FolderTables):
    """The table `a.b.t` is the folder `a/b/t` of the warehouse. A name is a path, so nothing can be renamed."""

    def __init__(
        self,
        warehouse: str | os.PathLike[str],
        properties: Mapping[str, str] | None = None,
        *,
        runtime: Runtime = SYSTEM,
        storage: Storage | None = None,
    ) -> None:
        super().__init__(storage or open_storage(properties), runtime)
        self.warehouse = absolute_location(os.fspath(warehouse))
        if is_local(self.warehouse) and os.path.isfile(local_path(self.warehouse)):
            raise InvalidArgument(f"{warehouse} is a file. If it is a SQLite catalog, write sqlite:///{warehouse}")

    def close(self) -> None:
        pass

    def register(self, name: TableName, metadata_location: str) -> LoadedTable:
        raise Unsupported("A warehouse folder cannot register a table. Use a SQL or REST catalog.")

    def rename(self, name: TableName, to: TableName) -> None:
        raise Unsupported("A table's name in a warehouse folder is its path, so it cannot be renamed")

    def list_tables(self, namespace: Namespace) -> list[TableName]:
        names = [TableName(namespace, child) for child in self._children(namespace)]
        return [name for name in names if self._holds_table(name)]

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        _check_levels(namespace)
        if properties:
            raise _no_properties()
        exists = NamespaceExists(f"Namespace {'.'.join(namespace)} exists already")
        if self._is_namespace(namespace):
            raise exists
        for levels in (namespace[:depth] for depth in range(1, len(namespace) + 1)):
            folder = join(self.warehouse, *levels)
            if self._is_table_folder(folder):
                raise NamespaceExists(f"{folder} is a table's folder, so it cannot be a namespace")
            self.storage.delete(join(folder, _DROPPED))
            try:
                self.storage.create(join(folder, _CREATED), b"")
            except FileExists:
                if levels == namespace:
                    raise exists from None

    def drop_namespace(self, namespace: Namespace) -> None:
        self._require_namespace(namespace)
        if self.list_tables(namespace) or self.list_namespaces(namespace):
            raise NamespaceNotEmpty(f"Namespace {'.'.join(namespace)} still holds tables or namespaces")
        folder = join(self.warehouse, *namespace)
        self.storage.delete(join(folder, _CREATED))
        with suppress(StorageError):
            self.storage.delete(join(folder, ""))
        if self._is_namespace(namespace):
            self.storage.write(join(folder, _DROPPED), b"")

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        return [
            (*parent, child) for child in self._children(parent) if self._is_open(join(self.warehouse, *parent, child))
        ]

    def namespace_properties(self, namespace: Namespace) -> dict[str, str]:
        self._require_namespace(namespace)
        return {}

    def update_namespace_properties(
        self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]
    ) -> NamespaceChanges:
        raise _no_properties()

    def _folder_of(self, name: TableName) -> str:
        if not all(map(_is_folder_name, (*name.namespace, name.name))):
            raise NoSuchTable(f"Table {name} does not exist")
        return join(self.warehouse, *name.namespace, name.name)

    def _require_room(self, name: TableName) -> None:
        _check_levels((name.name,))
        if name.namespace:
            self._require_namespace(name.namespace)
        folder = self._folder_of(name)
        # A table there would take the namespace's tables for its own orphans.
        if self.storage.exists(join(folder, _CREATED)) or any(
            self._is_table_folder(join(folder, child)) for child in self.storage.list_names(folder)
        ):
            raise TableExists(f"{folder} is a namespace's folder, so it cannot be a table")

    def _children(self, namespace: Namespace) -> list[str]:
        if namespace:
            self._require_namespace(namespace)
        return sorted(filter(_is_folder_name, self.storage.list_names(join(self.warehouse, *namespace))))

    def _holds_table(self, name: TableName) -> bool:
        try:
            return self._state(name).table is not None
        except (ForeignFolder, FormatError, Unsupported):
            return True

    def _is_table_folder(self, folder: str) -> bool:
        """A dropped table's too: its files are still there."""
        names = self.storage.list_names(join(folder, "metadata"), ("v", "0"))
        return any(".metadata.json" in name for name in names)

    def _is_open(self, folder: str) -> bool:
        """Whether a name that its parent lists is a namespace: no file, no table, and not dropped."""
        return not (
            self.storage.exists(folder) or self.storage.exists(join(folder, _DROPPED)) or self._is_table_folder(folder)
        )

    def _is_namespace(self, namespace: Namespace) -> bool:
        if not namespace or not all(map(_is_folder_name, namespace)):
            return False
        *parents, last = namespace
        return last in self.storage.list_names(join(self.warehouse, *parents), (last,)) and all(
            self._is_open(join(self.warehouse, *namespace[:depth])) for depth in range(1, len(namespace) + 1)
        )

    def _require_namespace(self, namespace: Namespace) -> None:
        if not self._is_namespace(namespace):
            raise NoSuchNamespace(f"Namespace {'.'.join(namespace)} does not exist")


def _is_folder_name(name: str) -> bool:
    """Other engines find the folder by the name as it is, so a name cannot be escaped, only refused."""
    return (
        bool(name)
        and not name.startswith(".")
        and not any(char in "/\\" or char < " " or "\ud800" <= char <= "\udfff" for char in name)
        and len(name.encode()) <= _MAX_NAME_BYTES
    )


def _check_levels(levels: Sequence[str]) -> None:
    for level in levels or [""]:
        if not _is_folder_name(level):
            raise InvalidArgument(
                f"{level[:80]!r} cannot name a folder in the warehouse: a name has 1 to {_MAX_NAME_BYTES} bytes, "
                "no slash or control character, and no dot at its start"
            )


def _no_properties() -> Unsupported:
    return Unsupported("A namespace in a warehouse folder has no properties. Use a SQL or REST catalog.")
