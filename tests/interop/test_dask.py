"""Work on a Dask cluster of processes and on MinIO gives the local result, though a worker is killed midway."""

import os
import signal
from concurrent.futures import Executor
from datetime import timedelta
from pathlib import Path

import pytest

import icemeta
from tests.support.sink import COLUMNS, change_stream, feed, modelled, new_sink, rows, stored
from tests.support.tables import avro_files, data_file, live_entries, new_table, reachable_files

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "memory_limit": 0}
    with (
        # This long after a death, Dask closes that worker for good if it is absent, as it is just after its next one.
        pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler and the workers answer HTTP.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
            **options,
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


class Killing(Executor):
    """The worker that first finishes the chosen task is killed before it can reply. Dask then runs it again."""

    def __init__(self, client, marker, victim):
        self.client, self.marker, self.victim = client, Path(marker), victim
        self.submitted = 0
        client.wait_for_workers(2, timeout=120)

    def submit(self, work, task):
        marker = str(self.marker) if self.submitted == self.victim else None
        self.submitted += 1

        def run(task):
            result = work(task)
            if marker and not os.path.exists(marker):
                Path(marker).write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return self.client.get_executor().submit(run, task)

    @property
    def has_killed(self):
        return self.marker.exists() and int(self.marker.read_text()) != os.getpid()


@pytest.fixture
def killing(client, tmp_path):
    return lambda victim=0: Killing(client, tmp_path / "killed", victim)


@pytest.fixture
def catalog(minio):
    catalog = icemeta.load_catalog(f"{minio.new_bucket()}/warehouse", **minio.properties)
    catalog.create_namespace("db")
    return catalog


@pytest.fixture
def twins(catalog):
    """Two tables with the same history of small appends."""
    tables = [new_table(3, ["region"], catalog=catalog, name=name) for name in ("db.local", "db.remote")]
    for table in tables:
        for commit in range(8):
            serials = range(commit * 4, commit * 4 + 4)
            files = [data_file(f"f{n}", partition=(f"r{n % 4}",), ids=(n, n)) for n in serials]
            table.append_files(files, merge=False)
    return tables


def facts(table):
    return {
        name: (entry.sequence_number, entry.file_sequence_number, entry.data_file)
        for name, entry in live_entries(table).items()
    }


@pytest.mark.parametrize("version", [2, 3])
def test_sink(catalog, killing, version):
    executor = killing(victim=5)
    remote, local = (change_stream(3, 2, tables=(name,)) for name in ("db.remote", "db.local"))
    feed(new_sink(catalog, version, executor=executor, max_buffered_bytes=8000), remote)
    feed(new_sink(catalog, version, max_buffered_bytes=8000), local)
    assert executor.has_killed
    assert (
        stored(catalog, "db.remote", *COLUMNS) == stored(catalog, "db.local", *COLUMNS) == modelled(local, "db.local")
    )
    assert catalog.load_table("db.remote").check(data_files=True).ok


def test_equal_batches_are_not_taken_for_one_task(catalog, client):
    sink = new_sink(catalog, executor=client.get_executor())
    for number in range(3):
        sink.write("db.t", rows(id=[1]))
        sink.checkpoint(number)
    assert len({task.file.file_path for task in catalog.load_table("db.t").scan().plan_files()}) == 3
    assert stored(catalog, "db.t", "id") == [(1,)] * 3


@pytest.mark.parametrize("cluster", [False, True])
def test_rewriting_manifests(twins, killing, cluster):
    (local, remote), executor = twins, killing()
    # Random snapshot ids make lengths differ by a few bytes, so a whole multiple would pack the twins differently.
    before, target = facts(remote), 7 * remote.manifests()[0].manifest_length // 2
    expected = local.rewrite_manifests(target, cluster=cluster)
    result = remote.rewrite_manifests(target, cluster=cluster, executor=executor)
    assert executor.has_killed
    assert result.committed
    assert (result.manifests_replaced, result.manifests_created) == (
        expected.manifests_replaced,
        expected.manifests_created,
    )
    assert cluster or (result.manifests_replaced, result.manifests_created) == (8, 3)
    assert facts(remote) == facts(local) == before
    for manifest in remote.manifests():
        assert manifest.manifest_length == remote.storage.size(manifest.manifest_path)
    assert avro_files(remote) == reachable_files(remote)
    assert remote.check().ok


def test_expiry(twins, killing):
    (local, remote), executor = twins, killing()
    for table, chosen in ((local, None), (remote, executor)):
        table.rewrite_manifests()
        table.expire_snapshots(timedelta(0), retain_last=1, executor=chosen)
        assert (len(table.snapshots()), len(avro_files(table))) == (1, 2)
        assert avro_files(table) == reachable_files(table)
    assert executor.has_killed
    assert facts(remote) == facts(local)


def test_planning(twins, killing):
    table, executor = twins[1], killing()
    planned = list(table.scan("id >= 10 and region = 'r1'", executor=executor).plan_files())
    assert executor.has_killed
    assert planned == list(table.scan("id >= 10 and region = 'r1'").plan_files())
    assert {task.file.file_path for task in planned} == {f"/data/f{n}.parquet" for n in (13, 17, 21, 25, 29)}
