"""The server as a plain HTTP client sees it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from icemeta.errors import CatalogError, CommitUnknown, StorageError
from icemeta.server import create_app
from tests.support.rest import plain_http
from tests.support.rest_tour import SCHEMA, TABLE, TABLES, append, change, create_table, set_properties, tour


@pytest.mark.parametrize("version", [1, 2, 3])
def test_exactly_the_advertised_endpoints_work(server, version):
    with plain_http(server.uri) as http:
        replies = tour(http, version)
    working = {f"{reply.request.method} {path}" for path, reply in replies[1:] if reply.is_success}
    assert working == set(replies[0][1].json()["endpoints"])
    for _, reply in replies:
        if reply.is_error and reply.request.method != "HEAD":
            assert reply.json()["error"]["code"] == reply.status_code


def test_other_paths_and_methods_get_an_error_body(http):
    assert http.get("namespaces/db/views").json()["error"]["code"] == 404
    assert http.put("namespaces").json()["error"]["code"] == 405


def test_pages_miss_nothing_when_an_earlier_name_is_dropped(http):
    for name in "abcde":
        create_table(http, name)
    assert http.get(TABLES, params={"pageSize": 2}).json()["next-page-token"] is None
    token, pages = "", []
    while token is not None:
        page = http.get(TABLES, params={"pageToken": token, "pageSize": 2}).json()
        pages.append([table["name"] for table in page["identifiers"]])
        http.delete(f"{TABLES}/{pages[-1][0]}")
        token = page["next-page-token"]
    assert pages == [["a", "b"], ["c", "d"], ["e"]]


@pytest.mark.parametrize(
    "url",
    [
        f"{TABLES}?pageSize=0",
        f"{TABLES}?pageSize=many",
        f"{TABLES}?pageToken=%C3%A9",
        f"{TABLE}?snapshots=some",
        "namespaces/a%1F%1Fb",
        "namespaces/%FF",
    ],
)
def test_a_bad_url_is_a_bad_request(http, url):
    assert http.get(url).status_code == 400


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("namespaces", {"namespace": "a"}, "namespace"),
        ("namespaces", {"namespace": []}, "namespace"),
        ("namespaces", {"namespace": ["a\x1fb"]}, "separates"),
        ("namespaces", {"namespace": ["a"], "properties": {"n": 1}}, "'n'"),
        ("namespaces", [], "object"),
        (TABLES, {"name": "u"}, "schema"),
        (TABLES, {"name": "", "schema": SCHEMA}, "name"),
        (TABLES, {"name": "u", "schema": {"type": "struct", "fields": [1]}}, "field"),
        (TABLES, {"name": "u", "schema": SCHEMA, "properties": {"format-version": "4"}}, "4"),
        (TABLE, {"updates": []}, "requirements"),
        (TABLE, change({"action": "levitate"}), "levitate"),
        (TABLE, change(requires=[{"type": "assert-luck"}]), "assert-luck"),
        (TABLE, change({"action": "set-location", "location": 7}), "location"),
        (TABLE, change(set_properties({"write.metadata.path": 7})), "updates"),
        (TABLE, change({"action": "set-current-schema", "schema-id": 9}), "9"),
        (TABLE, {**change(), "identifier": {"namespace": ["db"], "name": "u"}}, "db.u"),
        ("transactions/commit", {"table-changes": [change()]}, "identifier"),
    ],
)
def test_a_bad_body_is_a_bad_request_that_names_the_cause(http, path, body, named):
    create_table(http)
    reply = http.post(path, json=body)
    assert reply.status_code == 400
    assert named in reply.json()["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[" * 100_000], ids=len)
def test_a_body_that_is_not_json_is_a_bad_request(http, body):
    assert http.post("namespaces", content=body, headers={"Content-Type": "application/json"}).status_code == 400


def test_a_plus_is_a_space_only_from_javas_client(http):
    for name in ("a b", "a+b", "a/b"):
        create_table(http, name, properties={"name": name})
    java = {"X-Client-Version": "Apache Iceberg 1.10.2 (commit 0000000)"}
    for spelled, headers, name in [
        ("a+b", {}, "a+b"),
        ("a+b", java, "a b"),
        ("a%2Bb", java, "a+b"),
        ("a%2Fb", {}, "a/b"),
    ]:
        assert http.get(f"{TABLES}/{spelled}", headers=headers).json()["metadata"]["properties"]["name"] == name


def test_an_etag_stands_for_one_version_and_one_choice_of_snapshots(http):
    created = create_table(http)
    first = http.post(TABLE, json=append(created.json()["metadata"], 1))
    second = http.post(TABLE, json=append(first.json()["metadata"], 2))
    statuses = [
        http.get(TABLE, headers={"If-None-Match": reply.headers["ETag"]}).status_code
        for reply in (created, first, second)
    ]
    assert statuses == [200, 200, 304]
    refs = http.get(f"{TABLE}?snapshots=refs", headers={"If-None-Match": second.headers["ETag"]}).json()
    assert [snapshot["snapshot-id"] for snapshot in refs["metadata"]["snapshots"]] == [2]
    assert len(http.get(TABLE).json()["metadata"]["snapshots"]) == 2


def test_of_racing_commits_on_one_head_exactly_one_wins(http):
    metadata = create_table(http).json()["metadata"]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda n: http.post(TABLE, json=append(metadata, n)).status_code, range(1, 9)))
    assert sorted(statuses) == [200] + [409] * 7
    assert http.get(TABLE).json()["metadata"]["current-snapshot-id"] == statuses.index(200) + 1


@pytest.mark.parametrize(
    "error", [CommitUnknown("lost"), CatalogError("down"), StorageError("full"), RuntimeError("password=hunter2")]
)
def test_a_failure_inside_the_server_is_never_a_refusal_and_tells_no_secret(server, http, monkeypatch, caplog, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(server.app.catalog, "commit", fail)
    reply = http.post(TABLE, json=change())
    assert (reply.status_code, reply.json()["error"]["type"]) == (500, "CommitStateUnknownException")
    assert "failed" in caplog.text
    assert "hunter2" not in reply.text + caplog.text


def test_a_schema_nested_past_the_limit_is_a_bad_request(http):
    nested = "long"
    for depth in range(300):
        nested = {"type": "list", "element-id": depth + 2, "element": nested, "element-required": False}
    schema = {"type": "struct", "fields": [{"id": 1, "name": "deep", "type": nested, "required": False}]}
    assert create_table(http, schema=schema).status_code == 400


@pytest.mark.parametrize("name", ["a b", "a%20b", "a@b#é"])
def test_the_default_database_lies_in_the_warehouse_whatever_its_name(tmp_path, name):
    create_app(tmp_path / name).catalog.close()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name / "catalog.db"]
