"""Spark and DuckDB read exact rows from a sink whose process was killed again and again."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sink import COLUMNS, modelled, tuples
from tests.support.sink_process import connect, stream_of

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", params=[1, 2, 3], ids="v{}".format)
def survivors(request, tmp_path_factory):
    """Each table, with the rows that it should hold."""
    folder = tmp_path_factory.mktemp("killed")
    command = [sys.executable, "-m", "tests.support.sink_process", str(folder), str(request.param)]
    assert int(subprocess.check_output(command, cwd=Path(__file__).parents[2], timeout=600)) > 5
    return [(connect(folder).load_table(name), modelled(stream_of(request.param), name)) for name in ("db.a", "db.b")]


def test_tables_are_sound(survivors):
    for table, expected in survivors:
        assert table.check(all_snapshots=True, data_files=True).ok
        assert tuples(table.scan().to_arrow().to_pylist(), *COLUMNS) == expected


def test_spark_reads_exact_rows(survivors, spark_rows):
    for table, expected in survivors:
        assert tuples(spark_rows(table.metadata_location), *COLUMNS) == expected
        if table.metadata.format_version == 3:
            row_ids = {row["_row_id"] for row in spark_rows(table.metadata_location, "_row_id")}
            assert len(row_ids - {None}) == len(expected)


def test_duckdb_reads_exact_rows(survivors, duckdb_rows):
    for table, expected in survivors:
        assert tuples(duckdb_rows(table.metadata_location), *COLUMNS) == expected
