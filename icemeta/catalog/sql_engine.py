"""Connections to SQLite and PostgreSQL, and how each begins a transaction.

The drivers are used directly: the statements are few and fixed, and importing a SQL toolkit takes longer than most
commands do. No message here quotes a URI, which may hold a password.
"""

import math
import os
import re
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, ClassVar

from icemeta.catalog.pointers import Access
from icemeta.catalog.sql_uris import bad_postgres_uri, libpq_uri, sqlite_path
from icemeta.errors import InvalidArgument, Unsupported, import_extra
from icemeta.spec.properties import bool_property
from icemeta.storage.settings import seconds

Connection = Any

# Any number, as long as every release uses the same: "icemeta" in ASCII.
_POSTGRES_LOCK = 0x6963656D657461
_IDLE_CONNECTIONS = 8
_TIMEOUT_S = 30
_URI = re.compile(r"(?P<jdbc>jdbc:)?(?P<kind>\w+)(?:\+\w+)?:(?P<rest>.*)", re.DOTALL | re.IGNORECASE)


def open_database(uri: str, properties: Mapping[str, str]) -> "Database":
    """Takes SQLAlchemy's URIs, as PyIceberg does, and JDBC's."""
    match = _URI.fullmatch(uri.strip())
    if match is None:
        raise InvalidArgument("A SQL catalog's URI starts with sqlite:/// or postgresql://")
    kind, rest = match["kind"].lower(), match["rest"]
    if kind == "sqlite":
        path, options = sqlite_path(f"///{rest}" if match["jdbc"] else rest)
        timeout_s = seconds({**options, **properties}, "sql.timeout", _TIMEOUT_S)
        return _Sqlite(path, timeout_s, bool_property(properties, "local.fsync", True))
    if kind in ("postgres", "postgresql"):
        return _Postgres(libpq_uri(rest), seconds(properties, "sql.timeout", _TIMEOUT_S))
    raise Unsupported(f"SQL catalogs run on SQLite and PostgreSQL, not on {kind}")


class Database(ABC):
    """A pool of connections in autocommit mode. Transactions are begun by hand, to ask for the right locks."""

    label: str
    error: type[Exception]
    file: str | None = None
    count_tables: ClassVar[str]
    """The query for how many of the catalog's two tables exist."""
    _begin: ClassVar[Mapping[Access, tuple[str, ...]]]

    def __init__(self) -> None:
        # By process id: a forked child must neither use its parent's connections nor close them.
        self._idle: defaultdict[int, list[Connection]] = defaultdict(list)
        self._turn: AbstractContextManager[object] = nullcontext()

    @abstractmethod
    def _open(self) -> Connection: ...

    def _is_alive(self, connection: Connection) -> bool:
        return True

    def spell(self, sql: str) -> str:
        """A statement with `:name` parameters, as the driver wants it."""
        return sql

    def describe(self, error: Exception) -> str:
        return str(error).strip().partition("\n")[0]

    def changed_nothing(self, error: Exception) -> bool:
        """Whether the error proves that the transaction was not committed."""
        return False

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        with self._turn:
            idle = self._idle[os.getpid()]
            connection = self._reuse(idle) or self._open()
            sound = True
            try:
                yield connection
            except BaseException:
                try:
                    connection.rollback()
                except self.error:
                    sound = False
                raise
            finally:
                if sound and len(idle) < _IDLE_CONNECTIONS:
                    idle.append(connection)
                else:
                    connection.close()

    @contextmanager
    def transaction(self, access: Access) -> Iterator[Connection]:
        with self.connect() as connection:
            for statement in self._begin[access]:
                connection.execute(statement)
            yield connection
            connection.execute("COMMIT")

    def close(self) -> None:
        idle = self._idle[os.getpid()]
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def __del__(self) -> None:
        self.close()

    def _reuse(self, idle: list[Connection]) -> Connection | None:
        with suppress(IndexError):
            while not self._is_alive(connection := idle.pop()):
                connection.close()
            return connection
        return None


class _Sqlite(Database):
    error = sqlite3.Error
    count_tables = (
        "SELECT count(*) FROM sqlite_master WHERE lower(name) IN ('iceberg_tables', 'iceberg_namespace_properties')"
    )
    # A deferred transaction that later writes fails at once if another writer is active, instead of waiting.
    _begin: ClassVar = {Access.READ: ("BEGIN",), Access.SWAP: ("BEGIN IMMEDIATE",), Access.WRITE: ("BEGIN IMMEDIATE",)}

    def __init__(self, path: str, timeout_s: float, fsync: bool) -> None:
        super().__init__()
        self._timeout_s, self._fsync = timeout_s, fsync
        if path in ("", ":memory:"):
            # Such a database lives in its one connection, which threads take in turn.
            self._turn = threading.Lock()
        else:
            self.file = os.path.abspath(os.path.expanduser(path))
            if not os.path.isdir(folder := os.path.dirname(self.file)):
                raise InvalidArgument(f"Cannot open the catalog {self.file}: the folder {folder} does not exist")
        self.label = self.file or ":memory:"

    def _open(self) -> Connection:
        connection = sqlite3.connect(self.label, self._timeout_s, isolation_level=None, check_same_thread=False)
        # Deleting the journal is the commit, and below EXTRA a power cut can bring the journal back.
        connection.execute(f"PRAGMA synchronous = {'EXTRA' if self._fsync else 'OFF'}")
        return connection

    def changed_nothing(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY)


class _Postgres(Database):
    count_tables = "SELECT num_nonnulls(to_regclass('iceberg_tables'), to_regclass('iceberg_namespace_properties'))"
    _begin: ClassVar = {
        Access.READ: ("BEGIN ISOLATION LEVEL REPEATABLE READ",),
        Access.SWAP: ("BEGIN ISOLATION LEVEL READ COMMITTED",),
        # No row lock could keep a table from being created in a namespace that is being dropped.
        Access.WRITE: ("BEGIN ISOLATION LEVEL READ COMMITTED", f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"),
    }

    def __init__(self, uri: str, timeout_s: float) -> None:
        super().__init__()
        self._driver = import_extra("psycopg", "postgres")
        self.error = self._driver.Error
        self._timeout_ms = math.ceil(timeout_s * 1000)
        try:
            given = self._driver.conninfo.conninfo_to_dict(uri)
        except (self.error, ValueError):
            given = None
        where = [str(given.get(key, "")) for key in ("host", "port", "dbname")] if given is not None else []
        # Where the URI is split in the wrong place, part of the password ends up in one of these.
        if given is None or "@" in "".join(where) or not re.fullmatch("[0-9,]*", where[1]):
            raise bad_postgres_uri()
        self._settings = {"connect_timeout": math.ceil(timeout_s), "tcp_user_timeout": self._timeout_ms, **given}
        self.label = f"postgresql://{where[0]}:{where[1] or 5432}/{where[2]}"

    def _open(self) -> Connection:
        # Prepared statements break behind a pooler such as PgBouncer.
        connection = self._driver.connect(autocommit=True, prepare_threshold=None, **self._settings)
        connection.execute(f"SET lock_timeout = {self._timeout_ms}")
        return connection

    def _is_alive(self, connection: Connection) -> bool:
        """Without this, the first call after the server closed an idle connection would fail."""
        try:
            connection.execute("")
        except self.error:
            return False
        return True

    def spell(self, sql: str) -> str:
        return _in_percent_style(sql)

    def describe(self, error: Exception) -> str:
        password = self._settings.get("password")
        return super().describe(error).replace(password, "***") if password else super().describe(error)

    def changed_nothing(self, error: Exception) -> bool:
        """A broken constraint, a missing privilege or a lock that timed out: the server itself has rolled back."""
        return (getattr(error, "sqlstate", None) or "").startswith(("23", "42", "55P03"))


@cache
def _in_percent_style(sql: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", sql)
