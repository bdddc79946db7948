"""Histories, drawn by Hypothesis."""

from collections.abc import Iterator
from itertools import count, cycle

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from icemeta.fuzz.vocabulary import Many, Node, fields_of

_BATCH = 32
_CHOICES = 2048


def histories(kind: str) -> st.SearchStrategy[Node]:
    """A `sequence` for one client, or a `race` for several. Each drawn byte makes one choice.

    With a draw for each choice, Hypothesis spends most examples on near copies of the one before.
    """
    return st.binary(min_size=_CHOICES, max_size=_CHOICES).map(lambda drawn: _node(kind, cycle(drawn)))


def _node(kind: str, choices: Iterator[int]) -> Node:
    node: Node = {"do": kind}
    for name, field in fields_of(kind).items():
        if isinstance(field, Many):
            kinds = [child for child, weight in field.kinds.items() for _ in range(weight)]
            if length := field.fewest + next(choices) % (field.most - field.fewest + 1):
                places = [at if field.in_order else next(choices) * len(kinds) // 256 for at in range(length)]
                node[name] = [_node(kinds[place], choices) for place in places]
        elif (choice := field[next(choices) % len(field)]) != field[0]:
            node[name] = choice
    return node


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
