"""With one file of a table damaged, no operation fails with a foreign exception, and none commits the damage."""

from datetime import timedelta

import pyarrow as pa
import pytest
from hypothesis import given

from icemeta import FormatError
from icemeta.data.deletes import write_equality_deletes, write_position_deletes
from tests.support.manifests import avro_file, avro_parts, with_foreign_sync, without_last_block
from tests.support.mutations import damaged_bytes, damaged_inside, randoms, refusal
from tests.support.tables import another_handle, data_file, new_table


def rows(*ids):
    return pa.table({"id": ids, "region": ["r" * (each % 2) for each in ids]})


def sound_table(version):
    table = new_table(version, ["region"], {"commit.manifest.min-count-to-merge": 2})
    table.append(rows(0, 1, 2, 3), merge=False)
    if version > 1:
        positions = write_position_deletes(table.metadata, table.storage, [(table.scan("id = 0").plan_files()[0], [0])])
        table.row_delta(
            deletes=[*positions.added, *write_equality_deletes(table.metadata, table.storage, rows(1), ["id"])]
        )
    table.append(rows(4, 5), merge=False)
    return table


def damage(table, path, change):
    data = table.storage.read(path)
    table.storage.delete(path)
    table.storage.write(path, changed := change(data))
    return changed != data


def metadata_files(table):
    return [table.current_snapshot().manifest_list, *(each.manifest_path for each in table.manifests())]


READS = [
    lambda table: table.scan("id > 1 AND region = 'r'").to_arrow(),
    lambda table: table.scan().plan_table(),
    lambda table: (table.inspect.manifests(), table.inspect.partitions(), table.inspect.entries()),
    lambda table: table.check(all_snapshots=True).to_json(),
    lambda table: table.expire_snapshots(timedelta(0), dry_run=True),
]
WRITES = [
    lambda table: table.append_files([data_file("new", partition=("r",))]),
    lambda table: table.rewrite_manifests(delete_manifests=True),
    lambda table: table.rewrite_manifests(cluster=True),
    lambda table: table.delete("region = 'r'"),
    lambda table: table.replace_partitions([data_file("new", partition=("",))]),
]


@given(randoms)
def test_any_damage_to_our_own_files_stops_the_commit_and_is_reported(random):
    table = sound_table(random.choice([1, 2, 3]))
    data_manifests = [each.manifest_path for each in table.manifests() if not each.content]
    path, before = random.choice([table.current_snapshot().manifest_list, *data_manifests]), table.metadata_location
    if damage(table, path, lambda data: damaged_bytes(data, random)):
        for write in WRITES[:3] if path in data_manifests else WRITES:  # a filter need not open every manifest
            with pytest.raises(FormatError, match=path):
                write(another_handle(table))
        assert table.refresh().metadata_location == before
        assert [finding.witness["path"] for finding in table.check().faults] == [path]


@given(randoms)
def test_what_a_faulty_writer_left_is_refused_with_an_error_of_ours_or_works(random):
    table = sound_table(random.choice([1, 2, 3]))
    damage(table, random.choice(metadata_files(table)), lambda data: damaged_inside(data, random))
    for operation in (*READS, *random.sample(WRITES, 2)):
        before = table.refresh().metadata_location
        with refusal() as refused:
            operation(another_handle(table))
        assert not refused or table.refresh().metadata_location == before


def test_another_writers_list_that_is_cut_after_its_header_is_no_empty_table():
    table = sound_table(2)
    path = table.current_snapshot().manifest_list
    damage(table, path, lambda data: without_last_block(with_foreign_sync(data).replace(b"icemeta", b"another")))
    for operation in (READS[0], *WRITES):
        with pytest.raises(FormatError, match=path):
            operation(another_handle(table))
    assert not table.check().ok


def with_a_foreign_list(block_bytes, rows=slice(None), width=lambda number: 500):
    table = new_table(2, ["region"])
    for number in range(100):  # long bounds fill a block with few rows
        table.append_files([data_file(f"f{number}", partition=("r" * width(number),))], merge=False)

    def as_fastavro_writes(data):
        schema, records, _ = avro_parts(data)
        return avro_file(schema, records[rows], sync_interval=block_bytes)

    damage(table, table.current_snapshot().manifest_list, as_fastavro_writes)
    return table


@pytest.mark.parametrize("block_bytes", [16_000, 64_000])
@pytest.mark.parametrize("width", [lambda _: 500, lambda number: 1 if number % 10 else 7000], ids=["even", "uneven"])
def test_another_writers_list_that_is_cut_between_blocks_stops_reads_and_commits(block_bytes, width):
    table = with_a_foreign_list(block_bytes, width=width)
    assert len(another_handle(table).scan().plan_files()) == 100
    path, before = table.current_snapshot().manifest_list, table.metadata_location
    damage(table, path, without_last_block)
    for operation in (READS[1], lambda table: table.scan().appended_since(None), *WRITES):
        with pytest.raises(FormatError, match=f"{path} is truncated.*total-data-files=100"):
            operation(another_handle(table))
    with pytest.raises(FormatError, match=f"{path} is truncated.* deletion stops"):
        another_handle(table).expire_snapshots(snapshot_ids=[table.current_snapshot().parent_snapshot_id])
    assert table.refresh().metadata_location == before


def test_totals_that_are_too_high_do_not_lock_a_table():
    table = another_handle(with_a_foreign_list(64_000, slice(90)))
    WRITES[0](table)
    assert len(table.scan().plan_files()) == 91
