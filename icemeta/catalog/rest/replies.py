"""Reading a table from a reply without parsing its history again.

Every reply holds all the snapshots, and nearly all are those of the reply before. Where the new text of a list begins
with exactly the old text, that part is swapped for a marker before parsing, and the old values take its place after.
The marker must turn up as that list's first element, which proves that the text stood there and not in a look-alike.
Anything else (an expiry, another order, indented JSON) is parsed in full.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from icemeta.catalog.rest.http import Reply
from icemeta.catalog.rest.wire import Json, member
from icemeta.errors import FormatError
from icemeta.spec import TableMetadata
from icemeta.spec.records import Records, Snapshots

_LISTS = ("snapshots", "snapshot-log")
_MARKER = secrets.token_hex(16)
# Below this many snapshots, parsing them all is as quick.
_WORTHWHILE = 20


@dataclass(frozen=True, slots=True)
class Version:
    """Metadata, and the text of its long lists without their brackets if they are worth looking for."""

    metadata: TableMetadata
    texts: Mapping[str, bytes] = field(repr=False)


def read_version(reply: Reply, previous: Version | None) -> tuple[Json, Version]:
    """The reply's other members, and its table."""
    if previous and previous.texts:
        # The full parse decides what is wrong with a reply.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            return _read_continuation(reply.body, previous)
    body = reply.json()
    document = member(body, "metadata", dict)
    metadata = TableMetadata.from_json(document)
    worthwhile = len(metadata.snapshots) >= _WORTHWHILE and len(metadata.snapshot_log) > 0
    return body, Version(metadata, {key: _text(document[key]) for key in _LISTS} if worthwhile else {})


def _read_continuation(data: bytes, previous: Version) -> tuple[Json, Version]:
    old = previous.metadata
    assert isinstance(old.snapshots, Snapshots) and isinstance(old.snapshot_log, Records)
    for key, text in previous.texts.items():
        opening = f'"{key}":['.encode()
        start = data.index(opening) + len(opening)
        _require(data.startswith(text, start))
        data = b'%b"%b"%b' % (data[:start], _MARKER.encode(), data[start + len(text) :])
    body = orjson.loads(data)
    document = body["metadata"]
    _require(all(document[key][0] == _MARKER for key in _LISTS))
    added = {key: document[key][1:] for key in _LISTS}

    # The usual checks need the snapshots that refs name, and the log entry that the new ones follow.
    named = {document.get("current-snapshot-id"), *(ref["snapshot-id"] for ref in document.get("refs", {}).values())}
    heads = [head.to_json() for head in map(old.snapshots.find, named) if head]
    shortened = {
        "snapshots": heads + added["snapshots"],
        "snapshot-log": [old.snapshot_log[-1].to_json(), *added["snapshot-log"]],
    }
    short = TableMetadata.from_json(document | shortened)
    snapshots = old.snapshots.appended(list(short.snapshots[len(heads) :]))
    _require(len(snapshots.positions) == len(snapshots) and short.last_sequence_number >= old.last_sequence_number)
    metadata = replace(short, snapshots=snapshots, snapshot_log=old.snapshot_log.appended(list(short.snapshot_log[1:])))
    texts = {key: b",".join((text, _text(added[key]))) if added[key] else text for key, text in previous.texts.items()}
    return body, Version(metadata, texts)


def _text(values: list[Any]) -> bytes:
    return orjson.dumps(values)[1:-1]


def _require(condition: bool) -> None:
    if not condition:
        raise FormatError("the reply does not continue the one before")
