"""A request as handlers see it, and the answer they give. Neither knows the web framework."""

import logging
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import orjson

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest import wire
from icemeta.errors import FormatError, IcemetaError, InvalidArgument

T = TypeVar("T")

log = logging.getLogger("icemeta.server")


@dataclass(frozen=True, slots=True)
class Question:
    """`path` holds the decoded namespace and table of the URL. Header names are in lower case."""

    endpoint: wire.Endpoint
    path: Mapping[str, str]
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    @property
    def namespace(self) -> Namespace:
        return split_namespace(self.path["namespace"])

    @property
    def table(self) -> TableName:
        return TableName(self.namespace, self.path["table"])

    def parse(self, read: Callable[[Any], T]) -> T:
        """Read the body. A fault in it is the client's, unlike the same fault in a stored file."""
        try:
            return read(orjson.loads(self.body))
        except (orjson.JSONDecodeError, FormatError) as error:
            raise InvalidArgument(f"The request's body is malformed: {error}") from None
        except RecursionError:
            raise InvalidArgument("The request's body is nested too deeply") from None


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    # Makes an equivalent answer, where the body is too large to keep for every idempotency key.
    again: "Callable[[], Answer] | None" = None


NO_CONTENT = Answer(204)


def split_namespace(text: str) -> Namespace:
    return wire.check_namespace(tuple(text.split(wire.SEPARATOR)))


def ok(body: wire.Json) -> Answer:
    return Answer(200, orjson.dumps(body))


def problem(status: int, kind: str, message: str, headers: Mapping[str, str] | None = None) -> Answer:
    return Answer(status, orjson.dumps({"error": {"message": message, "type": kind, "code": status}}), headers or {})


def answer_or_problem(endpoint: wire.Endpoint, work: Callable[[], Answer]) -> Answer:
    """Only an error that proves nothing changed becomes a 4xx, since clients delete their files after one."""
    try:
        return work()
    except Exception as error:
        for refused, status, kind in wire.REFUSALS:
            if isinstance(error, refused):
                return problem(status, kind, str(error))
        # Our own errors are written to hold no secret. Nobody can promise that of another library's.
        ours = isinstance(error, IcemetaError)
        message = str(error) if ours else f"Internal error: {type(error).__name__}"
        frames = "" if ours else "\n" + "".join(traceback.format_tb(error.__traceback__))
        log.error("%s failed: %r%s", endpoint.value, message, frames)
        reads = endpoint.method in ("GET", "HEAD")
        return problem(500, "InternalServerError" if reads else "CommitStateUnknownException", message)
