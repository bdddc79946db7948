"""Connections to SQLite and PostgreSQL, and how each begins a transaction."""

import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.pool import StaticPool

from icemeta.catalog.pointers import Access
from icemeta.errors import InvalidArgument, Unsupported, import_extra
from icemeta.storage.settings import flag, seconds

# Any number, as long as every release uses the same: "icemeta" in ASCII.
_POSTGRES_LOCK = 0x6963656D657461

_BEGIN = {
    # A deferred transaction that later writes fails at once if another writer is active, instead of waiting.
    "sqlite": {Access.READ: ["BEGIN"], Access.SWAP: ["BEGIN IMMEDIATE"], Access.WRITE: ["BEGIN IMMEDIATE"]},
    "postgresql": {
        Access.READ: ["BEGIN ISOLATION LEVEL REPEATABLE READ"],
        Access.SWAP: ["BEGIN ISOLATION LEVEL READ COMMITTED"],
        # No row lock could keep a table from being created in a namespace that is being dropped.
        Access.WRITE: ["BEGIN ISOLATION LEVEL READ COMMITTED", f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"],
    },
}


class Database:
    """Transactions are begun by hand, since the drivers' own cannot ask for SQLite's write lock."""

    def __init__(self, uri: str, properties: Mapping[str, str]) -> None:
        url = _parse(uri)
        timeout_s = seconds(properties, "sql.timeout", 30)
        self._kind = url.get_backend_name()
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        self._pid = os.getpid()
        self.file: str | None = None
        if self._kind == "sqlite":
            if url.database not in (None, "", ":memory:"):
                self.file = os.path.abspath(str(url.database))
                url = url.set(database=self.file)
            self._engine = _sqlite_engine(url, self.file, timeout_s, flag(properties, "local.fsync", True))
        else:
            self._engine = _postgres_engine(url, timeout_s)
        # A database in memory has one connection, which threads take in turn.
        self._turn = threading.RLock() if self._kind == "sqlite" and self.file is None else nullcontext()
        self.label = self.file or url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        if self._pid != os.getpid():
            # A forked process must not talk over its parent's connections.
            self._engine.dispose(close=False)
            self._pid = os.getpid()
        with self._turn, self._engine.connect() as connection:
            yield connection

    @contextmanager
    def transaction(self, access: Access) -> Iterator[Connection]:
        with self.connect() as connection:
            try:
                for statement in _BEGIN[self._kind][access]:
                    connection.exec_driver_sql(statement)
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                try:
                    connection.connection.rollback()
                except Exception:
                    connection.invalidate()
                raise

    def describe(self, error: SQLAlchemyError) -> str:
        """The driver's first line, without the statement and without the password."""
        reason = str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        return reason

    def close(self) -> None:
        self._engine.dispose(close=self._pid == os.getpid())


def _parse(uri: str) -> URL:
    """No message quotes the URI, which may hold a password."""
    uri = re.sub(r"^jdbc:sqlite:", "sqlite:///", uri).removeprefix("jdbc:")
    try:
        url = make_url(re.sub(r"^postgres(?=[:+])", "postgresql", uri))
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}" or (url.password and "@" in f"{url.database}"):
        raise InvalidArgument(
            "The catalog's URI should look like sqlite:///catalog.db or postgresql://user:password@host/database, "
            "with any @ or / in the password written as %40 or %2F"
        )
    if url.get_backend_name() not in _BEGIN:
        raise Unsupported(f"SQL catalogs run on SQLite and PostgreSQL, not on {url.get_backend_name()}")
    if url.get_backend_name() == "sqlite" and url.host:
        raise InvalidArgument("A SQLite URI has three slashes before a relative path, and four before an absolute one")
    return url


def _sqlite_engine(url: URL, file: str | None, timeout_s: float, fsync: bool) -> Engine:
    if file is not None and not os.path.isdir(folder := os.path.dirname(file)):
        raise InvalidArgument(f"Cannot open the catalog {file}: the folder {folder} does not exist")
    engine = create_engine(
        url.set(drivername="sqlite"),
        isolation_level="AUTOCOMMIT",
        connect_args={"timeout": timeout_s, "check_same_thread": False},
        **({"poolclass": StaticPool} if file is None else {"max_overflow": -1}),
    )

    @event.listens_for(engine, "connect")
    def set_durability(connection: Any, _: Any) -> None:
        # Deleting the journal is the commit, and below EXTRA a power cut can bring the journal back.
        connection.execute(f"PRAGMA synchronous = {'EXTRA' if fsync else 'OFF'}")

    return engine


def _postgres_engine(url: URL, timeout_s: float) -> Engine:
    import_extra("psycopg", "postgres")
    limits = {"connect_timeout": math.ceil(timeout_s), "tcp_user_timeout": math.ceil(timeout_s * 1000)}
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",
        # Without the ping, the first commit after the server closed an idle connection would fail.
        pool_pre_ping=True,
        pool_timeout=timeout_s,
        # Prepared statements break behind a pooler such as PgBouncer.
        connect_args={"prepare_threshold": None, **{key: limits[key] for key in limits.keys() - url.query.keys()}},
    )

    @event.listens_for(engine, "connect")
    def limit_waiting(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = {limits['tcp_user_timeout']}")
        connection.commit()

    return engine
