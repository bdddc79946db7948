"""The two tables that Java's JdbcCatalog and PyIceberg's SqlCatalog share, and the statements on them.

Layout V1 is V0 with the column `iceberg_type`, which lets views live among the tables. Every value is a bound
parameter, and descendants are found by `substr`, since `LIKE` has wildcards and ignores case on SQLite.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.sql_engine import Connection, Database

CREATE_TABLES = """CREATE TABLE IF NOT EXISTS iceberg_tables (
    catalog_name VARCHAR(255) NOT NULL,
    table_namespace VARCHAR(255) NOT NULL,
    table_name VARCHAR(255) NOT NULL,
    metadata_location VARCHAR(1000),
    previous_metadata_location VARCHAR(1000),
    iceberg_type VARCHAR(5),
    PRIMARY KEY (catalog_name, table_namespace, table_name))"""

CREATE_PROPERTIES = """CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
    catalog_name VARCHAR(255) NOT NULL,
    namespace VARCHAR(255) NOT NULL,
    property_key VARCHAR(255) NOT NULL,
    property_value VARCHAR(1000),
    PRIMARY KEY (catalog_name, namespace, property_key))"""

_IN_NAMESPACE = "catalog_name = :catalog AND table_namespace = :namespace"
_NAMED = f"{_IN_NAMESPACE} AND table_name = :table"
_OF_NAMESPACE = "catalog_name = :catalog AND namespace = :namespace"
_NAMESPACES_BELOW = """
    SELECT table_namespace FROM iceberg_tables
    WHERE catalog_name = :catalog AND substr(table_namespace, 1, :length) = :prefix
    UNION SELECT namespace FROM iceberg_namespace_properties
    WHERE catalog_name = :catalog AND substr(namespace, 1, :length) = :prefix"""


class SqlRows:
    def __init__(self, database: Database, connection: Connection, catalog: str, *, typed: bool) -> None:
        self._database = database
        self._connection = connection
        self._catalog = catalog
        self._typed = typed
        self._not_a_view = " AND (iceberg_type = 'TABLE' OR iceberg_type IS NULL)" if typed else ""
        self.sent_change = False

    def pointer(self, name: TableName) -> str | None:
        sql = f"SELECT metadata_location FROM iceberg_tables WHERE {_NAMED}{self._not_a_view}"
        return next(iter(self._column(sql, **_key(name))), None)

    def is_taken(self, name: TableName) -> bool:
        return self._any(f"iceberg_tables WHERE {_NAMED}", **_key(name))

    def points_at(self, metadata_location: str) -> bool:
        return self._any("iceberg_tables WHERE metadata_location = :location", location=metadata_location)

    def insert(self, name: TableName, metadata_location: str) -> bool:
        column, value = (", iceberg_type", ", 'TABLE'") if self._typed else ("", "")
        return self._change(
            f"INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location{column}) "
            f"VALUES (:catalog, :namespace, :table, :location{value}) ON CONFLICT DO NOTHING",
            location=metadata_location,
            **_key(name),
        )

    def swap(self, name: TableName, expected: str, metadata_location: str) -> bool:
        previous = "" if metadata_location == expected else ", previous_metadata_location = metadata_location"
        return self._change(
            f"UPDATE iceberg_tables SET metadata_location = :location{previous} "
            f"WHERE {_NAMED} AND metadata_location = :expected",
            location=metadata_location,
            expected=expected,
            **_key(name),
        )

    def rename(self, name: TableName, to: TableName) -> bool:
        return self._change(
            f"UPDATE iceberg_tables SET table_namespace = :to_namespace, table_name = :to_table WHERE {_NAMED}",
            to_namespace=".".join(to.namespace),
            to_table=to.name,
            **_key(name),
        )

    def delete(self, name: TableName) -> bool:
        return self._change(f"DELETE FROM iceberg_tables WHERE {_NAMED}{self._not_a_view}", **_key(name))

    def tables(self, namespace: Namespace) -> list[str]:
        sql = f"SELECT table_name FROM iceberg_tables WHERE {_IN_NAMESPACE}{self._not_a_view}"
        return self._column(sql, namespace=".".join(namespace))

    def holds_tables(self, namespace: Namespace) -> bool:
        return self._any(f"iceberg_tables WHERE {_IN_NAMESPACE}", namespace=".".join(namespace))

    def has_namespace(self, namespace: Namespace) -> bool:
        return (
            self._any(f"iceberg_namespace_properties WHERE {_OF_NAMESPACE}", namespace=".".join(namespace))
            or self.holds_tables(namespace)
            or bool(self.namespaces_below(namespace))
        )

    def namespaces_below(self, parent: Namespace) -> set[Namespace]:
        prefix = "".join(f"{level}." for level in parent)
        found = self._column(_NAMESPACES_BELOW, prefix=prefix, length=len(prefix))
        return {tuple(namespace.split(".")) for namespace in found if namespace}

    def properties(self, namespace: Namespace) -> dict[str, str]:
        sql = f"SELECT property_key, property_value FROM iceberg_namespace_properties WHERE {_OF_NAMESPACE}"
        return {key: value or "" for key, value in self._run(sql, namespace=".".join(namespace))}

    def set_properties(self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]) -> None:
        joined = ".".join(namespace)
        for key in (*updates, *removals):
            sql = f"DELETE FROM iceberg_namespace_properties WHERE {_OF_NAMESPACE} AND property_key = :key"
            self._change(sql, namespace=joined, key=key)
        for key, value in updates.items():
            sql = (
                "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) "
                "VALUES (:catalog, :namespace, :key, :value)"
            )
            self._change(sql, namespace=joined, key=key, value=value)

    def catalogs_holding(self, name: TableName) -> list[str]:
        sql = "SELECT catalog_name FROM iceberg_tables WHERE table_namespace = :namespace AND table_name = :table"
        return sorted(set(self._column(sql, **_key(name))) - {self._catalog})

    def _run(self, sql: str, **parameters: object) -> Any:
        return self._connection.execute(self._database.spell(sql), {"catalog": self._catalog, **parameters})

    def _column(self, sql: str, **parameters: object) -> list[str]:
        """Read to the end, since on SQLite an unfinished query keeps every writer out."""
        return [row[0] for row in self._run(sql, **parameters)]

    def _any(self, rows: str, **parameters: object) -> bool:
        return bool(self._column(f"SELECT 1 FROM {rows} LIMIT 1", **parameters))

    def _change(self, sql: str, **parameters: object) -> bool:
        self.sent_change = True
        return bool(self._run(sql, **parameters).rowcount > 0)


def _key(name: TableName) -> dict[str, str]:
    return {"namespace": ".".join(name.namespace), "table": name.name}
