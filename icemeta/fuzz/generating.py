"""Histories, drawn by Hypothesis."""

from collections.abc import Iterator
from functools import cache
from itertools import count

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from icemeta.fuzz.vocabulary import Many, Node, fields_of

_BATCH = 24


@cache
def _among(choices: int) -> st.SearchStrategy[int]:
    return st.integers(0, choices - 1)


def _draw_node(draw: st.DrawFn, kind: str) -> Node:
    node: Node = {"do": kind}
    for name, field in fields_of(kind).items():
        if isinstance(field, Many):
            kinds = [child for child, weight in field.kinds.items() for _ in range(weight)]
            length = field.fewest + draw(_among(field.most - field.fewest + 1))
            if length:
                node[name] = [_draw_node(draw, kinds[draw(_among(len(kinds)))]) for _ in range(length)]
        elif (choice := field[draw(_among(len(field)))]) != field[0]:
            node[name] = choice
    return node


@st.composite
def histories(draw: st.DrawFn, kind: str = "sequence") -> Node:
    """A `sequence` for one client, or a `race` for several."""
    return _draw_node(draw, kind)


def stream(kind: str, run_seed: int) -> Iterator[Node]:
    """Endless histories.

    They are drawn in batches and run outside Hypothesis, whose shrinker needs a failure that repeats every time and
    as many calls as it likes. A race, and a shared catalog with a rate limit, give it neither.
    """
    for batch in count():
        # Hypothesis always begins with the simplest value.
        yield from _batch(kind, f"{run_seed} {kind} {batch}")[1:]


def _batch(kind: str, batch_seed: str) -> list[Node]:
    drawn: list[Node] = []

    @seed(batch_seed)
    @settings(
        max_examples=_BATCH,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(histories(kind))
    def collect(history: Node) -> None:
        drawn.append(history)

    collect()
    return drawn
