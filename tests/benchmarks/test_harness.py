"""The benchmark reports a time only for a right answer, and leaves its tables as it found them."""

from contextlib import ExitStack

import pytest
from click.testing import CliRunner

import icemeta
from benchmarks.__main__ import main, run_case
from benchmarks.engines import ICEMETA, Engine
from benchmarks.harness import Bench, Case
from benchmarks.tables import Shape

ABSENT = Engine("Absent", "with_absent", ("a_package_that_is_not_installed",))
SHAPE = Shape(3, 2, columns=3, writer="icemeta")


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as resources:
        bench = Bench(tmp_path, resources, engines=(ICEMETA, ABSENT), runs=1)
        bench.java = None
        yield bench


def test_a_run_is_measured_and_undone_and_a_missing_peer_is_skipped(bench):
    table = bench.table(SHAPE)

    def merge(bench):
        ours, peer = (bench.time(e, "merge", table, check=bench.same_entries(table)) for e in (ICEMETA, ABSENT))
        bench.faster(ours, [peer], 10)

    outcome = run_case(bench, Case("merge", "", merge, False))

    (timing,) = outcome.timings
    assert timing.wall_s > 0 and timing.output_bytes > 0
    assert (outcome.error, outcome.targets, len(outcome.skipped)) == (None, [], 1)
    assert len(icemeta.open_table(table.folder).manifests()) == 3


def test_a_table_that_does_not_open_is_refused_before_any_work(tmp_path):
    arguments = ["--table", tmp_path / "absent", "--cache", tmp_path / "cache", "--out", tmp_path / "out"]
    done = CliRunner().invoke(main, list(map(str, arguments)))
    assert done.exit_code == 2 and "There is no table at" in done.output
    assert list(tmp_path.iterdir()) == []


def test_a_run_that_loses_an_entry_has_no_time(bench):
    table = bench.table(SHAPE)
    path = icemeta.open_table(table.folder).scan().plan_files()[0].file.file_path

    def lose(bench):
        bench.time(ICEMETA, "delete_file", table, path=path, check=bench.same_entries(table))

    outcome = run_case(bench, Case("lose", "", lose, False))

    assert outcome.timings == []
    assert "expected [6, " in outcome.error and "found [5, " in outcome.error
