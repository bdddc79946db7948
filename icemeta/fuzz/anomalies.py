"""Judging a race. The search decides whether it went wrong; the patterns here only find the plainest way to say how."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz.findings import Finding
from icemeta.fuzz.linearizability import Impasse, Undecided, linearize
from icemeta.fuzz.messages import Event
from icemeta.fuzz.model.catalog import State, predict
from icemeta.fuzz.model.tables import OWN_KEYS, Malformed, Table, read_table
from icemeta.fuzz.vocabulary import Node

MARK = f"{OWN_KEYS}change."


@dataclass(frozen=True, slots=True)
class _Anomaly:
    rule: str
    subject: str
    text: str
    """With `{0}`, `{1}` and so on for the culprits."""
    culprits: tuple[Event, ...]


def judge(start: State, events: list[Event], history: Node) -> list[Finding] | None:
    """None if the evidence cannot decide. The events are in the order in which they began."""
    anomalies = list(_failures(events))
    loads: dict[Event, Table] = {}
    try:
        for event in events:
            if event.reply.ok and not event.request.writes:
                loads[event] = read_table(event.reply.body)
    except Malformed:
        return None  # sequences report this
    shown = loads | dict(_creations(events, loads))
    telling = [event for event in events if _tells(event, events)]
    try:
        if impasse := linearize(start, telling, shown):
            # If the data is right once the refusals need no reason, only a status was wrong.
            effective = [event for event in telling if not _is_refused_write(event)]
            if data_impasse := linearize(start, effective, shown):
                anomalies.append(next(_patterns(events, loads), None) or _unexplained(data_impasse))
            else:
                anomalies.append(_unjustified(impasse, events))
    except Undecided:
        return None
    return [_finding(anomaly, events, history) for anomaly in anomalies]


def _finding(anomaly: _Anomaly, events: list[Event], history: Node) -> Finding:
    named = [
        f"request {events.index(event) + 1} (client {event.client}, {event.request.heading}, {event.reply})"
        for event in anomaly.culprits
    ]
    text = anomaly.text.format(*named)
    if anomaly.rule == "race-status" and (said := anomaly.culprits[0].reply.message):
        text += f" The catalog said: {said}"
    return Finding(anomaly.rule, anomaly.subject, text[0].upper() + text[1:], history, tuple(events), anomaly.culprits)


def _is_refused_write(event: Event) -> bool:
    return event.request.writes and not (event.reply.ok or event.reply.unknown)


def _rivals(event: Event, events: list[Event]) -> list[Event]:
    """The changes that may have been under way at the same time."""
    return [
        other
        for other in events
        if other is not event and other.request.writes and other.start <= event.end
        if other.end >= event.start or other.reply.unknown
    ]


def _tells(event: Event, events: list[Event]) -> bool:
    """Whether the event says anything about the catalog's state."""
    request, reply = event.request, event.reply
    if not request.writes:
        return reply.ok or reply.status == 404
    # A catalog may give up on a contended table whatever the requirements say: 409 invites a retry.
    contended = reply.status == 409 and request.endpoint not in (Endpoint.CREATE_TABLE, Endpoint.CREATE_NAMESPACE)
    return not reply.declined and not (contended and _rivals(event, events))


def _failures(events: list[Event]) -> Iterator[_Anomaly]:
    for event in events:
        request, reply = event.request, event.reply
        unreadable = not (request.writes or reply.ok or reply.status == 404 or reply.unknown or reply.declined)
        if (reply.crashed or unreadable) and _rivals(event, events):
            text = "{0} failed while others were writing. " + (
                "The loser of a race should get a definite answer, such as a 409 that lets it retry."
                if request.writes
                else "A load should get the table or a 404."
            )
            yield _Anomaly("race-status", f"{request.operation}:{reply}", text, (event,))


def _mark(event: Event) -> str | None:
    request = event.request
    if request.endpoint is Endpoint.CREATE_TABLE:
        return next(key for key in request.body["properties"] if key.startswith(MARK))  # type: ignore[no-any-return]
    return next(iter(request.changes[0][1]["updates"][-1]["updates"])) if request.changes else None


def _uuids(event: Event) -> list[str]:
    return [change["requirements"][0]["uuid"] for _, change in event.request.changes]


def _creations(events: list[Event], loads: dict[Event, Table]) -> Iterator[tuple[Event, Table]]:
    for event in events:
        if event.request.endpoint is Endpoint.CREATE_TABLE:
            yield from [(event, table) for table in loads.values() if _mark(event) in table["properties"]][:1]


def _patterns(events: list[Event], loads: dict[Event, Table]) -> Iterator[_Anomaly]:
    acknowledged = [event for event in events if event.request.writes and event.reply.ok]
    possible = {_mark(event) for event in events if not _is_refused_write(event)}
    for event in filter(_is_refused_write, events):
        if (mark := _mark(event)) and mark not in possible:
            for load in (load for load, table in loads.items() if mark in table["properties"]):
                text = "{0} was refused, and yet {1} shows its change."
                yield _Anomaly("refused-but-visible", event.request.operation, text, (event, load))
    for first, second in combinations(acknowledged, 2):
        if prize := _prize(first, second, events):
            text = f"{{0}} and {{1}} both succeeded, although each {prize}."
            yield _Anomaly(
                "two-winners", first.request.operation.replace("transaction", "table"), text, (first, second)
            )
    for event in (event for event in events if event.request.changes):
        yield from _missed(event, loads)


def _prize(first: Event, second: Event, events: list[Event]) -> str | None:
    """What two requests both claimed, if only one can have it."""
    one, other = first.request, second.request
    for (_, ours), uuid in zip(one.changes, _uuids(first), strict=True):
        for (_, theirs), their_uuid in zip(other.changes, _uuids(second), strict=True):
            if uuid == their_uuid and any(claim in theirs["requirements"] for claim in ours["requirements"][1:]):
                return "required a ref or a schema to be as it was before the other changed it"
    if one.changes or (one.endpoint, one.about) != (other.endpoint, other.about):
        return None
    undoing = [event for event in events if event.request.endpoint is not one.endpoint and not event.request.changes]
    latest = max(first.end, second.end)
    for event in undoing:
        between = event.start <= latest and (event.end >= first.start or event.reply.unknown)
        if between and event.request.writes and not _is_refused_write(event) and one.about in event.request.tables:
            return None
    return "needed the name to be as it was before the other"


def _missed(commit: Event, loads: dict[Event, Table]) -> Iterator[_Anomaly]:
    mark, uuids = _mark(commit), _uuids(commit)
    relevant = {load: table for load, table in loads.items() if table["table-uuid"] in uuids}
    showing = [load for load, table in relevant.items() if mark in table["properties"]]
    for load in (load for load in relevant if load not in showing):
        uuid = relevant[load]["table-uuid"]
        for earlier in (one for one in showing if one.end < load.start and relevant[one]["table-uuid"] != uuid):
            text = "{1} shows the change that {0} made to two tables, but the later {2} does not."
            yield _Anomaly("torn-transaction", "commit-transaction", text, (commit, earlier, load))
        if commit.reply.ok and commit.end < load.start:
            later = [one for one in showing if one.end > load.start and relevant[one]["table-uuid"] == uuid]
            if later:
                text = "{0} had been acknowledged when {1} began, which lacks its change, although {2} has it."
                yield _Anomaly("stale-read", "load-table", text, (commit, load, later[-1]))
            else:
                text = "{0} was acknowledged, but {1} began later and lacks its change, as does every load since."
                yield _Anomaly("lost-commit", "commit-table", text, (commit, load))


def _unexplained(impasse: Impasse) -> _Anomaly:
    event = impasse.event
    objections = predict(impasse.state, event.request, {}).objections if event.request.writes else []
    why = f"by then {objections[0].reason}" if objections else "it does not match what the requests before it leave"
    text = "{0} fits no order of the requests. In the order that explains the most, "
    text += why.replace("{", "{{").replace("}", "}}") + "."
    return _Anomaly("not-linearizable", event.request.operation, text, (event,))


def _unjustified(impasse: Impasse, events: list[Event]) -> _Anomaly:
    event = impasse.event
    if not _is_refused_write(event):
        event = min(filter(_is_refused_write, events), key=lambda refused: abs(refused.end - impasse.event.end))
    text = "{0} changed nothing, but no order of the requests gives a reason for that status."
    return _Anomaly("race-status", f"{event.request.operation}:{event.reply}", text, (event,))
