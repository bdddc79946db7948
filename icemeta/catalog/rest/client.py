"""The catalog protocol over REST."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import httpx

from icemeta.catalog.metadata_files import copy_warning
from icemeta.catalog.protocol import LoadedTable, Namespace, NamespaceChanges, TableChange, TableDefinition, TableName
from icemeta.catalog.rest import wire
from icemeta.catalog.rest.access import TableAccess
from icemeta.catalog.rest.http import Reply
from icemeta.catalog.rest.replies import Version, read_version
from icemeta.catalog.rest.session import Call, Session
from icemeta.catalog.rest.wire import Endpoint, member
from icemeta.errors import CatalogError, IcemetaError, NoSuchTable
from icemeta.runtime import SYSTEM, Runtime
from icemeta.spec import Requirement, TableMetadata, Update
from icemeta.storage import absolute_location, is_within, join, open_storage

T = TypeVar("T")

_TABLES_REMEMBERED = 100


@dataclass(frozen=True, slots=True)
class _Seen:
    """The last version of a table that we saw. It stands in only for what the catalog shows to be unchanged."""

    table: LoadedTable
    version: Version
    access: TableAccess
    etag: str | None


class RestCatalog:
    """A `CatalogBackend` for a REST catalog. It asks for the catalog's configuration when it is made.

    `transport` replaces the network, so that a test can record or disturb requests.
    """

    def __init__(
        self,
        uri: str,
        properties: Mapping[str, str] | None = None,
        *,
        runtime: Runtime = SYSTEM,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._session = Session(uri, properties or {}, runtime, transport)
        self._seen: OrderedDict[TableName, _Seen] = OrderedDict()
        self._lock = threading.Lock()
        try:
            self.properties = self._session.config.properties
        except BaseException:
            self.close()
            raise

    def load(self, name: TableName) -> LoadedTable:
        seen = self._seen.get(name)
        etag = seen.etag if seen and seen.access.outlasts_not_modified else None

        def read(reply: Reply) -> LoadedTable:
            return seen.table if seen and reply.status == 304 else self._read_table(name, reply)

        return self._session.call(Call(Endpoint.LOAD_TABLE, name, etag=etag), read)

    def commit(self, name: TableName, requires: Sequence[Requirement], updates: Sequence[Update]) -> LoadedTable:
        seen = self._writable(name)
        body = wire.change_to_json(TableChange(name, requires, updates))
        call = Call(Endpoint.COMMIT_TABLE, name, body, token=seen.access.token if seen else None)
        return self._session.call(call, partial(self._read_commit, name))

    def commit_many(self, changes: Sequence[TableChange]) -> None:
        for change in changes:
            self._writable(change.name)
        self._send(Endpoint.COMMIT_TRANSACTION, (), {"table-changes": [wire.change_to_json(one) for one in changes]})

    def create(self, name: TableName, definition: TableDefinition, *, stage: bool = False) -> LoadedTable:
        body = {"name": name.name, "stage-create": stage, **wire.definition_to_json(definition)}
        return self._session.call(
            Call(Endpoint.CREATE_TABLE, name, body), partial(self._read_table, name, staged=stage)
        )

    def register(self, name: TableName, metadata_location: str) -> LoadedTable:
        body = {"name": name.name, "metadata-location": absolute_location(metadata_location)}
        return self._session.call(Call(Endpoint.REGISTER_TABLE, name, body), partial(self._read_table, name))

    def rename(self, name: TableName, to: TableName) -> None:
        self._forget(name)
        body = {"source": wire.name_to_json(name), "destination": wire.name_to_json(wire.check_name(to))}
        self._send(Endpoint.RENAME_TABLE, name, body)

    def drop(self, name: TableName) -> None:
        self._forget(name)
        self._send(Endpoint.DROP_TABLE, name)

    def list_tables(self, namespace: Namespace) -> list[TableName]:
        return self._list(Call(Endpoint.LIST_TABLES, namespace), "identifiers", wire.name_from_json)

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        wire.check_namespace(namespace, self._session.config.separator)
        self._send(Endpoint.CREATE_NAMESPACE, namespace, {"namespace": namespace, "properties": dict(properties)})

    def drop_namespace(self, namespace: Namespace) -> None:
        self._send(Endpoint.DROP_NAMESPACE, namespace)

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        separator = self._session.config.separator
        query = {"parent": separator.join(wire.check_namespace(parent, separator))} if parent else {}
        call = Call(Endpoint.LIST_NAMESPACES, parent, query=query)
        return self._list(call, "namespaces", lambda levels: wire.strings(levels, "namespaces"))

    def namespace_properties(self, namespace: Namespace) -> dict[str, str]:
        call = Call(Endpoint.LOAD_NAMESPACE, namespace)
        return self._session.call(call, lambda reply: wire.settings(reply.json(), "properties"))

    def update_namespace_properties(
        self, namespace: Namespace, updates: Mapping[str, str], removals: Iterable[str]
    ) -> NamespaceChanges:
        def read(reply: Reply) -> NamespaceChanges:
            changes = reply.json()
            keys = ("updated", "removed", "missing")
            return NamespaceChanges(*(wire.strings(member(changes, key, list, []), key) for key in keys))

        body = {"updates": dict(updates), "removals": list(dict.fromkeys(removals))}
        return self._session.call(Call(Endpoint.UPDATE_NAMESPACE, namespace, body), read)

    def close(self) -> None:
        self._session.close()

    def _writable(self, name: TableName) -> _Seen | None:
        """Other servers commit to a registered copy, and then write into the original's folder."""
        if (seen := self._seen.get(name)) and seen.table.read_only:
            # The name may have passed to another table since.
            with suppress(NoSuchTable):
                self.load(name).require_writable()
        return self._seen.get(name)

    def _send(self, endpoint: Endpoint, about: TableName | Namespace, body: wire.Json | None = None) -> None:
        self._session.call(Call(endpoint, about, body), Reply.expect_no_page)

    def _list(self, call: Call, key: str, read_item: Callable[[Any], T]) -> list[T]:
        def read(reply: Reply) -> tuple[list[T], str]:
            page = reply.json()
            return [read_item(item) for item in member(page, key, list, [])], member(page, "next-page-token", str, "")

        size = {"pageSize": self.properties["rest-page-size"]} if "rest-page-size" in self.properties else {}
        items: list[T] = []
        token, followed = "", set()
        while token not in followed:
            followed.add(token)
            more, token = self._session.call(replace(call, query={**call.query, **size, "pageToken": token}), read)
            items += more
            if not token:
                return items
        raise CatalogError(f"{call}: the catalog's page tokens go round in a circle")

    def _read_table(self, name: TableName, reply: Reply, *, staged: bool = False) -> LoadedTable:
        body, version = self._read_version(name, reply)
        location = None if staged else member(body, "metadata-location", str, None)
        if seen := self._seen_as(name, version.metadata):
            access = seen.access
            access.update(body)
        else:
            access = TableAccess(self._session, name, body)
        return self._remember(name, version, location, access, None if staged else reply.headers.get("ETag"))

    def _read_commit(self, name: TableName, reply: Reply) -> LoadedTable:
        body, version = self._read_version(name, reply)
        location = member(body, "metadata-location", str, None)
        if not self._seen_as(name, version.metadata):
            # A commit's reply carries no credentials. The commit stands whether or not we can get them.
            with suppress(IcemetaError):
                self.load(name)
        if seen := self._seen_as(name, version.metadata):
            return self._remember(name, version, location, seen.access, reply.headers.get("ETag"))
        return LoadedTable(version.metadata, location, open_storage(self.properties))

    def _read_version(self, name: TableName, reply: Reply) -> tuple[wire.Json, Version]:
        seen = self._seen.get(name)
        return read_version(reply, seen.version if seen else None)

    def _seen_as(self, name: TableName, metadata: TableMetadata) -> _Seen | None:
        seen = self._seen.get(name)
        return seen if seen and seen.table.metadata.table_uuid == metadata.table_uuid else None

    def _remember(
        self, name: TableName, version: Version, location: str | None, access: TableAccess, etag: str | None
    ) -> LoadedTable:
        table = LoadedTable(
            version.metadata,
            location,
            open_storage(self.properties, credentials=access),
            _read_only(version.metadata, location),
        )
        with self._lock:
            self._seen[name] = _Seen(table, version, access, etag if etag and etag.isascii() else None)
            self._seen.move_to_end(name)
            if len(self._seen) > _TABLES_REMEMBERED:
                self._seen.popitem(last=False)
        return table

    def _forget(self, name: TableName) -> None:
        with self._lock:
            self._seen.pop(name, None)


def _read_only(metadata: TableMetadata, location: str | None) -> str | None:
    """Catalogs lay out a table's folder as they like, so a file inside it is a copy only if its log lies elsewhere."""
    if not location:
        return None
    usual = join(metadata.location, "metadata")
    left_its_history = bool(metadata.metadata_log) and is_within(metadata.metadata_log[-1].metadata_file, usual)
    if is_within(location, usual if left_its_history else metadata.location):
        return None
    return copy_warning(metadata, location, metadata.metadata_folder())
