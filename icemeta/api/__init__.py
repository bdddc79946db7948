"""The catalogs, tables and transactions that users hold."""

from icemeta.api.catalog import Catalog, create_table, load_catalog, open_table
from icemeta.api.table import Table
from icemeta.api.transaction import Transaction

__all__ = ["Catalog", "Table", "Transaction", "create_table", "load_catalog", "open_table"]
