"""What identifies a version and what is compared, and how a table is bound to that."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.ingest.history.results import PolicyRefused
from icemeta.spec import (
    BinaryType,
    FixedType,
    GeographyType,
    GeometryType,
    IcebergType,
    ListType,
    MapType,
    NestedField,
    Schema,
    StringType,
    StructType,
    TableMetadata,
    UnknownType,
    VariantType,
    children,
)

POLICY_PROPERTY = "icemeta.history.policy"
FINGERPRINT_PROPERTY = "icemeta.history.fingerprint"
_POLICY_FORMAT = 1
_HOW_TO_MIGRATE = "To change it, stop all writers and adopt the table with the new policy, replacing the old one."


@dataclass(frozen=True, slots=True)
class HistoryPolicy:
    """Two top-level columns that identify a version, and either `payload` columns or a `hash` column to compare."""

    entity: str
    version: str
    payload: Sequence[str] = ()
    hash: str | None = None

    def __post_init__(self) -> None:
        payload = [self.payload] if isinstance(self.payload, str) else self.payload
        object.__setattr__(self, "payload", tuple(sorted(set(payload))))
        if self.entity == self.version:
            raise InvalidArgument(f"The entity and the version need a column each, but both are {self.entity!r}.")
        if bool(self.payload) == (self.hash is not None):
            raise InvalidArgument("A history policy compares either payload columns or a hash column: give just one.")
        if shared := {self.entity, self.version}.intersection(self.compared):
            raise InvalidArgument(f"Column {min(shared)!r} identifies a version, so it cannot also be compared.")

    @property
    def compared(self) -> tuple[str, ...]:
        return tuple(self.payload) if self.hash is None else (self.hash,)

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that every row needs a value in."""
        return (self.entity, self.version) if self.hash is None else (self.entity, self.version, self.hash)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.entity, self.version, *self.compared)

    def __str__(self) -> str:
        compared = f"payload {', '.join(self.payload)}" if self.hash is None else f"hash {self.hash}"
        return f"entity {self.entity}, version {self.version}, {compared}"


@dataclass(frozen=True, slots=True)
class Binding:
    """A policy with its columns looked up in a schema."""

    policy: HistoryPolicy
    entity: NestedField
    version: NestedField
    compared: tuple[NestedField, ...]

    @classmethod
    def of(cls, policy: HistoryPolicy, schema: Schema) -> "Binding":
        fields = {field.name: field for field in schema.fields}
        for name in policy.columns:
            if name not in fields:
                raise InvalidArgument(f"The table has no column {name!r}. Its columns are: {', '.join(fields)}.")
        for field in (fields[policy.entity], fields[policy.version]):
            if isinstance(field.type, _NOT_SCALAR):
                raise InvalidArgument(f"Column {field.name!r} is {field.type}, which cannot identify a version.")
        if policy.hash is not None and not isinstance(fields[policy.hash].type, StringType | BinaryType | FixedType):
            raise InvalidArgument(f"The hash {policy.hash!r} is {fields[policy.hash].type}, not a string or bytes.")
        return cls(
            policy, fields[policy.entity], fields[policy.version], tuple(map(fields.__getitem__, policy.compared))
        )

    @property
    def fields(self) -> tuple[NestedField, ...]:
        return (self.entity, self.version, *self.compared)

    def properties(self) -> dict[str, str]:
        """The table properties that bind it: its canonical JSON, and the SHA-256 of that."""
        described = {
            "format": _POLICY_FORMAT,
            "entity": _describe(self.entity),
            "version": _describe(self.version),
            "comparison": "payload" if self.policy.hash is None else "hash",
            "columns": [_describe(field) for field in self.compared],
        }
        text = orjson.dumps(described, option=orjson.OPT_SORT_KEYS).decode()
        return {POLICY_PROPERTY: text, FINGERPRINT_PROPERTY: _fingerprint(text)}

    def is_bound(self, metadata: TableMetadata) -> bool:
        return self.properties().items() <= metadata.properties.items()

    def refuse_other(self, metadata: TableMetadata) -> None:
        """Raise if the table is bound to anything but this."""
        refuse_other_policy(self.policy, metadata)
        if POLICY_PROPERTY in metadata.properties and not self.is_bound(metadata):
            raise PolicyRefused(
                f"The columns of the history policy ({self.policy}) have other types or field ids than when it was "
                f"bound. {_HOW_TO_MIGRATE}"
            )


_NOT_SCALAR = StructType | ListType | MapType | VariantType | UnknownType | GeometryType | GeographyType


def _describe(field: NestedField) -> dict[str, Any]:
    return {"id": field.field_id, "name": field.name, "type": _describe_type(field.type)}


def _describe_type(type_: IcebergType) -> Any:
    """Without docs, defaults and nullability, which do not bear on what is equal."""
    kind = {StructType: "struct", ListType: "list", MapType: "map"}.get(type(type_))
    if kind is None:
        return str(type_).replace(" ", "")
    return {kind: [_describe(field) for field in sorted(children(type_), key=lambda field: field.field_id)]}


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def stored_policy(metadata: TableMetadata) -> HistoryPolicy | None:
    """The policy that the table is bound to, if any."""
    text, fingerprint = (metadata.properties.get(key) for key in (POLICY_PROPERTY, FINGERPRINT_PROPERTY))
    if text is None and fingerprint is None:
        return None
    damaged = f"The table properties {POLICY_PROPERTY} and {FINGERPRINT_PROPERTY} were edited. {_HOW_TO_MIGRATE}"
    if text is None or _fingerprint(text) != fingerprint:
        raise PolicyRefused(damaged)
    try:
        stored = orjson.loads(text)
        if stored["format"] != _POLICY_FORMAT:
            raise Unsupported(f"The table's history policy has format {stored['format']}, from a later icemeta.")
        entity, version = stored["entity"]["name"], stored["version"]["name"]
        names = [column["name"] for column in stored["columns"]]
        if stored["comparison"] == "hash":
            return HistoryPolicy(entity, version, hash=names[0])
        return HistoryPolicy(entity, version, names)
    except (ValueError, LookupError, TypeError) as error:
        raise PolicyRefused(damaged) from error


def refuse_other_policy(policy: HistoryPolicy, metadata: TableMetadata) -> None:
    stored = stored_policy(metadata)
    if stored is not None and stored != policy:
        raise PolicyRefused(f"The table is bound to the history policy ({stored}), not ({policy}). {_HOW_TO_MIGRATE}")
