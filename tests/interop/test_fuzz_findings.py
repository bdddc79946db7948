"""Each finding in docs/findings.md is real: plain HTTP requests show it without the fuzzer, and its replay file works.

The tests assert the faulty behaviour of the pinned versions. When an upgrade makes one fail, remove that finding.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from icemeta.fuzz import replay

pytestmark = pytest.mark.peers

DOCS = Path(__file__).resolve().parents[2] / "docs"
REPLAYS = sorted(DOCS.glob("findings/*/*.json"))
ID = {"id": 1, "name": "id", "required": True, "type": "long"}
SCHEMA = {"type": "struct", "schema-id": 0, "fields": [ID]}
SET_K = {"action": "set-properties", "updates": {"k": "v"}}
NO_MAIN = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None}
RACES = 60


class Plain:
    """A fresh namespace, and requests about it as the OpenAPI file spells them."""

    def __init__(self, http):
        self.http, self.namespace = http, f"n{uuid4().hex}"
        self.tables = f"namespaces/{self.namespace}/tables"
        http.post("namespaces", json={"namespace": [self.namespace]}).raise_for_status()

    def create(self, name="t", **members):
        return self.http.post(self.tables, json={"name": name, "schema": SCHEMA, **members})

    def commit(self, *updates, require=(), name="t"):
        return self.http.post(f"{self.tables}/{name}", json={"requirements": list(require), "updates": list(updates)})

    def load(self, name="t"):
        return self.http.get(f"{self.tables}/{name}").raise_for_status().json()["metadata"]

    def child(self, *levels):
        self.http.post("namespaces", json={"namespace": [self.namespace, *levels]}).raise_for_status()


@contextmanager
def plain(server):
    with httpx.Client(base_url=f"{server.uri}/v1/", trust_env=False, timeout=60) as http:
        config = http.get("config", params={"warehouse": server.properties.get("warehouse", "")}).json()
        if prefix := {**config["defaults"], **config["overrides"]}.get("prefix"):
            http.base_url = f"{server.uri}/v1/{prefix}/"
        yield Plain(http)


@pytest.fixture
def weed(seaweedfs):
    with plain(seaweedfs) as client:
        yield client


@pytest.fixture
def mini(ministack):
    with plain(ministack) as client:
        yield client


def append(snapshot_id, ref="main", sequence_number=1, **members):
    snapshot = {"snapshot-id": snapshot_id, "sequence-number": sequence_number, "timestamp-ms": int(time.time() * 1000)}
    snapshot |= {"manifest-list": "s3://warehouse/list.avro", "summary": {"operation": "append"}, **members}
    move = {"action": "set-snapshot-ref", "ref-name": ref, "type": "branch", "snapshot-id": snapshot_id}
    return {"action": "add-snapshot", "snapshot": snapshot}, move


def statistics(snapshot_id):
    file = {"snapshot-id": snapshot_id, "statistics-path": "s3://warehouse/1.stats", "file-size-in-bytes": 9}
    file |= {"file-footer-size-in-bytes": 4, "blob-metadata": []}
    return {"action": "set-statistics", "snapshot-id": snapshot_id, "statistics": file}


def at_once(send):
    """The statuses of four calls of `send(number)` that start together."""
    barrier = threading.Barrier(4)

    def client(number):
        barrier.wait()
        return send(number).status_code

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(client, range(1, 5)))


def first_appends(weed):
    for name in (f"t{race}" for race in range(RACES)):
        weed.create(name).raise_for_status()
        yield name, at_once(lambda number, name=name: weed.commit(*append(number), require=[NO_MAIN], name=name))


def test_seaweedfs_acknowledges_two_first_appends_and_keeps_one(weed):
    name = next(name for name, statuses in first_appends(weed) if statuses.count(200) > 1)
    assert len(weed.load(name)["snapshots"]) == 1


def test_seaweedfs_answers_200_to_creating_a_table_that_exists(weed):
    assert [weed.create().status_code for _ in range(2)] == [200, 200]


def test_seaweedfs_commits_to_a_staged_table_without_assert_create(weed):
    weed.create(**{"stage-create": True}).raise_for_status()
    assert weed.http.get(f"{weed.tables}/t").status_code == 404
    assert weed.commit(SET_K).status_code == 200


def test_seaweedfs_gives_two_v3_snapshots_one_sequence_number(weed):
    weed.create(properties={"format-version": "3"}).raise_for_status()
    weed.commit(*append(1, **{"first-row-id": 0, "added-rows": 1})).raise_for_status()
    weed.commit(*append(2, **{"first-row-id": 1, "added-rows": 1, "parent-snapshot-id": 1})).raise_for_status()
    assert [snapshot["sequence-number"] for snapshot in weed.load()["snapshots"]] == [1, 1]


def test_seaweedfs_loses_statistics_at_the_next_commit(weed):
    weed.create().raise_for_status()
    weed.commit(*append(1), statistics(1)).raise_for_status()
    assert len(weed.load()["statistics"]) == 1
    weed.commit(SET_K).raise_for_status()
    assert not weed.load().get("statistics")


def test_seaweedfs_drops_a_namespace_that_has_a_child(weed):
    weed.child("a")
    assert weed.http.delete(f"namespaces/{weed.namespace}").status_code == 204


def test_seaweedfs_lists_grandchildren(weed):
    weed.child("a")
    weed.child("a", "b")
    assert [weed.namespace, "a", "b"] in weed.http.get("namespaces", params={"parent": weed.namespace}).json()[
        "namespaces"
    ]


@pytest.mark.parametrize("catalog", ["weed", "mini"])
def test_both_list_the_tables_of_a_missing_namespace(catalog, request):
    assert request.getfixturevalue(catalog).http.get(f"namespaces/n{uuid4().hex}/tables").status_code == 200


def test_seaweedfs_answers_500_to_a_table_in_a_missing_namespace(weed):
    assert weed.http.post(f"namespaces/n{uuid4().hex}/tables", json={"name": "t", "schema": SCHEMA}).status_code == 500


def test_seaweedfs_answers_500_to_a_name_that_it_does_not_allow(weed):
    assert weed.create("a b").status_code == 500


def test_seaweedfs_does_not_know_partition_statistics(weed):
    weed.create().raise_for_status()
    weed.commit(*append(1)).raise_for_status()
    file = {"snapshot-id": 1, "statistics-path": "s3://warehouse/1.parquet", "file-size-in-bytes": 9}
    assert weed.commit({"action": "set-partition-statistics", "partition-statistics": file}).status_code == 400


def test_ministack_applies_half_of_a_refused_transaction(mini):
    mini.create().raise_for_status()
    changes = [
        {"identifier": {"namespace": [mini.namespace], "name": name}, "requirements": [], "updates": [SET_K]}
        for name in ("t", "missing")
    ]
    assert mini.http.post("transactions/commit", json={"table-changes": changes}).status_code == 404
    assert mini.load()["properties"]["k"] == "v"


def test_ministack_moves_the_current_snapshot_with_any_branch(mini):
    mini.create().raise_for_status()
    mini.commit(*append(1, "audit")).raise_for_status()
    table = mini.load()
    assert (table["current-snapshot-id"], list(table["refs"])) == (1, ["audit"])


def test_ministack_never_advances_next_row_id(mini):
    mini.create(properties={"format-version": "3"}).raise_for_status()
    mini.commit(*append(1, **{"first-row-id": 0, "added-rows": 10})).raise_for_status()
    assert mini.load()["next-row-id"] == 0


def test_ministack_leaves_nested_and_partition_ids_out_of_its_counters(mini):
    inner = {"type": "struct", "fields": [{"id": 3, "name": "x", "required": False, "type": "int"}]}
    schema = SCHEMA | {"fields": [ID, {"id": 2, "name": "s", "required": False, "type": inner}]}
    spec = {"spec-id": 0, "fields": [{"source-id": 1, "field-id": 1000, "name": "b", "transform": "bucket[8]"}]}
    mini.create(schema=schema, **{"partition-spec": spec}).raise_for_status()
    table = mini.load()
    assert (table["schemas"][0]["fields"][1]["type"]["fields"][0]["id"], table["last-column-id"]) == (3, 2)
    assert (table["partition-specs"][0]["fields"][0]["field-id"], table["last-partition-id"]) == (1000, 999)


def test_ministack_ignores_a_new_tables_properties_and_sort_order(mini):
    by_id = {"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}
    mini.create(properties={"k": "v"}, **{"write-order": {"order-id": 1, "fields": [by_id]}}).raise_for_status()
    table = mini.load()
    assert "k" not in table.get("properties", {})
    assert not any(order["fields"] for order in table["sort-orders"])


def test_ministack_creates_a_staged_table_at_once(mini):
    mini.create(**{"stage-create": True}).raise_for_status()
    assert mini.http.get(f"{mini.tables}/t").status_code == 200


def test_ministack_acknowledges_removing_snapshots_and_setting_statistics_and_does_neither(mini):
    mini.create().raise_for_status()
    mini.commit(*append(1), *append(2, sequence_number=2)).raise_for_status()
    mini.commit({"action": "remove-snapshots", "snapshot-ids": [1]}, statistics(2)).raise_for_status()
    table = mini.load()
    assert len(table["snapshots"]) == 2
    assert not table.get("statistics")


def test_ministack_points_main_at_a_snapshot_that_does_not_exist(mini):
    mini.create().raise_for_status()
    mini.commit(append(7)[1]).raise_for_status()
    table = mini.load()
    assert (table["refs"]["main"]["snapshot-id"], table["snapshots"]) == (7, [])


def test_ministack_accepts_unknown_updates_and_requirements(mini):
    mini.create().raise_for_status()
    assert mini.commit({"action": "something-unknown"}).status_code == 200
    assert mini.commit(SET_K, require=[{"type": "assert-something-unknown"}]).status_code == 200


@pytest.mark.parametrize("file", REPLAYS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_documented_replay_finds_its_fault_again(file, request):
    assert f"({file.relative_to(DOCS).as_posix()})" in (DOCS / "findings.md").read_text(encoding="utf-8")
    server = request.getfixturevalue(file.parent.name)
    report = replay(file, server.uri, server.properties, seconds=120)
    assert json.loads(file.read_bytes())["id"] in [finding.id for finding in report.findings]
