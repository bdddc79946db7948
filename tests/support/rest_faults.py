"""Commits over REST under faults, as one suite for any warehouse. Each test ends by counting rows.

A subclass supplies the fixtures `lake` (from `open_lake`) and `read_ids` (a table's ids, as some engine reads them).
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from uuid import uuid4

import httpx
import pyarrow as pa
import pytest

import icemeta
from icemeta.data.writer import write_data_files
from icemeta.errors import CommitConflict, CommitUnknown, InvalidUpdate
from icemeta.runtime import SYSTEM, Runtime
from icemeta.spec import RemoveSnapshots
from tests.support.rest import (
    NO_WAITING,
    Delayed,
    FaultyTransport,
    after,
    error_reply,
    lands_but,
    never_arrives,
    rest_client,
    rest_server,
)

VERSIONS = pytest.mark.parametrize("version", [1, 2, 3])


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def files_of(table, suffix=""):
    found = (file.location for file in table.storage.list_files(table.location()))
    return {location for location in found if location.endswith(suffix)}


class Lake:
    """A server, and clients of it that each have their own network."""

    def __init__(self, stack, server, properties):
        self._stack, self._properties = stack, properties
        self.uri, self.warehouse = server.uri, server.app.warehouse.location
        self.catalog = self.connect()
        self.catalog.create_namespace("db")

    def connect(self, network=None, runtime=NO_WAITING):
        backend = rest_client(self.uri, self._properties, runtime=runtime, transport=network)
        return icemeta.Catalog(self._stack.enter_context(backend), runtime=runtime)

    def table(self, version=2, runtime=NO_WAITING, properties=None):
        """A table that holds the row 0: our view of it, our network, and a rival's view."""
        name, network = f"db.t{uuid4().hex}", FaultyTransport()
        properties = {"format-version": str(version), **(properties or {})}
        rival = self.catalog.create_table(name, rows().schema, properties=properties)
        rival.append(rows(0))
        return self.connect(network, runtime).load_table(name), network, rival


@contextmanager
def open_lake(folder, warehouse=None, properties=None, *, keys=False):
    """Without idempotency keys, a lost reply has to be settled from the table's history."""
    with ExitStack() as stack:
        server = rest_server(folder, warehouse=warehouse, properties=properties, idempotency_keys=keys)
        yield Lake(stack, stack.enter_context(server), properties)


class CommitsUnderFaults:
    @VERSIONS
    def test_one_write_and_then_several_batches(self, lake, read_ids, version):
        table, network, _ = lake.table(version)
        assert read_ids(table) == [0]
        for batch in ((1, 2), (3,), (4, 5, 6)):
            table.append(rows(*batch))
        assert read_ids(table) == list(range(7))
        assert len(network.commits) == 3

    def test_the_tables_retry_settings_are_obeyed(self, lake, read_ids):
        sleeps = []
        settings = {"num-retries": "2", "min-wait-ms": "700", "max-wait-ms": "900"}
        properties = {f"commit.retry.{key}": value for key, value in settings.items()}
        table, network, _ = lake.table(runtime=Runtime(sleep=sleeps.append), properties=properties)
        before = files_of(table, ".avro")
        network.inject(*[never_arrives(409)] * 3)
        with pytest.raises(CommitConflict):
            table.append(rows(1))
        assert len(network.commits) == 3
        assert sleeps and all(0.7 <= seconds <= 0.9 for seconds in sleeps)
        assert files_of(table, ".avro") == before
        network.inject(*[never_arrives(409)] * 2)
        assert table.append(rows(2)).attempts == 3
        assert read_ids(table) == [0, 2]

    @VERSIONS
    def test_after_a_conflict_only_the_manifest_list_is_written_again(self, lake, read_ids, version):
        table, network, rival = lake.table(version)
        seen = {}

        def rival_commits():
            rival.append(rows(2))
            seen["before the retry"] = files_of(table)

        network.inject(after(rival_commits))
        result = table.append(rows(1))
        written = [name.rpartition("/")[2] for name in files_of(table) - seen["before the retry"]]
        (manifest_list,) = (name for name in written if not name.endswith(".metadata.json"))
        snapshot = table.current_snapshot()
        assert snapshot.manifest_list.endswith(manifest_list)
        assert (result.attempts, snapshot.parent_snapshot_id) == (2, rival.current_snapshot().snapshot_id)
        assert snapshot.sequence_number == (3 if version > 1 else 0)
        assert (len(files_of(table, ".parquet")), len(files_of(table, ".avro"))) == (3, 6)
        assert read_ids(table) == [0, 1, 2]

    @pytest.mark.parametrize("status", [400, 409, 422])
    def test_a_stale_sequence_number_is_retried_whatever_the_catalog_calls_it(self, lake, read_ids, status):
        table, network, rival = lake.table()

        def another_branch_takes_the_number(request, deliver):
            rival.append(rows(9), branch="side")
            assert deliver(request).is_error
            return error_reply(status, message="words of its own")

        network.inject(another_branch_takes_the_number)
        assert table.append(rows(1)).sequence_number == 3
        assert read_ids(table) == [0, 1]

    def test_any_other_bad_request_is_not_retried(self, lake, read_ids):
        table, network, _ = lake.table()
        network.inject(never_arrives(400))
        with pytest.raises(InvalidUpdate):
            table.append(rows(1))
        assert (len(network.commits), read_ids(table)) == (1, [0])

    @pytest.mark.parametrize("answer", [409, 500, 503, 504, httpx.ReadTimeout, httpx.RemoteProtocolError])
    def test_a_commit_that_lands_is_stored_once_whatever_the_answer(self, lake, read_ids, answer):
        table, network, rival = lake.table()
        network.inject(lands_but(answer, then=lambda: rival.append(rows(2))))
        result = table.append(rows(1))
        assert [snapshot.snapshot_id for snapshot in table.snapshots()][1] == result.snapshot_id
        assert read_ids(table) == [0, 1, 2]

    def test_a_lost_reply_is_settled_on_any_branch(self, lake, read_ids):
        table, network, _ = lake.table()
        network.inject(lands_but(504))
        table.append(rows(1), branch="side")
        assert read_ids(table) == [0]
        table.fast_forward("main", "side")
        assert read_ids(table) == [0, 1]

    @pytest.mark.parametrize("answer", [409, 500, httpx.ReadTimeout])
    @pytest.mark.parametrize("later", [1, 2])
    def test_a_commit_that_lands_and_is_expired_is_not_stored_again(self, lake, read_ids, answer, later):
        table, network, rival = lake.table()

        def bury():
            for number in range(later):
                rival.append(rows(2 + number))
            rival.rewrite_manifests()
            expired = tuple(snapshot.snapshot_id for snapshot in rival.snapshots())[:-1]
            lake.catalog.backend.commit(rival.name, [], [RemoveSnapshots(expired)])
            assert len(rival.refresh().snapshots()) == 1

        network.inject(lands_but(answer, then=bury))
        table.append(rows(1))
        assert read_ids(table) == list(range(2 + later))

    @pytest.mark.parametrize("answer", [500, 503, httpx.ReadTimeout])
    def test_a_commit_that_never_arrived_is_sent_again(self, lake, read_ids, answer):
        table, network, _ = lake.table()
        network.inject(never_arrives(answer))
        table.append(rows(1))
        assert read_ids(table) == [0, 1]

    @VERSIONS
    def test_a_commit_that_lands_just_before_its_retry_keeps_its_files(self, lake, read_ids, version):
        table, network, _ = lake.table(version)
        first = Delayed()
        network.inject(first, after(lambda: first.land().read()))
        table.append(rows(1))
        assert (network.unused_faults, read_ids(table)) == (0, [0, 1])

    @VERSIONS
    def test_a_commit_that_arrives_after_its_retry_adds_nothing(self, lake, read_ids, version):
        table, network, _ = lake.table(version)
        first = Delayed()
        network.inject(first)
        table.append(rows(1))
        first.land()
        assert read_ids(table) == [0, 1]

    def test_a_commit_that_lands_after_we_gave_up_is_whole_and_its_token_finds_it(self, lake, read_ids):
        table, network, _ = lake.table()
        first = Delayed()
        network.inject(first, *[never_arrives(409)] * 20)
        with pytest.raises(CommitUnknown) as raised:
            table.append(rows(1))
        assert first.land().is_success
        assert table.settle(raised.value.token) is True
        assert read_ids(table) == [0, 1]

    def test_a_change_without_a_snapshot_is_not_replayed_over_a_later_one(self, lake):
        table, network, rival = lake.table()
        network.inject(lands_but(500))
        table.set_properties({"owner": "first"})
        network.inject(lands_but(500, then=lambda: rival.set_properties({"owner": "rival"})))
        with pytest.raises(CommitUnknown):
            table.set_properties({"owner": "second"})
        assert rival.refresh().properties["owner"] == "rival"

    def test_retry_after_is_waited_for(self, lake, read_ids):
        sleeps = []
        table, network, _ = lake.table(runtime=Runtime(sleep=sleeps.append))
        network.inject(never_arrives(503, headers={"Retry-After": "7"}))
        table.append(rows(1))
        assert (max(sleeps), read_ids(table)) == (7, [0, 1])

    def test_a_create_whose_reply_is_lost_still_succeeds(self, lake, read_ids):
        network, name = FaultyTransport(), f"db.t{uuid4().hex}"
        network.inject(lands_but(504))
        with lake.connect(network).create_table_transaction(name, rows().schema) as transaction:
            transaction.append(rows(1))
        assert (network.unused_faults, read_ids(lake.catalog.load_table(name))) == (0, [1])

    def test_a_commit_to_two_tables_whose_reply_is_lost_is_stored_once_in_both(self, lake, read_ids):
        network = FaultyTransport()
        catalog = lake.connect(network)
        tables = [catalog.load_table(lake.table()[0].name) for _ in range(2)]
        transactions = [table.transaction() for table in tables]
        for transaction in transactions:
            transaction.append(rows(1))
        network.inject(lands_but(httpx.ReadError))
        catalog.commit_transactions(transactions)
        assert (network.unused_faults, [read_ids(table) for table in tables]) == (0, [[0, 1], [0, 1]])

    def test_a_compaction_races_eight_appenders(self, lake, read_ids):
        patient = {
            "commit.retry.num-retries": "100",
            "commit.retry.min-wait-ms": "5",
            "commit.retry.max-wait-ms": "300",
        }
        table, _, compactor = lake.table(properties=patient)
        compactor = lake.connect(runtime=SYSTEM).load_table(table.name)

        def append(writer):
            network = FaultyTransport()
            mine = lake.connect(network, SYSTEM).load_table(table.name)
            network.inject(never_arrives(503 if writer % 2 else 409))
            for number in range(3):
                mine.append(rows(1 + writer * 3 + number))

        def compact():
            snapshot_id = compactor.refresh().current_snapshot().snapshot_id
            scan = compactor.scan(snapshot_id=snapshot_id)
            small = [task.file for task in scan.plan_files()]
            merged = write_data_files(compactor.metadata, compactor.storage, scan.to_arrow())
            compactor.rewrite_files(remove=small, add=merged, read_snapshot=snapshot_id)
            compactor.rewrite_manifests()

        with ThreadPoolExecutor(8) as pool:
            appenders = [pool.submit(append, writer) for writer in range(8)]
            for _ in range(20):
                compact()
                if all(appender.done() for appender in appenders):
                    break
            for appender in appenders:
                appender.result()
        operations = [snapshot.operation for snapshot in table.refresh().snapshots()]
        assert Counter(operations)["append"] == 25
        assert "replace" in operations
        assert read_ids(table) == list(range(25))
