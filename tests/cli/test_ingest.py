import pyarrow as pa
import pytest

import icemeta
from tests.support.cli import icemeta_cli
from tests.support.parquet import parquet_file

POLICY = ("--entity", "id", "--version", "v", "--payload", "name,price")


@pytest.fixture(autouse=True)
def first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "first.csv").write_text("id,v,name,price\n007,1,a,1.5\n7,1,b,2\n")


def counts(outcome):
    (row,) = outcome.rows
    return row["inserted"], row["skipped"], row["conflicting"]


def test_three_formats_make_one_batch_and_a_replay_changes_nothing(tmp_path):
    created = icemeta_cli("ingest-history", "t", "first.csv", *POLICY, "--create")
    assert "id string, v string, name string, price double" in created.stdout
    assert "Inserted 2 rows, skipped 0" in created.stdout
    (tmp_path / "more.jsonl").write_text('{"id": "007", "v": 1, "name": "a", "price": 1.5}\n{"id": "007", "v": 2}\n')
    parquet_file("more.parquet", pa.table({"id": ["8"], "v": ["1"], "name": ["c"], "price": [3.0]}))
    command = ("ingest-history", "t", "first.csv", "first.csv", "more.jsonl", "more.parquet", *POLICY, "--json")
    assert counts(icemeta_cli(*command)) == (2, 5, 0)
    assert counts(icemeta_cli(*command)) == (0, 7, 0)
    assert sorted(icemeta.open_table("t").scan().to_arrow()["id"].to_pylist()) == ["007", "007", "7", "8"]


def test_a_conflict_fails_with_its_counts(tmp_path):
    catalog = ("--catalog", "sqlite:///catalog.db", "--warehouse", tmp_path)
    icemeta_cli("ingest-history", "db.t", "first.csv", *POLICY, *catalog, "--create")
    (tmp_path / "changed.csv").write_text("id,v,name,price\n007,1,a,9\n7,1,b,2\n9,1,c,3\n")
    refused = icemeta_cli("ingest-history", "db.t", "changed.csv", *POLICY, *catalog, "--json", status=2)
    assert counts(refused) == (0, 1, 1)
    assert "id='007', v='1'" in refused.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.csv", "id,v,name,price\n7,1,other,2\n", "differs within the batch"),
        ("bad.csv", "id,v,name\n8,1,a\n", "bad.csv: it has no column 'price'"),
        ("bad.jsonl", '{"id": "8", "v": "1", "name": "a"}', "bad.jsonl has no column 'price'"),
        ("bad.parquet", "PAR1", "bad.parquet: it is not a readable Parquet file"),
        ("bad.xlsx", "PK", "bad.xlsx: its name does not end in"),
    ],
)
def test_a_refused_batch_creates_no_table(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in icemeta_cli("ingest-history", "t", "first.csv", name, *POLICY, "--create", status=2).stderr
    assert not (tmp_path / "t").exists()


def test_new_columns_need_their_option(tmp_path):
    icemeta_cli("ingest-history", "t", "first.csv", *POLICY, "--create")
    (tmp_path / "wider.csv").write_text("id,v,name,price,stock\n8,1,a,1,5\n")
    assert "--add-columns" in icemeta_cli("ingest-history", "t", "wider.csv", *POLICY, status=2).stderr
    icemeta_cli("ingest-history", "t", "wider.csv", *POLICY, "--add-columns")
    assert icemeta.open_table("t").scan("id = '8'").to_arrow()["stock"].to_pylist() == [5]


def test_a_table_with_rows_is_adopted_on_request():
    rows = pa.table({"id": ["7"], "v": [1], "name": ["b"], "price": [2.0]})
    icemeta.create_table("t", rows.schema).append(rows)
    assert "adopt" in icemeta_cli("ingest-history", "t", "first.csv", *POLICY, status=2).stderr
    assert "is bound" in icemeta_cli("ingest-history", "t", *POLICY, "--adopt").stdout
    assert counts(icemeta_cli("ingest-history", "t", "first.csv", *POLICY, "--json")) == (1, 1, 0)
    by_hash = ("ingest-history", "t", "first.csv", "--entity", "id", "--version", "v", "--hash", "name", "--json")
    icemeta_cli(*by_hash, status=2)
    assert counts(icemeta_cli(*by_hash, "--replace-policy")) == (0, 2, 0)
