"""Catalogs: where each table's current metadata is recorded, and how it is replaced."""

from icemeta.catalog.connecting import connect
from icemeta.catalog.protocol import (
    CatalogBackend,
    LoadedTable,
    Namespace,
    NamespaceChanges,
    TableChange,
    TableDefinition,
    TableName,
    TableStore,
)

__all__ = [
    "CatalogBackend",
    "LoadedTable",
    "Namespace",
    "NamespaceChanges",
    "TableChange",
    "TableDefinition",
    "TableName",
    "TableStore",
    "connect",
]
