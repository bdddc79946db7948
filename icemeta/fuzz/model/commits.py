"""What each requirement and update means.

Some changes must be refused, since they would break the table spec. On others the spec is silent, and a catalog may
refuse them or carry them out. Where it may also choose an id, the model takes the choice from `seen`, the table as the
catalog showed it afterwards.
"""

from dataclasses import dataclass, field
from typing import Any

from icemeta.fuzz.model import tables
from icemeta.fuzz.model.tables import Json, Table, shown

CONFLICT = frozenset({409})
INVALID = frozenset({400, 409, 422})
BAD_REQUEST = frozenset({400})

ASSERTED = {
    "assert-table-uuid": ("uuid", "table-uuid"),
    "assert-last-assigned-field-id": ("last-assigned-field-id", "last-column-id"),
    "assert-current-schema-id": ("current-schema-id", "current-schema-id"),
    "assert-last-assigned-partition-id": ("last-assigned-partition-id", "last-partition-id"),
    "assert-default-spec-id": ("default-spec-id", "default-spec-id"),
    "assert-default-sort-order-id": ("default-sort-order-id", "default-sort-order-id"),
}
# The update, its member, the list that it selects from, and the table's pointer into that list.
SELECTIONS = {
    "set-current-schema": ("schema-id", "schemas", "current-schema-id"),
    "set-default-spec": ("spec-id", "partition-specs", "default-spec-id"),
    "set-default-sort-order": ("sort-order-id", "sort-orders", "default-sort-order-id"),
}
REMOVALS = {
    "remove-schemas": ("schema-ids", "schemas", "current-schema-id"),
    "remove-partition-specs": ("spec-ids", "partition-specs", "default-spec-id"),
}


@dataclass(frozen=True, slots=True)
class Objection:
    """A reason why a request must be refused, and the statuses that say so."""

    code: str
    reason: str
    statuses: frozenset[int]


def head(table: Table, ref: str) -> int | None:
    return table["refs"][ref]["snapshot-id"] if ref in table["refs"] else None


def failed(requirement: Json, table: Table | None) -> Objection | None:
    kind = requirement["type"]
    if kind == "assert-create":
        return Objection(kind, "assert-create is false: the table exists", CONFLICT) if table else None
    if kind == "assert-ref-snapshot-id":
        what, claimed = f"the ref {shown(requirement['ref'])}", requirement["snapshot-id"]
        actual = head(table, requirement["ref"]) if table else None
    elif kind in ASSERTED:
        member, what = ASSERTED[kind]
        claimed, actual = requirement[member], table[what] if table else None
    else:
        return Objection("unknown-requirement", "the spec demands a 400 for an unknown requirement", BAD_REQUEST)
    if claimed == actual:
        return None
    code = f"{kind}-null" if claimed is None else kind
    return Objection(code, f"{kind} is false: it claims that {what} is {shown(claimed)}, not {shown(actual)}", CONFLICT)


def _needs_v3(schema: Json) -> bool:
    return any(child["type"] == "timestamp_ns" or "initial-default" in child for child in schema["fields"])


def _without_field_ids(item: Any) -> Any:
    return [{**child, "field-id": None} for child in item] if isinstance(item, list) else item


@dataclass(slots=True)
class Commit:
    """A table while updates are applied to it. An update that must be refused is noted, and changes nothing."""

    table: Table
    seen: Table | None = None
    objections: list[Objection] = field(default_factory=list)
    optional: bool = False
    may_conflict: bool = False
    last_added: dict[str, int] = field(default_factory=dict)
    _needs_v3: bool = False

    def apply(self, update: Json) -> None:
        action, table = update["action"], self.table
        match action:
            case "set-properties":
                self._set("properties", table["properties"] | tables.own_properties(update["updates"]))
            case "remove-properties":
                self._remove("properties", update["removals"])
            case "add-snapshot":
                self._add_snapshot(tables.snapshot_of(update["snapshot"]))
            case "set-snapshot-ref":
                self._set_ref(update["ref-name"], tables.ref_of(update))
            case "remove-snapshot-ref":
                self.optional |= update["ref-name"] == "main"
                self._remove("refs", [update["ref-name"]])
            case "remove-snapshots":
                orphaned = [name for name in table["refs"] if head(table, name) in update["snapshot-ids"]]
                self.optional |= bool(orphaned)
                self._remove("refs", orphaned)
                self._remove("snapshots", update["snapshot-ids"])
            case "add-schema":
                self._add_schema(tables.schema_of(update["schema"]))
            case "add-spec":
                spec = self._add("partition-specs", tables.spec_of(update["spec"]), 0)
                self._set("last-partition-id", max([table["last-partition-id"], *(one["field-id"] for one in spec)]))
            case "add-sort-order":
                if order := tables.order_of(update["sort-order"]):
                    self._add("sort-orders", order, 1)
                else:
                    self.optional |= bool(table["location"])
                    self.last_added["sort-orders"] = 0
            case "set-current-schema" | "set-default-spec" | "set-default-sort-order":
                self._select(update, *SELECTIONS[action])
            case "remove-schemas" | "remove-partition-specs":
                self._retire(update, *REMOVALS[action])
            case "set-statistics" | "set-partition-statistics":
                key = action.removeprefix("set-")
                self._set(key, table[key] | {update[key]["snapshot-id"]: tables.statistics_of(update[key])})
            case "remove-statistics" | "remove-partition-statistics":
                self._remove(action.removeprefix("remove-"), [update["snapshot-id"]])
            case "upgrade-format-version":
                self._upgrade(update["format-version"])
            case "assign-uuid":
                self.optional |= bool(table["table-uuid"])
                ignored = table["table-uuid"] and self.seen and self.seen["table-uuid"] == table["table-uuid"]
                self._set("table-uuid", table["table-uuid"] if ignored else update["uuid"])
            case "set-location":
                self.optional |= bool(table["location"])
                self._set("location", update["location"])
            case "add-encryption-key":
                self.optional = True
                added = tables.key_of(update["encryption-key"])
                self._set("encryption-keys", table["encryption-keys"] | {added["key-id"]: added})
            case "remove-encryption-key":
                self._remove("encryption-keys", [update["key-id"]])
            case _:
                self._object("unknown-update", "the spec demands a 400 for an unknown update", BAD_REQUEST)

    def finish(self) -> Table:
        if self._needs_v3 and self.table["format-version"] < 3:
            self._object("v3-schema", "the schema has a type or a default that needs format version 3")
        return tables.tidied(self.table | {"current-snapshot-id": head(self.table, "main")})

    def _set(self, key: str, value: Any) -> None:
        self.table = self.table | {key: value}

    def _object(self, code: str, reason: str, statuses: frozenset[int] = INVALID) -> None:
        self.objections.append(Objection(code, reason, statuses))

    def _remove(self, key: str, ids: list[Any]) -> None:
        self.optional |= any(one not in self.table[key] for one in ids)
        self._set(key, {at: item for at, item in self.table[key].items() if at not in ids})

    def _add(self, key: str, item: Any, first_id: int) -> Any:
        """An item that the table has already may keep its id or get another. Returns it as it is stored."""
        have, shown_later = self.table[key], self.seen[key] if self.seen else {}
        fresh = [at for at, other in shown_later.items() if other == item and at not in have]
        equal = [at for at, other in have.items() if _without_field_ids(other) == _without_field_ids(item)]
        self.optional |= bool(equal)
        new_id = self.last_added[key] = min(fresh or equal or [max(have, default=first_id - 1) + 1])
        self._set(key, {new_id: item} | have)
        return self.table[key][new_id]

    def _add_schema(self, schema: Json) -> None:
        if _needs_v3(schema):
            self.optional = self._needs_v3 = True
        # A schema that was never selected, or no longer is, may have widened a column that this one has narrow.
        longs = {c["id"] for old in self.table["schemas"].values() for c in old["fields"] if c["type"] == "long"}
        self.optional |= any(child["type"] == "int" and child["id"] in longs for child in schema["fields"])
        self._add("schemas", schema, 0)
        self._set("last-column-id", max(self.table["last-column-id"], *tables.column_ids(schema).values()))

    def _select(self, update: Json, member: str, key: str, pointer: str) -> None:
        wanted = update[member]
        if wanted == -1 and key in self.last_added:
            wanted = self.last_added[key]
        elif key == "schemas":
            self.optional = True  # going back to an older schema can undo a promotion
        if wanted in self.table[key] or (key, wanted) == ("sort-orders", 0):
            self._set(pointer, wanted)
        else:
            problem = "is -1, and the commit has added none" if wanted == -1 else f"{wanted} is not in {key}"
            self._object(f"{update['action']}-missing", f"the {member} {problem}")

    def _retire(self, update: Json, member: str, key: str, pointer: str) -> None:
        if self.table[pointer] in update[member]:
            self._object(f"{update['action']}-in-use", f"it removes the one that {pointer} names")
        else:
            self.optional |= bool(self.table["snapshots"])  # they may still use it
            self._remove(key, update[member])

    def _upgrade(self, version: int) -> None:
        current = self.table["format-version"]
        if version < current:
            self._object("downgrade", f"the format version cannot go down from {current} to {version}")
        elif version > 3:
            self._object("unknown-version", f"there is no format version {version}", INVALID | {406})
        else:
            self.optional |= version == 3
            self._set("format-version", version)

    def _add_snapshot(self, snapshot: Json) -> None:
        table, number = self.table, snapshot["sequence-number"]
        objections = len(self.objections)
        if snapshot["snapshot-id"] in table["snapshots"]:
            self._object("duplicate-snapshot", f"the table already has a snapshot {snapshot['snapshot-id']}")
        if table["format-version"] > 1 and number <= table["last-sequence-number"]:
            if "parent-snapshot-id" in snapshot:
                reason = f"the sequence number {number} is taken: the table has reached {table['last-sequence-number']}"
                self._object("stale-sequence-number", reason, CONFLICT)
            self.may_conflict = True  # or not: Java lets a snapshot without a parent start a line of its own
        if snapshot.get("first-row-id", table["next-row-id"]) < table["next-row-id"]:
            reason = f"the first-row-id {snapshot['first-row-id']} is below the next-row-id {table['next-row-id']}"
            self._object("stale-row-id", reason, CONFLICT)
        if len(self.objections) == objections:
            self._set("snapshots", table["snapshots"] | {snapshot["snapshot-id"]: snapshot})
            self._set("last-sequence-number", max(number, table["last-sequence-number"]))
            self._set("next-row-id", table["next-row-id"] + snapshot.get("added-rows", 0))

    def _set_ref(self, name: str, ref: Json) -> None:
        if ref["snapshot-id"] not in self.table["snapshots"]:
            # After a refused add-snapshot this is no reason of its own, and must not excuse another status.
            if not any(objection.code.startswith("stale-") for objection in self.objections):
                self._object("dangling-ref", f"the table has no snapshot {ref['snapshot-id']} for the ref to point at")
            return
        self.optional |= self.table["refs"].get(name, ref)["type"] != ref["type"]
        self._set("refs", self.table["refs"] | {name: ref})
