import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import icemeta
from icemeta import FormatError, InvalidArgument, ValidationFailed
from icemeta.errors import FileMissing
from icemeta.manifests import EntryStatus, ManifestLayout, write_manifest
from tests.support.tables import (
    SCHEMA,
    after,
    all_entries,
    another_handle,
    avro_files,
    data_file,
    equality_delete,
    live_entries,
    live_names,
    new_table,
    path_of,
    reachable_files,
    scripted,
)


def facts(table):
    return {name: replace(entry, status=None) for name, entry in live_entries(table).items()}


def grow(table, names="abcd"):
    for name in names:
        table.append_files([data_file(name, partition=(name,), ids=(0, 9))], merge=False)
    return table


@pytest.fixture(params=[1, 2, 3])
def table(request):
    return grow(new_table(request.param, ["region"]))


def test_entries_become_existing_and_keep_all_else(table):
    before = facts(table)
    result = table.rewrite_manifests()
    (manifest,) = table.manifests()
    assert facts(table) == before
    assert {entry.status for entry in all_entries(table)} == {EntryStatus.EXISTING}
    assert manifest.min_sequence_number == before["a"].sequence_number
    assert (manifest.partitions[0].lower_bound, manifest.partitions[0].upper_bound) == (b"a", b"d")
    expected = {"operation": "replace", "manifests-created": "1", "manifests-kept": "0", "manifests-replaced": "4"}
    expected |= {"entries-processed": "4", "changed-partition-count": "0", "total-records": "40"}
    assert expected.items() <= result.summary.items()


def test_a_dry_run_tells_beforehand_and_nothing_to_merge_commits_nothing(table):
    size, files = 2 * max(manifest.manifest_length for manifest in table.manifests()), avro_files(table)
    plan = table.rewrite_manifests(size, dry_run=True)
    assert table.rewrites_needed(size)
    assert avro_files(table) == files
    result = table.rewrite_manifests(size)
    for each in (plan, result):
        assert (each.manifests_replaced, each.manifests_created, each.manifests_kept, each.entries_processed) == (
            4,
            2,
            0,
            4,
        )
    assert not table.rewrites_needed(1)
    assert (table.rewrite_manifests(1).committed, table.rewrite_manifests(1).manifests_kept) == (False, 2)
    assert not new_table().rewrite_manifests().committed


def test_specs_are_never_mixed_and_delete_manifests_take_part_on_request():
    table = grow(new_table(partition_by=["region"]), "ab")
    for name in "de":
        table.row_delta(deletes=[equality_delete(name, ("a",))])
    table.update_spec().remove_field("region").commit()
    for name in "xy":
        table.append_files([data_file(name)], merge=False)
    before = facts(table)
    assert table.rewrite_manifests(spec_id=1).manifests_replaced == 2
    assert table.rewrite_manifests().manifests_replaced == 2
    assert table.rewrite_manifests(delete_manifests=True).manifests_replaced == 2
    assert (len(table.manifests()), facts(table)) == (3, before)
    with pytest.raises(InvalidArgument, match="spec 7"):
        table.rewrite_manifests(spec_id=7)


def test_callers_select_and_group(table):
    grow(table, "e")
    table.rewrite_manifests(
        select=lambda m: m.partitions[0].lower_bound != b"e", group=lambda m: m.partitions[0].lower_bound in b"a c"
    )
    ranges = {(m.partitions[0].lower_bound, m.partitions[0].upper_bound) for m in table.manifests()}
    assert ranges == {(b"a", b"c"), (b"b", b"d"), (b"e", b"e")}


def test_a_rewrite_that_meets_an_append_keeps_its_work(table):
    steps = []
    slow = scripted(table, after(lambda: grow(another_handle(table), "e")))
    result = slow.rewrite_manifests(progress=lambda *step: steps.append(step))
    assert (result.attempts, result.manifests_replaced, result.manifests_kept) == (2, 4, 1)
    assert steps == [("Merging manifests", 0, 4), ("Merging manifests", 4, 4)]
    assert live_names(table) == set("abcde")


def test_a_rewrite_whose_inputs_were_replaced_starts_over(table):
    scripted(table, after(lambda: another_handle(table).delete_files([path_of("b")]))).rewrite_manifests()
    assert live_names(table) == set("acd")
    assert avro_files(table) == reachable_files(table)


def ready_made(table, change=lambda entries: entries):
    entries = [replace(entry, status=EntryStatus.EXISTING) for entry in all_entries(table)]
    encoded = write_manifest(change(entries), ManifestLayout.for_table(table.metadata))
    path = f"{table.location()}/own.avro"
    table.storage.write(path, encoded.data)
    return {"remove": table.manifests(), "add": [replace(encoded.listed(path), partitions=())]}


def test_ready_made_manifests_are_swapped_in(table):
    before = facts(table)
    assert table.rewrite_manifests(**ready_made(table)).manifests_replaced == 4
    assert facts(table) == before
    assert table.manifests()[0].partitions[0].upper_bound == b"d"


@pytest.mark.parametrize(
    "change",
    [
        lambda entries: entries[1:],
        lambda entries: [entries[1], *entries[1:]],
        lambda entries: [replace(entries[0], snapshot_id=1), *entries[1:]],
        lambda entries: [replace(entries[0], status=EntryStatus.ADDED), *entries[1:]],
    ],
)
def test_ready_made_manifests_must_hold_the_same_entries(table, change):
    with pytest.raises(ValidationFailed):
        table.rewrite_manifests(**ready_made(table, change))
    assert table.storage.exists(f"{table.location()}/own.avro")


def test_clustering_gives_each_partition_few_manifests():
    table = new_table(partition_by=["region"])
    for commit in range(4):
        table.append_files([data_file(f"{commit}-{n}", partition=(f"r{n % 8}",), ids=(n, n)) for n in range(400)])
    before = facts(table)
    size = table.manifests()[0].manifest_length
    plan = table.rewrite_manifests(size, cluster=True, dry_run=True)
    assert table.rewrite_manifests(size, cluster=True).manifests_replaced == plan.manifests_replaced == 4
    assert sum(m.partitions[0].lower_bound == b"r0" for m in table.manifests()) < 4
    assert facts(table) == before


@pytest.mark.parametrize("damage", ["cut", "garbage", "another's", "missing"])
@pytest.mark.parametrize("change", ["rewrite", "merge", "delete"])
def test_a_damaged_manifest_is_named_and_gives_no_commit(damage, change):
    table = new_table(properties={"commit.manifest.min-count-to-merge": 2})
    table.append_files([data_file("a"), data_file("b")], merge=False)
    table.append_files([data_file("c")], merge=False)
    sound, damaged = (manifest.manifest_path for manifest in table.manifests())
    data = table.storage.read(damaged)
    table.storage.write(
        damaged, {"cut": data[:-20], "another's": table.storage.read(sound)}.get(damage, b"x" * len(data))
    )
    if damage == "missing":
        table.storage.delete(damaged)
    files, version = avro_files(table), table.metadata_location
    changes = {
        "rewrite": table.rewrite_manifests,
        "merge": lambda: table.append_files([data_file("d")]),
        "delete": lambda: table.delete_files([path_of("a")]),
    }
    with pytest.raises((FormatError, FileMissing), match=damaged):
        changes[change]()
    assert (avro_files(table), table.refresh().metadata_location) == (files, version)


def test_worker_processes_merge_and_the_coordinator_commits(tmp_path):
    table = grow(icemeta.create_table(tmp_path, SCHEMA, "region", **{"local.fsync": False}))
    before, size = facts(table), 2 * max(manifest.manifest_length for manifest in table.manifests())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert table.rewrite_manifests(size, executor=executor).manifests_created == 2
    assert facts(table) == before


STEPS = st.one_of(
    st.tuples(st.sampled_from(["fast", "merge"]), st.lists(st.sampled_from(["x", "y", None]), max_size=3)),
    st.tuples(st.just("rewrite"), st.sampled_from([1, 9000, 1 << 20])),
    st.tuples(st.sampled_from(["delete", "upgrade"]), st.none()),
)


@given(st.sampled_from([1, 2, 3]), st.sampled_from([9000, 1 << 20]), st.lists(STEPS, min_size=4, max_size=12))
def test_any_history_keeps_live_files_sequence_numbers_and_totals(version, target, steps):
    properties = {"commit.manifest.min-count-to-merge": 2, "commit.manifest.target-size-bytes": target}
    table, model, row_ids = new_table(version, ["region"], properties), {}, {}
    for number, (kind, argument) in enumerate(steps):
        if kind in ("fast", "merge"):
            files = {f"{number}-{n}": data_file(f"{number}-{n}", n + 1, (region,)) for n, region in enumerate(argument)}
            result = table.append_files(files.values(), merge=kind == "merge")
            added = (result.snapshot_id, result.sequence_number, result.sequence_number)
            model |= {name: (file.record_count, file.partition, *added) for name, file in files.items()}
        elif kind == "rewrite":
            table.rewrite_manifests(argument)
        elif kind == "upgrade":
            table.upgrade_format_version(min(3, table.metadata.format_version + 1))
        elif model:
            table.delete_files(path_of(model.popitem()[0]))
        entries = live_entries(table)
        assert model == {
            name: (
                e.data_file.record_count,
                e.data_file.partition,
                e.snapshot_id,
                e.sequence_number,
                e.file_sequence_number,
            )
            for name, e in entries.items()
        }
        for name, entry in entries.items():
            if name in row_ids or entry.data_file.first_row_id is not None:
                assert row_ids.setdefault(name, entry.data_file.first_row_id) == entry.data_file.first_row_id
        if snapshot := table.current_snapshot():
            totals = (snapshot.summary["total-data-files"], snapshot.summary["total-records"])
            assert totals == (str(len(model)), str(sum(rows for rows, *_ in model.values())))
    ids = [row_ids[name] + n for name, (rows, *_) in model.items() if name in row_ids for n in range(rows)]
    assert len(set(ids)) == len(ids)
    assert not table.check(all_snapshots=True).findings
    assert avro_files(table) == reachable_files(table)
