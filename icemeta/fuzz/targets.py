"""What the fuzzer needs of a catalog, and the adapter for objects that have our catalog protocol."""

import threading
import time
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import quote

import orjson

from icemeta.catalog.protocol import CatalogBackend, LoadedTable, TableName
from icemeta.catalog.rest import wire
from icemeta.catalog.rest.wire import Endpoint, Json
from icemeta.errors import CatalogError, FileMissing, FormatError, IcemetaError, StorageError, Unsupported
from icemeta.fuzz.messages import NO_REPLY, NOT_OFFERED, Reply, Request, identifier
from icemeta.spec import serialize_metadata
from icemeta.storage import Storage, join

_MAX_MESSAGE = 300
# Requests that may leave together. Without a burst, the limit would space racing clients out and end the race.
_BURST = 16


class Throttle:
    def __init__(self, per_second: float) -> None:
        self._gap_s = 1 / per_second
        self._next = time.monotonic()
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._next = max(self._next, now - _BURST * self._gap_s) + self._gap_s
            pause_s = self._next - now
        if pause_s > 0:
            time.sleep(pause_s)

    def save_up(self, requests: int) -> None:
        """Wait until that many requests can leave at once."""
        time.sleep(max(0, self._next + min(requests, _BURST) * self._gap_s - time.monotonic()))


class Target(Protocol):
    throttle: Throttle
    purges: bool
    """Whether a drop can ask for the table's files to go too."""

    def send(self, request: Request) -> Reply:
        """Send it once."""

    def new_key(self) -> str | None:
        """An idempotency key, if the catalog takes them."""

    def storage(self, location: str) -> Storage:
        """How to reach a file of a table that the catalog has shown."""

    def delete_files(self, token: str) -> None:
        """Delete what dropped tables left in folders that have the token in their name."""

    def close(self) -> None: ...


def one_line(message: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in message[:_MAX_MESSAGE]).strip()


class BackendTarget:
    """Gives a `CatalogBackend`'s results and errors the bodies and statuses that a REST catalog would."""

    def __init__(self, backend: CatalogBackend, throttle: Throttle, *, owned: bool = False) -> None:
        self.throttle = throttle
        self.purges = False
        self._backend = backend
        self._owned = owned
        self._locations: dict[str, Storage] = {}

    def send(self, request: Request) -> Reply:
        self.throttle.wait()
        table = quote(request.about.name, safe="") if isinstance(request.about, TableName) else ""
        namespace = quote(wire.SEPARATOR.join(request.namespace), safe="")
        path = request.endpoint.path.replace("/{prefix}", "").format(namespace=namespace, table=table)
        try:
            body = self._call(request)
        except Exception as error:
            return Reply(_status(error), None, one_line(f"{type(error).__name__}: {error}"), path)
        return Reply(204 if body is None else 200, body, path=path)

    def new_key(self) -> None:
        return None

    def storage(self, location: str) -> Storage:
        # A copy, since racing clients add to it.
        for folder, storage in reversed(self._locations.copy().items()):
            if location.startswith(folder):
                return storage
        raise StorageError("the file is in no table's folder")

    def delete_files(self, token: str) -> None:
        folders = {}
        for location, storage in self._locations.items():
            above, found, rest = location.partition(token)
            if found:
                folders[above + token + rest.partition("/")[0]] = storage
        for folder, storage in folders.items():
            for file in list(storage.list_files(folder)):
                storage.delete(file.location)
            with suppress(IcemetaError):
                _remove_empty_folders(storage, folder)

    def close(self) -> None:
        if self._owned:
            self._backend.close()

    def _call(self, request: Request) -> Any:
        backend, body, namespace = self._backend, request.body, request.namespace
        match request.endpoint:
            case Endpoint.LIST_NAMESPACES:
                return {"namespaces": [list(child) for child in backend.list_namespaces(namespace)]}
            case Endpoint.CREATE_NAMESPACE:
                backend.create_namespace(namespace, body["properties"])
            case Endpoint.LOAD_NAMESPACE | Endpoint.NAMESPACE_EXISTS:
                return {"namespace": list(namespace), "properties": dict(backend.namespace_properties(namespace))}
            case Endpoint.DROP_NAMESPACE:
                backend.drop_namespace(namespace)
            case Endpoint.UPDATE_NAMESPACE:
                done = backend.update_namespace_properties(namespace, body["updates"], body["removals"])
                return {"updated": list(done.updated), "removed": list(done.removed), "missing": list(done.missing)}
            case Endpoint.LIST_TABLES:
                return {"identifiers": [identifier(name) for name in backend.list_tables(namespace)]}
            case Endpoint.CREATE_TABLE:
                definition = wire.definition_from_json(body)
                return self._shown(backend.create(request.table, definition, stage=body["stage-create"]))
            case Endpoint.REGISTER_TABLE:
                return self._shown(backend.register(request.table, body["metadata-location"]))
            case Endpoint.LOAD_TABLE | Endpoint.TABLE_EXISTS:
                return self._shown(backend.load(request.table))
            case Endpoint.COMMIT_TABLE:
                change = wire.change_from_json(request.table, body)
                return self._shown(backend.commit(change.name, change.requires, change.updates))
            case Endpoint.COMMIT_TRANSACTION:
                backend.commit_many([wire.change_from_json(name, change) for name, change in request.changes])
            case Endpoint.DROP_TABLE:
                backend.drop(request.table)
            case Endpoint.RENAME_TABLE:
                backend.rename(request.table, wire.name_from_json(body["destination"]))
        return None

    def _shown(self, table: LoadedTable) -> Json:
        self._locations[table.metadata.location] = table.storage
        metadata = orjson.loads(serialize_metadata(table.metadata))
        return {"metadata-location": table.metadata_location, "metadata": metadata}


def _remove_empty_folders(storage: Storage, folder: str) -> None:
    for name in storage.list_names(folder):
        _remove_empty_folders(storage, join(folder, name))
    storage.delete(join(folder, ""))


def _status(error: Exception) -> int:
    if isinstance(error, Unsupported | NotImplementedError):
        return NOT_OFFERED
    if isinstance(error, FormatError | FileMissing):
        return 400
    for kind, status, _ in wire.REFUSALS:
        if isinstance(error, kind):
            return status
    # A bare CatalogError means that the database was busy or out of reach.
    return NO_REPLY if type(error) is CatalogError else 500
