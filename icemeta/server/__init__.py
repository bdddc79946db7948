"""A REST catalog server over the SQL catalog. It needs the `server` extra."""

from icemeta.errors import import_extra

import_extra("starlette", "server")
import_extra("uvicorn", "server")

from icemeta.server.app import CatalogApp  # noqa: E402
from icemeta.server.assembly import create_app  # noqa: E402
from icemeta.server.listener import Server  # noqa: E402
from icemeta.server.warehouse import Warehouse  # noqa: E402

__all__ = ["CatalogApp", "Server", "Warehouse", "create_app"]
