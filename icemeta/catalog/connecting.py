"""From what a user types to a catalog."""

import os
import re
from collections.abc import Mapping

from icemeta.catalog.config import config_path, named_catalogs
from icemeta.catalog.folder import FolderCatalog
from icemeta.catalog.protocol import CatalogBackend
from icemeta.errors import InvalidArgument, Unsupported
from icemeta.runtime import SYSTEM, Runtime
from icemeta.storage.locations import S3_SCHEMES, scheme_of

_SQL = re.compile(r"(jdbc:)?(sqlite|postgres|postgresql|mysql|mariadb|mssql|oracle)(\+\w+)?:", re.IGNORECASE)
_PASSWORD = re.compile(r"^[^/]*:[^/]*@|://[^/:]*:.*@|\bpassword=")
_HOST_AND_PORT = re.compile(r"[\w.-]+:[0-9]+(/[^?]*)?$")
_NAME = re.compile(r"[\w-][\w.-]*")
_KINDS = "Give sqlite:///FILE, postgresql://..., a REST catalog's https:// address (Glue has one), or a folder."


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
    if _HOST_AND_PORT.match(uri):
        raise InvalidArgument(f"The catalog {uri} has no scheme. For a REST catalog, put http:// or https:// before it")
    if (scheme := scheme_of(uri)) not in ("file", *S3_SCHEMES):
        import fsspec

        if scheme not in (*fsspec.available_protocols(), *fsspec.registry):
            raise Unsupported(f"{scheme}:// is no catalog that icemeta knows. {_KINDS}")
    return FolderCatalog(uri, properties, runtime=runtime)


def resolve(name: str, properties: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The URI and properties that a catalog's name stands for. Anything but a name stands for itself."""
    if not name.strip():
        raise InvalidArgument("The catalog's URI is empty")
    if not _NAME.fullmatch(name):
        # A pasted URI may come with spaces around it, and would then be taken for a folder.
        return name.strip() if ":/" in name else name, dict(properties)
    catalogs = named_catalogs()
    # The property `uri` is PyIceberg's way: load_catalog("lake", uri=...).
    if name in catalogs or "uri" in properties:
        merged = {"name": name, **catalogs.get(name, {}), **properties}
        return merged.pop("uri").strip(), merged
    if properties.get("type", "sql").lower() not in ("sql", "rest"):
        raise Unsupported(f"icemeta has no catalog of the type {properties['type']!r}. {_KINDS}")
    # A mistyped name must not quietly become a new, empty warehouse.
    if os.path.isdir(name):
        return name, dict(properties)
    if os.path.isfile(name):
        raise InvalidArgument(f"{name} is a file. If it is a SQLite catalog, write sqlite:///{name}")
    known = f" (it has {', '.join(sorted(catalogs))})" if catalogs else ""
    raise InvalidArgument(
        f"{config_path()} has no catalog named {name}{known}, and there is no such folder. "
        f"To start a warehouse in a new folder, write ./{name}"
    )
