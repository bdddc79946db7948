"""One client's history, with each reply and everything loaded afterwards held against the model.

After a finding the model takes over what the catalog has where it can, so that the history can find the next.
"""

from contextlib import suppress
from itertools import count

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz.findings import RULES, Finding
from icemeta.fuzz.messages import Event, Request, short_name
from icemeta.fuzz.model import tables
from icemeta.fuzz.model.catalog import Prediction, State, new_table, predict
from icemeta.fuzz.model.tables import Malformed, Table
from icemeta.fuzz.sandbox import Sandbox
from icemeta.fuzz.steps import Steps
from icemeta.fuzz.vocabulary import Node, filled

CHECK = "check"
"""The note on a read that no step asked for."""


class _Stop(Exception):
    """The catalog's state is no longer known, or is too broken to build on."""


class Sequence:
    def __init__(self, sandbox: Sandbox, history: Node) -> None:
        self._sandbox = sandbox
        self._history = history
        self._names = sandbox.names(filled(history)["names"])
        self._steps = Steps(self._names, sandbox, count(1))
        self._state = State({sandbox.root: {}})
        self._events: list[Event] = []
        self._findings: list[Finding] = []

    def run(self) -> list[Finding]:
        history = filled(self._history)
        with suppress(_Stop):
            for step in history["setup"] + history["steps"]:
                if self._sandbox.out_of_time():
                    raise _Stop
                if request := self._steps.request(filled(step), self._state):
                    (self._write if request.writes else self._read)(request)
            # A change may also have hit a table that it did not name.
            for name in self._state.tables:
                self._read(Request(Endpoint.LOAD_TABLE, name, cached=True), CHECK)
            for namespace in self._state.namespaces:
                self._read(Request(Endpoint.LIST_TABLES, namespace), CHECK)
        self._sandbox.count(self._events)
        return self._findings

    def _send(self, request: Request, note: str = "") -> Event:
        self._events.append(event := self._sandbox.send(request, note=note))
        if event.reply.unknown and not event.reply.crashed:
            self._sandbox.tally.undecided += 1
            raise _Stop
        return event

    def _report(self, rule: str, subject: str, text: str, *culprits: Event, vague: bool = False) -> None:
        event = culprits[0]
        said = f" ({event.reply.message})" if event.reply.message else ""
        explanation = f"Request {self._events.index(event) + 1}, {event.request}, got {event.reply}{said}. {text}"
        parts = {event.request.operation, *event.request.parts} if vague else set()
        if RULES[rule][0] == "status" and self._names.style != "plain":
            parts.add("awkward-names")
        finding = Finding(rule, subject, explanation, self._history, tuple(self._events), culprits, frozenset(parts))
        self._findings.append(finding)

    def _write(self, request: Request) -> None:
        event, before = self._send(request), self._state
        again = self._send(request, "resent") if request.key and event.reply.ok else None
        if again and not (again.reply.ok or again.reply.declined):
            text = "It had just succeeded under the same Idempotency-Key, so the catalog must answer as it did then."
            self._report("not-idempotent", request.operation, text, again, event)
        loads = {name: self._load(name) for name in request.tables}
        seen = {name: table for name, (_, table) in loads.items()}
        prediction = predict(before, request, seen)
        self._judge_status(event, prediction)
        if event.reply.ok and prediction.objections:
            # What such a request does is undefined, so go on from whatever it left.
            for name, table in seen.items():
                self._state = self._state.with_table(name, table)
            if not request.changes:
                raise _Stop
            self._adopt(seen)
            return
        applied = event.reply.ok
        if event.reply.crashed and not prediction.objections:
            applied = not any(self._table_faults(prediction.after.tables.get(name), seen[name]) for name in seen)
        self._state = prediction.after if applied else before
        rule = "wrong-result" if applied else "refused-but-applied"
        for name, (load, table) in loads.items():
            faults = self._table_faults(self._state.tables.get(name), table)
            if applied and request.changes and table and name in before.tables:
                faults += tables.log_faults(before.tables[name], table, dict(request.changes)[name]["updates"])
            for field, text in faults:
                subject = field if request.changes and applied else f"{request.operation}:{field}"
                subject = subject if applied else request.operation
                self._report(rule, subject, f"When {short_name(name)} is loaded afterwards, {text}.", event, load)
        if event.reply.ok:
            self._judge_body(event, before, seen)
        if not request.tables:
            self._check_namespace(event, rule)
        self._adopt(seen)

    def _judge_status(self, event: Event, prediction: Prediction) -> None:
        request, reply, objections = event.request, event.reply, prediction.objections
        subject = f"{request.operation}:{objections[0].code}" if objections else ""
        if reply.ok and objections:
            # A staged create changes nothing, and its commit is the one that must fail.
            if request.operation == "stage-table":
                objections.clear()
            else:
                self._report("accepted", subject, f"It must be refused, because {objections[0].reason}.", event)
        elif reply.ok or reply.declined or reply.status in prediction.refusals or self._dislikes_name(event):
            return
        elif objections:
            wanted = " or ".join(map(str, sorted(prediction.refusals)))
            # The catalog may have stumbled over any of several objections, or over none of them.
            text = f"The status should be {wanted}, because {objections[0].reason}."
            if len({objection.code for objection in objections}) == 1 and not prediction.optional:
                self._report("wrong-status", f"{subject}:{reply}", text, event)
        elif reply.crashed:
            self._report("server-error", "500", "A client must take that as an unknown outcome.", event, vague=True)
        else:
            advice = "A catalog may refuse this request, but with 400, 409 or 422."
            self._report("refused", str(reply), advice if prediction.optional else "It is valid.", event, vague=True)

    def _dislikes_name(self, event: Event) -> bool:
        """The spec lets a catalog restrict names, but not disown one that it has accepted."""
        request, state = event.request, self._state
        new = any(name not in state.tables for name in request.tables) or request.namespace not in state.namespaces
        return self._names.style != "plain" and event.reply.status in (400, 422) and new

    def _judge_body(self, event: Event, before: State, seen: dict[TableName, Table | None]) -> None:
        request = event.request
        if request.endpoint is Endpoint.UPDATE_NAMESPACE:
            had, asked = before.namespaces.get(request.namespace) or {}, request.body
            answer = event.reply.body if isinstance(event.reply.body, dict) else {}
            expected = {"updated": list(asked["updates"]), "removed": [key for key in asked["removals"] if key in had]}
            for key, keys in expected.items():
                if (answer.get(key) or []) != keys:
                    text = f"In the reply, {tables.contrast(key, keys, answer.get(key))}."
                    self._report("wrong-reply", f"update-namespace:{key}", text, event)
        if request.endpoint not in (Endpoint.CREATE_TABLE, Endpoint.REGISTER_TABLE, Endpoint.COMMIT_TABLE):
            return
        replied = self._table_in(event)
        staged = request.operation == "stage-table"
        stored = new_table(request.body, replied) if staged else seen[request.table]
        for field, text in list(tables.differences(stored, replied))[:1] if stored else ():
            self._report("wrong-reply", f"{request.operation}:{field}", f"In the reply, {text}.", event)
        if staged and tables.is_usable(replied) and replied["location"]:
            self._steps.staged = (request.table, replied)

    def _check_namespace(self, event: Event, rule: str) -> None:
        namespace = event.request.namespace
        load = self._send(Request(Endpoint.LOAD_NAMESPACE, namespace), CHECK)
        if fault := self._namespace_fault(load):
            text = f"When {short_name(namespace)} is loaded afterwards, {fault[1]}."
            if not event.reply.crashed:
                self._report(rule, f"{event.request.operation}:{fault[0]}", text, event, load)
            if fault[0] == "existence":
                raise _Stop

    def _read(self, request: Request, note: str = "") -> None:
        event, state, fault = self._send(request, note), self._state, None
        match request.endpoint:
            case _ if event.reply.declined:
                return
            case Endpoint.LOAD_TABLE:
                table = self._table_in(event) if self._exists(event) else None
                fault = next(iter(self._table_faults(state.tables.get(request.table), table)), None)
            case Endpoint.TABLE_EXISTS:
                fault = _existence(request.table in state.tables, self._exists(event))
            case Endpoint.LOAD_NAMESPACE:
                fault = self._namespace_fault(event)
            case _:
                exists = self._exists(event)
                fault = _existence(not request.namespace or request.namespace in state.namespaces, exists)
                if exists and not fault and request.endpoint is not Endpoint.NAMESPACE_EXISTS:
                    fault = self._listing_fault(event)
        if fault:
            self._report("wrong-read", f"{request.operation}:{fault[0]}", f"But {fault[1]}.", event)
            if request.endpoint is Endpoint.LOAD_TABLE:
                raise _Stop

    def _exists(self, event: Event) -> bool:
        """What a read says. Any answer but a success or a 404 is a finding of its own."""
        request, reply, state = event.request, event.reply, self._state
        if reply.ok or reply.status == 404 or self._dislikes_name(event):
            return reply.ok
        if reply.declined:
            raise _Stop
        rule = "server-error" if reply.crashed else "refused"
        self._report(rule, str(reply), "A read should get a success or a 404.", event, vague=True)
        if request.about in state.tables or request.about in state.namespaces or not request.about:
            raise _Stop
        return False

    def _load(self, name: TableName) -> tuple[Event, Table | None]:
        event = self._send(Request(Endpoint.LOAD_TABLE, name), CHECK)
        return event, self._table_in(event) if self._exists(event) else None

    def _table_in(self, event: Event) -> Table:
        try:
            table = tables.read_table(event.reply.body)
        except Malformed as error:
            self._report("malformed", "table", f"In the table's metadata, {error}.", event)
            raise _Stop from None
        for key in table["absent"]:
            if all(finding.id != f"malformed:{key}" for finding in self._findings):
                text = f"The metadata lacks {key}, which format version {table['format-version']} requires."
                self._report("malformed", key, text, event)
        return table

    @staticmethod
    def _table_faults(expected: Table | None, found: Table | None) -> list[tuple[str, str]]:
        if expected and found:
            return list(tables.differences(expected, found))
        return list(filter(None, [_existence(expected is not None, found is not None)]))

    def _namespace_fault(self, load: Event) -> tuple[str, str] | None:
        namespace, exists = load.request.namespace, self._exists(load)
        if (fault := _existence(namespace in self._state.namespaces, exists)) or not exists:
            return fault
        expected, body = self._state.namespaces[namespace], load.reply.body
        if not isinstance(body, dict) or not isinstance(body.get("properties") or {}, dict):
            return "properties", "the reply has no map of properties"
        found = None if body.get("properties") is None else tables.own_properties(body["properties"])
        self._state = self._state.with_namespace(namespace, found)
        if found is None or expected is None or found == expected:
            return None
        return "properties", tables.contrast("properties", expected, found)

    def _listing_fault(self, event: Event) -> tuple[str, str] | None:
        """Only our own names are compared, and no other is shown."""
        parent, body, prefix = event.request.namespace, event.reply.body, self._names.prefix
        try:
            if event.request.endpoint is Endpoint.LIST_TABLES:
                expected = [(*name.namespace, name.name) for name in self._state.tables if name.namespace == parent]
                listed = [(*one["namespace"], one["name"]) for one in body.get("identifiers") or []]
            else:
                expected = [name for name in self._state.namespaces if name[:-1] == parent and prefix in name[-1]]
                listed = [tuple(levels) for levels in body.get("namespaces") or []]
            ours: list[Namespace] = sorted(name for name in listed if prefix in ".".join(name))
        except (TypeError, KeyError, AttributeError):
            return "shape", "the reply is not a list of names, or its pages never end"
        if ours == sorted(expected):
            return None
        wanted, got = ([short_name(name) for name in names] for names in (sorted(expected), ours))
        return "names", tables.contrast("the list", wanted, got) + (" under other levels" if wanted == got else "")

    def _adopt(self, seen: dict[TableName, Table | None]) -> None:
        for name, table in seen.items():
            if (table is None) != (name not in self._state.tables) or (table and not tables.is_usable(table)):
                raise _Stop
            self._state = self._state.with_table(name, table)


def _existence(expected: bool, found: bool) -> tuple[str, str] | None:
    if expected == found:
        return None
    return "existence", "it should exist, and does not" if expected else "it should not exist, and does"
