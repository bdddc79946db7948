"""One stream into many tables. The tables exist before the clock starts, and all files are synced to disk."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.work.common import history_rows

BATCHES_PER_CHECKPOINT = 4


def stream(tables, checkpoints, rows):
    """For each checkpoint, each table's batches of `rows` rows."""
    made = iter(history_rows(0, checkpoints * tables * BATCHES_PER_CHECKPOINT * rows).to_batches(rows))
    return [
        {
            f"db.t{table}": [pa.Table.from_batches([next(made)]) for _ in range(BATCHES_PER_CHECKPOINT)]
            for table in range(tables)
        }
        for _ in range(checkpoints)
    ]


def with_icemeta(clock, folder, **sizes):
    import icemeta
    from icemeta.ingest.sink import DynamicSink

    checkpoints = stream(**sizes)
    catalog = icemeta.load_catalog(f"sqlite:///{folder}/catalog.db", warehouse=folder)
    catalog.create_namespace("db")
    for name, batches in checkpoints[0].items():
        catalog.create_table(name, batches[0].schema)
    with clock, DynamicSink(catalog, "bench") as sink:
        for number, tables in enumerate(checkpoints):
            for name, batches in tables.items():
                for batch in batches:
                    sink.write(name, batch)
            sink.checkpoint(number)
    return [task.file.file_path for name in checkpoints[0] for task in catalog.load_table(name).scan().plan_files()]


def with_pyiceberg(clock, folder, joined, **sizes):
    """`joined` appends a checkpoint's batches at once, which makes as few commits as the sink does."""
    from pyiceberg.catalog import load_catalog

    checkpoints = stream(**sizes)
    synced = {"py-io-impl": "benchmarks.work.with_pyiceberg.SyncedFileIO"}
    catalog = load_catalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder, **synced)
    catalog.create_namespace("db")
    held = {name: catalog.create_table(name, batches[0].schema) for name, batches in checkpoints[0].items()}
    with clock:
        for tables in checkpoints:
            for name, batches in tables.items():
                for batch in [pa.concat_tables(batches)] if joined else batches:
                    held[name].append(batch)
    return [task.file.file_path for name in held for task in catalog.load_table(name).scan().plan_files()]


def with_pyarrow(clock, folder, **sizes):
    """A file for each table and checkpoint, on one thread, and no metadata at all."""
    checkpoints, paths = stream(**sizes), []
    with clock:
        for number, tables in enumerate(checkpoints):
            for name, batches in tables.items():
                paths.append(str(Path(folder, f"{name}-{number}.parquet")))
                with open(paths[-1], "wb") as file:
                    # Its fastest setting for these rows, as few of their values repeat.
                    pq.write_table(pa.concat_tables(batches), file, compression="zstd", use_dictionary=False)
                    file.flush()
                    os.fsync(file.fileno())
    return paths
