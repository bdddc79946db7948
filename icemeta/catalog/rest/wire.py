"""The REST protocol's endpoints and JSON bodies, in both directions, for the client and the server alike."""

from enum import Enum
from typing import Any

from icemeta import errors
from icemeta.catalog.protocol import Namespace, TableChange, TableDefinition, TableName
from icemeta.errors import FormatError, IcemetaError
from icemeta.spec import PartitionSpec, Schema, SortOrder, requirement_from_json, update_from_json

Json = dict[str, Any]

SEPARATOR = "\x1f"
IDEMPOTENCY_KEY = "Idempotency-Key"
# Ours. Each reply of our server marks a point in its memory of keys, and a resend returns the last mark that came
# before the first send. The server can then tell a key that never arrived from one that it may have forgotten.
KEY_MARK = "X-Icemeta-Key-Mark"


class Endpoint(Enum):
    """Spelled as a config reply advertises them."""

    CONFIG = "GET /v1/config"
    LIST_NAMESPACES = "GET /v1/{prefix}/namespaces"
    CREATE_NAMESPACE = "POST /v1/{prefix}/namespaces"
    LOAD_NAMESPACE = "GET /v1/{prefix}/namespaces/{namespace}"
    NAMESPACE_EXISTS = "HEAD /v1/{prefix}/namespaces/{namespace}"
    DROP_NAMESPACE = "DELETE /v1/{prefix}/namespaces/{namespace}"
    UPDATE_NAMESPACE = "POST /v1/{prefix}/namespaces/{namespace}/properties"
    LIST_TABLES = "GET /v1/{prefix}/namespaces/{namespace}/tables"
    CREATE_TABLE = "POST /v1/{prefix}/namespaces/{namespace}/tables"
    REGISTER_TABLE = "POST /v1/{prefix}/namespaces/{namespace}/register"
    LOAD_TABLE = "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}"
    TABLE_EXISTS = "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}"
    COMMIT_TABLE = "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}"
    DROP_TABLE = "DELETE /v1/{prefix}/namespaces/{namespace}/tables/{table}"
    LOAD_CREDENTIALS = "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}/credentials"
    RENAME_TABLE = "POST /v1/{prefix}/tables/rename"
    COMMIT_TRANSACTION = "POST /v1/{prefix}/transactions/commit"

    def __init__(self, text: str) -> None:
        self.method, self.path = text.split(" ")


# The status and the error type of each refusal. The first class that fits decides.
REFUSALS: tuple[tuple[type[IcemetaError], int, str], ...] = (
    (errors.NoSuchTable, 404, "NoSuchTableException"),
    (errors.NoSuchNamespace, 404, "NoSuchNamespaceException"),
    (errors.TableExists, 409, "AlreadyExistsException"),
    (errors.NamespaceExists, 409, "AlreadyExistsException"),
    (errors.NamespaceNotEmpty, 409, "NamespaceNotEmptyException"),
    (errors.CommitConflict, 409, "CommitFailedException"),
    (errors.NotAuthorized, 403, "ForbiddenException"),
    (errors.ReadOnlyTable, 403, "ReadOnlyTableException"),
    (errors.CommitFailed, 400, "ValidationException"),
    (errors.InvalidArgument, 400, "IllegalArgumentException"),
    (errors.Unsupported, 400, "UnsupportedOperationException"),
)

_KINDS = {str: "a string", dict: "an object", list: "an array", bool: "true or false"}
_REQUIRED: Any = object()


def member(body: Any, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    """One member of a JSON object, checked. Null counts as absent."""
    if not isinstance(body, dict):
        raise FormatError(f"expected a JSON object with '{key}'")
    value = body.get(key)
    if value is None:
        if default is _REQUIRED:
            raise FormatError(f"'{key}' is missing")
        return default
    if not isinstance(value, kind):
        raise FormatError(f"'{key}' must be {_KINDS[kind]}")
    return value


def strings(values: Any, key: str) -> tuple[str, ...]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise FormatError(f"'{key}' must be an array of strings")
    return tuple(values)


def string_map(body: Any, key: str) -> dict[str, str]:
    values: dict[str, str] = member(body, key, dict, {})
    for name, value in values.items():
        if not isinstance(value, str):
            raise FormatError(f"'{key}': the value of {name!r} must be a string")
    return values


def settings(body: Any, key: str) -> dict[str, str]:
    """A map of strings as servers really send it, with nulls, numbers and booleans among them."""
    return {name: str(value) for name, value in member(body, key, dict, {}).items() if value is not None}


def check_namespace(namespace: Namespace, separator: str = SEPARATOR) -> Namespace:
    """Refuse a namespace that a URL cannot spell, or would spell like another."""
    if not namespace or not all(namespace):
        raise errors.InvalidArgument(f"{list(namespace)} is not a namespace: it needs levels, and none may be empty")
    for level in namespace:
        if SEPARATOR in level or separator in level:
            raise errors.InvalidArgument(f"The namespace level {level!r} holds the character that separates levels")
    return namespace


def check_name(name: TableName) -> TableName:
    if not name.namespace or not name.name:
        raise errors.InvalidArgument(f"{str(name)!r} is not a table name: a REST catalog needs namespace.table")
    check_namespace(name.namespace)
    return name


def name_to_json(name: TableName) -> Json:
    return {"namespace": name.namespace, "name": name.name}


def name_from_json(body: Any) -> TableName:
    return TableName(strings(member(body, "namespace", list), "namespace"), member(body, "name", str))


def definition_to_json(definition: TableDefinition) -> Json:
    body: Json = {"schema": definition.schema.to_json(), "properties": dict(definition.properties)}
    if definition.spec is not None:
        body["partition-spec"] = definition.spec.to_json()
    if definition.sort_order is not None:
        body["write-order"] = definition.sort_order.to_json()
    if definition.location is not None:
        body["location"] = definition.location
    return body


def definition_from_json(body: Any) -> TableDefinition:
    spec = member(body, "partition-spec", dict, None)
    order = member(body, "write-order", dict, None)
    # A request may leave out the ids that the server assigns.
    return TableDefinition(
        Schema.from_json(member(body, "schema", dict)),
        None if spec is None else PartitionSpec.from_json({"spec-id": 0, **spec}),
        None if order is None else SortOrder.from_json({"order-id": 1 if order.get("fields") else 0, **order}),
        member(body, "location", str, None),
        string_map(body, "properties"),
    )


def change_to_json(change: TableChange) -> Json:
    return {
        "identifier": name_to_json(change.name),
        "requirements": [requirement.to_json() for requirement in change.requires],
        "updates": [update.to_json() for update in change.updates],
    }


def change_from_json(name: TableName, body: Any) -> TableChange:
    return TableChange(
        name,
        [requirement_from_json(requirement) for requirement in member(body, "requirements", list)],
        [update_from_json(update) for update in member(body, "updates", list)],
    )
