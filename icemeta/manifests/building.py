"""Many frozen values at once, a field at a time rather than a value at a time."""

import gc
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeVar

T = TypeVar("T")

_pauses: list[None] = []


def build_all(kind: type[T], count: int, columns: Mapping[str, Iterable[Any]]) -> list[T]:
    """Instances of a frozen dataclass with slots, from a column for every field, with no Python call for each."""
    with collector_paused():
        made: list[T] = list(map(object.__new__, repeat(kind, count)))
        for name, column in columns.items():
            deque(map(getattr(kind, name).__set__, made, column), maxlen=0)
    return made


def replace_all(kind: type[T], values: Sequence[T], **columns: Iterable[Any]) -> list[T]:
    """`dataclasses.replace` of each value, with a column for each field that changes."""
    names: tuple[str, ...] = vars(kind)["__slots__"]
    return build_all(kind, len(values), {name: map(attrgetter(name), values) for name in names} | columns)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a loop that makes many objects and waits for nothing.

    Python looks for cycles after every few hundred new objects, which is a third of planning a million files.
    """
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.pop()


def _resume_in_child() -> None:
    """The thread that would end the pause does not exist after a fork."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
