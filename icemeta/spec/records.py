"""The long lists of table metadata, kept so that a commit pays for its change and not for the history.

A list holds the JSON objects as they were parsed, and builds a value only when one is asked for. It is made of runs,
each of which remembers its serialised bytes. Appending shares the earlier runs, so writing the next version
serialises only what is new. The JSON objects are shared between versions too, and are never changed.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, repeat
from types import NoneType
from typing import Any, Generic, Protocol, Self, TypeVar, overload

import orjson

from icemeta.errors import FormatError
from icemeta.spec.jsonio import INT_MAX, LONG_MAX, Json, dumps
from icemeta.spec.snapshots import Snapshot


class Record(Protocol):
    def to_json(self) -> Json: ...

    @classmethod
    def from_json(cls, obj: Any) -> Self: ...


R = TypeVar("R", bound=Record)


class _Run:
    __slots__ = ("_encoded", "_objs")

    def __init__(self, objs: list[Json]) -> None:
        self._objs = objs
        self._encoded: orjson.Fragment | None = None

    def encoded(self) -> orjson.Fragment:
        """The objects with commas between them, but no brackets, to stand among other runs in one array."""
        if self._encoded is None:
            self._encoded = orjson.Fragment(dumps(self._objs, "the table metadata")[1:-1])
        return self._encoded


class Records(Sequence[R], Generic[R]):
    """An immutable sequence of values that are built from their JSON on first use."""

    def __init__(self, kind: type[R], objs: list[Json]) -> None:
        self._kind = kind
        self._objs = objs
        self._values: list[R | None] = [None] * len(objs)
        # The runs that are serialised already, and those that follow them. One attribute, so that threads agree.
        self._runs: tuple[list[orjson.Fragment], tuple[_Run, ...]] = ([], (_Run(objs),) if objs else ())

    @classmethod
    def of(cls, kind: type[R], values: Iterable[R]) -> Self:
        return values if isinstance(values, cls) else cls(kind, [value.to_json() for value in values])

    def __len__(self) -> int:
        return len(self._objs)

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> R | Self:
        if isinstance(index, slice):
            return type(self)(self._kind, self._objs[index])
        value = self._values[index]
        if value is None:
            value = self._values[index] = self._kind.from_json(self._objs[index])
        return value

    def __iter__(self) -> Iterator[R]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Records) and self._objs == other._objs:
            return True
        return isinstance(other, Records | list | tuple) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self)) if len(self) <= 10 else f"<{len(self)} of {self._kind.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._kind, self._objs)

    def column(self, key: str) -> list[Any]:
        """One JSON key of every record, None where it is absent, without building any value."""
        return column(self._objs, key)

    def appended(self, values: Sequence[R]) -> Self:
        if not values:
            return self
        objs = [value.to_json() for value in values]
        longer = type(self)(self._kind, [])
        longer._objs = self._objs + objs
        longer._values = [*self._values, *values]
        encoded, waiting = self._runs
        longer._runs = (encoded, (*waiting, _Run(objs)))
        return longer

    def without(self, key: str, unwanted: set[Any]) -> Self:
        """Without the records whose JSON key has one of these values."""
        kept = [value not in unwanted for value in self.column(key)] if unwanted else []
        return self if all(kept) else type(self)(self._kind, list(compress(self._objs, kept)))

    def fragments(self) -> list[orjson.Fragment]:
        """A list that orjson writes as the JSON array of these records."""
        encoded, waiting = self._runs
        if waiting:
            encoded = encoded + [run.encoded() for run in waiting]
            self._runs = (encoded, ())
        return encoded


class Snapshots(Records[Snapshot]):
    """A table's snapshots, which can also be found by id."""

    @cached_property
    def positions(self) -> dict[int, int]:
        return dict(zip(self.column("snapshot-id"), range(len(self)), strict=True))

    @cached_property
    def missing_parents(self) -> frozenset[int]:
        """Ids that are named as a parent but are not, or no longer, in the table."""
        return frozenset(self.column("parent-snapshot-id")).difference(self.positions, [None])

    def find(self, snapshot_id: int | None) -> Snapshot | None:
        position = None if snapshot_id is None else self.positions.get(snapshot_id)
        return None if position is None else self[position]

    def appended(self, values: Sequence[Snapshot]) -> Self:
        longer = super().appended(values)
        if values:
            longer.positions = self.positions | {new.snapshot_id: at for at, new in enumerate(values, len(self))}
            parents = self.missing_parents.union(new.parent_snapshot_id for new in values)
            longer.missing_parents = frozenset(p for p in parents if p is not None and p not in longer.positions)
        return longer


def column(objs: list[Json], key: str) -> list[Any]:
    return list(map(dict.get, objs, repeat(key)))


def _all_of(values: Iterable[Any], *kinds: type) -> bool:
    return set(map(type, values)).issubset(kinds)


def _all_integers(values: list[Any], highest: int, *, optional: bool = False) -> bool:
    kinds = set(map(type, values))
    if not kinds <= ({int, NoneType} if optional else {int}):
        return False
    numbers = list(filter(None, values)) if NoneType in kinds else values
    return not numbers or (~highest <= min(numbers) and max(numbers) <= highest)


_SNAPSHOT_LONGS = ("parent-snapshot-id", "sequence-number", "first-row-id", "added-rows")
_USUAL_KEYS = {"snapshot-id", "timestamp-ms", "manifest-list", "summary", "schema-id", *_SNAPSHOT_LONGS}


def _usual_snapshots(objs: list[Json]) -> bool:
    """True only if `Snapshot.from_json` would accept every one. It looks at whole columns, at the speed of C."""
    if not _all_of(objs, dict) or not (keys := set().union(*objs)) <= _USUAL_KEYS:
        return False
    summaries = column(objs, "summary")
    return (
        _all_integers(column(objs, "snapshot-id"), LONG_MAX)
        and _all_integers(column(objs, "timestamp-ms"), LONG_MAX)
        and all(_all_integers(column(objs, key), LONG_MAX, optional=True) for key in _SNAPSHOT_LONGS if key in keys)
        and _all_integers(column(objs, "schema-id"), INT_MAX, optional=True)
        and _all_of(column(objs, "manifest-list"), str)
        and _all_of(summaries, dict, NoneType)
        and _only_text(filter(None, summaries))
    )


def _only_text(summaries: Iterable[Json]) -> bool:
    try:
        deque(map("".join, map(dict.values, summaries)), maxlen=0)  # several times faster than asking for each type
    except TypeError:
        return False
    return True


def read_records(kind: type[R], objs: list[Json]) -> Records[R]:
    """Check every record now, so that a malformed file fails where it is loaded."""
    records = Records(kind, objs)
    list(records)
    return records


def read_snapshots(objs: list[Json]) -> Snapshots:
    snapshots = Snapshots(Snapshot, objs)
    if not _usual_snapshots(objs):
        list(snapshots)
    if len(snapshots.positions) < len(snapshots):
        twice = next(s.snapshot_id for at, s in enumerate(snapshots) if snapshots.positions[s.snapshot_id] != at)
        raise FormatError(f"'snapshots' has the 'snapshot-id' {twice} twice")
    return snapshots


def read_log(kind: type[R], objs: list[Json], key: str) -> Records[R]:
    """A log, whose entries have `timestamp-ms` and either `snapshot-id` or `metadata-file`."""
    usual = (
        _all_of(objs, dict)
        and set(map(len, objs)) <= {2}
        and _all_integers(column(objs, "timestamp-ms"), LONG_MAX)
        and (_all_integers(column(objs, key), LONG_MAX) if key == "snapshot-id" else _all_of(column(objs, key), str))
    )
    return Records(kind, objs) if usual else read_records(kind, objs)
