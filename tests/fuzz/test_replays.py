"""Replay files: they reproduce a finding, keep their meaning, and cannot be made to do anything else."""

import json

import pytest

from icemeta.catalog.protocol import TableDefinition, TableName
from icemeta.errors import FormatError, LimitExceeded, Unsupported
from icemeta.fuzz import fuzz_catalog, replay, replays, write_replay
from icemeta.fuzz.vocabulary import filled
from icemeta.spec import LongType, NestedField, Schema
from icemeta.testing import MemoryCatalog
from tests.support import faulty_catalogs as faulty

# As version 1 wrote them. These must open and mean the same in every release.
SEQUENCE_V1 = """{"format": "icemeta-fuzz-replay", "version": 1,
  "id": "accepted:commit-table:assert-ref-snapshot-id-null",
  "history": {"do": "sequence", "setup": [{"do": "first-table"}], "steps": [
    {"do": "commit", "update": [{"do": "append"}]},
    {"do": "commit", "require": [{"do": "assert-ref-snapshot-id", "claim": "absent"}],
     "update": [{"do": "set-properties"}]}]}}"""
RACE_V1 = """{"format": "icemeta-fuzz-replay", "version": 1, "id": "two-winners:commit-table",
  "history": {"do": "race", "rounds": [
    {"do": "commit-round", "moves": [{"do": "race-append"}, {"do": "race-append"}]}]}}"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "replay.json").write_text(text, encoding="utf-8")
        return tmp_path / "replay.json"

    return save


@pytest.mark.parametrize(
    ("text", "catalog"), [(SEQUENCE_V1, faulty.ReadsNullRefAsAnything), (RACE_V1, faulty.SwapsWithoutComparing)]
)
def test_version_1_files_fail_on_the_faulty_catalog_and_pass_on_a_sound_one(saved, text, catalog):
    assert json.loads(text)["id"] in [finding.id for finding in replay(saved(text), catalog()).findings]
    assert replay(saved(text), MemoryCatalog()).ok


def test_version_1_defaults_stay():
    assert filled({"do": "append"}) == {
        "do": "append",
        "ref": "main",
        "publish": True,
        "long-id": False,
        "flaw": "none",
    }
    assert filled({"do": "create-table"}) == {"do": "create-table", "table": 0, "version": 2, "layout": "plain"}


def test_a_written_file_reproduces_its_finding_and_shows_the_requests(tmp_path):
    (finding,) = fuzz_catalog(faulty.IgnoresTheUuid(), seed=0, examples=100, clients=1, max_findings=1).findings
    file = write_replay(finding, tmp_path)
    assert [again.id for again in replay(file, faulty.IgnoresTheUuid()).findings] == [finding.id]
    (culprit,) = [request for request in json.loads(file.read_bytes())["requests"] if request.get("culprit")]
    assert culprit["method"] == "POST"
    assert culprit["path"].startswith("/v1/")
    assert "assert-table-uuid" in json.dumps(culprit["body"])


def test_a_byte_order_mark_and_crlf_make_no_difference(saved):
    assert not replay(saved("\ufeff" + SEQUENCE_V1.replace("\n", "\r\n")), faulty.ReadsNullRefAsAnything()).ok


def test_the_requests_in_a_file_are_never_sent(saved):
    catalog, name = MemoryCatalog(), TableName(("db",), "t0")
    catalog.create_namespace(("db",), {})
    table = catalog.create(name, TableDefinition(Schema((NestedField(1, "id", LongType()),))))
    document = json.loads(SEQUENCE_V1) | {"requests": [{"method": "DELETE", "path": "/v1/namespaces/db/tables/t0"}]}
    document["history"]["steps"] += [{"do": "drop-table"}, {"do": "drop-table"}]
    assert replay(saved(json.dumps(document)), catalog, namespace="db").ok
    assert catalog.load(name) == table


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"do": "drop-table", "table": "db.events"}, r"steps\[0\].table must be one of"),
        ({"do": "drop-table", "table": True}, r"steps\[0\].table must be one of"),
        ({"do": "drop-namespace", "namespace": 0}, r"steps\[0\].namespace must be one of \[1, 2\]"),
        ({"do": "register-table", "metadata-location": "file:///x"}, "has no field 'metadata-location'"),
        ({"do": "commit", "update": [{"do": "set-location", "location": "/x"}]}, "has no field 'location'"),
        ({"do": "commit", "update": [{"do": "append"}] * 4}, "at most 3"),
        ({"do": "sequence"}, "whose 'do' is one of"),
        ({"do": ["commit"]}, "whose 'do' is one of"),
    ],
)
def test_a_history_can_name_nothing_of_its_own(saved, step, message):
    document = json.loads(SEQUENCE_V1) | {"history": {"do": "sequence", "steps": [step]}}
    with pytest.raises(FormatError, match=message):
        replay(saved(json.dumps(document)))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("", FormatError, "replay.json is not JSON"),
        ("[" * 100_000, FormatError, "replay.json is not JSON"),
        ("[]", FormatError, "not a replay file"),
        (SEQUENCE_V1.replace('"version": 1', '"version": 2'), Unsupported, "replay version 2"),
    ],
    ids=["empty", "deep", "other JSON", "later version"],
)
def test_other_files_are_refused_by_name(saved, text, error, message):
    with pytest.raises(error, match=message):
        replay(saved(text))


def test_a_huge_file_is_refused(saved, monkeypatch):
    monkeypatch.setattr(replays, "MAX_BYTES", 100)
    with pytest.raises(LimitExceeded, match="100 bytes"):
        replay(saved(SEQUENCE_V1))
