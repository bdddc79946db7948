"""From what the user names to a target, with a rate that suits it and a description that holds no secret."""

import os
from collections.abc import Mapping
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from icemeta.catalog import connect
from icemeta.catalog.connecting import resolve
from icemeta.catalog.memory import MemoryCatalog
from icemeta.catalog.protocol import CatalogBackend
from icemeta.catalog.rest import RestCatalog
from icemeta.catalog.rest.http import is_loopback
from icemeta.errors import InvalidArgument
from icemeta.fuzz.rest_target import RestTarget
from icemeta.fuzz.targets import BackendTarget, Target, Throttle

LOCAL_RATE = 5000.0
REMOTE_RATE = 50.0


class Opened(NamedTuple):
    target: Target
    description: str
    local: bool


def open_target(catalog: object, properties: Mapping[str, str], rate: float | None) -> Opened:
    def throttle(local: bool) -> Throttle:
        return Throttle(rate or (LOCAL_RATE if local else REMOTE_RATE))

    if catalog is None:
        return Opened(BackendTarget(MemoryCatalog(), throttle(True)), "an embedded catalog", True)
    if not isinstance(catalog, str | os.PathLike):
        backend = cast(CatalogBackend, getattr(catalog, "backend", catalog))
        if not hasattr(backend, "create_namespace"):
            raise InvalidArgument(f"A {type(catalog).__name__} is neither a catalog nor a catalog's URI")
        local = not isinstance(backend, RestCatalog)
        return Opened(BackendTarget(backend, throttle(local)), type(backend).__name__, local)
    uri, properties = resolve(os.fspath(catalog), properties)
    description, local = _describe(uri)
    if uri.lower().startswith(("http://", "https://")):
        return Opened(RestTarget(uri, properties, throttle(local)), description, local)
    return Opened(BackendTarget(connect(uri, properties), throttle(local), owned=True), description, local)


def _describe(uri: str) -> tuple[str, bool]:
    """A password may hold any character, so nothing before the last "@" is shown, nor any query."""
    scheme, separator, rest = uri.partition("://")
    if not separator or "sqlite" in scheme or scheme == "file":
        return uri.partition("?")[0], True
    if "?" in rest and "@" in rest.partition("?")[2]:
        return f"a {scheme} catalog", False
    address = f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"
    try:
        return address, is_loopback(urlsplit(address.removeprefix("jdbc:")).hostname or "")
    except ValueError:
        return address, False
