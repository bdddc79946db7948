"""One table, its writers, and the storage and catalog between them, where any request can fail or be overtaken.

Each writer is a process of its own: it has its own catalog object, caches, clock and `Table`. Everything that leaves
it passes through `Writer.request`, which is where the world decides who goes next and what goes wrong.
"""

import re
from collections import Counter
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from random import Random
from unittest import mock

from icemeta.api import Table
from icemeta.catalog.folder import FolderCatalog
from icemeta.catalog.memory import MemoryCatalog
from icemeta.catalog.pointers import Access
from icemeta.catalog.protocol import TableDefinition, TableName
from icemeta.errors import CatalogError, CommitConflict, CommitUnknown, IcemetaError, StorageError
from icemeta.runtime import Runtime
from icemeta.spec import AddSnapshot, parse_metadata
from icemeta.storage import MemoryStorage
from tests.simulation.model import Model, heads_of, require
from tests.simulation.workload import SCHEMA, SPECS

NAME = TableName(("db",), "t")
WAREHOUSE = "memory://warehouse"

_EPOCH_MS = 1_700_000_000_000
_FOLDER_VERSION = re.compile(r"/v([0-9]+)(?:\.gz)?\.metadata\.json$")


class Crash(BaseException):
    """The process is dead. Its handlers may still run, but none of their requests leaves."""


@dataclass(frozen=True)
class Setup:
    folder: bool = False
    format_version: int = 2
    partition_by: tuple = ()
    min_count_to_merge: int = 100
    delete_after_commit: bool = False

    @classmethod
    def draw(cls, random):
        choice = random.choice
        return cls(choice([False, True]), choice([1, 2, 2, 3, 3]), choice(SPECS), choice([2, 3, 100]), choice([0, 1]))

    def properties(self):
        return {
            "format-version": str(self.format_version),
            "commit.manifest.min-count-to-merge": str(self.min_count_to_merge),
            "write.metadata.delete-after-commit.enabled": str(bool(self.delete_after_commit)).lower(),
            "write.metadata.previous-versions-max": "1" if self.delete_after_commit else "4",
        }


class _Inline(Executor):
    def __init__(self, *_, **__):
        pass

    def submit(self, work, task):
        future = Future()
        future.set_result(work(task))
        return future


@contextmanager
def repeatable(seed):
    """Takes away what a `Runtime` does not cover: worker threads, and the random markers in Avro files."""
    with mock.patch("icemeta.runtime.ThreadPoolExecutor", _Inline), mock.patch("os.urandom", Random(seed).randbytes):
        yield


class World:
    """Nothing fails here and nobody is overtaken, unless a subclass says so in `interrupt` and `fault`."""

    far_future = datetime(2100, 1, 1, tzinfo=UTC)

    def __init__(self, setup, random):
        self.setup, self.random = setup, random
        self.seconds = 0.0
        self.history, self.counts = [], Counter()
        self.rows, self.numbers = {}, count(1)
        self.writers, self.late = [], []
        self.storage = MemoryStorage(self.runtime(0))
        self.database = MemoryCatalog(WAREHOUSE, self.storage, self.runtime(0))
        self.honest = self.database
        if setup.folder:
            self.honest = FolderCatalog(WAREHOUSE, runtime=self.runtime(0), storage=self.storage)
        self.honest.create_namespace(NAME.namespace, {})
        self.honest.create(NAME, TableDefinition(SCHEMA, properties=setup.properties()))
        table = self.observer()
        table.update_spec().set_fields(*setup.partition_by).commit()
        self.model = Model(self.storage, table.metadata_location, table.metadata)

    def runtime(self, skew_s, sleep=lambda seconds: None):
        def now_ms():
            return _EPOCH_MS + int((self.seconds + skew_s) * 1000)

        return Runtime(now_ms, lambda: self.seconds, sleep, Random(self.random.getrandbits(64)))

    def observer(self):
        return Table(self.honest, NAME, runtime=self.runtime(0))

    def interrupt(self, writer, what):
        """Let others act before the writer's request arrives."""

    def fault(self, writer, what, kinds):
        return None

    def note(self, line):
        self.history.append(line)

    def is_under_way(self, operation):
        intents = [*(writer.intent for writer in self.writers), *(intent for intent, _ in self.late)]
        return any(intent and intent.name.startswith(operation) for intent in intents)

    def deliver(self, index=0):
        """A request arrives long after its sender gave up on it."""
        intent, send = self.late.pop(index)
        self.note(f"a late request of {intent.name} arrives")
        with suppress(IcemetaError):
            send()

    def published(self, intent, location):
        self.note(f"  {intent.name} stores {location.rpartition('/')[2][:12]}")
        self.model.stored(intent, location, parse_metadata(self.storage.read(location), location))

    def create(self, intent, location, data):
        """In a folder, the first file to have the next number is the next version. A later one is a ghost."""
        self.storage.create(location, data)
        if (match := _FOLDER_VERSION.search(location)) and int(match[1]) > _number(self.model.locations[-1]):
            self.published(intent, location)

    def files(self):
        return {each.location: self.storage.read(each.location) for each in self.storage.list_files(WAREHOUSE)}

    def check(self):
        table = self.observer()
        require(table.metadata_location == self.model.locations[-1], "the table is not at its last stored version")
        findings = table.check(all_snapshots=True, data_files=True).findings
        # Catalogs let a snapshot without a parent have a used number, which Java needs to replace a table.
        numbers = [
            each.sequence_number for each in table.snapshots() if each.parent_snapshot_id and each.sequence_number
        ]
        if len(set(numbers)) == len(numbers):
            findings = [each for each in findings if each.rule.code != "sequence-unique"]
        require(not findings, f"check found {[(each.rule.code, each.message) for each in findings]}")


def _number(location):
    return int(_FOLDER_VERSION.search(location)[1])


class Writer:
    def __init__(self, world, name, skew_s=0.0):
        self.world, self.name = world, name
        self.runtime = world.runtime(skew_s, self._sleep)
        self.intent = None
        self.doubts = []
        self.restart()

    def restart(self):
        world, storage = self.world, _Storage(self)
        self.dead = self.cut_off = False
        if world.setup.folder:
            self.catalog = FolderCatalog(WAREHOUSE, runtime=self.runtime, storage=storage)
        else:
            self.catalog = _Database(self, storage)
        loaded = world.honest.load(NAME)
        loaded = type(loaded)(loaded.metadata, loaded.metadata_location, storage)
        self.table = Table(_Wire(self), NAME, loaded, self.runtime)

    def request(self, what, *kinds):
        """Which of these kinds of fault strikes the request, if any."""
        if self.dead:
            raise Crash
        self.world.seconds += 0.003
        self.world.interrupt(self, what)
        fault = self.world.fault(self, what, kinds)
        if fault == "crash":
            self.dead = True
            raise Crash
        return fault

    def _sleep(self, seconds):
        self.world.seconds += seconds
        self.request("sleep")


class _Postman(Writer):
    """Delivers a late request. Nothing more happens to it."""

    def request(self, what, *kinds):
        return None


class _Storage(MemoryStorage):
    """`read_range`, `read_many`, `open_input` and `open_output` come down to the methods here."""

    def __init__(self, writer):
        self._writer, self._world, self._real = writer, writer.world, writer.world.storage

    def _call(self, method, location, *arguments, kinds=(), effect=None):
        effect = effect or (lambda: getattr(self._real, method)(location, *arguments))
        fault = self._writer.request(f"{method} {location.rpartition('/')[2]}", "error", *kinds)
        if fault == "late":
            self._world.late.append((self._writer.intent, effect))
        elif fault != "error":
            result = effect()
        if fault:
            raise StorageError(f"{location}: the store did not answer")
        return result

    def read(self, location):
        return self._call("read", location)

    def read_range(self, location, offset, length):
        return self._call("read_range", location, offset, length)

    def size(self, location):
        return self._call("size", location)

    def exists(self, location):
        return self._call("exists", location)

    def stamp(self, location):
        return self._call("stamp", location)

    def list_files(self, folder):
        return self._call("list_files", folder)

    def list_names(self, folder, prefixes=("",)):
        return self._call("list_names", folder, prefixes)

    def write(self, location, data):
        self._call("write", location, data, kinds=("lost reply", "late"))

    def create(self, location, data):
        intent = self._writer.intent
        self._call(
            "create", location, kinds=("lost reply", "late"), effect=lambda: self._world.create(intent, location, data)
        )

    def delete(self, location):
        def effect():
            self._world.model.deleting(location)
            self._real.delete(location)

        self._call("delete", location, kinds=("lost reply",), effect=effect)


class _Database(MemoryCatalog):
    """A connection to the rows that all writers share, as in a SQL catalog."""

    def __init__(self, writer, storage):
        super().__init__(WAREHOUSE, storage, writer.runtime)
        self._writer, self._shared = writer, writer.world.database

    def _pointer(self, name):
        if self._writer.request("select", "error"):
            raise CatalogError("The database did not answer")
        return self._shared._pointer(name)

    @contextmanager
    def _rows(self, access):
        swaps = access is not Access.READ
        fault = self._writer.request("swap" if swaps else "select", "error", *["lost reply", "lost request"] * swaps)
        if fault == "error":
            raise CatalogError("The database did not answer")
        before = self._shared._pointer(NAME)
        with self._shared._rows(access) as rows:
            yield rows
            if fault == "lost request":
                raise CommitUnknown("The connection broke")
        if (after := self._shared._pointer(NAME)) != before:
            self._writer.world.published(self._writer.intent, after)
        if fault:
            raise CommitUnknown("The connection broke")


class _Wire:
    """The way from a client to a catalog server."""

    def __init__(self, writer):
        self._writer, self._world = writer, writer.world

    def load(self, name):
        if self._writer.cut_off:
            raise CatalogError("The catalog is down")
        locations = self._world.model.locations
        oldest = len(locations) - 1
        loaded = self._writer.catalog.load(name)
        stored = zip(locations[oldest:], self._world.model.versions[oldest:], strict=True)
        require((loaded.metadata_location, loaded.metadata) in stored, f"{self._writer.name} loaded a stale version")
        return loaded

    def commit(self, name, requires, updates):
        writer, intent = self._writer, self._writer.intent
        kinds = ("error", "lost request", "lost reply", "broken pipe", "late", "sent twice", "needless conflict")
        fault = writer.request("commit", *kinds)
        if fault == "error":
            raise CatalogError("The catalog could not be reached")
        if fault == "needless conflict":
            raise CommitConflict("The catalog was busy")
        if fault == "late":
            self._world.late.append((intent, self._later(intent, requires, updates)))
        if fault in ("late", "lost request"):
            raise CommitUnknown("The catalog did not answer")
        try:
            loaded = writer.catalog.commit(name, requires, updates)
        finally:
            writer.request("reply")
        if fault == "sent twice":
            intent.falsely_refused = True
            raise CommitConflict("The request's first copy came first")
        if fault:
            raise CommitUnknown("The reply was lost") if fault == "lost reply" else ConnectionError("Broken pipe")
        return loaded

    def _later(self, intent, requires, updates):
        model = self._world.model
        sent = len(model.versions) - 1
        snapshots = [each.snapshot for each in updates if isinstance(each, AddSnapshot)]
        numbered = any(each.sequence_number and each.parent_snapshot_id for each in snapshots)

        def send():
            # Only a sequence number keeps a request out for good. Without one, a ref that returns lets it in.
            if numbered or not _a_ref_returned(model.versions[sent:]):
                postman = _Postman(self._world, "postman")
                postman.intent = intent
                postman.catalog.commit(NAME, requires, updates)

        return send


def _a_ref_returned(versions):
    heads = [heads_of(version) for version in versions]
    lines = ([each.get(name) for each in heads] for name in ("main", "side"))
    return any(set(line[line.index(line[-1]) :]) != {line[-1]} for line in lines)
