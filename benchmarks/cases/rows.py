"""Writing, registering and reading Parquet rows. Both engines leave the encoding and decoding to pyarrow."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import icemeta
from benchmarks.engines import ICEMETA, PYICEBERG
from benchmarks.harness import Bench, Check, case, expect
from benchmarks.tables import StoredTable
from benchmarks.work.common import plain_rows, rows_digest
from icemeta.data.writer import write_data_files


@dataclass(frozen=True)
class Size:
    files: int
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.files} x {self.rows:,} rows x {self.columns} columns"

    def digest(self) -> list[int]:
        return rows_digest(pa.concat_tables([plain_rows(self.rows, self.columns)] * self.files))


REHEARSAL = Size(1, 10, 3)
ONE_FILE = [Size(1, 100, 3), Size(1, 100, 300), Size(1, 2_000_000, 3), Size(1, 20_000, 300)]
MANY_FILES = [Size(100, 1000, 3), Size(20, 100, 300)]


def sizes(bench: Bench, usual: list[Size]) -> list[Size]:
    return [Size(min(usual[-1].files, 2), 20, 6)] if bench.tiny else usual


def table_of(bench: Bench, size: Size, role: str = "rows") -> StoredTable:
    def build(folder: Path) -> None:
        rows = plain_rows(size.rows, size.columns)
        table = icemeta.create_table(str(folder), rows.schema)
        written = [file for _ in range(size.files) for file in write_data_files(table.metadata, table.storage, rows)]
        if written:
            table.append_files(written)

    return bench.cached(f"{role}-{size.files}-{size.rows}-{size.columns}", build)


def holds(size: Size) -> Check:
    return expect(size.digest(), "the rows' sums", lambda at: rows_digest(icemeta.open_table(at).scan().to_arrow()))


def compare(bench: Bench, work: str, table: StoredTable, size: Size, **how: object) -> None:
    ours, theirs = (bench.time(engine, work, table, label=str(size), **how) for engine in (ICEMETA, PYICEBERG))
    bench.faster(ours, [theirs], 2)


def parquet_files(bench: Bench, size: Size) -> list[str]:
    folder, rows = bench.scratch(), plain_rows(size.rows, size.columns)
    paths = [str(folder / f"{number}.parquet") for number in range(size.files)]
    for path in paths:
        pq.write_table(rows, path)
    return paths


@case("rows-append", "Append Arrow rows to an empty table")
def append(bench: Bench) -> None:
    rehearsal = {"table": table_of(bench, Size(0, 1, 3), "rehearsal"), "rows": 10, "columns": 3}
    for size in sizes(bench, ONE_FILE):
        how = {"rows": size.rows, "columns": size.columns, "check": holds(size), "rehearsal": rehearsal}
        compare(bench, "append_rows", table_of(bench, Size(0, 1, size.columns)), size, **how)


@case("rows-add-files", "Register Parquet files in an empty table")
def add_files(bench: Bench) -> None:
    rehearsal = {"table": table_of(bench, Size(0, 1, 3), "rehearsal"), "paths": parquet_files(bench, REHEARSAL)}
    for size in sizes(bench, ONE_FILE[:2] + MANY_FILES):
        how = {"paths": parquet_files(bench, size), "check": holds(size), "rehearsal": rehearsal}
        compare(bench, "add_files", table_of(bench, Size(0, 1, size.columns)), size, **how)


@case("rows-scan", "Read a whole table into Arrow")
def scan(bench: Bench) -> None:
    for size in sizes(bench, ONE_FILE + MANY_FILES):
        how = {"check": expect(size.digest(), "the rows' sums"), "rehearsal": table_of(bench, REHEARSAL)}
        compare(bench, "read_rows", table_of(bench, size), size, **how)
