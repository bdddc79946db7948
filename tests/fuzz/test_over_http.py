"""Faults and liberties that exist only in the REST protocol."""

import json
from dataclasses import replace

import orjson
import pytest

from icemeta.errors import CatalogError, NotAuthorized
from icemeta.fuzz import fuzz_catalog, replay
from icemeta.server.messages import Answer, problem
from icemeta.testing import MemoryCatalog
from tests.support.faulty_server import serving

APPEND = {"do": "commit", "require": [{"do": "assert-ref-snapshot-id"}], "update": [{"do": "append"}]}


@pytest.fixture
def play(tmp_path):
    def run(steps, tamper, properties=None, **options):
        history = {"do": "sequence", "setup": [{"do": "first-table"}, {"do": "second-table"}], "steps": steps}
        file = tmp_path / "replay.json"
        file.write_text(json.dumps({"format": "icemeta-fuzz-replay", "version": 1, "history": history}))
        with serving(MemoryCatalog(), tamper, **options) as uri:
            return replay(file, uri, properties)

    return run


def ids(report):
    return [finding.id for finding in report.findings]


def edited(edit):
    def tamper(request, answer):
        if answer.status != 200:
            return answer
        body = orjson.loads(answer.body)
        edit(request, body)
        return replace(answer, body=orjson.dumps(body))

    return tamper


def test_not_modified_after_a_commit_is_a_stale_read(play):
    def tamper(request, answer):
        return Answer(304) if "if-none-match" in request.headers else answer

    cached = {"do": "load-table", "cached": True}
    assert ids(play([cached, cached], tamper)) == []
    assert ids(play([cached, APPEND, cached], tamper))[0].startswith("wrong-read:load-table:")


def test_a_list_must_survive_paging(play):
    tamper = edited(lambda request, body: body.pop("next-page-token", None))
    assert ids(play([{"do": "list-tables"}], tamper)) == []
    assert ids(play([{"do": "list-tables", "paged": True}], tamper)) == ["wrong-read:list-tables:names"]


def test_a_catalog_that_advertises_idempotency_keys_must_honour_them(play):
    def advertise(request, body):
        if "endpoints" in body:
            body["idempotency-key-lifetime"] = "PT30M"

    steps = [APPEND | {"twice": True}]
    assert ids(play(steps, edited(advertise))) == []
    assert ids(play(steps, edited(advertise), idempotency_keys=False)) == ["not-idempotent:commit-table"]


def test_a_required_field_must_be_in_the_reply(play):
    tamper = edited(lambda request, body: body.get("metadata", {}).pop("last-sequence-number", None))
    assert ids(play([], tamper)) == ["malformed:last-sequence-number"]


@pytest.mark.parametrize("metadata", [None, [], {"format-version": "2"}, {"format-version": 2, "schemas": [1]}])
def test_nonsense_for_metadata_is_a_finding_and_no_crash(play, metadata):
    assert ids(play([APPEND], edited(lambda request, body: body.update(metadata=metadata)))) == ["malformed:table"]


def test_an_endpoint_that_is_not_advertised_is_skipped_and_never_called(play):
    paths = []

    def hide(request, body):
        paths.append(request.url.path)
        if "endpoints" in body:
            body["endpoints"].remove("POST /v1/{prefix}/tables/rename")

    report = play([{"do": "rename-table", "to": 2}], edited(hide))
    assert (report.ok, list(report.skipped)) == (True, ["rename-table"])
    assert "rename-table" not in report.tested


def test_a_gateway_error_is_neither_a_finding_nor_a_pass(play):
    def tamper(request, answer):
        return problem(502, "BadGateway", "") if request.url.path.endswith("/rename") else answer

    with pytest.raises(CatalogError, match="every history was undecided"):
        play([{"do": "rename-table", "to": 2}], tamper)


def test_no_report_holds_a_secret_or_live_markup(play):
    def tamper(request, answer):
        if request.url.path.endswith("/rename"):
            return problem(500, "Oops", f"<script>\x1b[2J\0 {request.headers['authorization']}")
        return edited(lambda _, body: body.update(config={"s3.secret-access-key": "vended-secret"}))(request, answer)

    report = play([{"do": "rename-table", "to": 2}], tamper, {"token": "bearer-secret"}, token="bearer-secret")
    assert ids(report) == ["server-error:500/rename-table"]
    for text in (report.to_html(), report.to_junit(), json.dumps(report.to_json()), "\n".join(report.lines())):
        assert "Bearer ***" in text
        assert "-secret" not in text
        assert "\x1b" not in text
    assert "<script" not in report.to_html()


def test_wrong_credentials_are_an_error_and_no_finding():
    with serving(MemoryCatalog(), token="right") as uri, pytest.raises(NotAuthorized):
        fuzz_catalog(uri, {"token": "wrong"}, examples=1)


def test_assert_create_beside_another_requirement_may_get_400_as_from_java(play):
    def tamper(request, answer):
        return problem(400, "IllegalArgumentException", "Invalid create") if answer.status == 409 else answer

    create, uuid = {"do": "assert-create"}, {"do": "assert-table-uuid"}
    assert ids(play([APPEND | {"require": [create, uuid]}], tamper)) == []
    assert ids(play([APPEND | {"require": [create]}], tamper)) == ["wrong-status:commit-table:assert-create:400"]


def test_400_for_a_stale_sequence_number_is_only_a_status_finding(play):
    def tamper(request, answer):
        return problem(400, "ValidationException", "stale") if answer.status == 409 else answer

    stale = APPEND | {"update": [{"do": "append", "flaw": "stale-sequence-number"}]}
    assert [finding.kind for finding in play([APPEND, stale], tamper).findings] == ["status"]


def test_a_resend_that_is_turned_away_says_nothing_about_idempotency(play):
    keys = []

    def tamper(request, answer):
        if key := request.headers.get("idempotency-key"):
            keys.append(key)
            return problem(403, "Forbidden", "quota") if keys.count(key) > 1 else answer
        return edited(lambda _, body: body.update({"idempotency-key-lifetime": "PT30M"}))(request, answer)

    assert ids(play([APPEND | {"twice": True}], tamper)) == []
    assert len(keys) == 2


@pytest.mark.parametrize("value", [None, "\x9b2J\u202e"])
def test_a_strange_property_is_a_finding_in_printable_words(play, value):
    def add(request, body):
        body.get("metadata", {}).get("properties", {})["fuzz.extra"] = value

    report = play([], edited(add))
    assert ids(report) == ["wrong-result:create-table:properties"]
    assert report.findings[0].explanation.isprintable()
