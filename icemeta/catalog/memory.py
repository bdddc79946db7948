"""A catalog in this process's memory, with the same rules as the SQL catalog."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from icemeta.catalog.pointers import Access, PointerCatalog, Rows
from icemeta.catalog.protocol import Namespace, TableName
from icemeta.runtime import SYSTEM, Runtime
from icemeta.storage import MemoryStorage, Storage, open_storage


class MemoryCatalog(PointerCatalog):
    """Files go to `warehouse`. Without one they stay in memory too."""

    def __init__(self, warehouse: str | None = None, storage: Storage | None = None, runtime: Runtime = SYSTEM) -> None:
        if storage is None:
            in_memory = warehouse is None or str(warehouse).startswith("memory://")
            storage = MemoryStorage(runtime) if in_memory else open_storage()
        super().__init__(str(warehouse or "memory://warehouse"), storage, runtime)
        self._state = _DictRows()
        self._lock = threading.Lock()

    @contextmanager
    def _rows(self, access: Access) -> Iterator[Rows]:
        with self._lock:
            state = self._state
            rows = state if access is Access.READ else _DictRows(dict(state.pointers), dict(state.namespaces))
            yield rows
            self._state = rows

    def _pointer(self, name: TableName) -> str | None:
        return self._state.pointer(name)


@dataclass(slots=True)
class _DictRows:
    pointers: dict[TableName, str] = field(default_factory=dict)
    namespaces: dict[Namespace, Mapping[str, str]] = field(default_factory=dict)

    def pointer(self, name: TableName) -> str | None:
        return self.pointers.get(name)

    def is_taken(self, name: TableName) -> bool:
        return name in self.pointers

    def points_at(self, metadata_location: str) -> bool:
        return metadata_location in self.pointers.values()

    def insert(self, name: TableName, metadata_location: str) -> bool:
        if name in self.pointers:
            return False
        self.pointers[name] = metadata_location
        return True

    def swap(self, name: TableName, expected: str, metadata_location: str) -> bool:
        if self.pointers.get(name) != expected:
            return False
        self.pointers[name] = metadata_location
        return True

    def rename(self, name: TableName, to: TableName) -> bool:
        self.pointers[to] = self.pointers.pop(name)
        return True

    def delete(self, name: TableName) -> bool:
        return self.pointers.pop(name, None) is not None

    def tables(self, namespace: Namespace) -> list[str]:
        return [table.name for table in self.pointers if table.namespace == namespace]

    def holds_tables(self, namespace: Namespace) -> bool:
        return bool(self.tables(namespace))

    def has_namespace(self, namespace: Namespace) -> bool:
        return namespace in self.namespaces

    def namespaces_below(self, parent: Namespace) -> set[Namespace]:
        return {namespace for namespace in self.namespaces if namespace[: len(parent)] == parent != namespace}

    def properties(self, namespace: Namespace) -> dict[str, str]:
        return dict(self.namespaces.get(namespace, {}))

    def set_properties(self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]) -> None:
        properties = {**self.namespaces.pop(namespace, {}), **updates}
        for key in removals:
            del properties[key]
        if properties:
            self.namespaces[namespace] = properties
