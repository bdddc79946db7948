"""The request that each step of a sequence stands for."""

from collections.abc import Iterator
from dataclasses import replace

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz import bodies
from icemeta.fuzz.messages import Request
from icemeta.fuzz.model.catalog import State
from icemeta.fuzz.model.tables import Table, blank_table
from icemeta.fuzz.sandbox import Names, Sandbox, create_namespace
from icemeta.fuzz.vocabulary import KEYS, TEXTS, Node, filled


class Steps:
    def __init__(self, names: Names, sandbox: Sandbox, serials: Iterator[int]) -> None:
        self._names = names
        self._sandbox = sandbox
        self._serials = serials
        self.staged: tuple[TableName, Table] | None = None

    def request(self, step: Node, state: State) -> Request | None:
        """None where the step has nothing to work on."""
        if "namespace" in step:
            return self._about_namespace(step, state)
        kind, name = step["do"], self._names.table(step.get("table", 0))
        match kind:
            case "create-table" | "first-table" | "second-table" | "stage-table":
                properties = {KEYS["k0"]: f"table {next(self._serials)}"}
                stage = kind == "stage-table"
                return bodies.create_table(name, step["version"], step["layout"], properties, stage=stage)
            case "commit-staged":
                return self._commit_staged(step)
            case "commit" | "first-append":
                key = self._sandbox.target.new_key() if step.get("twice") else None
                return replace(self._commit(step, state), key=key)
            case "transaction":
                changes = {self._names.table(change["table"]): change for change in map(filled, step["changes"])}
                commits = [self._commit(change, state) for change in changes.values()]
                return bodies.transaction(commits) if commits else None
            case "rename-table":
                to = self._names.table(step["to"])
                return None if to == name else bodies.rename_table(name, to)
            case "register-table":
                # Only a dropped table of ours: never a stranger's file, and never two names for one table.
                if not state.dropped:
                    return None
                body = {"name": name.name, "metadata-location": list(state.dropped)[-1]}
                return Request(Endpoint.REGISTER_TABLE, name, body)
        return Request(_endpoint(kind), name, cached=step.get("cached", False))

    def _about_namespace(self, step: Node, state: State) -> Request | None:
        kind, namespace, sandbox = step["do"], self._names.namespace(step["namespace"]), self._sandbox
        if namespace is None:
            return None
        properties = {KEYS[step["set"]]: TEXTS[step["value"]]} if step.get("set") else {}
        match kind:
            case "create-namespace":
                # The spec does not say whether a missing parent is refused, created or implied.
                orphan = len(namespace) > 1 and namespace[:-1] not in state.namespaces
                return None if orphan else create_namespace(namespace, properties)
            case "update-namespace":
                body = {"updates": properties, "removals": [KEYS[step["remove"]]] if step["remove"] else []}
                return Request(Endpoint.UPDATE_NAMESPACE, namespace, body)
            case "list-namespaces" if not sandbox.nests:
                return Request(Endpoint.LIST_NAMESPACES) if sandbox.owns_root else None
        # Paging one by one through the user's namespace could take any number of requests.
        return Request(_endpoint(kind), namespace, paged=step.get("paged", False) and sandbox.owns_root)

    def _commit(self, step: Node, state: State) -> Request:
        name = self._names.table(step["table"])
        if name not in state.tables:
            return bodies.commit(name, [], [{"action": "set-properties", "updates": {KEYS["k0"]: "v"}}])
        table = state.tables[name]
        requirements = [bodies.requirement(node, table) for node in step.get("require", [])]
        return bodies.commit(name, requirements, bodies.Updates(table, self._serials).build(step["update"]))

    def _commit_staged(self, step: Node) -> Request | None:
        if self.staged is None:
            return None
        (name, table), self.staged = self.staged, None
        updates = bodies.creation_updates(table)
        if step["append"]:
            # The commit numbers the schema afresh.
            renumbered = table | {"schemas": {0: table["schemas"][table["current-schema-id"]]}, "current-schema-id": 0}
            updates += bodies.Updates(blank_table() | renumbered, self._serials).build([{"do": "append"}])
        return bodies.commit(name, [{"type": "assert-create"}], updates)


def _endpoint(kind: str) -> Endpoint:
    return Endpoint[kind.upper().replace("-", "_")]
