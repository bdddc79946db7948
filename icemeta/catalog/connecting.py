"""From what a user types to a catalog."""

import os
import re
from collections.abc import Mapping

from icemeta.catalog.config import config_path, named_catalogs
from icemeta.catalog.folder import FolderCatalog
from icemeta.catalog.protocol import CatalogBackend
from icemeta.errors import InvalidArgument
from icemeta.runtime import SYSTEM, Runtime

_SQL = re.compile(r"(jdbc:)?(sqlite|postgres|postgresql|mysql|mariadb|mssql|oracle)(\+\w+)?:", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/:]*:.*@|[?&]password=")
_NAME = re.compile(r"[\w-][\w.-]*")


def connect(uri: str, properties: Mapping[str, str] | None = None, runtime: Runtime = SYSTEM) -> CatalogBackend:
    """Open a SQL URI, a REST address, a warehouse folder, or a catalog that the config file names."""
    uri, properties = resolve(os.fspath(uri), properties or {})
    if _SQL.match(uri):
        from icemeta.catalog.sql import SqlCatalog

        return SqlCatalog(uri, properties, runtime=runtime)
    if uri.lower().startswith(("http://", "https://")):
        from icemeta.catalog.rest import RestCatalog

        return RestCatalog(uri, properties, runtime=runtime)
    if _PASSWORD.search(uri):
        # Probably a mistyped scheme. As a folder, it would show the password in every message.
        raise InvalidArgument("A catalog's URI with a password in it must start with postgresql:// or https://")
    return FolderCatalog(uri, properties, runtime=runtime)


def resolve(uri: str, properties: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The URI and properties, with those of the config file if `uri` is a name in it."""
    if not uri:
        raise InvalidArgument("The catalog's URI is empty")
    return _resolve_name(uri, dict(properties)) if _NAME.fullmatch(uri) else (uri, dict(properties))


def _resolve_name(name: str, properties: dict[str, str]) -> tuple[str, dict[str, str]]:
    """A mistyped name must not quietly become a new, empty warehouse."""
    catalogs = named_catalogs()
    if name in catalogs:
        merged = {"name": name, **catalogs[name], **properties}
        return merged.pop("uri"), merged
    if os.path.isdir(name):
        return name, properties
    if os.path.isfile(name):
        raise InvalidArgument(f"{name} is a file. If it is a SQLite catalog, write sqlite:///{name}")
    known = f" (it has {', '.join(sorted(catalogs))})" if catalogs else ""
    raise InvalidArgument(
        f"{config_path()} has no catalog named {name}{known}, and there is no such folder. "
        f"To start a warehouse in a new folder, write ./{name}"
    )
