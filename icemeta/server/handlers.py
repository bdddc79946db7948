"""Each endpoint in terms of the catalog protocol."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from icemeta.catalog.protocol import CatalogBackend, LoadedTable, TableChange, TableName
from icemeta.catalog.rest import wire
from icemeta.catalog.rest.wire import Endpoint, member
from icemeta.errors import (
    CommitUnknown,
    FileMissing,
    FormatError,
    IcemetaError,
    InvalidArgument,
    StorageError,
    TableExists,
    Unsupported,
)
from icemeta.server.messages import NO_CONTENT, Answer, Question, ok, problem, split_namespace
from icemeta.server.paging import page
from icemeta.server.purge import purge
from icemeta.server.warehouse import Warehouse
from icemeta.spec import TableMetadata, serialize_metadata

_COMMIT_LOCKS = 256


class Handlers:
    def __init__(self, catalog: CatalogBackend, warehouse: Warehouse) -> None:
        self._catalog = catalog
        self._warehouse = warehouse
        # The catalog's swap keeps commits right. Taking turns only spares each loser a metadata file written in vain.
        self._turns = [threading.Lock() for _ in range(_COMMIT_LOCKS)]

    def by_endpoint(self) -> dict[Endpoint, Callable[[Question], Answer]]:
        return {
            Endpoint.LIST_NAMESPACES: self._list_namespaces,
            Endpoint.CREATE_NAMESPACE: self._create_namespace,
            Endpoint.LOAD_NAMESPACE: self._load_namespace,
            Endpoint.NAMESPACE_EXISTS: self._namespace_exists,
            Endpoint.DROP_NAMESPACE: self._drop_namespace,
            Endpoint.UPDATE_NAMESPACE: self._update_namespace,
            Endpoint.LIST_TABLES: self._list_tables,
            Endpoint.CREATE_TABLE: self._create_table,
            Endpoint.REGISTER_TABLE: self._register_table,
            Endpoint.LOAD_TABLE: self._load_table,
            Endpoint.TABLE_EXISTS: self._table_exists,
            Endpoint.COMMIT_TABLE: self._commit_table,
            Endpoint.DROP_TABLE: self._drop_table,
            Endpoint.RENAME_TABLE: self._rename_table,
            Endpoint.COMMIT_TRANSACTION: self._commit_transaction,
        }

    def _list_namespaces(self, question: Question) -> Answer:
        parent = split_namespace(text) if (text := question.query.get("parent")) else ()
        names, token = page((child[-1] for child in self._catalog.list_namespaces(parent)), question.query)
        return ok({"namespaces": [(*parent, name) for name in names], "next-page-token": token})

    def _create_namespace(self, question: Question) -> Answer:
        namespace, properties = question.parse(
            lambda body: (
                wire.strings(member(body, "namespace", list), "namespace"),
                wire.string_map(body, "properties"),
            )
        )
        self._warehouse.check_namespace(properties)
        self._catalog.create_namespace(wire.check_namespace(namespace), properties)
        return ok({"namespace": namespace, "properties": properties})

    def _load_namespace(self, question: Question) -> Answer:
        namespace = question.namespace
        return ok({"namespace": namespace, "properties": self._catalog.namespace_properties(namespace)})

    def _namespace_exists(self, question: Question) -> Answer:
        self._catalog.namespace_properties(question.namespace)
        return NO_CONTENT

    def _drop_namespace(self, question: Question) -> Answer:
        self._catalog.drop_namespace(question.namespace)
        return NO_CONTENT

    def _update_namespace(self, question: Question) -> Answer:
        updates, removals = question.parse(
            lambda body: (
                wire.string_map(body, "updates"),
                wire.strings(member(body, "removals", list, []), "removals"),
            )
        )
        if both := sorted(updates.keys() & removals):
            return problem(422, "UnprocessableEntityException", f"These keys are both updated and removed: {both}")
        self._warehouse.check_namespace(updates)
        changes = self._catalog.update_namespace_properties(question.namespace, updates, removals)
        return ok({"updated": changes.updated, "removed": changes.removed, "missing": changes.missing})

    def _list_tables(self, question: Question) -> Answer:
        namespace = question.namespace
        names, token = page((table.name for table in self._catalog.list_tables(namespace)), question.query)
        return ok({"identifiers": [{"namespace": namespace, "name": name} for name in names], "next-page-token": token})

    def _create_table(self, question: Question) -> Answer:
        name, definition, stage = question.parse(
            lambda body: (
                _new_name(question, body),
                wire.definition_from_json(body),
                member(body, "stage-create", bool, False),
            )
        )
        self._warehouse.check_table(definition.location, definition.properties)
        table = self._catalog.create(name, definition, stage=stage)
        return _table_answer(table) if stage else self._changed(name, table)

    def _register_table(self, question: Question) -> Answer:
        name, location, overwrite = question.parse(
            lambda body: (
                _new_name(question, body),
                member(body, "metadata-location", str),
                member(body, "overwrite", bool, False),
            )
        )
        try:
            self._warehouse.check_metadata_file(location)
            return self._changed(name, self._catalog.register(name, location))
        except FileMissing as error:
            return problem(400, "NotFoundException", str(error))
        except (FormatError, StorageError) as error:
            # Registering only reads files, and does so before it changes anything.
            raise InvalidArgument(str(error)) from error
        except TableExists as error:
            if overwrite:
                raise Unsupported(f"This catalog does not register over a table. Drop {name} first.") from error
            raise

    def _load_table(self, question: Question) -> Answer:
        snapshots = question.query.get("snapshots", "all")
        if snapshots not in ("all", "refs"):
            raise InvalidArgument(f"snapshots must be 'all' or 'refs', not {snapshots!r}")
        table = self._catalog.load(question.table)
        etag = _etag(table, snapshots)
        if etag in (tag.strip().removeprefix("W/") for tag in question.headers.get("if-none-match", "").split(",")):
            return Answer(304, headers={"ETag": etag})
        return _table_answer(table, snapshots)

    def _table_exists(self, question: Question) -> Answer:
        self._catalog.load(question.table)
        return NO_CONTENT

    def _commit_table(self, question: Question) -> Answer:
        name = question.table
        change = question.parse(partial(self._change, name))
        with self._turns[hash(name) % _COMMIT_LOCKS]:
            table = self._catalog.commit(name, change.requires, change.updates)
        return self._changed(name, table)

    def _commit_transaction(self, question: Question) -> Answer:
        self._catalog.commit_many(
            question.parse(lambda body: [self._change(None, change) for change in member(body, "table-changes", list)])
        )
        return NO_CONTENT

    def _drop_table(self, question: Question) -> Answer:
        requested = question.query.get("purgeRequested", "false")
        if requested.lower() not in ("true", "false"):
            raise InvalidArgument(f"purgeRequested must be true or false, not {requested!r}")
        if requested.lower() == "true":
            purge(self._catalog, question.table, self._warehouse)
        else:
            self._catalog.drop(question.table)
        return NO_CONTENT

    def _rename_table(self, question: Question) -> Answer:
        source, destination = question.parse(
            lambda body: [wire.name_from_json(member(body, key, dict)) for key in ("source", "destination")]
        )
        self._catalog.rename(wire.check_name(source), wire.check_name(destination))
        return NO_CONTENT

    def _change(self, in_url: TableName | None, body: Any) -> TableChange:
        if in_url is None or member(body, "identifier", dict, None) is not None:
            name = wire.check_name(wire.name_from_json(member(body, "identifier", dict)))
            if in_url not in (None, name):
                raise InvalidArgument(f"The URL names the table {in_url}, but the body names {name}")
        else:
            name = in_url
        change = wire.change_from_json(name, body)
        self._warehouse.check_updates(change.updates)
        return change

    def _changed(self, name: TableName, table: LoadedTable) -> Answer:
        try:
            answer = _table_answer(table)
        except IcemetaError as error:
            raise CommitUnknown(f"{name} was changed, but cannot be shown: {error}") from error
        return replace(answer, again=partial(self._as_it_is_now, name, table.metadata.table_uuid))

    def _as_it_is_now(self, name: TableName, table_uuid: object) -> Answer:
        """The spec lets a replay show a newer state. It must not turn a success into a refusal."""
        with suppress(IcemetaError):
            table = self._catalog.load(name)
            if table.metadata.table_uuid == table_uuid:
                return _table_answer(table)
        return problem(500, "CommitStateUnknownException", f"The request succeeded, but {name} no longer loads")


def _new_name(question: Question, body: Any) -> TableName:
    return wire.check_name(TableName(question.namespace, member(body, "name", str)))


def _etag(table: LoadedTable, snapshots: str) -> str:
    version = f"{snapshots} {table.metadata.table_uuid} {table.metadata_location}"
    return f'"{hashlib.sha256(version.encode()).hexdigest()[:32]}"'


def _table_answer(table: LoadedTable, snapshots: str = "all") -> Answer:
    metadata = _metadata_json(table.metadata, snapshots)
    if table.metadata_location is None:
        return ok({"metadata": metadata})
    answer = ok({"metadata-location": table.metadata_location, "metadata": metadata})
    return replace(answer, headers={"ETag": _etag(table, snapshots)})


def _metadata_json(metadata: TableMetadata, snapshots: str) -> object:
    # A v3 file says that there is no current snapshot with a null, which the protocol's schema does not allow.
    has_null = metadata.format_version >= 3 and metadata.current_snapshot_id is None
    if snapshots == "all" and not has_null:
        return orjson.Fragment(serialize_metadata(metadata))
    document = metadata.to_json()
    if has_null:
        document.pop("current-snapshot-id", None)
    if snapshots == "refs":
        heads = {ref.snapshot_id for ref in metadata.refs.values()}
        document["snapshots"] = [one for one in document["snapshots"] if one["snapshot-id"] in heads]
    return document
