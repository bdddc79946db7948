"""After each producer, ours or Spark's, every engine reads the rows that the test expects, with the same row ids."""

from datetime import timedelta

import pyarrow as pa
import pytest

import icemeta
from icemeta.data.deletes import write_equality_deletes, write_position_deletes
from icemeta.data.writer import write_data_files

pytestmark = [pytest.mark.peers, pytest.mark.parametrize("version", [1, 2, 3])]

SCHEMA = pa.schema({"id": pa.int64(), "region": pa.string()})
REGIONS = "abcd"
LINEAGE = ["_row_id", "_last_updated_sequence_number"]
MERGE_ALWAYS = {"commit.manifest.min-count-to-merge": "2"}
MERGE_ON_READ = {f"write.{kind}.mode": "merge-on-read" for kind in ("delete", "update", "merge")}


def rows(*ids):
    """The tens of an id choose its region."""
    return pa.table({"id": ids, "region": [REGIONS[each // 10] for each in ids]}, SCHEMA)


class Audience:
    """Reads one table with every engine, and remembers what each snapshot held."""

    def __init__(self, spark, duckdb_rows, catalog, name):
        self.spark, self.duckdb_rows, self.catalog, self.name = spark, duckdb_rows, catalog, name
        self.history = {}
        self.row_ids = {}

    def sql(self, statement):
        return self.spark.sql(statement.format(t=f"h.{self.name}", name=self.name)).collect()

    def sees(self, *ids, ref="main", moved=(), by_duckdb=True):
        """Only the rows in `moved` may have another `_row_id` than when they were last seen."""
        table = self.catalog.load_table(self.name)
        snapshot = table.metadata.snapshot_by_ref(ref)
        lineage = LINEAGE if snapshot.first_row_id is not None else []
        columns = ["id", "region", *lineage]
        theirs = sorted(map(tuple, self.sql(f"SELECT {', '.join(columns)} FROM {{t}} VERSION AS OF '{ref}'")))
        ours = table.scan(columns=columns, ref=ref).to_arrow().to_pylist()
        expected = [(each, REGIONS[each // 10]) for each in sorted(ids)]
        assert [row[:2] for row in theirs] == expected
        assert sorted(tuple(row.values()) for row in ours) == theirs
        if ref == "main" and by_duckdb:
            assert sorted((row["id"], row["region"]) for row in self.duckdb_rows(table.metadata_location)) == expected
        if lineage:
            row_ids = {row[0]: row[2] for row in theirs}
            assert len(set(row_ids.values()) - {None}) == len(ids)
            known = self.row_ids.setdefault(ref, {})
            kept = [each for each in ids if each in known and each not in moved]
            assert [row_ids[each] for each in kept] == [known[each] for each in kept]
            known.update(row_ids)
        self.history[snapshot.snapshot_id] = sorted(ids)

    def sees_the_past(self):
        """Each snapshot that is left reads as it did, and the checker has nothing to say about any of them."""
        table = self.catalog.load_table(self.name)
        left = {key: ids for key, ids in self.history.items() if table.metadata.snapshot_by_id(key)}
        query = " UNION ALL ".join(f"SELECT {key}, id FROM {{t}} VERSION AS OF {key}" for key in left)
        assert sorted(map(tuple, self.sql(query))) == sorted((key, each) for key, ids in left.items() for each in ids)
        for key, ids in left.items():
            assert sorted(table.scan(snapshot_id=key).to_arrow()["id"].to_pylist()) == ids
        assert table.check(all_snapshots=True, data_files=True).findings == ()


@pytest.fixture
def start(request, spark, spark_warehouse, duckdb_rows, version):
    def start(properties=(), version=version):
        catalog = icemeta.load_catalog(str(spark_warehouse))
        catalog.create_namespace("producers", exist_ok=True)
        name = f"producers.{request.node.originalname[5:40]}_{request.node.callspec.id}"
        table = catalog.create_table(
            name, SCHEMA, ["region"], properties={"format-version": version, **dict(properties)}
        )
        return table, Audience(spark, duckdb_rows, catalog, name)

    return start


def delete_by_position(table, *ids, add=()):
    found = table.scan(columns=["id", "_file", "_pos"]).to_arrow().to_pylist()
    deletes = [
        (task, positions)
        for task in table.scan().plan_files()
        if (positions := [row["_pos"] for row in found if row["id"] in ids and row["_file"] == task.file.file_path])
    ]
    table.row_delta(add, write_position_deletes(table.metadata, table.storage, deletes))


def compact(table, region):
    scan = table.scan(f"region = '{region}'", ["*", *(LINEAGE if table.metadata.format_version > 2 else ())])
    files = write_data_files(table.metadata, table.storage, scan.to_arrow(), keep_lineage=True)
    table.rewrite_files(scan.plan_files(), files)


def test_our_producers(start, version):
    table, audience = start(MERGE_ALWAYS)
    table.append(rows(0, 1, 10), merge=False)
    table.append(rows(2, 11, 20), merge=False)
    audience.sees(0, 1, 2, 10, 11, 20)
    table.append(rows(3, 30))
    assert len(table.manifests()) == 1
    audience.sees(0, 1, 2, 3, 10, 11, 20, 30)
    table.append_manifests(table.write_manifests(write_data_files(table.metadata, table.storage, rows(4, 21))))
    audience.sees(0, 1, 2, 3, 4, 10, 11, 20, 21, 30)
    table.delete("region = 'd' OR id = 3")
    audience.sees(0, 1, 2, 4, 10, 11, 20, 21)
    table.delete_files(table.scan("id = 4").plan_files())
    audience.sees(0, 1, 2, 10, 11, 20, 21)
    table.overwrite(rows(12, 13), "region = 'b'")
    audience.sees(0, 1, 2, 12, 13, 20, 21)
    table.replace_partitions(rows(22, 31))
    audience.sees(0, 1, 2, 12, 13, 22, 31)
    compact(table, "a")
    audience.sees(0, 1, 2, 12, 13, 22, 31)
    with table.transaction() as transaction:
        transaction.append(rows(5, 32))
        transaction.delete("region = 'd'")
        transaction.overwrite(rows(23), "id = 22")
    audience.sees(0, 1, 2, 5, 12, 13, 23)
    table.append(rows(6, 24), merge=False)
    assert table.rewrite_manifests(cluster=True).committed
    audience.sees(0, 1, 2, 5, 6, 12, 13, 23, 24)
    table.overwrite(rows(7))
    audience.sees(7)
    table.delete("true")
    audience.sees()
    audience.sees_the_past()


def test_our_row_deltas(start, version):
    table, audience = start(MERGE_ALWAYS)
    table.append(rows(0, 1, 2, 3, 4, 10, 11, 12, 13))
    audience.sees(0, 1, 2, 3, 4, 10, 11, 12, 13)
    table.upgrade_format_version(max(version, 2))
    delete_by_position(table, 0, 10, add=rows(5))
    audience.sees(1, 2, 3, 4, 5, 11, 12, 13)
    # An upsert: the delete spares the row with its key that the same commit adds.
    table.row_delta(rows(1), write_equality_deletes(table.metadata, table.storage, rows(1, 11), ["id"]))
    audience.sees(1, 2, 3, 4, 5, 12, 13, moved=(1,))
    table.upgrade_format_version(min(version + 1, 3))
    delete_by_position(table, 2)
    audience.sees(1, 3, 4, 5, 12, 13)
    table.append(rows(20), merge=False)
    assert table.rewrite_manifests(delete_manifests=True).committed
    audience.sees(1, 3, 4, 5, 12, 13, 20)

    # A compaction that began before an equality delete must not bring its row back.
    rival = audience.catalog.load_table(audience.name)
    rival.row_delta(deletes=write_equality_deletes(rival.metadata, rival.storage, rows(3), ["id"]))
    compact(table, "a")
    audience.sees(1, 4, 5, 12, 13, 20)
    table.replace_partitions(rows(11))
    audience.sees(1, 4, 5, 11, 20, moved=(11,))
    audience.sees_the_past()


def test_our_branches_and_picks(start, version):
    table, audience = start()
    first = table.append(rows(0, 10)).snapshot_id
    audience.sees(0, 10)
    table.create_tag("first", max_ref_age_ms=10**9)
    table.create_branch("audit", min_snapshots_to_keep=2)
    table.append(rows(1), branch="audit")
    table.delete("region = 'b'", branch="audit")
    audience.sees(0, 1, ref="audit")
    audience.sees(0, 10)
    table.fast_forward("main", "audit")
    table.append(rows(2), wap_id="ours")
    table.append(rows(3), wap_id="theirs")
    replacing = table.replace_partitions(rows(20), stage=True).snapshot_id
    table.append(rows(30))
    audience.sees(0, 1, 30)
    table.publish("ours")
    table.cherry_pick(replacing)
    audience.sees(0, 1, 2, 20, 30)
    with pytest.raises(Exception, match="[Dd]uplicate"):
        audience.sql("CALL h.system.publish_changes('{name}', 'ours')")
    audience.sql("CALL h.system.publish_changes('{name}', 'theirs')")
    audience.sees(0, 1, 2, 3, 20, 30)
    with pytest.raises(icemeta.ValidationFailed):
        table.refresh().publish("theirs")
    table.rollback(first)
    table.append(rows(4))
    audience.sees(0, 4, 10)
    audience.sees(0, 10, ref="first")
    refs = audience.sql("SELECT name, type, max_reference_age_in_ms, min_snapshots_to_keep FROM {t}.refs ORDER BY 1")
    assert list(map(tuple, refs)) == [
        ("audit", "BRANCH", None, 2),
        ("first", "TAG", 10**9, None),
        ("main", "BRANCH", None, None),
    ]

    reversed_schema = pa.schema(list(SCHEMA)[::-1])
    with audience.catalog.replace_table_transaction(audience.name, reversed_schema, ["bucket(2, id)"]) as transaction:
        transaction.append(rows(5, 15))
    audience.sees(5, 15)
    audience.sees(0, 1, ref="audit")
    audience.sees_the_past()


def test_upgrades_keep_rows(start, version):
    """From v1 and v2 to v3, with the first commit afterwards once ours and once Spark's."""
    table, audience = start(version=min(version, 2))
    table.append(rows(0, 1, 10), merge=False)
    table.append(rows(2, 11), merge=False)
    table.delete("id = 11")
    audience.sees(0, 1, 2, 10)
    table.create_branch("old")
    table.upgrade_format_version(3)
    # In a later table, DuckDB 1.5 reads neither a v1 list nor the EXISTING entries of a v1 manifest.
    audience.sees(0, 1, 2, 10, by_duckdb=version > 1)
    if version == 3:
        audience.sql("INSERT INTO {t} VALUES (20, 'c')")
    else:
        table.append(rows(20), merge=False)
    audience.sees(0, 1, 2, 10, 20, by_duckdb=version > 1)
    assert table.refresh().rewrite_manifests().committed
    audience.sees(0, 1, 2, 10, 20)
    delete_by_position(table, 0)
    audience.sees(1, 2, 10, 20)
    assert table.rewrite_manifests(branch="old").committed
    audience.sees(0, 1, 2, 10, ref="old")
    assert not set(audience.row_ids["old"].values()) & set(audience.row_ids["main"].values())
    audience.sees_the_past()


def test_spark_takes_turns_with_us(start, version):
    table, audience = start(MERGE_ALWAYS | (MERGE_ON_READ if version > 1 else {}))
    table.append(rows(0, 1, 2, 3, 10, 11, 12))
    table.append(rows(4, 20, 21))
    if version > 1:
        delete_by_position(table, 0)
    else:
        table.overwrite(rows(1, 2, 3), remove=table.scan("id = 0").plan_files())
    audience.sees(1, 2, 3, 4, 10, 11, 12, 20, 21)
    audience.sql("DELETE FROM {t} WHERE id IN (1, 10)")
    audience.sees(2, 3, 4, 11, 12, 20, 21)
    audience.sql(
        "MERGE INTO {t} USING (VALUES (2), (30) AS s(key)) ON id = key "
        "WHEN MATCHED THEN UPDATE SET id = 5 WHEN NOT MATCHED THEN INSERT (id, region) VALUES (key, 'd')"
    )
    table.append(rows(6))
    audience.sees(3, 4, 5, 6, 11, 12, 20, 21, 30)
    audience.sql("INSERT OVERWRITE {t} PARTITION (region = 'c') VALUES (22)")
    audience.sql("CALL h.system.rewrite_data_files(table => '{name}', options => map('min-input-files', '2'))")
    audience.sees(3, 4, 5, 6, 11, 12, 22, 30)
    table.append(rows(7, 13), merge=False)
    if version < 3:  # Spark's rewrite in Iceberg 1.10 gives files new row ids, which `check` rightly reports
        audience.sql("CALL h.system.rewrite_manifests('{name}')")
    table.refresh().delete("region = 'd'")
    audience.sees(3, 4, 5, 6, 7, 11, 12, 13, 22)
    audience.sees_the_past()

    audience.sql("CALL h.system.expire_snapshots('{name}', TIMESTAMP '2999-01-01 00:00:00', 2)")
    # Spark found every file that only our old snapshots needed, and no other.
    orphans = table.refresh().remove_orphans(timedelta(0), dry_run=True).deleted_files
    assert [path for path in orphans if not path.endswith(".json")] == []
    audience.sees_the_past()
