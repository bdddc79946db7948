"""From a history's words to the JSON of real requests, given the table as it is now."""

from collections.abc import Iterator
from itertools import count
from typing import Any
from uuid import UUID, uuid4

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz.messages import Request, identifier
from icemeta.fuzz.model.commits import ASSERTED, REMOVALS, SELECTIONS, Commit, head
from icemeta.fuzz.model.tables import Json, Table, column_ids
from icemeta.fuzz.vocabulary import KEYS, REFS, TEXTS, Node, filled
from icemeta.runtime import SYSTEM

_MISSING_ID = 9999
# Past 2**53, so that a catalog which reads JSON numbers as doubles changes it.
_LONG_ID = 4_611_686_018_427_387_905
_PARTITIONS = {"id_bucket": ("id", "bucket[8]"), "ts_day": ("ts", "day"), "s_trunc": ("s", "truncate[4]")}
_ORDERS = {"id": [("id", "asc")], "ts-desc": [("ts", "desc")], "two": [("s", "asc"), ("id", "desc")], "unsorted": []}
_SELECT_LAST = {"add-schema": "set-current-schema", "add-spec": "set-default-spec"} | {
    "add-sort-order": "set-default-sort-order"
}


def _column(column_id: int, name: str, kind: Any, **more: Any) -> Json:
    return {"id": column_id, "name": name, "required": False, "type": kind, **more}


def _nested_column(column_id: int, name: str) -> Json:
    amounts = {"type": "map", "key-id": column_id + 3, "key": "string", "value-id": column_id + 4}
    amounts |= {"value": "decimal(9,2)", "value-required": False}
    flags = {"type": "list", "element-id": column_id + 5, "element": "boolean", "element-required": True}
    children = [_column(column_id + 1, "amounts", amounts), _column(column_id + 2, "é b", flags, doc="A 'doc'")]
    return _column(column_id, name, {"type": "struct", "fields": children})


def _order(name: str, ids: dict[str, int], order_id: int) -> Json:
    fields = [
        {"source-id": ids[column], "transform": "identity", "direction": direction}
        | {"null-order": "nulls-first" if direction == "asc" else "nulls-last"}
        for column, direction in _ORDERS[name]
    ]
    return {"order-id": order_id if fields else 0, "fields": fields}


def create_table(name: TableName, version: int, layout: str, properties: Json, *, stage: bool = False) -> Request:
    """Specs and sort orders use only these first columns, which no step drops or renames."""
    columns = [_column(1, "id", "long", required=True), _column(2, "ts", "timestamptz")]
    columns += [_column(3, "n", "int"), _column(4, "s", "string")]
    schema: Json = {"type": "struct", "schema-id": 0, "fields": columns}
    properties = properties | ({} if version == 2 else {"format-version": str(version)})
    body = {"name": name.name, "schema": schema, "stage-create": stage, "properties": properties}
    if layout == "nested":
        schema |= {"fields": [*columns, _nested_column(5, "c5")], "identifier-field-ids": [1]}
    if layout == "partitioned":
        day = {"name": "ts_day", "transform": "day", "source-id": 2, "field-id": 1000}
        body |= {"partition-spec": {"spec-id": 0, "fields": [day]}, "write-order": _order("id", {"id": 1}, 1)}
    return Request(Endpoint.CREATE_TABLE, name, body)


def rename_table(name: TableName, to: TableName) -> Request:
    return Request(Endpoint.RENAME_TABLE, name, {"source": identifier(name), "destination": identifier(to)})


def commit(name: TableName, requirements: list[Json], updates: list[Json]) -> Request:
    body = {"identifier": identifier(name), "requirements": requirements, "updates": updates}
    return Request(Endpoint.COMMIT_TABLE, name, body)


def transaction(commits: list[Request]) -> Request:
    return Request(Endpoint.COMMIT_TRANSACTION, (), {"table-changes": [one.body for one in commits]})


def creation_updates(staged: Table) -> list[Json]:
    schema = staged["schemas"][staged["current-schema-id"]]
    spec = staged["partition-specs"][staged["default-spec-id"]]
    order = staged["sort-orders"].get(staged["default-sort-order-id"], [])
    return [
        {"action": "assign-uuid", "uuid": staged["table-uuid"]},
        {"action": "upgrade-format-version", "format-version": staged["format-version"]},
        {"action": "add-schema", "schema": schema | {"schema-id": 0}, "last-column-id": staged["last-column-id"]},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"spec-id": 0, "fields": spec}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"order-id": 1 if order else 0, "fields": order}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-location", "location": staged["location"]},
        {"action": "set-properties", "updates": staged["properties"]},
    ]


def requirement(node: Node, table: Table) -> Json:
    node = filled(node)
    kind, claim = node["do"], node.get("claim")
    if kind == "assert-ref-snapshot-id":
        ref = REFS[node["ref"]]
        actual = head(table, ref)
        # An ancestor or a sibling tempts a careless comparison more than an id that the table never had.
        other = max((one for one in table["snapshots"] if one != actual), default=_MISSING_ID)
        return {
            "type": kind,
            "ref": ref,
            "snapshot-id": {"true": actual, "absent": None, "other": other}[node["claim"]],
        }
    if kind not in ASSERTED:
        return {"type": kind}
    member, key = ASSERTED[kind]
    if claim == "true":
        return {"type": kind, member: table[key]}
    if claim == "other":
        return {"type": kind, member: str(UUID(int=_MISSING_ID, version=4))}
    return {"type": kind, member: table[key] + (-1 if claim == "lower" and table[key] > 0 else 1)}


class Updates:
    """Builds one commit's updates, each on the table as the ones before it leave it."""

    def __init__(self, base: Table, serials: Iterator[int] | None = None) -> None:
        self._base = base
        self._draft = Commit(base)
        self._serials = serials or count(1)

    def build(self, nodes: list[Node]) -> list[Json]:
        built = []
        for node in map(filled, nodes):
            updates = self._updates(node)
            if updates and node.get("select"):
                action = _SELECT_LAST[node["do"]]
                updates.append({"action": action, SELECTIONS[action][0]: -1})
            for update in updates:
                self._draft.apply(update)
            built += updates
        return built

    def _updates(self, node: Node) -> list[Json]:
        action, table = node["do"], self._draft.table
        if action == "append":
            return self._append(node)
        members = self._members(node, table)
        return [] if members is None else [{"action": action, **members}]

    def _members(self, node: Node, table: Table) -> Json | None:
        """None where the update has nothing to work on."""
        action, serial = node["do"], next(self._serials)
        snapshot_id = _pick(list(table["snapshots"]), node.get("snapshot", 0))
        ids = column_ids(table["schemas"][table["current-schema-id"]])
        match action:
            case "set-properties":
                return {"updates": {KEYS[node["key"]]: TEXTS[node["value"]]}}
            case "remove-properties":
                return {"removals": [KEYS[node["key"]]]}
            case "set-snapshot-ref":
                tag = node["tag"] and node["ref"] != "main"
                ref = {"ref-name": REFS[node["ref"]], "snapshot-id": snapshot_id, "type": "tag" if tag else "branch"}
                limits = {} if tag else {"min-snapshots-to-keep": serial, "max-snapshot-age-ms": 10**10 + serial}
                age = {} if node["ref"] == "main" else {"max-ref-age-ms": 10**11 + serial}
                return ref | limits | age if node["retention"] else ref
            case "remove-snapshot-ref":
                return {"ref-name": REFS[node["ref"]]}
            case "remove-snapshots":
                return {"snapshot-ids": [snapshot_id]}
            case "add-schema":
                return self._schema(node["change"], table, serial)
            case "add-spec":
                return self._spec(node["field"], table, ids)
            case "add-sort-order":
                return {"sort-order": _order(node["order"], ids, max(table["sort-orders"], default=0) + 1)}
            case "set-current-schema" | "set-default-spec" | "set-default-sort-order":
                member, key, _ = SELECTIONS[action]
                return {member: -1 if node["pick"] == "last-added" else _pick(self._settled(key), node["pick"])}
            case "remove-schemas" | "remove-partition-specs":
                member, key, _ = REMOVALS[action]
                # Which id an item added in this commit has is the catalog's choice, so it may be this one or not.
                return None if key in self._draft.last_added else {member: [_pick(self._settled(key), node["pick"])]}
            case "set-statistics" | "set-partition-statistics":
                return self._statistics(action.removeprefix("set-"), table, snapshot_id, serial)
            case "remove-statistics" | "remove-partition-statistics":
                return {"snapshot-id": _pick(list(table[action.removeprefix("remove-")]), node["snapshot"])}
            case "upgrade-format-version":
                now = table["format-version"]
                versions = {"next": min(3, now + 1), "same": now, "lower": max(1, now - 1), "unknown": 99}
                return {"format-version": versions[node["to"]]}
            case "assign-uuid":
                return {"uuid": str(uuid4()) if node["other"] else table["table-uuid"]}
            case "set-location":
                # Inside the table's own folder, so that the catalog never writes anywhere that is not ours.
                return {"location": f"{table['location']}/m{serial}"} if table["location"] else None
            case "add-encryption-key":
                added = {"key-id": f"key{serial}", "encrypted-key-metadata": "ZnV6eg==", "properties": {"k": "v"}}
                return {"encryption-key": added} if table["format-version"] >= 3 else None
            case "remove-encryption-key":
                keys = list(table["encryption-keys"])
                return {"key-id": _pick(keys, node["pick"])} if keys else None
        return {}

    def _settled(self, key: str) -> list[int]:
        """The ids that mean the same item now as before the commit."""
        return [at for at, item in self._base[key].items() if self._draft.table[key].get(at) is item]

    def _append(self, node: Node) -> list[Json]:
        table, serial, flaw, ref = self._draft.table, next(self._serials), node["flaw"], REFS[node["ref"]]
        snapshot_id = serial + (_LONG_ID if node["long-id"] else 100)
        parent = head(table, ref) or head(table, "main")
        snapshot: Json = {
            "snapshot-id": max(table["snapshots"], default=snapshot_id) if flaw == "duplicate-id" else snapshot_id,
            "timestamp-ms": max(SYSTEM.now_ms(), self._base["last-updated-ms"]),
            "manifest-list": f"{table['location']}/metadata/snap-{serial}.avro",
            "summary": {"operation": "append", "fuzz.serial": str(serial)},
        }
        if parent is not None and parent != snapshot["snapshot-id"]:
            snapshot["parent-snapshot-id"] = parent
        if table["current-schema-id"] in self._settled("schemas"):
            snapshot["schema-id"] = table["current-schema-id"]
        if table["format-version"] > 1:
            stale = flaw == "stale-sequence-number" and parent is not None and table["last-sequence-number"] > 0
            snapshot["sequence-number"] = table["last-sequence-number"] + (not stale)
        if table["format-version"] > 2:
            stale = flaw == "stale-row-id" and table["next-row-id"] > 0
            snapshot |= {"first-row-id": table["next-row-id"] - stale, "added-rows": 10}
        kept = table["refs"][ref] if table["refs"].get(ref, {}).get("type") == "branch" else {"type": "branch"}
        move = {"action": "set-snapshot-ref", "ref-name": ref, **kept, "snapshot-id": snapshot["snapshot-id"]}
        return [{"action": "add-snapshot", "snapshot": snapshot}, *([move] if node["publish"] else [])]

    @staticmethod
    def _schema(change: str, table: Table, serial: int) -> Json:
        schema, new_id = table["schemas"][table["current-schema-id"]], table["last-column-id"] + 1
        columns, name = list(schema["fields"]), f"c{new_id}"
        if change == "widen":
            columns = [one | {"type": "long"} if one["name"] == "n" else one for one in columns]
        elif change in ("rename", "drop") and columns[-1]["name"].startswith("c"):
            columns[-1:] = [columns[-1] | {"name": f"c{serial} renamed"}] if change == "rename" else []
        elif change == "add-nested":
            columns.append(_nested_column(new_id, name))
        elif change == "add-default":
            columns.append(_column(new_id, name, "int", **{"initial-default": 0, "write-default": 7}))
        elif change != "none":
            columns.append(_column(new_id, name, "timestamp_ns" if change == "add-nanoseconds" else "double"))
        schema = schema | {"schema-id": max(table["schemas"]) + 1, "fields": columns}
        return {"schema": schema, "last-column-id": max(table["last-column-id"], *column_ids(schema).values())}

    @staticmethod
    def _spec(name: str, table: Table, ids: dict[str, int]) -> Json:
        """Adds the field, or removes it if the spec has it. Version 1 numbers fields by position, and removes none."""
        current, specs = table["partition-specs"][table["default-spec-id"]], table["partition-specs"]
        fields = [one for one in current if one["name"] != name]
        if len(fields) == len(current):
            earlier = {one["field-id"] for spec in specs.values() for one in spec if one["name"] == name}
            field_id = min(earlier - {one["field-id"] for one in fields} or [max(999, table["last-partition-id"]) + 1])
            column, transform = _PARTITIONS[name]
            field_id = 1000 + len(fields) if table["format-version"] == 1 else field_id
            fields.append({"name": name, "transform": transform, "source-id": ids[column], "field-id": field_id})
        elif table["format-version"] == 1:
            fields = current
        return {"spec": {"spec-id": max(specs) + 1, "fields": fields}}

    @staticmethod
    def _statistics(key: str, table: Table, snapshot_id: int, serial: int) -> Json | None:
        if snapshot_id not in table["snapshots"]:
            return None
        path = f"{table['location']}/metadata/{serial}.stats"
        file = {"snapshot-id": snapshot_id, "statistics-path": path, "file-size-in-bytes": 1000 + serial}
        if key == "partition-statistics":
            return {key: file}
        blob = {"type": "apache-datasketches-theta-v1", "snapshot-id": snapshot_id, "fields": [1]}
        blob |= {"sequence-number": table["snapshots"][snapshot_id]["sequence-number"], "properties": {"ndv": "3"}}
        return {"snapshot-id": snapshot_id, key: file | {"file-footer-size-in-bytes": 100, "blob-metadata": [blob]}}


def _pick(ids: list[Any], position: int | str) -> Any:
    return sorted(ids)[position % len(ids)] if ids and isinstance(position, int) else _MISSING_ID
