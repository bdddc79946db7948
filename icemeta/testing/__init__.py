"""For those who write catalogs, or code that uses them: an in-memory catalog and a pytest contract suite."""

import sys
from typing import TYPE_CHECKING

from icemeta.catalog.memory import MemoryCatalog
from icemeta.errors import import_extra
from icemeta.storage import MemoryStorage

if TYPE_CHECKING:
    from icemeta.testing.contract import CatalogContract

__all__ = ["CatalogContract", "MemoryCatalog", "MemoryStorage"]


def __getattr__(name: str) -> object:
    """The suite needs pytest, which users of the in-memory catalog may not have."""
    if name != "CatalogContract":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("pytest", "fuzz")
    from icemeta.testing.contract import CatalogContract

    return CatalogContract


if sys.modules.get("pytest"):
    sys.modules["pytest"].register_assert_rewrite(f"{__name__}.contract")
