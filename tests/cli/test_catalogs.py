import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from icemeta.catalog import TableName, connect
from icemeta.catalog.folder import create_location
from icemeta.testing.contract import DEFINITION, SCHEMA
from tests.support.cli import icemeta_cli

URI = "sqlite:///catalog.db"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: icemeta_cli(*arguments, "--catalog", URI, **options)


def load(name):
    return connect(URI).load(TableName.parse(name)).metadata


def test_namespaces_are_created_listed_and_dropped(run):
    run("namespace", "create", "a.b", "--set", "owner=sales")
    assert connect(URI).namespace_properties(("a", "b")) == {"owner": "sales"}
    assert run("namespace", "list").stdout == "a\n"
    assert run("namespace", "list", "a", "--json").rows == [{"namespace": ["a", "b"]}]
    assert "still holds" in run("namespace", "drop", "a", status=2).stderr
    run("namespace", "drop", "a.b")
    assert run("namespace", "list", "a").stdout == ""


def test_a_table_is_created_renamed_dropped_and_registered_again(run):
    columns = ["--column", "id:long", "--column", "price:decimal(9, 2)", "--column", "ts:timestamptz"]
    run("table", "create", "a.b.t", *columns, "--partition-by", "day(ts)", "--sort-by", "id desc", "--set", "k=v")
    created = load("a.b.t")
    assert [field.name for field in created.schema().fields] == ["id", "price", "ts"]
    assert (str(created.spec().fields[0].transform), created.properties["k"]) == ("day", "v")
    assert created.sort_order().fields[0].source_id == 1
    run("table", "rename", "a.b.t", "a.u")
    assert run("table", "list").stdout == "a.u\n"
    [dropped] = run("table", "drop", "a.u", "--json").rows
    assert run("table", "list", "a").stdout == ""
    run("register", "new.t", dropped["metadata_location"])
    assert load("new.t").table_uuid == created.table_uuid


@pytest.mark.parametrize("file", ["schema.json", "rows.parquet"])
def test_a_schema_comes_from_json_or_parquet(run, tmp_path, file):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA.to_json()), encoding="utf-8-sig")
    pq.write_table(pa.table({"id": [1], "region": ["eu"]}), tmp_path / "rows.parquet")
    run("table", "create", "db.t", "--schema", file)
    assert [(f.name, str(f.type)) for f in load("db.t").schema().fields] == [("id", "long"), ("region", "string")]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["db.t"], "--column or --schema"),
        (["t", "--column", "id:long"], "namespace.table"),
        (["db.t", "--column", "id"], "NAME:TYPE"),
        (["db.t", "--column", "id:lnog"], "lnog"),
        (["db.t", "--column", "id:long", "--partition-by", "nope"], "nope"),
        (["db.t", "--schema", "absent.json"], "absent.json"),
    ],
)
def test_a_bad_definition_is_named_and_creates_nothing(run, arguments, complaint):
    assert complaint in run("table", "create", *arguments, status=2).stderr
    assert run("namespace", "list").stdout == ""


def test_registering_a_missing_file_creates_nothing(run):
    assert "absent.json" in run("register", "db.t", "absent.json", status=2).stderr
    assert run("namespace", "list").stdout == ""


def test_registering_a_moved_table_warns_and_a_lost_one_can_be_dropped(run, tmp_path):
    create_location("t", DEFINITION)
    moved = (tmp_path / "t").rename("moved") / "metadata" / "v1.metadata.json"
    assert "read-only" in run("register", "db.t", moved).stderr
    moved.unlink()
    run("table", "drop", "db.t")
    assert run("table", "list").stdout == ""


def test_a_table_made_from_an_int96_file_holds_instants_as_spark_means_them(run):
    rows = pa.table({"ts": pa.array([0], pa.timestamp("us", "UTC"))})
    pq.write_table(rows, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run("table", "create", "db.t", "--schema", "spark.parquet")
    assert run("describe", "db.t", "--json").rows[0]["schema"]["fields"][0]["type"] == "timestamptz"
