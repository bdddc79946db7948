"""Removing what a run has made, from a catalog that may be faulty, and nothing else."""

from contextlib import suppress

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import CatalogError, IcemetaError
from icemeta.fuzz import bodies
from icemeta.fuzz.messages import Reply, Request
from icemeta.fuzz.model.tables import Malformed, read_table
from icemeta.fuzz.targets import Target

Name = TableName | Namespace

# How much a shared catalog may be left with before the run stops adding to it.
_MAX_LITTER = 10


class Cleaner:
    def __init__(self, target: Target, token: str, root: Namespace, *, shared: bool) -> None:
        self._target = target
        self._token = token
        self._root = root
        self._shared = shared
        self._touched: set[Name] = set()
        # The last reply that showed each name to exist.
        self._present: dict[Name, Reply] = {}
        # A request without a reply may land at any time, even after its history was cleared away.
        self._in_doubt: set[Name] = set()
        self._stuck: set[Name] = set()

    def expect(self, request: Request) -> None:
        """Note a change before it is sent."""
        names = _names(request)
        if not all(map(self._is_ours, names)):
            raise AssertionError(f"{request} would change something outside the sandbox")
        self._touched.update(names)

    def observe(self, request: Request, reply: Reply) -> None:
        if request.writes and reply.unknown and not reply.crashed:
            self._in_doubt.update(_names(request))
        elif request.endpoint in (Endpoint.LOAD_TABLE, Endpoint.LOAD_NAMESPACE, Endpoint.CREATE_NAMESPACE):
            if reply.ok:
                self._present[request.about] = reply
            elif reply.status == 404:
                self._present.pop(request.about, None)

    def clear(self) -> None:
        """Between histories. What will not go is tried again by `sweep`."""
        for name in _leaves_first(self._touched - {self._root}):
            if not self._drop(name) and name in self._present and not self._is_absent(name):
                self._stuck.add(name)
            self._touched.remove(name)
        self._present.clear()
        if self._shared and len(self._stuck) > _MAX_LITTER:
            raise CatalogError("the catalog does not let the fuzzer drop what it creates")

    def sweep(self) -> list[str]:
        """Remove everything, and return the names of what is still there."""
        try:
            names = self._touched | self._in_doubt | self._stuck
            # A faulty catalog may keep a table under another spelling of its name.
            for namespace in {self._root, *(name for name in names if isinstance(name, tuple))}:
                names |= self._own_tables(namespace)
            left = [name for name in _leaves_first(names) if not self._drop(name) and not self._is_absent(name)]
            if not left:
                self._target.delete_files(self._token)
        except IcemetaError:
            return [".".join(self._root) + ("" if self._is_ours(self._root) else f".fuzz_{self._token}_*")]
        return [str(name) if isinstance(name, TableName) else ".".join(name) for name in reversed(left)]

    def _is_ours(self, name: Name) -> bool:
        return f"fuzz_{self._token}" in (name.name if isinstance(name, TableName) else name[-1])

    def _own_tables(self, namespace: Namespace) -> set[Name]:
        body = self._send(Request(Endpoint.LIST_TABLES, namespace)).body
        listed = body.get("identifiers") if isinstance(body, dict) else None
        names = [str(one.get("name")) for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
        return {TableName(namespace, name) for name in names if name.startswith(f"fuzz_{self._token}_")}

    def _is_absent(self, name: Name) -> bool:
        load = Request(Endpoint.LOAD_TABLE if isinstance(name, TableName) else Endpoint.LOAD_NAMESPACE, name)
        return self._send(load).status in (400, 404)

    def _drop(self, name: Name) -> bool:
        if not isinstance(name, TableName):
            return self._send(Request(Endpoint.DROP_NAMESPACE, name)).ok
        return self._purge(name) or self._send(Request(Endpoint.DROP_TABLE, name)).ok

    def _purge(self, name: TableName) -> bool:
        """A purge may empty the table's whole folder, so it is asked for only where that folder is plainly ours."""
        if not self._target.purges or name not in self._present:
            return False
        with suppress(Malformed):
            table = read_table(self._present[name].body)
            if self._token in table["location"]:
                # A purge reads each snapshot's manifest list, and ours are seldom written.
                if table["snapshots"]:
                    updates = [{"action": "remove-snapshot-ref", "ref-name": ref} for ref in table["refs"]]
                    updates += [{"action": "remove-snapshots", "snapshot-ids": [one]} for one in table["snapshots"]]
                    self._send(bodies.commit(name, [], updates))
                return self._send(Request(Endpoint.DROP_TABLE, name, purge=True)).ok
        return False

    def _send(self, request: Request) -> Reply:
        """Gives up on a silent catalog, where each further request would wait out its own timeout."""
        for _ in range(2):
            reply = self._target.send(request)
            if reply.crashed or not reply.unknown:
                return reply
        raise CatalogError(f"the catalog stopped answering ({reply}: {reply.message})")


def _names(request: Request) -> list[Name]:
    return [*request.tables] or [request.namespace]


def _leaves_first(names: set[Name]) -> list[Name]:
    tables = sorted(name for name in names if isinstance(name, TableName))
    return [*tables, *sorted((name for name in names if isinstance(name, tuple)), key=len, reverse=True)]
