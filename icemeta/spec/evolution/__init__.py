"""Chainable builders for changes to a table's schema, partition spec and sort order.

Each starts from table metadata and ends in `updates()`, which is empty if nothing would change. A change that the
spec forbids raises InvalidArgument. Method names are PyIceberg's.
"""

from icemeta.spec.evolution.schema import SchemaUpdate
from icemeta.spec.evolution.sort_order import SortOrderUpdate
from icemeta.spec.evolution.spec import SpecUpdate

__all__ = ["SchemaUpdate", "SortOrderUpdate", "SpecUpdate"]
