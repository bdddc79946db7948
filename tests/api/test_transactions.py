import pyarrow as pa
import pytest

from icemeta import CommitConflict, CommitUnknown, HeadMoved, InvalidArgument, TableExists, ValidationFailed
from tests.support.tables import (
    SCHEMA,
    after,
    another_handle,
    avro_files,
    data_file,
    fails,
    live_entries,
    live_names,
    memory_catalog,
    new_table,
    path_of,
    reachable_files,
    scripted,
)


@pytest.fixture(params=[1, 2, 3])
def table(request):
    table = new_table(request.param)
    table.append_files([data_file("a", ids=(0, 9))])
    return table


def rows(table):
    return table.refresh().scan().to_arrow().to_pylist()


def test_all_changes_arrive_in_one_request_or_not_at_all(table):
    table = scripted(table)
    with pytest.raises(ZeroDivisionError), table.transaction() as transaction:
        transaction.append_files([data_file("never")])
        raise ZeroDivisionError
    with table.transaction(summary={"job": "1"}) as transaction:
        transaction.append_files([data_file("b")])
        transaction.delete_files([path_of("a")])
        transaction.create_tag("t")
        assert (live_names(table), len(transaction.snapshots())) == ({"a"}, 3)
    assert (live_names(table, "t"), len(table.handle.store.requests)) == ({"b"}, 1)
    assert transaction.result.summary["job"] == "1"
    assert avro_files(table) == reachable_files(table)
    with pytest.raises(InvalidArgument, match="already"):
        transaction.commit()


def test_a_transaction_is_replayed_on_a_table_that_moved(table):
    with table.transaction() as transaction:
        transaction.update_schema().add_column("new", "int").commit()
        added = transaction.append_files([data_file("b", ids=(10, 19))]).snapshot_id
        transaction.overwrite([data_file("c")], "id < 10")
        transaction.rewrite_manifests()
        another_handle(table).append_files([data_file("r", ids=(90, 99))])
    assert live_names(table) == {"b", "c", "r"}
    entry = live_entries(table)["b"]
    assert (entry.snapshot_id, entry.sequence_number) == (added, table.metadata.snapshot_by_id(added).sequence_number)
    assert table.schema().find_field("new")
    assert avro_files(table) == reachable_files(table)


def test_a_rival_below_the_transactions_own_snapshots_is_still_a_conflict(table):
    transaction = table.transaction()
    transaction.append_files([data_file("b", ids=(1, 2))])
    transaction.overwrite([data_file("c")], "id < 10")
    another_handle(table).append_files([data_file("r", ids=(3, 4))])
    with pytest.raises(ValidationFailed, match="r.parquet"):
        transaction.commit()
    assert avro_files(table) == reachable_files(table)


def test_a_pinned_transaction_is_never_rebased_and_publishes_nothing(table):
    slow = scripted(table, after(lambda: another_handle(table).append_files([data_file("r")])))
    with pytest.raises(HeadMoved), slow.transaction() as transaction:
        transaction.require_head(table.current_snapshot().snapshot_id)
        transaction.set_properties({"policy": "p"})
        transaction.append_files([data_file("b")])
    assert (live_names(table), "policy" in table.refresh().properties) == ({"a", "r"}, False)


def test_aborting_after_an_unknown_outcome_deletes_nothing(table):
    late = []
    slow = scripted(table, lambda send: late.append(send) or fails(CommitUnknown("timeout"))(send))
    with pytest.raises(CommitUnknown), slow.transaction(retry=0) as transaction:
        transaction.append_files([data_file("b")])
        transaction.commit()
    late[0]()
    assert live_names(table) == {"a", "b"}


def test_an_evolution_outlasts_appends_but_not_another_evolution(table):
    rival = another_handle(table)
    with scripted(table, fails(CommitConflict("409"), then=lambda: rival.append_files([]))).update_schema() as update:
        update.add_column("ours", "int")
    update = table.refresh().update_spec().add_field("ours")
    rival.refresh().update_schema().delete_column("ours").commit()
    with pytest.raises(ValidationFailed, match="has changed"):
        update.commit()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_created_table_appears_with_its_data(version):
    catalog = memory_catalog()
    with catalog.create_table_transaction("db.t", SCHEMA, "region", properties={"format-version": version}) as creation:
        creation.update_schema().add_column("new", "int").commit()
        creation.append(pa.table({"id": [1], "new": pa.array([2], pa.int32())}))
        assert not catalog.table_exists("db.t")
    assert rows(creation.table) == [{"id": 1, "region": None, "new": 2}]
    assert creation.table.metadata.format_version == version


def test_of_two_creations_one_wins():
    catalog = memory_catalog()
    slow = catalog.create_table_transaction("db.t", SCHEMA)
    slow.append_files([data_file("a")])
    winner = catalog.create_table("db.t", SCHEMA)
    with pytest.raises(TableExists):
        slow.commit()
    assert (live_names(winner), avro_files(slow.table)) == (set(), set())


@pytest.mark.parametrize("lands", [False, True])
def test_a_creation_with_a_lost_reply_settles(monkeypatch, lands):
    catalog = memory_catalog()
    creation = catalog.create_table_transaction("db.t", SCHEMA)
    creation.append_files([data_file("a")])
    commit = catalog.backend.commit

    def lose_one_reply(*request):
        monkeypatch.undo()
        fails(CommitUnknown("timeout"), lands=lands)(lambda: commit(*request))

    monkeypatch.setattr(catalog.backend, "commit", lose_one_reply)
    assert creation.commit().committed
    assert (live_names(creation.table), creation.table.metadata_location is None) == ({"a"}, False)


def test_a_replaced_table_keeps_its_history():
    catalog = memory_catalog()
    table = new_table(catalog=catalog)
    old = table.append(pa.table({"id": [1]})).snapshot_id
    with catalog.replace_table_transaction("db.t", pa.schema({"other": pa.string()})) as replacement:
        replacement.append(pa.table({"other": ["x"]}))
        table.append(pa.table({"id": [2]}))
    assert rows(table) == [{"other": "x"}]
    assert table.scan(snapshot_id=old).to_arrow()["id"].to_pylist() == [1]
    catalog.replace_table_transaction("db.new", SCHEMA, or_create=True).commit()
    assert catalog.table_exists("db.new")


@pytest.mark.parametrize("conflicts", [False, True])
def test_several_tables_commit_together_or_not_at_all(conflicts):
    catalog = memory_catalog()
    one, two = (new_table(catalog=catalog, name=name) for name in ("db.one", "db.two"))
    transactions = [one.transaction(), two.transaction()]
    transactions[0].append_files([data_file("a")])
    transactions[1].overwrite([data_file("b")], "id < 10")
    another_handle(two).append_files([data_file("r", ids=(1, 2) if conflicts else (90, 99))])
    if conflicts:
        with pytest.raises(ValidationFailed):
            catalog.commit_transactions(transactions)
    else:
        results = catalog.commit_transactions(transactions)
        assert [r.snapshot_id for r in results] == [t.current_snapshot().snapshot_id for t in (one, two)]
    assert (live_names(one), live_names(two)) == ((set(), {"r"}) if conflicts else ({"a"}, {"b", "r"}))
    assert avro_files(one) == reachable_files(one)
