"""What the Python engines' work shares. A `table` is a folder, or a dict with `uri`, `name` and `properties`."""

import multiprocessing
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from random import Random
from typing import Any
from uuid import UUID

from benchmarks.clock import Clock
from benchmarks.peers.proxy import requests_so_far
from benchmarks.tables import Shape

FIRST_DAY = 20_000
HISTORY_PAYLOAD = ("amount", "note")
_DAY = 86_400_000_000
_KINDS = ("string", "long", "double", "int")
_LONG, _DOUBLE, _INT = (struct.Struct(code).pack for code in ("<q", "<d", "<i"))
_RACE_SECONDS = 600


def schema_json(columns: int) -> dict[str, Any]:
    """The schema that `Generator.java` gives its tables."""
    kinds = {1: ("id", "long"), 2: ("ts", "timestamptz")} | {n: (f"c{n}", _KINDS[n % 4]) for n in range(3, columns + 1)}
    fields = [{"id": n, "name": name, "type": kind, "required": n < 3} for n, (name, kind) in kinds.items()]
    return {"type": "struct", "schema-id": 0, "fields": fields}


def file_facts(serial: int, columns: int, day: int = FIRST_DAY) -> dict[str, Any]:
    """The fields of a made-up data file, which holds the ids from 1000 * serial to 1000 * serial + 999."""
    random = Random(serial)
    rows, start = random.randrange(1000, 2_000_000), day * _DAY + random.getrandbits(30)
    ids = range(1, columns + 1)
    bounds = {1: (_LONG(serial * 1000), _LONG(serial * 1000 + 999)), 2: (_LONG(start), _LONG(start + (1 << 30)))}
    for n in ids[2:]:
        low, high = sorted((random.getrandbits(30), random.getrandbits(30)))
        encode = (lambda value: b"%08x" % value, _LONG, lambda value: _DOUBLE(value / 100), _INT)[n % 4]
        bounds[n] = encode(low), encode(high)
    folder = f"file:///lake/db/events/data/ts_day={date(1970, 1, 1) + timedelta(day)}"
    return {
        "file_path": f"{folder}/00000-{serial % 200}-{UUID(int=random.getrandbits(128))}-00001.parquet",
        "record_count": rows,
        "file_size_in_bytes": rows * 40,
        "partition": (day,),
        "column_sizes": {n: random.randrange(4_000_000) for n in ids},
        "value_counts": dict.fromkeys(ids, rows),
        "null_value_counts": dict.fromkeys(ids, 0),
        "nan_value_counts": {n: 0 for n in ids[2:] if n % 4 == 2},
        "lower_bounds": {n: low for n, (low, _) in bounds.items()},
        "upper_bounds": {n: high for n, (_, high) in bounds.items()},
        "split_offsets": (4,),
    }


def commits_of(shape: Shape, first_serial: int = 0) -> Iterator[list[dict[str, Any]]]:
    random = Random(7)
    for commit in range(shape.commits):
        first = first_serial + commit * shape.files
        days = (
            random.randrange(shape.partitions or 3) + (0 if shape.partitions else commit // 4)
            for _ in range(shape.files)
        )
        yield [file_facts(serial, shape.columns, FIRST_DAY + day) for serial, day in enumerate(days, first)]


def task_lines(tasks: Iterator[tuple[str, list[str]]]) -> list[str]:
    """Each planned file with its deletes, as `Work.java` gives them."""
    return sorted(" ".join([path, *sorted(deletes)]) for path, deletes in tasks)


@contextmanager
def lap(clock: Clock, proxy: str | None) -> Iterator[None]:
    """A lap, with the requests that it made if they pass through a proxy."""
    before = requests_so_far(proxy) if proxy else 0
    with clock:
        yield
    if proxy:
        clock.figures["requests"] = requests_so_far(proxy) - before


def time_command(clock: Clock, command: list[str]) -> subprocess.CompletedProcess:
    subprocess.run(command, capture_output=True)  # the first start may compile modules
    with clock:
        return subprocess.run(command, capture_output=True, text=True)


def run_race(clock: Clock, writer: Callable[[], Callable[[int], None]], writers: int, commits: int) -> None:
    """Each process calls `writer()` to get ready, and what it returns for each of its share of the serial numbers."""
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(writers + 1, timeout=_RACE_SECONDS)
    cpu = context.Array("d", writers)

    def write(number: int) -> None:
        try:
            append = writer()
        finally:
            ready.wait()
        start = time.process_time()
        for serial in range(number, commits, writers):
            append(serial)
        cpu[number] = time.process_time() - start

    processes = [context.Process(target=write, args=(number,), daemon=True) for number in range(writers)]
    for process in processes:
        process.start()
    ready.wait()
    with clock:
        for process in processes:
            process.join(_RACE_SECONDS)
    ((wall, _),) = clock.laps
    clock.laps = [(wall, sum(cpu))]  # the clock's own figure has the writers' start-up in it
    clock.figures["commits a second"] = commits / wall


def plain_rows(count: int, columns: int):
    """Columns of random longs, random doubles and a thousand short strings, by turns."""
    import numpy as np
    import pyarrow as pa

    random = np.random.default_rng(0)
    kinds = (
        lambda: random.integers(0, 1 << 40, count),
        lambda: random.random(count),
        lambda: pa.array(random.integers(0, 1000, count)).cast(pa.string()),
    )
    return pa.table({f"c{number}": kinds[number % 3]() for number in range(columns)})


def rows_digest(rows) -> list[Any]:
    """The same for equal rows of `plain_rows`, in any order."""
    import pyarrow as pa
    import pyarrow.compute as pc

    whole = (
        pc.round(pc.multiply(column, 1e9)) if pa.types.is_floating(column.type) else column for column in rows.columns
    )
    return [rows.num_rows, *(pc.sum(column.cast(pa.int64())).as_py() for column in whole)]


def history_batch(stored: int, batch: int, scattered: bool):
    """Half replays, which are the table's last rows or else spread evenly over it, and half new rows."""
    import pyarrow as pa

    half = batch // 2
    replays = history_rows(0, half, stored // half) if scattered else history_rows(stored - half, half)
    return pa.concat_tables([replays, history_rows(stored, half)]).combine_chunks()


def history_rows(first: int, count: int, step: int = 1):
    """Rows `first` and on of a history in which each entity has ten versions."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    serial = first + np.arange(count) * step
    scattered = serial * 2654435761 % (1 << 32)
    return pa.table(
        {
            "entity": pc.utf8_lpad(pa.array(serial // 10).cast(pa.string()), 12, "0"),
            "version": serial % 10,
            "amount": scattered / 100,
            "note": pa.array(scattered).cast(pa.string()),
        }
    )
