"""The corner of a catalog that a run may touch. Every name in it carries a random token, so it is nobody else's."""

import math
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import CatalogError, IcemetaError
from icemeta.fuzz.messages import Event, Reply, Request
from icemeta.fuzz.targets import Target
from icemeta.fuzz.vocabulary import NAMES

# Each table slot's namespace slot, and which of a style's three names it has.
_SLOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (2, 0))


@dataclass(frozen=True, slots=True)
class Names:
    """The names of one history. Namespace 0 is the sandbox itself, and is the only one if the user named it."""

    prefix: str
    style: str
    namespaces: tuple[Namespace, ...]

    def namespace(self, slot: int) -> Namespace | None:
        return self.namespaces[slot] if slot < len(self.namespaces) else None

    def table(self, slot: int) -> TableName:
        namespace, name = _SLOTS[slot]
        return TableName(self.namespace(namespace) or self.namespaces[0], self.prefix + NAMES[self.style][name])


@dataclass(slots=True)
class Tally:
    requests: int = 0
    tested: Counter[str] = field(default_factory=Counter)
    accepted: Counter[str] = field(default_factory=Counter)
    declined: dict[str, str] = field(default_factory=dict)
    undecided: int = 0


class Sandbox:
    def __init__(self, target: Target, namespace: Namespace | None) -> None:
        self.target = target
        self.tally = Tally()
        self.token = secrets.token_hex(6)
        self.root = namespace or (f"icemeta_fuzz_{self.token}",)
        self.owns_root = namespace is None
        self.nests = False
        self.deadline = math.inf
        self._histories = count()
        self._tables: set[TableName] = set()
        self._namespaces: set[Namespace] = set()
        # A request without a reply may land at any time, even after its history was cleared away.
        self._in_doubt: set[TableName | Namespace] = set()
        self._purgeable: set[TableName] = set()

    def open(self) -> None:
        if not self.owns_root:
            self._need(Request(Endpoint.LOAD_NAMESPACE, self.root), "It must exist.")
            return
        self._need(create_namespace(self.root), "Name one that exists with --namespace.")
        child = (*self.root, f"fuzz_{self.token}_probe")
        self.nests = (
            self.send(create_namespace(child)).reply.ok and self.send(Request(Endpoint.LOAD_NAMESPACE, child)).reply.ok
        )
        if not self.nests:
            self.tally.declined["nested namespaces"] = "the catalog refused to create one"
        self.clear()

    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def names(self, style: str = "plain") -> Names:
        prefix = f"fuzz_{self.token}_{next(self._histories)}_"
        if not self.owns_root:
            return Names(prefix, style, (self.root,))
        # Many catalogs join levels with dots, and would make a parent that we never asked for.
        first, second, _ = (f"{prefix}n{name}" for name in NAMES["plain" if style in ("dots", "long") else style])
        children = ((*self.root, first), (*self.root, first, second)) if self.nests else ((first,), (second,))
        return Names(prefix, style, (self.root, *children))

    def send(self, request: Request, client: int = 0, note: str = "") -> Event:
        """Every request passes here, so that whatever it may create is known before it leaves."""
        created: list[TableName | Namespace] = list(request.tables) if request.writes else []
        if request.endpoint is Endpoint.CREATE_NAMESPACE:
            created.append(request.namespace)
            self._namespaces.add(request.namespace)
        if request.writes:
            self._guard(request)
            self._tables.update(request.tables)
        start = time.monotonic()
        reply = self.target.send(request)
        event = Event(client, request, reply, start, time.monotonic(), note)
        if reply.unknown and not reply.crashed:
            self._in_doubt.update(created)
        if request.endpoint is Endpoint.LOAD_TABLE:
            (self._purgeable.add if self._lies_in_own_folder(reply) else self._purgeable.discard)(request.table)
        return event

    def count(self, events: list[Event]) -> None:
        tally = self.tally
        tally.requests += len(events)
        for event in events:
            request, reply = event.request, event.reply
            if reply.declined:
                tally.declined[request.operation] = reply.message or f"the catalog answered {reply}"
            elif not reply.unknown:
                tally.tested.update((request.operation, *request.parts))
            if reply.ok:
                tally.accepted.update((request.operation, *request.parts))

    def clear(self) -> None:
        """Drop what histories have made. What will not go is tried again at the end."""
        for name in sorted(self._tables):
            purged = name in self._purgeable and self._drop(Request(Endpoint.DROP_TABLE, name, purge=True))
            if not (purged or self._drop(Request(Endpoint.DROP_TABLE, name))):
                self._in_doubt.add(name)
        for namespace in sorted(self._namespaces - {self.root}, reverse=True):
            if not self._drop(Request(Endpoint.DROP_NAMESPACE, namespace)):
                self._in_doubt.add(namespace)
        self._tables.clear()
        self._purgeable.clear()
        self._namespaces &= {self.root}

    def close(self) -> list[str]:
        """Remove everything, and return the names of what is still there."""
        try:
            return self._sweep()
        except IcemetaError:
            return [".".join(self.root)] if self.owns_root else [f"{'.'.join(self.root)}.fuzz_{self.token}_*"]

    def _sweep(self) -> list[str]:
        tables = self._tables | {name for name in self._in_doubt if isinstance(name, TableName)}
        namespaces = self._namespaces | {name for name in self._in_doubt if isinstance(name, tuple)}
        if self.owns_root and self.root not in namespaces:
            return []
        # A faulty catalog may keep a table under another spelling of its name.
        for namespace in namespaces | {self.root}:
            tables |= self._own_tables(namespace)
        drops = [Request(Endpoint.DROP_TABLE, name) for name in sorted(tables)]
        drops += [Request(Endpoint.DROP_NAMESPACE, namespace) for namespace in sorted(namespaces, reverse=True)]
        left = [drop for drop in drops if not self._drop(drop) and not self._is_absent(drop)]
        if not left:
            self.target.delete_files(self.token)
        return [str(drop.about) if drop.tables else ".".join(drop.namespace) for drop in left]

    def _own_tables(self, namespace: Namespace) -> set[TableName]:
        body = self._reached(Request(Endpoint.LIST_TABLES, namespace)).body
        listed = body.get("identifiers") if isinstance(body, dict) else None
        names = [str(one.get("name")) for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
        return {TableName(namespace, name) for name in names if name.startswith(f"fuzz_{self.token}_")}

    def _is_absent(self, drop: Request) -> bool:
        load = replace(drop, endpoint=Endpoint.LOAD_TABLE if drop.tables else Endpoint.LOAD_NAMESPACE)
        return self._reached(load).status in (400, 404)

    def _drop(self, request: Request) -> bool:
        self._guard(request)
        reply = self._reached(request)
        return reply.ok or reply.status == 404

    def _reached(self, request: Request) -> Reply:
        """Gives up on a silent catalog, where each further request would wait out its own timeout."""
        for _ in range(2):
            reply = self.target.send(request)
            if reply.crashed or not reply.unknown:
                return reply
        raise CatalogError(f"The catalog stopped answering ({reply}: {reply.message})")

    def _guard(self, request: Request) -> None:
        names = [table.name for table in request.tables] or list(request.namespace[-1:])
        if not names or not all(f"fuzz_{self.token}" in name for name in names):
            raise AssertionError(f"{request} would change something outside the sandbox")

    def _lies_in_own_folder(self, reply: Reply) -> bool:
        """A purge may empty the table's whole folder, so ask for one only where that folder is plainly ours."""
        metadata = reply.body.get("metadata") if isinstance(reply.body, dict) else None
        return isinstance(metadata, dict) and self.token in str(metadata.get("location"))

    def _need(self, request: Request, advice: str) -> None:
        reply = self.send(request).reply
        if not reply.ok:
            if not reply.unknown:
                self._namespaces.clear()
            what = f"{request.operation} {'.'.join(self.root)}"
            raise CatalogError(
                f"The fuzzer has no namespace to work in: {what} got {reply} ({reply.message}). {advice}"
            )


def create_namespace(namespace: Namespace, properties: dict[str, str] | None = None) -> Request:
    return Request(Endpoint.CREATE_NAMESPACE, namespace, {"namespace": list(namespace), "properties": properties or {}})
