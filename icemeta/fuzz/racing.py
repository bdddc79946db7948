"""Several clients at once, over a network that loses, repeats and delays.

In each round every client loads what its move needs, all send together, and each then loads what it touched. Every
change sets a property of its own, so a load shows exactly which changes it has seen.
"""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count, repeat

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz import bodies
from icemeta.fuzz.anomalies import MARK, judge
from icemeta.fuzz.findings import Finding
from icemeta.fuzz.messages import NO_REPLY, Event, Reply, Request
from icemeta.fuzz.model.catalog import State
from icemeta.fuzz.model.tables import Malformed, Table, is_usable, read_table
from icemeta.fuzz.sandbox import Sandbox, create_namespace
from icemeta.fuzz.vocabulary import Node, filled

_DELAY_S = 0.003
_SWITCH_INTERVAL_S = 2e-5


class Race:
    def __init__(self, sandbox: Sandbox, history: Node, clients: int) -> None:
        self._sandbox = sandbox
        self._history = history
        self._clients = clients
        self._names = sandbox.names()
        self._serials = count(1)
        self._events: list[Event] = []

    def run(self) -> list[Finding]:
        for slot in (0, 1):
            name = self._names.table(slot)
            table = self._load(name, 0) if self._send(self._create(name), 0).reply.ok else None
            # Without the marks no load tells what it has seen. Sequences report why they are missing.
            if not (table and table["properties"]):
                self._sandbox.tally.undecided += 1
                self._sandbox.count(self._events)
                return []
        with ThreadPoolExecutor(self._clients, thread_name_prefix="icemeta-fuzz") as pool:
            for one in filled(self._history)["rounds"]:
                if not self._sandbox.out_of_time():
                    self._round([filled(move) for move in filled(one)["moves"][: self._clients]], pool)
        for slot in (0, 1, 2):
            self._load(self._names.table(slot), 0)
        events = sorted(self._events, key=lambda event: event.start)
        self._sandbox.count(events)
        findings = judge(State({self._sandbox.root: {}}), events, self._history)
        self._sandbox.tally.undecided += findings is None
        return findings or []

    def _round(self, moves: list[Node], pool: ThreadPoolExecutor) -> None:
        requests = [self._prepare(move, client) for client, move in enumerate(moves, 1)]
        # Written now, so that no client is held back at the start.
        for request in filter(None, requests):
            self._sandbox.lists.provide(request)
        self._sandbox.target.throttle.save_up(2 * len(moves))
        go: Future[None] = Future()
        with _eager_switching():
            try:
                done = pool.map(self._play, count(1), moves, requests, repeat(go))
            finally:
                go.set_result(None)
            list(done)

    def _play(self, client: int, move: Node, request: Request | None, go: Future[None]) -> None:
        fault = move["fault"]
        go.result()
        if fault == "delay":
            time.sleep(_DELAY_S * client)
        if move["do"] == "race-read":
            for slot in (1, 0, 1) if move["reversed"] else (0, 1, 0):
                self._load(self._names.table(slot), client)
        if request is None:
            return
        if fault.startswith("lose"):
            lost = self._sandbox.send(replace(request, hang_up=True), client, "reply lost")
            # A reply that says "not offered" is kept, or the report would claim that the operation was tested.
            self._events.append(
                lost if lost.reply.declined else replace(lost, reply=Reply(NO_REPLY, path=lost.reply.path))
            )
        else:
            self._send(request, client, "delayed" if fault == "delay" else "")
        if fault.endswith("repeat"):
            # A second table needs a mark of its own, since the first may have been dropped meanwhile.
            self._send(self._create(request.table) if move["do"] == "race-create" else request, client, "repeated")
        for name in request.tables:
            self._load(name, client)

    def _prepare(self, move: Node, client: int) -> Request | None:
        kind, name = move["do"].removeprefix("race-"), self._names.table(move.get("table", 0))
        match kind:
            case "append" | "property" | "schema":
                return self._commit(name, client, kind, move.get("ref", "main"), next(self._serials))
            case "transaction":
                serial, kind = next(self._serials), "append" if move["append"] else "property"
                slots = (1, 0) if move["reversed"] else (0, 1)
                first, second = (self._commit(self._names.table(at), client, kind, "main", serial) for at in slots)
                return bodies.transaction([first, second]) if first and second else None
            case "create":
                return self._create(name)
            case "rename":
                to = self._names.table(move["to"])
                return None if to == name else bodies.rename_table(name, to)
            case "drop":
                return Request(Endpoint.DROP_TABLE, name)
            case "namespace" if namespace := self._names.namespace(1):
                return create_namespace(namespace)
        return None

    def _create(self, name: TableName) -> Request:
        mark = {f"{MARK}{next(self._serials)}": "created"}
        return bodies.create_table(name, filled(self._history)["version"], "plain", mark)

    def _commit(self, name: TableName, client: int, kind: str, ref: str, serial: int) -> Request | None:
        if (table := self._load(name, client)) is None:
            return None
        claims: list[Node] = [{"do": "assert-table-uuid"}]
        changes: list[Node] = []
        if kind == "append":
            claims.append({"do": "assert-ref-snapshot-id", "ref": ref})
            changes.append({"do": "append", "ref": ref})
        elif kind == "schema":
            claims += [{"do": "assert-last-assigned-field-id"}, {"do": "assert-current-schema-id"}]
            changes.append({"do": "add-schema"})
        updates = bodies.Updates(table, self._serials).build(changes)
        updates.append({"action": "set-properties", "updates": {f"{MARK}{serial}": kind}})
        return bodies.commit(name, [bodies.requirement(claim, table) for claim in claims], updates)

    def _send(self, request: Request, client: int, note: str = "") -> Event:
        self._events.append(event := self._sandbox.send(request, client, note))
        return event

    def _load(self, name: TableName, client: int) -> Table | None:
        reply = self._send(Request(Endpoint.LOAD_TABLE, name), client).reply
        with suppress(Malformed):
            if reply.ok and is_usable(table := read_table(reply.body)):
                return table
        return None


@contextmanager
def _eager_switching() -> Iterator[None]:
    """A call to a catalog in this process ends well within Python's usual time slice, so nothing would interleave."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
