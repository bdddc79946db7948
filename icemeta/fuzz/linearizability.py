"""Is there one order of the requests, true to real time, in which the model gives every reply that was seen?

A depth-first search after Wing and Gong, which remembers the states that it has tried. A request that changes nothing
is placed as soon as it fits, which cannot spoil a later choice, so the search branches only over changes. A request
without a known outcome may take effect at any time after it was sent, or never.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from icemeta.fuzz.messages import Event
from icemeta.fuzz.model.catalog import State, predict
from icemeta.fuzz.model.tables import Table

_MAX_STATES = 20_000


class Undecided(Exception):
    """The search is too large."""


@dataclass(frozen=True, slots=True)
class Impasse:
    """How far the best order got, and the first request to end that it could not place."""

    event: Event
    state: State


def view(table: Table | None) -> Hashable:
    """What racing clients change. The other fields are for sequences to check."""
    if table is None:
        return None
    heads = frozenset((name, ref["snapshot-id"]) for name, ref in table["refs"].items())
    return frozenset(table["properties"].items()), heads, frozenset(table["snapshots"]), len(table["schemas"])


def linearize(start: State, events: list[Event], shown: Mapping[Event, Table]) -> Impasse | None:
    """None if there is such an order. `shown` has the table that each load returned, and each create made."""
    tried: set[Hashable] = set()
    stack = [(start, frozenset(events))]
    best: tuple[int, Impasse] | None = None
    while stack:
        state, left = stack.pop()
        left = _without_idle(state, left, shown)
        owed = [event for event in left if not event.reply.unknown]
        if not owed:
            return None
        key = (left, frozenset(state.namespaces), frozenset((name, view(one)) for name, one in state.tables.items()))
        if key in tried:
            continue
        tried.add(key)
        if len(tried) > _MAX_STATES:
            raise Undecided
        first = min(owed, key=lambda event: event.end)
        if best is None or len(owed) < best[0]:
            best = len(owed), Impasse(first, state)
        # The last pushed is tried first: the acknowledged change that ended earliest.
        for event in sorted(left, key=lambda event: (event.reply.unknown, event.end), reverse=True):
            if event.start <= first.end and event.request.writes and (event.reply.ok or event.reply.unknown):
                seen = {name: shown[event] for name in event.request.tables if event in shown}
                prediction = predict(state, event.request, seen)
                if not prediction.objections:
                    stack.append((prediction.after, left - {event}))
    assert best is not None
    return best[1]


def _without_idle(state: State, left: frozenset[Event], shown: Mapping[Event, Table]) -> frozenset[Event]:
    while True:
        horizon = min((event.end for event in left if not event.reply.unknown), default=0)
        fitting = {event for event in left if event.start <= horizon and _fits_idle(state, event, shown)}
        if not fitting:
            return left
        left -= fitting


def _fits_idle(state: State, event: Event, shown: Mapping[Event, Table]) -> bool:
    request, reply = event.request, event.reply
    if not request.writes:
        return view(state.tables.get(request.table)) == view(shown.get(event))
    return not (reply.ok or reply.unknown) and reply.status in predict(state, request, {}).refusals
