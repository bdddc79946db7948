"""One table as a process sees it."""

import threading

from icemeta.catalog.protocol import LoadedTable, TableName, TableStore
from icemeta.errors import NoSuchTable
from icemeta.manifests import ManifestList
from icemeta.runtime import SYSTEM, Runtime


class TableHandle:
    """The newest version of a table that any of its threads has seen."""

    def __init__(self, store: TableStore, name: TableName, loaded: LoadedTable, runtime: Runtime = SYSTEM) -> None:
        self.store = store
        self.name = name
        self.runtime = runtime
        self.current = loaded
        # Threads take turns at an attempt: racing each other would only use up their retries.
        self.turn = threading.RLock()
        # Whether the last commit found that nobody else had written, so that the next may skip its reload.
        self.quiet = True
        self.last_list: ManifestList | None = None
        self._swap = threading.Lock()

    def refresh(self) -> LoadedTable:
        before = self.current
        loaded = self.store.load(self.name)
        known, found = before.metadata.table_uuid, loaded.metadata.table_uuid
        if known and found and known != found:
            raise NoSuchTable(f"{self.name} was dropped, and another table now has its name. Load that one afresh.")
        self.advance(before, loaded)
        return loaded

    def advance(self, before: LoadedTable, loaded: LoadedTable) -> None:
        """Take a version that was asked for when `before` was current, unless a thread has since seen a newer one."""
        with self._swap:
            if self.current is before or _age(loaded) > _age(self.current):
                self.current = loaded


def _age(table: LoadedTable) -> tuple[int, int]:
    return table.metadata.last_sequence_number, table.metadata.last_updated_ms
