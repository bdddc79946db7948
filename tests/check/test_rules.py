"""Each rule has a table, broken in one way, that trips it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import orjson
import pytest

import icemeta
from icemeta import spec
from icemeta.avro.container import read_container, write_container
from icemeta.check import Rule, check_table
from icemeta.manifests import (
    FileContent,
    ManifestContent,
    ManifestSource,
    PartitionSummary,
    write_manifest_list,
)
from icemeta.runtime import Runtime
from icemeta.scan.listing import snapshot_manifests
from tests.support import foreign
from tests.support.cli import icemeta_cli
from tests.support.tables import SCHEMA, data_file, equality_delete, new_table, position_delete


def vector(name, of):
    return position_delete(name, of, ("eu",), file_format="PUFFIN", content_offset=4, content_size_in_bytes=40)


class Broken:
    """A sound v3 table, whose last snapshot rewrote its manifests, and ways to damage it."""

    def __init__(self):
        table = new_table(3, ["region"])
        table.append_files([data_file("a", partition=("eu",), ids=(1, 2)), data_file("b", partition=("eu",))])
        table.append_files([data_file("c", partition=("us",))])
        table.row_delta(deletes=[vector("va", "a"), vector("vb", "b"), equality_delete("e", ("us",))])
        table.rewrite_manifests()
        self.metadata, self.storage = table.metadata, table.storage
        self.current = table.current_snapshot()
        self.data, self.deletes = sorted(snapshot_manifests(self.storage, self.current), key=lambda row: row.content)

    def check(self, **options):
        return check_table(self.metadata, self.storage, **options)

    def table(self, **changes):
        self.metadata = replace(self.metadata, **changes)

    def snapshot(self, **changes):
        self.table(snapshots=[*self.metadata.snapshots[:-1], replace(self.current, **changes)])

    def rows(self, *rows, version=3):
        data, _ = write_manifest_list(rows, format_version=version, snapshot_id=1, first_row_id=0)
        self.storage.write(self.current.manifest_list, data)

    def row(self, **changes):
        self.rows(replace(self.data, **changes), self.deletes)

    def manifest(self, content=ManifestContent.DATA, change=foreign.as_it_is, edit=None):
        rows = [self.data, self.deletes]
        path = rows[content].manifest_path
        source = foreign.rewritten(ManifestSource(rows[content], self.storage.read(path)), change, edit=edit)
        self.storage.write(path, source.data)
        rows[content] = source.listed
        self.rows(*rows)

    def entries(self, **changes):
        self.manifest(edit=lambda record: record.update(changes))

    def files(self, content=ManifestContent.DATA, /, **changes):
        self.manifest(content, edit=lambda record: record["data_file"].update(changes))

    def header(self, **changes):
        opened = read_container(self.storage.read(self.data.manifest_path), "m")
        data = write_container(opened.schema_json, opened.codec, opened.metadata | changes, opened.blocks)
        self.storage.write(self.data.manifest_path, data)


def added_by_another_snapshot(table):
    table.manifest(ManifestContent.DELETES, edit=lambda record: record.update(snapshot_id=5))


DAMAGE = [
    (Rule.TABLE_UUID, lambda t: t.table(table_uuid="table-1")),
    (Rule.LAST_COLUMN_ID, lambda t: t.table(last_column_id=1)),
    (Rule.LAST_PARTITION_ID, lambda t: t.table(last_partition_id=999)),
    (Rule.SCHEMA_VALID, lambda t: t.table(schemas=(replace(SCHEMA, identifier_field_ids=(1,)),))),
    (Rule.SOURCE_COLUMN, lambda t: t.table(schemas=(SCHEMA, spec.Schema(SCHEMA.fields[:1], 1)), current_schema_id=1)),
    (Rule.SNAPSHOT_SCHEMA, lambda t: t.snapshot(schema_id=7)),
    (Rule.SNAPSHOT_OPERATION, lambda t: t.snapshot(summary={"total-records": "30"})),
    (Rule.SNAPSHOT_LOG, lambda t: t.table(snapshot_log=t.metadata.snapshot_log[:-1])),
    (Rule.SNAPSHOT_LOG, lambda t: t.table(snapshots=t.metadata.snapshots[1:])),
    (Rule.STATISTICS_SNAPSHOT, lambda t: t.table(partition_statistics=[spec.PartitionStatisticsFile(5, "/s", 1)])),
    (Rule.ANCESTRY, lambda t: t.snapshot(parent_snapshot_id=t.current.snapshot_id)),
    (Rule.SEQUENCE_ORDER, lambda t: t.snapshot(sequence_number=3)),
    (Rule.SEQUENCE_UNIQUE, lambda t: t.snapshot(sequence_number=2, parent_snapshot_id=None)),
    (Rule.NEXT_ROW_ID, lambda t: t.table(next_row_id=t.metadata.next_row_id - 1)),
    (Rule.FILE_EXISTS, lambda t: t.storage.delete(t.data.manifest_path)),
    (Rule.FILE_EXISTS, lambda t: t.storage.delete(t.current.manifest_list)),
    (
        Rule.FILE_EXISTS,
        lambda t: t.table(partition_statistics=[spec.PartitionStatisticsFile(t.current.snapshot_id, "/s", 1)]),
    ),
    (Rule.FILE_READABLE, lambda t: t.storage.write(t.data.manifest_path, t.storage.read(t.data.manifest_path)[:-1])),
    (Rule.FILE_READABLE, lambda t: t.storage.write(t.current.manifest_list, b"")),
    (Rule.AVRO_FIELD_IDS, lambda t: t.manifest(change=foreign.without_field_ids)),
    (Rule.MANIFEST_LISTED_ONCE, lambda t: t.rows(t.data, t.data, t.deletes)),
    (Rule.MANIFEST_SPEC, lambda t: t.row(partition_spec_id=9)),
    (Rule.MANIFEST_HEADER, lambda t: t.header(**{"partition-spec-id": b"9"})),
    (Rule.MANIFEST_SEQUENCE, lambda t: t.row(sequence_number=3)),
    (Rule.MANIFEST_LENGTH, lambda t: t.row(manifest_length=t.data.manifest_length - 1)),
    (Rule.MANIFEST_COUNTS, lambda t: t.row(existing_rows_count=29)),
    (Rule.MANIFEST_CONTENT, lambda t: t.files(content=int(FileContent.POSITION_DELETES))),
    (Rule.MIN_SEQUENCE_NUMBER, lambda t: t.row(min_sequence_number=2)),
    (Rule.PARTITION_SUMMARY, lambda t: t.row(partitions=(PartitionSummary(False, False, b"eu", b"eu"),))),
    (Rule.PARTITION_SUMMARY, lambda t: t.row(partitions=())),
    (Rule.PARTITION_SUMMARY, lambda t: t.files(partition={"region": None})),
    (Rule.ENTRY_INHERITANCE, lambda t: t.entries(sequence_number=None)),
    (Rule.ENTRY_SEQUENCE, lambda t: t.entries(sequence_number=9)),
    (Rule.ENTRY_SNAPSHOT, added_by_another_snapshot),
    (Rule.DELETE_FILE, lambda t: t.files(ManifestContent.DELETES, equality_ids=None)),
    (Rule.DELETE_FILE, lambda t: t.files(ManifestContent.DELETES, content_offset=None)),
    (Rule.FILE_LIVE_ONCE, lambda t: t.files(file_path="/data/a.parquet")),
    (Rule.ONE_DELETION_VECTOR, lambda t: t.files(ManifestContent.DELETES, referenced_data_file="/data/a.parquet")),
    (Rule.ROW_IDS, lambda t: t.rows(replace(t.data, first_row_id=None), t.deletes, version=2)),
    (Rule.SUMMARY_TOTALS, lambda t: t.snapshot(summary={**t.current.summary, "total-records": "31"})),
    (Rule.REPLACE_KEEPS_ENTRIES, lambda t: t.entries(sequence_number=4)),
    (Rule.REPLACE_KEEPS_ENTRIES, lambda t: t.files(lower_bounds=None)),
    (Rule.REPLACE_KEEPS_ENTRIES, lambda t: t.files(first_row_id=None)),
    (Rule.REPLACE_KEEPS_ENTRIES, lambda t: t.rows(t.deletes)),
]


def test_the_table_is_sound_before_it_is_damaged():
    report = Broken().check(all_snapshots=True)
    assert (report.findings, report.snapshots, report.manifests, report.entries) == ((), 4, 4, 9)


@pytest.mark.parametrize(("rule", "damage"), DAMAGE, ids=[rule.code for rule, _ in DAMAGE])
def test_damage_trips_its_rule(rule, damage):
    table = Broken()
    damage(table)
    report = table.check()
    assert rule in {finding.rule for finding in report.findings}
    assert all(orjson.loads(orjson.dumps(finding.to_json()))["witness"] for finding in report.findings)


def test_every_rule_has_its_damage():
    assert {rule for rule, _ in DAMAGE} | {Rule.METADATA_READABLE} == set(Rule)


def test_metadata_that_cannot_be_loaded_is_a_fault_and_not_a_failure_to_check(tmp_path):
    document = Broken().metadata.to_json()
    document["refs"]["old"] = {"snapshot-id": 5, "type": "tag"}
    (path := tmp_path / "v1.metadata.json").write_bytes(orjson.dumps(document))
    (report,) = icemeta_cli("check", path, "--json", status=1).rows
    assert [finding["rule"] for finding in report["findings"]] == ["metadata-readable"]
    assert "'old' is at 5" in icemeta_cli("check", path, status=1).stdout
    icemeta_cli("check", tmp_path / "absent", status=2)


def test_data_files_are_looked_for_only_on_request():
    table = Broken()
    table.storage.write("/data/a.parquet", b"")
    missing = {finding.witness["path"] for finding in table.check(data_files=True).faults}
    assert missing == {f"/data/{name}.parquet" for name in ("b", "c", "va", "vb", "e")}


def test_an_older_snapshot_is_checked_only_on_request():
    table = Broken()
    table.storage.delete(table.metadata.snapshots[0].manifest_list)
    assert table.check().ok
    assert not table.check(all_snapshots=True).ok


def test_a_file_is_read_once_however_many_snapshots_list_it(monkeypatch):
    table, reads = Broken(), Counter()
    read = type(table.storage).read
    monkeypatch.setattr(type(table.storage), "read", lambda self, path: reads.update([path]) or read(self, path))
    table.check(all_snapshots=True)
    assert set(reads.values()) == {1}


def test_a_file_that_is_deleted_and_added_again_is_not_live_twice():
    table = new_table()
    table.append_files([data_file("a")])
    table.delete_files([data_file("a")])
    table.append_files([data_file("a")])
    assert table.check(all_snapshots=True).findings == ()


def test_advice_comes_when_maintenance_would_help():
    table = new_table()
    for number in range(12):
        assert table.check().advice == () or number > 10
        table.append_files([data_file(number)], merge=False)
    much_later = Runtime(now_ms=lambda: table.metadata.last_updated_ms + 6 * 86_400_000)
    rewrite, expire = check_table(table.metadata, table.storage, runtime=much_later).advice
    assert "12 data manifests into 1" in rewrite
    assert "11 snapshots" in expire


GENERATED = Path(__file__).parents[2] / "spec_fixtures" / "generated"


@pytest.mark.parametrize(
    "path", [t["metadata"] for t in orjson.loads((GENERATED / "expected.json").read_bytes()).values()]
)
def test_tables_from_spark_and_pyiceberg_pass(path, monkeypatch):
    monkeypatch.chdir(GENERATED)
    report = icemeta.open_table(path).check(all_snapshots=True, data_files=True)
    assert report.faults == ()
    assert report.entries > 0
