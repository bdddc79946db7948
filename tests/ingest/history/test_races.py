import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import icemeta
from icemeta.errors import CatalogError, CommitConflict, CommitUnknown
from icemeta.ingest.history import (
    HistoryPolicy,
    IngestUnknown,
    PayloadConflict,
    PolicyRefused,
    Reconciliation,
    adopt_history,
    ingest_history,
    stored_policy,
)
from tests.support.history import (
    POLICY,
    SCHEMA,
    after,
    data_files,
    ingest_overlapping,
    new_table,
    stored,
    versions,
    writer,
)

A, B, C = ("a", 1, "x"), ("b", 1, "x"), ("c", 1, "x")
OTHER = HistoryPolicy("id", "version", hash="value")


@pytest.fixture(params=[(version, rows) for version in (1, 2, 3) for rows in ("empty", "filled")], ids=str)
def table(request):
    version, rows = request.param
    table = new_table(properties={"format-version": str(version)})
    if rows == "filled":
        ingest_history(table, versions(("z", 1, "x")), POLICY)
    return table


def added(table):
    return [row for row in stored(table) if row[0] != "z"]


def live_files(table):
    return {task.file.file_path for task in table.refresh().scan().plan_files()}


def test_the_loser_of_a_race_looks_up_again_and_leaves_no_file(table):
    loser = writer(table, after(lambda: ingest_history(table, versions(A, B), POLICY)))
    result = ingest_history(loser, versions(B, C), POLICY)
    assert (result.inserted, result.skipped, result.attempts) == (1, 1, 2)
    assert added(table) == [A, B, C]
    assert data_files(table) == live_files(table)


def test_a_rival_between_lookup_and_commit_is_not_rebased_over(table, monkeypatch):
    from icemeta.ingest.history import ingest

    real, rivals = ingest.look_up, [versions(A, B)]

    def look_up(*arguments):
        found = real(*arguments)
        if rivals:
            ingest_history(writer(table), rivals.pop(), POLICY)
        return found

    monkeypatch.setattr(ingest, "look_up", look_up)
    assert ingest_history(table, versions(B, C), POLICY).inserted == 1
    assert added(table) == [A, B, C]


def test_a_rivals_other_payload_is_a_conflict(table):
    loser = writer(table, after(lambda: ingest_history(table, versions(A), POLICY)))
    with pytest.raises(PayloadConflict):
        ingest_history(loser, versions(("a", 1, "y"), B), POLICY)
    assert added(table) == [A]


def test_there_are_three_attempts_in_all(table):
    rivals = [after(lambda n=n: ingest_history(table, versions(("z", 2 + n, "x")), POLICY)) for n in range(5)]
    loser = writer(table, *rivals)
    with pytest.raises(CommitConflict, match="3 times"):
        ingest_history(loser, versions(A), POLICY)
    assert (loser.handle.store.commits, added(table)) == (3, [])
    assert data_files(table) == live_files(table)


def test_rivals_that_add_different_columns_keep_them_apart(table):
    def ingest(client, row, column):
        ingest_history(client, versions(row).append_column(column, [[column]]), POLICY, add_columns=True)

    ingest(writer(table, after(lambda: ingest(table, A, "one"))), B, "two")
    rows = table.refresh().scan("id < 'z'", ["one", "two"]).to_arrow().sort_by("one")
    assert rows.to_pylist() == [{"one": "one", "two": None}, {"one": None, "two": "two"}]


@pytest.mark.parametrize("bind", [lambda t: ingest_history(t, versions(A), OTHER), lambda t: adopt_history(t, OTHER)])
@pytest.mark.parametrize("lose", [lambda t: ingest_history(t, versions(B), POLICY), lambda t: adopt_history(t, POLICY)])
def test_of_two_competing_policies_one_is_bound(bind, lose):
    table = new_table()
    with pytest.raises(PolicyRefused):
        lose(writer(table, after(lambda: bind(table))))
    assert stored_policy(table.refresh().metadata) == OTHER
    assert B not in stored(table)


def test_an_ordinary_append_that_comes_first_is_not_vouched_for():
    table = new_table()
    with pytest.raises(PolicyRefused, match="no history policy"):
        ingest_history(writer(table, after(lambda: table.append(versions(A, A)))), versions(B), POLICY)


@pytest.mark.parametrize("answer", [CommitUnknown("timed out"), CommitConflict("sent twice"), ConnectionResetError()])
def test_a_commit_that_landed_is_a_success_with_real_counts_whatever_the_answer(table, answer):
    def lose_the_answer(send):
        send()
        ingest_history(table, versions(B, C), POLICY)
        raise answer

    client = writer(table, lose_the_answer)
    result = ingest_history(client, versions(A, A, B), POLICY)
    assert (result.inserted, result.skipped, client.handle.store.commits) == (2, 1, 1)
    assert table.refresh().current_snapshot().parent_snapshot_id == result.snapshot_id
    assert added(table) == [A, B, C]


@pytest.mark.parametrize("lands_late", [False, True])
def test_a_commit_that_does_not_show_fails_with_a_reconciliation_and_is_safe_to_replay(table, lands_late):
    delayed = []

    def hold(send):
        delayed.append(send)
        raise CommitUnknown("timed out")

    client, head = writer(table, hold), table.metadata.current_snapshot_id
    with pytest.raises(IngestUnknown, match="2 missing") as unknown:
        ingest_history(client, versions(A, A, B), POLICY)
    assert client.handle.store.commits == 1
    assert unknown.value.reconciliation == Reconciliation(
        versions_present=0, versions_missing=2, versions_conflicting=0, snapshot_id=head, policy_bound=head is not None
    )
    # The held request either lands in the middle of the replay, or is refused after it.
    replay = ingest_history(writer(table, after(delayed[0])) if lands_late else table, versions(A, A, B), POLICY)
    assert replay.inserted == (0 if lands_late else 2)
    with pytest.raises(CommitConflict):
        delayed[0]()
    assert added(table) == [A, B]


def test_an_unknown_commit_that_a_rival_has_shut_out_is_a_lost_race(table):
    def lose_the_request(_):
        ingest_history(table, versions(A), POLICY)
        raise CommitUnknown("timed out")

    result = ingest_history(writer(table, lose_the_request), versions(A, B), POLICY)
    assert (result.inserted, result.skipped, added(table)) == (1, 1, [A, B])


def test_without_fresh_metadata_the_reconciliation_is_unavailable_and_files_stay(table):
    def go_down(send):
        send()
        client.handle.store.unreachable = CatalogError("the catalog is down")
        raise CommitUnknown("timed out")

    client = writer(table, go_down)
    with pytest.raises(IngestUnknown, match="unavailable") as unknown:
        ingest_history(client, versions(A), POLICY)
    assert unknown.value.reconciliation is None
    assert added(table) == [A]


@pytest.mark.parametrize("processes", [False, True])
def test_free_running_writers_store_each_version_once(tmp_path, processes):
    table = icemeta.create_table(tmp_path, SCHEMA)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(3, spawn) if processes else ThreadPoolExecutor(3) as pool:
        inserted = sum(pool.map(ingest_overlapping, [str(tmp_path)] * 3, range(3)))
    expected = sorted((f"e{entity}", version, "x") for entity in range(7) for version in range(5))
    assert (inserted, stored(table)) == (len(expected), expected)
