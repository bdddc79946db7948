"""From a warehouse and a database to the application."""

import os
from collections.abc import Mapping

from icemeta.catalog import connect
from icemeta.catalog.connecting import resolve
from icemeta.catalog.sql import SqlCatalog
from icemeta.errors import InvalidArgument, StorageError
from icemeta.runtime import SYSTEM, Runtime
from icemeta.server.app import MAX_BODY_BYTES, CatalogApp
from icemeta.server.warehouse import Warehouse
from icemeta.storage import absolute_location, is_local, local_path
from icemeta.storage.locations import refuse_password

# What clients need to find the store. Keys are never passed on: each client brings its own.
_SHARED_WITH_CLIENTS = ("s3.endpoint", "s3.region", "s3.path-style-access", "s3.force-virtual-addressing")


def create_app(
    warehouse: str | os.PathLike[str] | None,
    catalog: str | None = None,
    properties: Mapping[str, str] | None = None,
    *,
    token: str | None = None,
    idempotency_keys: bool = True,
    max_body_bytes: int = MAX_BODY_BYTES,
    runtime: Runtime = SYSTEM,
) -> CatalogApp:
    """The ASGI application for a SQL catalog, given by URI or by name. The default is `catalog.db` in the warehouse."""
    properties = {**(properties or {}), **({"warehouse": os.fspath(warehouse)} if warehouse else {})}
    if catalog is not None:
        catalog, properties = resolve(catalog, properties)
    refuse_password(properties.get("s3.endpoint", ""), "The property s3.endpoint")
    folder = _make_folder(properties.get("warehouse"))
    if catalog is None:
        if folder is None:
            raise InvalidArgument("The server needs a local folder as its --warehouse, or else a --catalog")
        if "?" in folder:
            raise InvalidArgument(f"A SQLite URI cannot name a file in {folder}, which has a '?'. Pass a --catalog.")
        catalog = "sqlite:///" + os.path.join(folder, "catalog.db")
    backend = connect(catalog, properties, runtime)
    try:
        if not isinstance(backend, SqlCatalog):
            raise InvalidArgument("The server needs a SQL catalog: sqlite:///FILE or postgresql://...")
        if backend.warehouse is None:
            raise InvalidArgument("The server needs a --warehouse, the folder that its tables go in")
        confined = backend.storage = Warehouse(backend.warehouse, backend.storage, database=backend.file)
        return CatalogApp(
            backend,
            confined,
            token=token,
            client_defaults={key: properties[key] for key in _SHARED_WITH_CLIENTS if key in properties},
            idempotency_keys=idempotency_keys,
            max_body_bytes=max_body_bytes,
            runtime=runtime,
        )
    except BaseException:
        backend.close()
        raise


def _make_folder(warehouse: str | None) -> str | None:
    if not warehouse or not is_local(warehouse):
        return None
    folder = local_path(absolute_location(warehouse))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the warehouse {folder}: {error.strerror}") from error
    return folder
