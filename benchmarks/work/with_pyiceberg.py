"""PyIceberg, which commits only through a catalog: a table folder is registered in SQLite before the clock starts."""

import io
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.expressions import AlwaysTrue, EqualTo, GreaterThanOrEqual, In, LessThanOrEqual
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, clear_manifest_cache
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import DayTransform
from pyiceberg.typedef import Record

from benchmarks.tables import HINT, metadata_file
from benchmarks.work import common

_SCRATCH = tempfile.TemporaryDirectory()
_ATTEMPTS = 100

logging.getLogger("pyiceberg").setLevel(logging.ERROR)  # it warns of every retry


class SyncedFileIO(PyArrowFileIO):
    """Syncs local files to disk as they are closed, as icemeta does."""

    def new_output(self, location):
        file = super().new_output(location)
        return (
            file if "://" in location.removeprefix("file://") else _SyncedFile(location, file._path, file._filesystem)
        )


class _SyncedFile(PyArrowFile):
    def create(self, overwrite=False):
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        return _SyncedStream(io.FileIO(self._path, "w" if overwrite else "x"), 1 << 20)


class _SyncedStream(io.BufferedWriter):
    def close(self):
        if not self.closed:
            self.flush()
            os.fsync(self.fileno())
        super().close()


def _catalog(uri, properties):
    return load_catalog("default", uri=uri, **{"py-io-impl": f"{__name__}.SyncedFileIO"}, **properties)


def _new_sqlite():
    return f"sqlite:///{tempfile.mkdtemp(dir=_SCRATCH.name)}/catalog.db"


def opener(table):
    """A function that loads the table, once all that precedes a load is done."""
    if isinstance(table, str):
        table = {"uri": _new_sqlite(), "name": "db.t", "properties": {}, "register": metadata_file(table)}
    catalog = _catalog(table["uri"], table["properties"])
    if "register" in table:
        catalog.create_namespace("db")
        catalog.register_table(table["name"], table["register"])
        clear_manifest_cache()
    return lambda: catalog.load_table(table["name"])


def _append(table, facts):
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for each in facts:
            fields = each | {"partition": Record(*each["partition"]), "split_offsets": list(each["split_offsets"])}
            file = DataFile.from_args(content=DataFileContent.DATA, file_format=FileFormat.PARQUET, **fields)
            file.spec_id = 0
            append.append_data_file(file)


def generate(clock, table, shape):
    catalog = _catalog(_new_sqlite(), {})
    catalog.create_namespace("db")
    schema = Schema.model_validate(common.schema_json(shape.columns))
    spec = PartitionSpec(PartitionField(2, 1000, DayTransform(), "ts_day"))
    created = catalog.create_table("db.t", schema, table, spec, properties=shape.properties)
    for facts in common.commits_of(shape):
        _append(created, facts)
    # Leave a table folder that no catalog owns.
    document = json.loads(Path(created.metadata_location).read_text()) | {"metadata-log": []}
    for path in Path(table, "metadata").glob("*.metadata.json"):
        path.unlink()
    Path(table, "metadata", "v1.metadata.json").write_text(json.dumps(document))
    Path(table, HINT).write_text("1")


def merge(clock, table, proxy=None):
    load = opener(table)
    with common.lap(clock, proxy):
        loaded = load()
        with loaded.transaction() as transaction:
            transaction.update_snapshot().merge_append().commit()
    return loaded.metadata_location


def plan(clock, table, wanted=None, proxy=None):
    load = opener(table)
    with common.lap(clock, proxy):
        tasks = list(load().scan(AlwaysTrue() if wanted is None else EqualTo("id", wanted)).plan_files())
    return common.task_lines((task.file.file_path, [each.file_path for each in task.delete_files]) for task in tasks)


def append(clock, table, count, proxy=None):
    held = opener(table)()
    for serial in range(count):
        facts = common.file_facts((1 << 32) + serial, len(held.schema().columns))
        with common.lap(clock, proxy):
            _append(held, [facts])
    return held.metadata_location


def race(clock, table, writers, commits):
    def writer():
        held = opener(table)()

        def append_one(serial):
            for _ in range(_ATTEMPTS):
                try:
                    return _append(held, [common.file_facts(serial, 20)])
                except CommitFailedException:
                    held.refresh()
            raise CommitFailedException(f"no success in {_ATTEMPTS} attempts")

        return append_one

    common.run_race(clock, writer, writers, commits)
    return len({task.file.file_path for task in opener(table)().scan().plan_files()})


def start(clock):
    return common.time_command(clock, [sys.executable, "-c", "import pyiceberg.table"]).returncode


def describe(clock, table):
    uri = _new_sqlite()
    opener({"uri": uri, "name": "db.t", "properties": {}, "register": metadata_file(table)})
    return common.time_command(
        clock, [Path(sys.executable).with_name("pyiceberg"), "--uri", uri, "describe", "db.t"]
    ).stdout


def append_rows(clock, table, rows, columns):
    data, load = common.plain_rows(rows, columns), opener(table)
    with clock:
        loaded = load()
        loaded.append(data)
    return loaded.metadata_location


def add_files(clock, table, paths):
    load = opener(table)
    with clock:
        loaded = load()
        loaded.add_files(paths)
    return loaded.metadata_location


def read_rows(clock, table):
    load = opener(table)
    with clock:
        rows = load().scan().to_arrow()
    return common.rows_digest(rows)


def ingest(clock, table, stored, batch, scattered, listed=False):
    """A lookup by the range or the list of the batch's entities, and an append. `upsert` builds a term for each row."""
    rows, load = common.history_batch(stored, batch, scattered), opener(table)
    with clock:
        loaded = load()
        low, high = pc.min_max(rows["entity"]).as_py().values()
        within = GreaterThanOrEqual("entity", low) & LessThanOrEqual("entity", high)
        stored = loaded.scan(In("entity", pc.unique(rows["entity"]).to_pylist()) if listed else within).to_arrow()
        joined = rows.join(stored.cast(rows.schema), ["entity", "version"], right_suffix=" stored")
        for name in common.HISTORY_PAYLOAD:
            if pc.any(pc.not_equal(joined[name], joined[f"{name} stored"])).as_py():
                raise ValueError(f"a stored version differs in {name}")
        loaded.append(joined.filter(joined["note stored"].is_null()).select(rows.column_names))
    return loaded.metadata_location
