"""A catalog that keeps, for each table, a pointer to its current metadata file.

All the rules are here. Memory and SQL differ only in how they hold the rows and make a transaction.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from enum import Enum, auto
from typing import Protocol

from icemeta.catalog import names
from icemeta.catalog.committing import Committer, Proposal, table_exists
from icemeta.catalog.metadata_files import GZIP_SUFFIX, PLAIN_SUFFIX, copy_warning, wants_gzip
from icemeta.catalog.protocol import LoadedTable, Namespace, NamespaceChanges, TableName
from icemeta.errors import (
    CommitUnknown,
    FileMissing,
    IcemetaError,
    InvalidArgument,
    NamespaceExists,
    NamespaceNotEmpty,
    NoSuchNamespace,
    NoSuchTable,
)
from icemeta.runtime import Runtime
from icemeta.spec import TableMetadata, parse_metadata, serialize_metadata
from icemeta.storage import Storage, absolute_location, join, split
from icemeta.storage.locations import refuse_password

# The property that gives a namespace a row when it has no other. Java hides it, and so do we.
_MARKER = "exists"
_VERSION = re.compile(r"([0-9]{1,18})-")


class Access(Enum):
    READ = auto()
    """Several reads of one state."""
    SWAP = auto()
    """Only `Rows.swap`, which need not wait for other tables' commits."""
    WRITE = auto()
    """Anything, one writer at a time."""


class Rows(Protocol):
    """A catalog's rows inside one transaction."""

    def pointer(self, name: TableName) -> str | None: ...

    def is_taken(self, name: TableName) -> bool:
        """By a table or by a view."""

    def points_at(self, metadata_location: str) -> bool: ...

    def insert(self, name: TableName, metadata_location: str) -> bool:
        """False if the name is taken."""

    def swap(self, name: TableName, expected: str, metadata_location: str) -> bool:
        """False unless the table pointed at `expected`."""

    def rename(self, name: TableName, to: TableName) -> bool: ...

    def delete(self, name: TableName) -> bool: ...

    def tables(self, namespace: Namespace) -> list[str]: ...

    def holds_tables(self, namespace: Namespace) -> bool:
        """Views count too."""

    def has_namespace(self, namespace: Namespace) -> bool:
        """Whether it or a descendant has a property or a table."""

    def namespaces_below(self, parent: Namespace) -> set[Namespace]:
        """Every descendant, at any depth, that has a property or a table."""

    def properties(self, namespace: Namespace) -> dict[str, str]: ...

    def set_properties(self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]) -> None: ...


class _Moved(Exception):
    """Rolls back a transaction in which one table was no longer at its base."""


class PointerCatalog(Committer):
    def __init__(self, warehouse: str | None, storage: Storage, runtime: Runtime) -> None:
        super().__init__(storage, runtime)
        refuse_password(warehouse or "", "The warehouse")
        self.warehouse = absolute_location(warehouse) if warehouse else None

    @abstractmethod
    def _rows(self, access: Access) -> AbstractContextManager[Rows]:
        """A transaction, which an exception rolls back. `CommitUnknown` if its own outcome is in doubt."""

    @abstractmethod
    def _pointer(self, name: TableName) -> str | None:
        """`Rows.pointer` without the cost of a transaction."""

    def close(self) -> None:
        pass

    def load(self, name: TableName) -> LoadedTable:
        location = self._pointer(name) if names.could_exist(name.namespace, name.name) else None
        while location is not None:
            try:
                return self._cache.get(name, location) or self._read(name, location)
            except FileMissing:
                # Later commits may have deleted the file since we read the pointer.
                missing, location = location, self._pointer(name)
                if location == missing:
                    raise
        raise self._no_such_table(name)

    def register(self, name: TableName, metadata_location: str) -> LoadedTable:
        names.check_table_name(name)
        location = absolute_location(metadata_location)
        names.check_text(location, "The metadata location", names.MAX_VALUE)
        # First, so that a caller who answers `NoSuchNamespace` by creating it does not do so for a bad file.
        loaded = self._read(name, location)
        with self._rows(Access.WRITE) as rows:
            _require_namespace(rows, name.namespace)
            if not rows.insert(name, location):
                raise table_exists(name)
        return loaded

    def rename(self, name: TableName, to: TableName) -> None:
        names.check_table_name(to)
        with self._rows(Access.WRITE) as rows:
            found = names.could_exist(name.namespace, name.name) and rows.pointer(name) is not None
            if found:
                _require_vacant(rows, to)
                found = rows.rename(name, to)
        if not found:
            raise self._no_such_table(name)

    def drop(self, name: TableName) -> None:
        with self._rows(Access.WRITE) as rows:
            found = names.could_exist(name.namespace, name.name) and rows.delete(name)
        if not found:
            raise self._no_such_table(name)

    def list_tables(self, namespace: Namespace) -> list[TableName]:
        with self._rows(Access.READ) as rows:
            if namespace:
                _require_namespace(rows, namespace)
            return [TableName(namespace, table) for table in sorted(rows.tables(namespace))]

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        names.check_namespace(namespace)
        _check_properties(properties)
        with self._rows(Access.WRITE) as rows:
            if rows.has_namespace(namespace):
                raise NamespaceExists(f"Namespace {'.'.join(namespace)} exists already")
            # Parents get rows of their own, or they would vanish with their last child.
            for depth in range(1, len(namespace)):
                if not rows.has_namespace(namespace[:depth]):
                    rows.set_properties(namespace[:depth], {_MARKER: "true"}, ())
            rows.set_properties(namespace, {**properties, _MARKER: "true"}, ())

    def drop_namespace(self, namespace: Namespace) -> None:
        with self._rows(Access.WRITE) as rows:
            _require_namespace(rows, namespace)
            if rows.holds_tables(namespace) or rows.namespaces_below(namespace):
                raise NamespaceNotEmpty(f"Namespace {'.'.join(namespace)} still holds tables or namespaces")
            rows.set_properties(namespace, {}, rows.properties(namespace))

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        with self._rows(Access.READ) as rows:
            if parent:
                _require_namespace(rows, parent)
            return sorted({namespace[: len(parent) + 1] for namespace in rows.namespaces_below(parent)})

    def namespace_properties(self, namespace: Namespace) -> dict[str, str]:
        with self._rows(Access.READ) as rows:
            return _visible_properties(rows, namespace)

    def update_namespace_properties(
        self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]
    ) -> NamespaceChanges:
        removals = tuple(dict.fromkeys(removals))
        if both := sorted(updates.keys() & removals):
            raise InvalidArgument(f"The properties {both} cannot be both set and removed")
        _check_properties(updates)
        with self._rows(Access.WRITE) as rows:
            present = _visible_properties(rows, namespace)
            removed = tuple(key for key in removals if key in present)
            # PyIceberg writes no marker beside other properties, so removing those would drop the namespace.
            rows.set_properties(namespace, {**updates, _MARKER: "true"}, removed)
        return NamespaceChanges(tuple(updates), removed, tuple(key for key in removals if key not in present))

    def _no_such_table(self, name: TableName) -> NoSuchTable:
        return NoSuchTable(f"Table {name} does not exist")

    def _require_vacant(self, name: TableName) -> None:
        names.check_table_name(name)
        with self._rows(Access.READ) as rows:
            _require_vacant(rows, name)

    def _default_location(self, name: TableName, table_uuid: str) -> str:
        """Names are reused after a rename or a drop, so the UUID is what keeps two tables' files apart."""
        folder = self.namespace_properties(name.namespace).get("location")
        if not folder:
            if self.warehouse is None:
                raise InvalidArgument(f"Give {name} a location, or give the catalog the property warehouse")
            folder = join(self.warehouse, *map(names.folder_name, name.namespace))
        return join(folder, f"{names.folder_name(name.name)}-{table_uuid.replace('-', '')}")

    def _read(self, name: TableName, location: str) -> LoadedTable:
        data = self.storage.read(location)
        metadata = parse_metadata(data, location)
        own = (metadata.metadata_folder(), join(metadata.location, "metadata"), metadata.location)
        loaded = LoadedTable(metadata, location, self.storage, copy_warning(metadata, location, *own))
        return self._cache.put(name, location, loaded, len(data))

    def _publish(self, proposals: Sequence[Proposal]) -> list[LoadedTable] | None:
        creations = [proposal.name for proposal in proposals if proposal.base is None]
        for name in creations:
            names.check_table_name(name)
        written: dict[TableName, tuple[str, int]] = {}
        try:
            for proposal in proposals:
                if not proposal.changes_nothing:
                    written[proposal.name] = self._write(proposal.metadata, _base_location(proposal))
            with self._rows(Access.WRITE if creations else Access.SWAP) as rows:
                # One order for all writers, so that two commits to the same tables cannot deadlock.
                for proposal in sorted(proposals, key=lambda proposal: proposal.name):
                    _move(rows, proposal, written[proposal.name][0] if proposal.name in written else None)
        except CommitUnknown:
            raise
        except (_Moved, IcemetaError) as error:
            for location, _ in written.values():
                with suppress(IcemetaError):
                    self.storage.delete(location)
            if isinstance(error, _Moved):
                return None
            raise
        published = []
        for proposal in proposals:
            if proposal.name in written:
                location, size = written[proposal.name]
                loaded = LoadedTable(proposal.metadata, location, self.storage)
                published.append(self._cache.put(proposal.name, location, loaded, size))
            else:
                assert proposal.base is not None, "only an unchanged table gets no new file"
                published.append(proposal.base)
        return published

    def _write(self, metadata: TableMetadata, base_location: str | None) -> tuple[str, int]:
        previous = _VERSION.match(split(base_location or "")[1])
        version = int(previous[1]) + 1 if previous else 0
        gzip = wants_gzip(metadata)
        file = f"{version:05d}-{self._runtime.uuid()}{GZIP_SUFFIX if gzip else PLAIN_SUFFIX}"
        location = absolute_location(join(metadata.metadata_folder(), file))
        names.check_text(location, "The metadata location", names.MAX_VALUE)
        data = serialize_metadata(metadata, gzip=gzip)
        self.storage.write(location, data)
        return location, len(data)

    def _delete_versions(self, locations: Sequence[str]) -> None:
        # Someone may have registered an old version under another name.
        with self._rows(Access.READ) as rows:
            unused = [location for location in locations if not rows.points_at(absolute_location(location))]
        for location in unused:
            self.storage.delete(location)


def _base_location(proposal: Proposal) -> str | None:
    return None if proposal.base is None else proposal.base.metadata_location


def _move(rows: Rows, proposal: Proposal, location: str | None) -> None:
    expected = _base_location(proposal)
    if expected is None:
        assert location is not None, "a new table has a new file"
        _require_namespace(rows, proposal.name.namespace)
        moved = rows.insert(proposal.name, location)
    else:
        # An unchanged table swaps with itself, so that its requirements hold when the others move.
        moved = rows.swap(proposal.name, expected, location or expected)
    if not moved:
        raise _Moved


def _require_namespace(rows: Rows, namespace: Namespace) -> None:
    if not (namespace and names.could_exist(namespace) and rows.has_namespace(namespace)):
        raise NoSuchNamespace(f"Namespace {'.'.join(namespace)} does not exist")


def _require_vacant(rows: Rows, name: TableName) -> None:
    _require_namespace(rows, name.namespace)
    if rows.is_taken(name):
        raise table_exists(name)


def _visible_properties(rows: Rows, namespace: Namespace) -> dict[str, str]:
    _require_namespace(rows, namespace)
    return {key: value for key, value in rows.properties(namespace).items() if key != _MARKER}


def _check_properties(properties: Mapping[str, str]) -> None:
    for key, value in properties.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise InvalidArgument(f"The namespace property {key!r} and its value must be text")
        if key == _MARKER:
            raise InvalidArgument(f"The namespace property {_MARKER!r} is reserved")
        names.check_text(key, "The property name", names.MAX_NAME)
        names.check_text(value, f"The value of {key!r}", names.MAX_VALUE)
