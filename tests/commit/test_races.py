"""Real threads and processes on one table."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import icemeta
from tests.support.tables import SCHEMA, avro_files, data_file, live_names, reachable_files

PATIENT = {"commit.retry.num-retries": 500, "commit.retry.min-wait-ms": 2, "commit.retry.max-wait-ms": 50}
WRITER = """
import sys, icemeta
where, name, count = sys.argv[1:]
table = icemeta.load_catalog(where).load_table("db.t") if "://" in where else icemeta.open_table(where)
print("ready", flush=True)
sys.stdin.read()
for n in range(int(count)):
    table.append_files([icemeta.DataFile(file_path=f"{name}-{n}", record_count=1, file_size_in_bytes=1)], merge=False)
    print(f"{name}-{n}", flush=True)
"""


def writer(where, name, count):
    command = [sys.executable, "-c", WRITER, str(where), name, str(count)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def release(writers):
    assert [each.stdout.readline() for each in writers] == ["ready\n"] * len(writers)
    for each in writers:
        each.stdin.close()


def assert_exact(table, count):
    assert live_names(table) == {f"{w}-{n}" for w in range(8) for n in range(count)}
    assert table.refresh().current_snapshot().summary["total-data-files"] == str(8 * count)
    assert "replace" in {snapshot.operation for snapshot in table.snapshots()}
    assert avro_files(table) == reachable_files(table)


def test_eight_threads_and_a_rewriter_share_one_table_with_default_retries(tmp_path):
    table = icemeta.create_table(tmp_path, SCHEMA, properties={"commit.manifest.min-count-to-merge": 6})
    done = threading.Event()

    def append(name):
        return [table.append_files([data_file(f"{name}-{n}")], merge=n == 3).attempts for n in range(6)]

    def rewrite():
        while not done.wait(0.01):
            table.rewrite_manifests()
        table.rewrite_manifests()

    with ThreadPoolExecutor(9) as pool:
        rewriter = pool.submit(rewrite)
        try:
            attempts = list(pool.map(append, range(8)))
        finally:
            done.set()
        rewriter.result()
    assert attempts == [[1] * 6] * 8
    assert_exact(table, 6)


@pytest.mark.parametrize("catalog", ["folder", "sqlite"])
def test_eight_processes_and_a_rewriter_lose_and_duplicate_nothing(tmp_path, catalog):
    where = tmp_path if catalog == "folder" else f"sqlite:///{tmp_path}/catalog.db"
    if catalog == "folder":
        table = icemeta.create_table(where, SCHEMA, properties=PATIENT)
    else:
        sql = icemeta.load_catalog(where, warehouse=str(tmp_path))
        sql.create_namespace("db")
        table = sql.create_table("db.t", SCHEMA, properties=PATIENT)
    writers = [writer(where, str(name), 4) for name in range(8)]
    try:
        release(writers)
        give_up = time.monotonic() + 120
        while any(each.poll() is None for each in writers) and time.monotonic() < give_up:
            table.rewrite_manifests()
            time.sleep(0.02)
        table.rewrite_manifests()
    finally:
        for each in writers:
            each.kill()
            each.stdout.close()
    assert [each.wait() for each in writers] == [0] * 8
    assert_exact(table, 4)


def test_a_killed_writer_leaves_a_table_with_all_that_it_was_told_was_stored(tmp_path):
    table = icemeta.create_table(tmp_path, SCHEMA)
    for turn in range(6):
        with writer(tmp_path, str(turn), 2000) as process:
            release([process])
            acknowledged = {process.stdout.readline().strip()}
            time.sleep(turn * 0.003)
            process.kill()
            acknowledged.update(process.stdout.read().split())
        stored = {name for name in live_names(icemeta.open_table(tmp_path)) if name.startswith(f"{turn}-")}
        assert acknowledged <= stored
        assert len(stored) <= len(acknowledged) + 1
        assert table.append_files([data_file(f"after{turn}")], merge=False).committed
