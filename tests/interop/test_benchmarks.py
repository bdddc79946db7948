"""Every case of the benchmark runs, and all engines agree in it. No time is judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import icemeta
from benchmarks.work.common import file_facts, schema_json

pytestmark = pytest.mark.peers


def run_benchmark(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks", "--tiny", "--cache", folder / "cache", "--out", folder, *arguments]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    cases = json.loads((folder / "results.json").read_text())["cases"]
    for case in cases:
        assert case["timings"] and not case["skipped"], case
        assert (folder / f"{case['case']}.png").exists()
    return {case["case"]: {timing["engine"] for timing in case["timings"]} for case in cases}


@pytest.mark.timeout(1800)
def test_every_case_runs(java, pyiceberg, minio, tmp_path):
    engines = run_benchmark(tmp_path, "--preset", "full")
    assert engines["plan-100k"] == {"icemeta", "Java", "Polars", "PyIceberg"}


def test_a_users_table_is_timed_without_being_touched(java, pyiceberg, tmp_path):
    table = icemeta.create_table(tmp_path / "mine", icemeta.Schema.from_json(schema_json(4)), ["day(ts)"])
    for serial in range(3):
        table.append_files([icemeta.DataFile(**file_facts(serial, 4))], merge=False)
    before = {path: path.read_bytes() for path in (tmp_path / "mine").rglob("*.*")}

    engines = run_benchmark(tmp_path, "--table", tmp_path / "mine")

    assert engines["own-merge"] == engines["own-plan"] == {"icemeta", "Java", "PyIceberg"}
    assert {path: path.read_bytes() for path in (tmp_path / "mine").rglob("*.*")} == before


def test_a_users_shape_is_written_by_pyiceberg(java, pyiceberg, tmp_path):
    engines = run_benchmark(tmp_path, "--manifests=3", "--writer=pyiceberg", "--codec=zstd", "--format-version=1")
    assert engines["own-merge"] == {"icemeta", "Java", "PyIceberg"}


def test_the_digest_sees_one_changed_bound(java, tmp_path):
    digests = []
    for name, bound in [("a", b"\1"), ("b", b"\1"), ("c", b"\2")]:
        table = icemeta.create_table(tmp_path / name, icemeta.Schema.from_json(schema_json(4)), ["day(ts)"])
        facts = file_facts(0, 4)
        facts["lower_bounds"][4] = bound
        table.append_files([icemeta.DataFile(**facts)])
        digests.append([java.call("digest", table=tmp_path / name, lineage=lineage) for lineage in (False, True)])
    assert digests[0][0] == digests[1][0] != digests[2][0]
    assert digests[0][1] != digests[1][1], "the snapshot ids differ"
