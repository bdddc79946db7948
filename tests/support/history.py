"""History tables whose next commits a test can interfere with."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

import icemeta
from icemeta.api import Catalog, Table
from icemeta.catalog.memory import MemoryCatalog
from icemeta.catalog.protocol import TableName
from icemeta.errors import CommitConflict
from icemeta.ingest.history import HistoryPolicy, ingest_history
from icemeta.runtime import SYSTEM

POLICY = HistoryPolicy("id", "version", payload=["value"])
SCHEMA = pa.schema([("id", pa.string()), ("version", pa.int64()), ("value", pa.string()), ("arrived", pa.int64())])
NAME = TableName(("db",), "history")
NO_WAITING = replace(SYSTEM, sleep=lambda _: None)


def versions(*rows):
    """From (id, version, value) or (id, version, value, arrived)."""
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=False)) for row in rows], SCHEMA)


def new_table(schema=SCHEMA, **definition):
    catalog = Catalog(MemoryCatalog(), NO_WAITING)
    catalog.create_namespace("db")
    return catalog.create_table(NAME, schema, **definition)


def stored(table):
    rows = table.refresh().scan(columns=["id", "version", "value"]).to_arrow()
    return sorted(tuple(row.values()) for row in rows.to_pylist())


def data_files(table):
    return {file.location for file in table.storage.list_files(table.metadata.data_folder())}


class Interfering:
    """A store that hands each of the next commits to a step, as a function that really makes it."""

    def __init__(self, store, steps):
        self.store, self.steps, self.commits, self.unreachable = store, list(steps), 0, None

    def load(self, name):
        if self.unreachable:
            raise self.unreachable
        return self.store.load(name)

    def commit(self, *request):
        self.commits += 1
        step = self.steps.pop(0) if self.steps else lambda send: send()
        return step(lambda: self.store.commit(*request))


def writer(table, *steps):
    """Another client of the same table."""
    return Table(Interfering(table.handle.store, steps), table.name, runtime=NO_WAITING)


def after(action):
    """A step that lets someone else go first."""

    def step(send):
        action()
        return send()

    return step


def ingest_overlapping(folder, number):
    """Five batches of entities `number` to `number + 4`, repeated after lost races. Returns the rows inserted."""
    table, inserted = icemeta.open_table(folder), 0
    for version in range(5):
        batch = versions(*((f"e{entity}", version, "x", number) for entity in range(number, number + 5)))
        for _ in range(20):
            with suppress(CommitConflict):
                inserted += ingest_history(table, batch, POLICY).inserted
                break
    return inserted
