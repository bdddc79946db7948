"""Reusing the last reply's history gives what a full parse gives, whatever the next reply holds."""

import copy
import json

import httpx
import pytest

from icemeta.catalog.rest.http import Reply
from icemeta.catalog.rest.replies import read_version
from icemeta.errors import FormatError
from icemeta.spec import TableMetadata
from tests.support.rest_stub import METADATA

NOW = METADATA["last-updated-ms"]


def history(count):
    numbers = range(1, count + 1)
    return copy.deepcopy(METADATA) | {
        "last-sequence-number": count,
        "current-snapshot-id": count,
        "refs": {"main": {"snapshot-id": count, "type": "branch"}, "old": {"snapshot-id": 3, "type": "tag"}},
        "snapshots": [
            {"sequence-number": n, "snapshot-id": n, "timestamp-ms": NOW, "manifest-list": f"{n}.avro"} for n in numbers
        ],
        "snapshot-log": [{"timestamp-ms": NOW, "snapshot-id": n} for n in numbers],
    }


def read(metadata, previous=None, before=None, **style):
    text = json.dumps({**(before or {}), "metadata": metadata}, **(style or {"separators": (",", ":")}))
    return read_version(Reply(200, httpx.Headers(), text.encode()), previous)[1]


def test_old_snapshots_are_shared_from_reply_to_reply():
    version = read(history(30))
    first = version.metadata.snapshots[0]
    for count in (31, 31, 35):
        version = read(history(count), version)
        assert version.metadata == TableMetadata.from_json(history(count))
        assert version.metadata.snapshots[0] is first


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table["snapshots"].pop(0),
        lambda table: table["snapshots"].reverse(),
        lambda table: table["snapshots"][9].update({"manifest-list": "00.avro"}),
        lambda table: table["snapshot-log"].clear(),
        lambda table: table.update({"refs": None, "current-snapshot-id": 7}),
        lambda table: table.update(history(25)),
    ],
)
@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"before": {"look-alike": history(30)}}], ids=len)
def test_a_changed_history_is_read_as_it_is(edit, style):
    table = history(31)
    edit(table)
    assert read(table, read(history(30)), **style).metadata == TableMetadata.from_json(table)


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table["snapshots"].append(table["snapshots"][9]),
        lambda table: table["snapshots"].append({"snapshot-id": "x"}),
        lambda table: table["refs"]["old"].update({"snapshot-id": 99}),
        lambda table: table["snapshot-log"].append({"timestamp-ms": 0, "snapshot-id": 30}),
        lambda table: table.update({"last-sequence-number": 5, "refs": {}, "current-snapshot-id": 1}),
    ],
)
def test_a_broken_continuation_is_refused_like_any_broken_table(edit):
    table = history(30)
    edit(table)
    with pytest.raises(FormatError):
        read(table, read(history(30)))
