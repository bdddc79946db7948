"""An Apache Iceberg metadata engine in pure Python. Each name here is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from icemeta.api import Catalog, Table, Transaction, create_table, load_catalog, open_table
    from icemeta.api.scan import Scan
    from icemeta.commit import CommitResult, HeadMoved, Retry, RewriteResult
    from icemeta.errors import (
        CatalogError,
        CommitConflict,
        CommitFailed,
        CommitUnknown,
        FormatError,
        IcemetaError,
        InvalidArgument,
        InvalidUpdate,
        NamespaceExists,
        NoSuchNamespace,
        NoSuchTable,
        ReadOnlyTable,
        StorageError,
        TableExists,
        Unsupported,
        ValidationFailed,
    )
    from icemeta.expressions import Expression, col
    from icemeta.manifests import DataFile, FileContent, ManifestFile
    from icemeta.runtime import Runtime
    from icemeta.scan.tasks import FileScanTask
    from icemeta.spec import NestedField, PartitionSpec, Schema, Snapshot, SortOrder, TableMetadata

__version__ = "0.1.0"

__all__ = [
    "Catalog",
    "CatalogError",
    "CommitConflict",
    "CommitFailed",
    "CommitResult",
    "CommitUnknown",
    "DataFile",
    "Expression",
    "FileContent",
    "FileScanTask",
    "FormatError",
    "HeadMoved",
    "IcemetaError",
    "InvalidArgument",
    "InvalidUpdate",
    "ManifestFile",
    "NamespaceExists",
    "NestedField",
    "NoSuchNamespace",
    "NoSuchTable",
    "PartitionSpec",
    "ReadOnlyTable",
    "Retry",
    "RewriteResult",
    "Runtime",
    "Scan",
    "Schema",
    "Snapshot",
    "SortOrder",
    "StorageError",
    "Table",
    "TableExists",
    "TableMetadata",
    "Transaction",
    "Unsupported",
    "ValidationFailed",
    "col",
    "create_table",
    "load_catalog",
    "open_table",
]

# The lightest first, since each is imported in turn until one has the name.
_HOMES = ("errors", "runtime", "spec", "manifests", "commit", "api", "expressions", "scan.tasks", "api.scan")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                module = import_module(f"icemeta.{home}")
                if hasattr(module, name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'icemeta' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
