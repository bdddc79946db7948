"""Requests and replies in the REST protocol's terms, whatever kind of catalog is behind them."""

import re
from dataclasses import dataclass, field
from typing import Any

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest.wire import Endpoint, Json, name_from_json

NO_REPLY = 0
NOT_OFFERED = 501
_SANDBOX_PREFIX = re.compile(r"(icemeta_)?fuzz_[0-9a-f]{12}(_[0-9]+_|\.)")


@dataclass(frozen=True, slots=True)
class Request:
    endpoint: Endpoint
    about: TableName | Namespace = ()
    body: Json = field(default_factory=dict)
    paged: bool = False
    cached: bool = False
    """Send the ETag of the last load."""
    purge: bool = False
    key: str | None = None
    """An idempotency key."""
    hang_up: bool = False
    """Close the connection without waiting for the reply."""

    @property
    def operation(self) -> str:
        return "stage-table" if self.body.get("stage-create") else self.endpoint.name.lower().replace("_", "-")

    @property
    def writes(self) -> bool:
        return self.endpoint.method in ("POST", "DELETE")

    @property
    def table(self) -> TableName:
        assert isinstance(self.about, TableName)
        return self.about

    @property
    def namespace(self) -> Namespace:
        return self.about.namespace if isinstance(self.about, TableName) else self.about

    @property
    def changes(self) -> list[tuple[TableName, Json]]:
        """Each table of a commit, with its requirements and updates."""
        if self.endpoint is Endpoint.COMMIT_TRANSACTION:
            return [(name_from_json(change["identifier"]), change) for change in self.body["table-changes"]]
        return [(self.table, self.body)] if self.endpoint is Endpoint.COMMIT_TABLE else []

    @property
    def tables(self) -> list[TableName]:
        if self.endpoint is Endpoint.RENAME_TABLE:
            return list(dict.fromkeys((self.table, name_from_json(self.body["destination"]))))
        return [self.about] if isinstance(self.about, TableName) else [name for name, _ in self.changes]

    @property
    def parts(self) -> list[str]:
        """The kinds of requirement and update in a commit."""
        kinds = [one["type"] for _, change in self.changes for one in change["requirements"]]
        return list(dict.fromkeys(kinds + [one["action"] for _, change in self.changes for one in change["updates"]]))

    @property
    def heading(self) -> str:
        joiner = " to " if self.endpoint is Endpoint.RENAME_TABLE else " and "
        subject = joiner.join(map(short_name, self.tables)) or short_name(self.namespace)
        return f"{self.operation} {subject}".strip()

    def __str__(self) -> str:
        return self.heading + (f" ({', '.join(self.parts)})" if self.parts else "")


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: Any = field(default=None, repr=False)
    """Never shown: it may hold credentials, or the names of other people's tables."""
    message: str = ""
    """The catalog's reason for an error, with secrets removed."""
    path: str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def declined(self) -> bool:
        """The catalog does not offer this, or not to us or not now."""
        return self.status in (403, 405, 406, 429, NOT_OFFERED)

    @property
    def unknown(self) -> bool:
        return self.status in (NO_REPLY, 408) or (self.status >= 500 and not self.declined)

    @property
    def crashed(self) -> bool:
        """The catalog itself failed. Other unknown outcomes may be the network's doing."""
        return self.status == 500

    def __str__(self) -> str:
        return "no reply" if self.status == NO_REPLY else str(self.status)


@dataclass(frozen=True, slots=True, eq=False)
class Event:
    """One request and its fate. Times are seconds on one monotonic clock."""

    client: int
    request: Request
    reply: Reply
    start: float
    end: float
    note: str = ""


def short_name(name: TableName | Namespace) -> str:
    """A name without the sandbox's prefixes."""
    text = _SANDBOX_PREFIX.sub("", str(name) if isinstance(name, TableName) else ".".join(name))
    return text if len(text) < 50 else f"{text[:20]}...{text[-20:]}"


def identifier(name: TableName) -> Json:
    return {"namespace": list(name.namespace), "name": name.name}
