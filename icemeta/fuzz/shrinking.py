"""Making a failing history short: drop steps, then choices, for as long as the same finding comes back."""

from collections.abc import Callable, Iterator

from icemeta.fuzz.findings import Finding
from icemeta.fuzz.vocabulary import Node

_MAX_RUNS = 400
# A race that failed once may pass the next time.
_TRIES = {"sequence": 1, "race": 4}


def shrink(finding: Finding, run: Callable[[Node], list[Finding]], out_of_time: Callable[[], bool]) -> Finding:
    runs, position, progressed = 0, 0, False
    while runs < _MAX_RUNS and not out_of_time():
        candidates = list(_simpler(finding.history))
        if position >= len(candidates):
            if not progressed:
                break
            position, progressed = 0, False
            continue
        for _ in range(_TRIES[finding.history["do"]]):
            runs += 1
            if again := next((found for found in run(candidates[position]) if _is_core_of(found, finding)), None):
                finding, progressed = again, True
                break
        else:
            position += 1
    return finding


def _is_core_of(found: Finding, finding: Finding) -> bool:
    return (found.rule, found.subject) == (finding.rule, finding.subject) and found.parts <= finding.parts


def _simpler(node: Node) -> Iterator[Node]:
    """Every history that is one cut simpler, the largest cuts first."""
    lists = sorted((key for key, value in node.items() if isinstance(value, list)), key=lambda key: -len(node[key]))
    for key in lists:
        size = len(items := node[key])
        while size:
            for end in range(len(items), 0, -size):
                rest = items[: max(0, end - size)] + items[end:]
                yield node | {key: rest} if rest else _without(node, key)
            size //= 2
    for key in lists:
        for position, child in enumerate(node[key]):
            for simpler in _simpler(child):
                yield node | {key: [*node[key][:position], simpler, *node[key][position + 1 :]]}
    yield from (_without(node, key) for key in node if key != "do" and key not in lists)


def _without(node: Node, key: str) -> Node:
    return {other: value for other, value in node.items() if other != key}
