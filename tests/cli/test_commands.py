"""The commands that show and change one table."""

import json
import shutil
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import icemeta
from tests.support.cli import icemeta_cli

GENERATED = Path(__file__).parents[2] / "spec_fixtures" / "generated"
EXPECTED = json.loads((GENERATED / "expected.json").read_text())


def rows_of(*ids, region="eu"):
    return pa.table({"id": ids, "region": [region] * len(ids), "day": [date(2024, 3, 9)] * len(ids)})


def ids_in(table, **at):
    return sorted(icemeta.open_table(table).scan(**at).to_arrow()["id"].to_pylist())


def snapshot_ids(table):
    return [row["snapshot_id"] for row in icemeta_cli("snapshots", table, "--json").rows]


@pytest.fixture
def table(tmp_path):
    """Three appends: ids 1 and 2, then 3, in region eu, then 4 and 5 in us."""
    created = icemeta.create_table(tmp_path / "t", rows_of(1).schema, ["region", "month(day)"])
    for rows in (rows_of(1, 2), rows_of(3), rows_of(4, 5, region="us")):
        created.append(rows, merge=False)
    return tmp_path / "t"


@pytest.fixture
def parquet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, rows):
        pq.write_table(rows, name)
        return name

    return write


@pytest.fixture
def generated(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GENERATED, tmp_path / "generated"))


def test_demo_merges_its_manifests_and_keeps_its_rows(tmp_path):
    (shown,) = icemeta_cli("demo", tmp_path / "demo", "--appends", 4, "--json").rows
    assert (shown["before"]["manifests"], shown["after"]["manifests"]) == (4, 1)
    assert ids_in(tmp_path / "demo") == list(range(200))
    assert "Rewrote 2 manifests with 6 entries into 1" in icemeta_cli("demo", tmp_path / "b", "--appends", 2).stdout


def test_demo_leaves_a_folder_in_use_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "is in use" in icemeta_cli("demo", tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("command", ["describe", "files", "snapshots", "manifests", "partitions", "refs"])
def test_a_table_without_snapshots_can_be_shown(tmp_path, command):
    icemeta.create_table(tmp_path / "t", rows_of(1).schema)
    assert icemeta_cli(command, tmp_path / "t").stdout
    assert len(icemeta_cli(command, tmp_path / "t", "--json").rows) == (command == "describe")


def test_describe_shows_layout_totals_and_nested_columns(table):
    with icemeta.open_table(table).update_schema() as update:
        update.union_by_name(pa.schema({"point": pa.struct({"x": pa.float64()})}))
    lines = [" ".join(line.split()) for line in icemeta_cli("describe", table).stdout.splitlines()]
    assert {"Partitioned by region, month(day)", "Records 5", "4 point struct no -", "5 x double no -"} <= set(lines)
    (facts,) = icemeta_cli("describe", table, "--json").rows
    assert (facts["snapshots"], facts["data_files"], facts["records"]) == (3, 3, 5)


def test_files_gives_partitions_in_the_specs_json_and_as_people_read_them(table):
    (row,) = icemeta_cli("files", table, "--where", "id = 3", "--json").rows
    assert row["partition"] == {"region": "eu", "day_month": 650}
    assert (row["record_count"], row["sequence_number"], row["file_sequence_number"], row["deletes"]) == (1, 2, 2, [])
    text = icemeta_cli("files", table, "--where", "id = 3").stdout
    assert "region=eu, day_month=2024-03" in text and row["file_path"] in text and "1 file, 1 record" in text


def test_files_travels_by_snapshot_ref_and_time(table):
    first = icemeta_cli("snapshots", table, "--json").rows[0]
    icemeta_cli("tag", "create", table, "first", "--at", first["snapshot_id"])
    for option in (["--snapshot", first["snapshot_id"]], ["--ref", "first"], ["--as-of", first["timestamp_ms"]]):
        assert [row["record_count"] for row in icemeta_cli("files", table, *option, "--json").rows] == [2]
    assert "one way only" in icemeta_cli("files", table, "--ref", "first", "--snapshot", 1, status=2).stderr


def test_explain_says_which_step_skipped_what(table):
    (report,) = icemeta_cli("files", table, "--where", "region = 'eu' AND id > 2", "--explain", "--json").rows
    counts = ("manifests_skipped_by_summary", "files_skipped_by_statistics", "files_planned")
    assert [report["data"][name] for name in counts] == [1, 1, 1]


def test_a_bad_filter_is_pointed_at(table):
    failed = icemeta_cli("files", table, "--where", "id = 1 AND regoin = 'eu'", status=2)
    _, text, caret = failed.stderr.splitlines()
    assert text[caret.index("^") :].startswith("regoin")
    assert failed.stdout == ""


def test_partitions_and_manifests_add_up(table):
    partitions = icemeta_cli("partitions", table, "--json").rows
    assert [(row["partition"]["region"], row["file_count"], row["record_count"]) for row in partitions] == [
        ("eu", 2, 3),
        ("us", 1, 2),
    ]
    manifests = icemeta_cli("manifests", table, "--json").rows
    assert [(row["sequence_number"], row["added_rows_count"]) for row in manifests] == [(3, 2), (2, 1), (1, 2)]
    assert all(Path(row["path"]).stat().st_size == row["length"] for row in manifests)


@pytest.mark.parametrize("name", EXPECTED)
def test_others_tables_list_as_java_lists_them_before_and_after_a_rewrite(generated, name):
    expected = EXPECTED[name]
    facts = ("file_path", "sequence_number", "file_sequence_number", "record_count")
    data = [[file[fact] for fact in facts] for file in expected["files"] if file["content"] == 0]
    deletes = {file["file_path"] for file in expected["files"] if file["content"]}
    catalog = ("--catalog", "sqlite:///catalog.db")
    table = (name,) if name.startswith("spark") else ("db.t", *catalog)
    if len(table) > 1:
        icemeta_cli("register", "db.t", expected["metadata"], *catalog)

    for rewritten in (False, True):
        if rewritten:
            assert icemeta_cli("rewrite-manifests", *table, "--json").rows[0]["committed"]
        listed = icemeta_cli("files", *table, "--json").rows
        assert sorted([row[fact] for fact in facts] for row in listed) == data
        assert {path for row in listed for path in row["deletes"]} == deletes
        partitions = icemeta_cli("partitions", *table, "--json").rows
        assert {str(row["partition"]) for row in partitions} == {str(row["partition"]) for row in listed}
        assert ids_in(icemeta_cli("describe", *table, "--json").rows[0]["metadata_location"]) == expected["ids"]


def test_rewrite_tells_beforehand_and_commits_nothing_when_there_is_no_gain(table):
    assert (
        "Would rewrite 3 manifests with 3 entries into 1" in icemeta_cli("rewrite-manifests", table, "--dry-run").stdout
    )
    assert "Nothing to rewrite" in icemeta_cli("rewrite-manifests", table, "--target-size", "1KB").stdout
    assert len(snapshot_ids(table)) == 3
    (result,) = icemeta_cli("rewrite-manifests", table, "--json").rows
    assert (result["manifests_replaced"], result["manifests_created"], sum(result["paths"].values())) == (3, 1, 3)
    assert "Nothing to rewrite" in icemeta_cli("rewrite-manifests", table).stdout
    assert snapshot_ids(table)[3:] == [result["snapshot_id"]]


@pytest.mark.parametrize("where", [["t"], ["a.b.t", "--catalog", "sqlite:///catalog.db", "--warehouse", "warehouse"]])
def test_add_files_creates_the_table_once_and_refuses_a_file_twice(parquet, where):
    first, second = parquet("a.parquet", rows_of(1, 2)), parquet("b.parquet", rows_of(3, region="us"))
    create = ("--create", "--partition-by", "region")

    assert "Added 1 file with 2 records" in icemeta_cli("add-files", *where, first, *create).stdout
    assert "a.parquet" in icemeta_cli("add-files", *where, second, first, *create, status=2).stderr
    assert "Added 1 file with 1 record" in icemeta_cli("add-files", *where, second, first, "--skip-existing").stdout
    assert "Nothing was committed" in icemeta_cli("add-files", *where, first, "--skip-existing").stdout

    listed = icemeta_cli("files", *where, "--json").rows
    assert {row["file_path"]: row["partition"]["region"] for row in listed} == {
        str(Path(first).absolute()): "eu",
        str(Path(second).absolute()): "us",
    }


def test_a_refused_file_leaves_no_table_behind(parquet):
    file = parquet("a.parquet", rows_of(1, 2))
    assert "a.parquet" in icemeta_cli("add-files", "t", file, "--create", "--partition-by", "id", status=2).stderr
    assert "absent.parquet" in icemeta_cli("add-files", "t", file, "absent.parquet", "--create", status=2).stderr
    assert not Path("t").exists()


def test_delete_drops_whole_files_and_names_one_that_matches_in_part(table):
    (partial,) = icemeta_cli("files", table, "--where", "id = 1", "--json").rows
    assert partial["file_path"] in icemeta_cli("delete", table, "--where", "id > 1", status=2).stderr
    assert "No file matches" in icemeta_cli("delete", table, "--where", "id > 9").stdout
    assert len(snapshot_ids(table)) == 3
    assert "Dropped 2 files with 3 records" in icemeta_cli("delete", table, "--where", "id > 2").stdout
    assert ids_in(table) == [1, 2]


def test_work_on_a_branch_reaches_main_by_fast_forward(table):
    icemeta_cli("branch", "create", table, "audit", "--min-snapshots", 2, "--max-snapshot-age", "1h", "--max-age", "2d")
    icemeta_cli("delete", table, "--where", "region = 'us'", "--branch", "audit")
    assert (ids_in(table), ids_in(table, ref="audit")) == ([1, 2, 3, 4, 5], [1, 2, 3])
    audit, _ = icemeta_cli("refs", table, "--json").rows
    assert [audit[key] for key in ("min_snapshots_to_keep", "max_snapshot_age_ms", "max_ref_age_ms")] == [
        2,
        3_600_000,
        172_800_000,
    ]

    assert "would be lost" in icemeta_cli("branch", "fast-forward", table, "audit", "--to", "main", status=2).stderr
    icemeta_cli("branch", "fast-forward", table, "main", "--to", "audit")
    icemeta_cli("branch", "remove", table, "audit")

    assert ids_in(table) == [1, 2, 3]
    assert [row["name"] for row in icemeta_cli("refs", table, "--json").rows] == ["main"]


def test_a_rollback_can_be_undone_through_a_tag_named_like_a_number(table):
    first = icemeta_cli("snapshots", table, "--json").rows[0]
    icemeta_cli("tag", "create", table, "2025")
    assert "already has a tag" in icemeta_cli("tag", "create", table, "2025", status=2).stderr
    icemeta_cli("rollback", table, "--to", snapshot_ids(table)[1])
    assert ids_in(table) == [1, 2, 3]
    icemeta_cli("rollback", table, "--as-of", first["timestamp_ms"])
    assert ids_in(table) == [1, 2]
    assert "not in the history" in icemeta_cli("rollback", table, "--to", "2025", status=2).stderr

    icemeta_cli("branch", "move", table, "main", "--to", "2025")

    assert ids_in(table) == [1, 2, 3, 4, 5]
    assert "that is a tag" in icemeta_cli("branch", "remove", table, "2025", status=2).stderr
    icemeta_cli("tag", "remove", table, "2025")
    assert list(icemeta.open_table(table).refs()) == ["main"]


def test_cherry_pick_publishes_a_staged_snapshot_once(table):
    opened = icemeta.open_table(table)
    staged = opened.append(rows_of(6), stage=True).snapshot_id
    opened.append(rows_of(7), stage=True, wap_id="job")
    icemeta_cli("cherry-pick", table, "--wap-id", "job")
    icemeta_cli("cherry-pick", table, "--snapshot", staged)
    assert "already published" in icemeta_cli("cherry-pick", table, "--snapshot", staged, status=2).stderr
    assert ids_in(table) == [1, 2, 3, 4, 5, 6, 7]


def test_properties_are_set_and_removed_together_or_not_at_all(table):
    icemeta_cli("properties", "set", table, "a=x=y", "b=")
    assert "'typo'" in icemeta_cli("properties", "remove", table, "a", "typo", status=2).stderr
    assert icemeta_cli("properties", "list", table, "--json").rows[0].items() >= {"a": "x=y", "b": ""}.items()
    icemeta_cli("properties", "remove", table, "a", "b")
    assert not {"a", "b"} & icemeta.open_table(table).properties.keys()


def test_upgrade_only_goes_up(table):
    icemeta_cli("upgrade", table, "--format-version", 3)
    icemeta_cli("upgrade", table, "--format-version", 2, status=2)
    assert icemeta.open_table(table).metadata.format_version == 3
