"""What each request that writes must do to a catalog."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz.messages import Request, short_name
from icemeta.fuzz.model import tables
from icemeta.fuzz.model.commits import BAD_REQUEST, CONFLICT, INVALID, Commit, Objection, failed
from icemeta.fuzz.model.tables import Json, Table

NOT_FOUND = frozenset({404})

Seen = Mapping[TableName, Table | None]


@dataclass(frozen=True, slots=True)
class State:
    # None: the catalog keeps no properties.
    namespaces: Mapping[Namespace, Json | None]
    tables: Mapping[TableName, Table] = field(default_factory=dict)
    # The last version of each dropped table, by its metadata location.
    dropped: Mapping[str, Table] = field(default_factory=dict)

    def with_table(self, name: TableName, table: Table | None) -> "State":
        others = {other: kept for other, kept in self.tables.items() if other != name}
        return replace(self, tables=others if table is None else {**others, name: table})

    def with_namespace(self, namespace: Namespace, properties: Json | None) -> "State":
        return replace(self, namespaces={**self.namespaces, namespace: properties})

    def without_namespace(self, namespace: Namespace) -> "State":
        return replace(self, namespaces={name: kept for name, kept in self.namespaces.items() if name != namespace})


@dataclass(slots=True)
class Prediction:
    """With objections the request must be refused. Otherwise it must lead to `after`, unless it is `optional`."""

    after: State
    objections: list[Objection] = field(default_factory=list)
    optional: bool = False
    may_conflict: bool = False

    @property
    def refusals(self) -> frozenset[int]:
        """Where several things are wrong with a request, a catalog may report any of them."""
        allowed = INVALID if self.optional else CONFLICT if self.may_conflict else frozenset()
        return allowed.union(*(one.statuses for one in self.objections))

    def object_if(self, condition: bool, code: str, reason: str, statuses: frozenset[int]) -> None:
        if condition:
            self.objections.append(Objection(code, reason, statuses))

    def need_namespace(self, state: State, namespace: Namespace) -> None:
        reason = f"the namespace {short_name(namespace)} does not exist"
        self.object_if(namespace not in state.namespaces, "no-such-namespace", reason, NOT_FOUND)

    def need_table(self, state: State, name: TableName) -> None:
        reason = f"the table {short_name(name)} does not exist"
        self.object_if(name not in state.tables, "no-such-table", reason, NOT_FOUND)

    def need_vacancy(self, state: State, name: TableName) -> None:
        self.object_if(name in state.tables, "table-exists", f"the table {short_name(name)} exists already", CONFLICT)
        self.need_namespace(state, name.namespace)


def predict(state: State, request: Request, seen: Seen) -> Prediction:
    """`seen` holds the tables as the catalog showed them later. It settles only what the spec leaves to a catalog."""
    result, body, namespace = Prediction(state), request.body, request.namespace
    match request.endpoint:
        case Endpoint.CREATE_NAMESPACE:
            result.object_if(namespace in state.namespaces, "namespace-exists", "it exists already", CONFLICT)
            result.after = state.with_namespace(namespace, body["properties"])
        case Endpoint.DROP_NAMESPACE:
            result.need_namespace(state, namespace)
            parents = [name.namespace for name in state.tables] + [child[:-1] for child in state.namespaces]
            result.object_if(namespace in parents, "not-empty", "the namespace is not empty", CONFLICT)
            result.after = state.without_namespace(namespace)
        case Endpoint.UPDATE_NAMESPACE:
            result.need_namespace(state, namespace)
            both = bool(body["updates"].keys() & body["removals"])
            result.object_if(both, "set-and-removed", "one key is both set and removed", frozenset({400, 422}))
            result.optional = not (body["updates"] or body["removals"])
            merged = (state.namespaces.get(namespace) or {}) | body["updates"]
            result.after = state.with_namespace(
                namespace, {k: v for k, v in merged.items() if k not in body["removals"]}
            )
        case Endpoint.CREATE_TABLE:
            _create(result, state, request, seen.get(request.table))
        case Endpoint.REGISTER_TABLE:
            result.need_vacancy(state, request.table)
            result.optional = True  # the drop may have deleted the file
            others = dict(state.dropped)
            table = others.pop(body["metadata-location"])
            result.after = replace(state.with_table(request.table, table), dropped=others)
        case Endpoint.DROP_TABLE:
            result.need_table(state, request.table)
            if (last := state.tables.get(request.table)) is not None:
                files = {last["metadata-location"]: last} if isinstance(last["metadata-location"], str) else {}
                result.after = replace(state.with_table(request.table, None), dropped={**state.dropped, **files})
        case Endpoint.RENAME_TABLE:
            source, destination = request.tables[0], request.tables[-1]
            result.need_table(state, source)
            result.need_vacancy(state, destination)
            result.optional = source.namespace != destination.namespace
            result.after = state.with_table(source, None).with_table(destination, state.tables.get(source))
        case _:
            for name, change in request.changes:
                _commit(result, state, name, change, seen.get(name))
    return result


def _commit(result: Prediction, state: State, name: TableName, change: Json, seen: Table | None) -> None:
    table = state.tables.get(name)
    creates = {"type": "assert-create"} in change["requirements"]
    if table is None and creates:
        result.need_namespace(state, name.namespace)
    else:
        result.need_table(state, name)
    result.objections += filter(None, (failed(requirement, table) for requirement in change["requirements"]))
    if creates and table and len(change["requirements"]) > 1:
        # No table could meet them all, so Java calls the request invalid before it looks at any.
        result.objections.append(Objection("assert-create", "assert-create has other requirements", BAD_REQUEST))
    if table is None and not creates:
        return
    commit = Commit(table or tables.blank_table(), seen)
    for update in change["updates"]:
        commit.apply(update)
    result.after = result.after.with_table(name, _with_first_counter(commit.finish(), seen if table is None else None))
    result.objections += commit.objections
    result.may_conflict |= commit.may_conflict
    result.optional |= commit.optional or not change["updates"]


def _create(result: Prediction, state: State, request: Request, seen: Table | None) -> None:
    result.need_vacancy(state, request.table)
    result.optional = request.body["properties"].get("format-version", "2") != "2"
    if not request.body["stage-create"]:
        result.after = state.with_table(request.table, new_table(request.body, seen))


def new_table(definition: Json, seen: Table | None) -> Table:
    """The catalog chooses the UUID, the location and every id. The spec has no way to ask for a format version."""
    chosen = seen or tables.blank_table()
    schema = tables.schema_of(definition["schema"])
    theirs = tables.column_ids(chosen["schemas"].get(chosen["current-schema-id"], schema))
    ids: dict[int, int] = {asked: theirs.get(name, asked) for name, asked in tables.column_ids(schema).items()}
    field_ids = {one["name"]: one["field-id"] for one in chosen["partition-specs"].get(chosen["default-spec-id"], [])}
    spec: list[Json] = [
        one | {"source-id": ids[one["source-id"]], "field-id": field_ids.get(one["name"], one["field-id"])}
        for one in tables.spec_of(definition.get("partition-spec", {}))
    ]
    order = [one | {"source-id": ids[one["source-id"]]} for one in tables.order_of(definition.get("write-order", {}))]
    order_id = (chosen["default-sort-order-id"] or 1) if order else 0
    schema = _renumbered(schema, ids) | {"identifier-field-ids": [ids[one] for one in schema["identifier-field-ids"]]}
    table = tables.blank_table() | {
        key: chosen[key] for key in ("format-version", "table-uuid", "location", "current-schema-id", "default-spec-id")
    }
    table |= {
        "properties": tables.own_properties(definition["properties"]),
        "schemas": {table["current-schema-id"]: schema},
        "last-column-id": max(ids.values()),
        "partition-specs": {table["default-spec-id"]: spec},
        "last-partition-id": max([999, *(one["field-id"] for one in spec)]),
        "sort-orders": {order_id: order} if order else {},
        "default-sort-order-id": order_id,
    }
    return _with_first_counter(table, seen)


def _with_first_counter(table: Table, seen: Table | None) -> Table:
    """Until a table has a partition field, its last-partition-id may be anything."""
    return (
        table | {"last-partition-id": seen["last-partition-id"]}
        if seen and table["last-partition-id"] == 999
        else table
    )


def _renumbered(value: Any, ids: Mapping[int, int]) -> Any:
    if isinstance(value, list):
        return [_renumbered(item, ids) for item in value]
    if isinstance(value, dict):
        return {k: ids[v] if k == "id" or k.endswith("-id") else _renumbered(v, ids) for k, v in value.items()}
    return value
