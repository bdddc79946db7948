"""A catalog in SQLite or PostgreSQL, shared with Java's JdbcCatalog and PyIceberg's SqlCatalog."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from icemeta.catalog import names
from icemeta.catalog.pointers import Access, PointerCatalog
from icemeta.catalog.protocol import TableName
from icemeta.catalog.sql_engine import open_database
from icemeta.catalog.sql_rows import CREATE_PROPERTIES, CREATE_TABLES, SqlRows
from icemeta.errors import CatalogError, CommitUnknown, NoSuchTable
from icemeta.runtime import SYSTEM, Runtime
from icemeta.storage import Storage, open_storage


class SqlCatalog(PointerCatalog):
    """One database holds many catalogs; the property `name` chooses one. All file access goes through `storage`."""

    def __init__(
        self,
        uri: str,
        properties: Mapping[str, str] | None = None,
        *,
        runtime: Runtime = SYSTEM,
        storage: Storage | None = None,
    ) -> None:
        properties = properties or {}
        self.name = properties.get("name", "default")
        names.check_text(self.name, "The catalog's name", names.MAX_NAME)
        self._name_was_given = "name" in properties
        self._database = open_database(uri, properties)
        self.file = self._database.file
        """The database's path, if it is SQLite on disk."""
        warehouse = properties.get("warehouse")
        if not warehouse and self.file is not None:
            warehouse = os.path.join(os.path.dirname(self.file), "warehouse")
        super().__init__(warehouse and str(warehouse), storage or open_storage(properties), runtime)
        try:
            self._typed = self._prepare()
        except self._database.error as error:
            self.close()
            raise self._failure(error) from None

    def __repr__(self) -> str:
        return f"SqlCatalog({self._database.label!r}, name={self.name!r})"

    def close(self) -> None:
        self._database.close()

    def _prepare(self) -> bool:
        """Create what is missing, and say whether the layout is V1. An existing layout is never changed."""
        with self._database.connect() as connection:
            [(tables,)] = connection.execute(self._database.count_tables).fetchall()
        if tables < 2:
            with self._database.transaction(Access.WRITE) as connection:
                connection.execute(CREATE_TABLES)
                connection.execute(CREATE_PROPERTIES)
        with self._database.connect() as connection:
            columns = connection.execute("SELECT * FROM iceberg_tables LIMIT 0").description
        return any(column[0].lower() == "iceberg_type" for column in columns)

    @contextmanager
    def _rows(self, access: Access) -> Iterator[SqlRows]:
        rows = None
        try:
            with self._database.transaction(access) as connection:
                rows = SqlRows(self._database, connection, self.name, typed=self._typed)
                yield rows
        except self._database.error as error:
            if rows is None or not rows.sent_change or self._database.changed_nothing(error):
                raise self._failure(error) from None
            raise CommitUnknown(
                f"The catalog {self._database.label} failed after the change was sent, so it may have been made: "
                f"{self._database.describe(error)}. No file was deleted."
            ) from None

    def _pointer(self, name: TableName) -> str | None:
        try:
            with self._database.connect() as connection:
                return SqlRows(self._database, connection, self.name, typed=self._typed).pointer(name)
        except self._database.error as error:
            raise self._failure(error) from None

    def _no_such_table(self, name: TableName) -> NoSuchTable:
        error = super()._no_such_table(name)
        if self._name_was_given or not names.could_exist(name.namespace, name.name):
            return error
        with self._rows(Access.READ) as rows:
            others = rows.catalogs_holding(name)
        if not others:
            return error
        return NoSuchTable(
            f"{error} in the catalog named {self.name!r}. The database has one in the catalog {others[0]!r}: "
            f"set the property name={others[0]}"
        )

    def _failure(self, error: Exception) -> CatalogError:
        return CatalogError(f"The catalog {self._database.label} failed: {self._database.describe(error)}")
