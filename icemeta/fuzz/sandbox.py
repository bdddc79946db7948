"""The corner of a catalog that a run may touch. Every name in it carries a random token, so it is nobody else's."""

import math
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import CatalogError
from icemeta.fuzz.cleaning import Cleaner
from icemeta.fuzz.manifest_lists import ManifestLists
from icemeta.fuzz.messages import NOT_OFFERED, Event, Reply, Request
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
    def __init__(self, target: Target, namespace: Namespace | None, *, shared: bool) -> None:
        self.target = target
        self.tally = Tally()
        self.token = secrets.token_hex(6)
        self.root = namespace or (f"icemeta_fuzz_{self.token}",)
        self.owns_root = namespace is None
        self.nests = False
        self.deadline = math.inf
        self.lists = ManifestLists(target, self.token)
        self._histories = count()
        self._cleaner = Cleaner(target, self.token, self.root, shared=shared)
        self._opened = False

    def open(self) -> None:
        if self.owns_root:
            self._create_root()
        else:
            self._need(Request(Endpoint.LOAD_NAMESPACE, self.root), "It must exist.")
        self.lists.probe(TableName(self.root, f"fuzz_{self.token}_probe_table"), self.send)
        if self.lists.obstacle:
            self.tally.declined["add-snapshot"] = self.lists.obstacle
        self.clear()

    def _create_root(self) -> None:
        self._need(create_namespace(self.root), "Name one that exists with --namespace.")
        child = (*self.root, f"fuzz_{self.token}_probe")
        self.nests = (
            self.send(create_namespace(child)).reply.ok and self.send(Request(Endpoint.LOAD_NAMESPACE, child)).reply.ok
        )
        if not self.nests:
            self.tally.declined["nested namespaces"] = "the catalog refused to create one"

    def revive(self) -> Event | None:
        """If the sandbox's namespace has vanished, make it again and return the load that showed it gone."""
        load = self.send(Request(Endpoint.LOAD_NAMESPACE, self.root))
        if load.reply.status != 404 and not load.reply.crashed:
            return None
        if (
            self.owns_root
            and self.send(create_namespace(self.root)).reply.ok
            and not self.send(load.request).reply.unknown
        ):
            return load
        if load.reply.crashed:
            return None
        raise CatalogError(f"the namespace {'.'.join(self.root)} has gone")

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
        if request.writes:
            self._cleaner.expect(request)
        obstacle = self.lists.provide(request)
        start = time.monotonic()
        reply = Reply(NOT_OFFERED, message=f"not sent: {obstacle}") if obstacle else self.target.send(request)
        end = time.monotonic()
        self._cleaner.observe(request, reply)
        return Event(client, request, reply, start, end, note)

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
        """Drop what histories have made."""
        self._cleaner.clear()

    def close(self) -> list[str]:
        """Remove everything, and return the names of what is still there."""
        left = self._cleaner.sweep() if self._opened else []
        if not left:
            self.lists.delete()
        return left

    def _need(self, request: Request, advice: str) -> None:
        reply = self.send(request).reply
        self._opened = reply.ok or (reply.unknown and request.writes)
        if not reply.ok:
            what = f"{request.operation} {'.'.join(self.root)}"
            raise CatalogError(
                f"The fuzzer has no namespace to work in: {what} got {reply} ({reply.message}). {advice}"
            )


def create_namespace(namespace: Namespace, properties: dict[str, str] | None = None) -> Request:
    return Request(Endpoint.CREATE_NAMESPACE, namespace, {"namespace": list(namespace), "properties": properties or {}})
