"""Typed access to JSON objects, with errors that name the field, and the limits on what is read."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, TypeVar

import orjson

from icemeta.errors import FormatError, InvalidArgument, LimitExceeded

T = TypeVar("T")
Json = dict[str, Any]

INT_MIN, INT_MAX = -(1 << 31), (1 << 31) - 1
LONG_MIN, LONG_MAX = -(1 << 63), (1 << 63) - 1

# A type takes up to three levels of JSON, and orjson writes 254: with these, whatever we read can be written again.
MAX_TYPE_DEPTH = 64
MAX_UNKNOWN_DEPTH = 32

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 2


def shown(value: object) -> str:
    """A value as an error message quotes it: short, however large the input."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return _SHORT.repr(value)


def unknown_keys() -> Any:
    """The dataclass field that carries keys we do not know, so that they survive a commit."""
    return field(default_factory=dict, compare=False, repr=False, kw_only=True)


def without_nulls(obj: Json, extra: Mapping[str, Any] | None = None) -> Json:
    """Java fails on a null where it expects an absent key."""
    return {**{key: value for key, value in obj.items() if value is not None}, **(extra or {})}


def loads(data: bytes | str, what: str) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None


def dumps(obj: Any, what: str) -> bytes:
    try:
        return orjson.dumps(obj)
    except orjson.JSONEncodeError as error:
        raise FormatError(f"{what} cannot be written as JSON: {error}") from None


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_UNKNOWN_DEPTH + 1):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True


class Fields:
    """One JSON object being read. An optional key may be absent or null."""

    __slots__ = ("_obj", "_read", "what")

    def __init__(self, obj: Any, what: str) -> None:
        if not isinstance(obj, dict):
            raise FormatError(f"{what} must be a JSON object, not {shown(obj)}")
        self._obj: Json = obj
        self._read: set[str] = set()
        self.what = what

    def has(self, key: str) -> bool:
        self._read.add(key)
        return self._obj.get(key) is not None

    def value(self, key: str) -> Any:
        self._read.add(key)
        value = self._obj.get(key)
        if value is None:
            raise FormatError(f"{self.what}: '{key}' is missing")
        return value

    def optional(self, key: str, read: Callable[[str], T]) -> T | None:
        return read(key) if self.has(key) else None

    def wrong(self, key: str, expected: str, value: Any) -> FormatError:
        return FormatError(f"{self.what}: '{key}' must be {expected}, not {shown(value)}")

    def _integer(self, key: str, value: Any, bits: int) -> int:
        if type(value) is not int or not -(1 << bits - 1) <= value < 1 << bits - 1:
            raise self.wrong(key, f"a signed {bits}-bit integer", value)
        return value

    def int32(self, key: str) -> int:
        return self._integer(key, self.value(key), 32)

    def int64(self, key: str) -> int:
        return self._integer(key, self.value(key), 64)

    def text(self, key: str) -> str:
        if not isinstance(value := self.value(key), str):
            raise self.wrong(key, "a string", value)
        return value

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.value(key), bool):
            raise self.wrong(key, "true or false", value)
        return value

    def array(self, key: str) -> list[Any]:
        if not isinstance(value := self.value(key), list):
            raise self.wrong(key, "a list", value)
        return value

    def mapping(self, key: str) -> Json:
        if not isinstance(value := self.value(key), dict):
            raise self.wrong(key, "an object", value)
        return value

    def int32s(self, key: str) -> tuple[int, ...]:
        return tuple(self._integer(key, value, 32) for value in self.array(key))

    def int64s(self, key: str) -> tuple[int, ...]:
        return tuple(self._integer(key, value, 64) for value in self.array(key))

    def texts(self, key: str) -> tuple[str, ...]:
        values = tuple(self.array(key))
        if not all(isinstance(value, str) for value in values):
            raise self.wrong(key, "a list of strings", list(values))
        return values

    def text_map(self, key: str) -> dict[str, str]:
        values = self.mapping(key)
        for name, value in values.items():
            if not isinstance(value, str):
                # Properties can hold secrets, so only the kind of value is shown.
                raise FormatError(f"{self.what}: {shown(name)} in '{key}' must be a string, not {type(value).__name__}")
        return dict(values)

    def unknown(self) -> Json:
        """The keys that nothing has read."""
        if self._read.issuperset(self._obj):
            return {}
        rest = {key: value for key, value in self._obj.items() if key not in self._read}
        for key, value in rest.items():
            if _is_too_deep(value):
                raise LimitExceeded(f"{self.what}: {shown(key)} is nested more than {MAX_UNKNOWN_DEPTH} levels deep")
        return rest

    def build(self, make: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `make`. What would be a caller's bad argument is here a fault of the document."""
        try:
            return make(*args, **kwargs)
        except InvalidArgument as error:
            raise FormatError(f"{self.what}: {error}") from None
