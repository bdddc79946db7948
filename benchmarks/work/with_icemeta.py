"""icemeta, through its public interface."""

import hashlib
import importlib
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, replace
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path
from statistics import quantiles

import icemeta
from benchmarks.tables import Shape, metadata_file
from benchmarks.work import common
from icemeta.manifests import DataFile, FileContent, ManifestLayout, read_manifest
from icemeta.runtime import CORES
from icemeta.scan.listing import load_sources, snapshot_manifests
from icemeta.spec import Schema


def opener(table):
    """A function that loads the table, once all that precedes a load is done."""
    if isinstance(table, str):
        return lambda: icemeta.open_table(table)
    if "register" in table:
        # Another catalog object, so that the timed load finds nothing cached.
        other = icemeta.load_catalog(table["uri"], **table["properties"])
        other.create_namespace("db")
        other.register_table(table["name"], table["register"])
    catalog = icemeta.load_catalog(table["uri"], **table["properties"])
    return lambda: catalog.load_table(table["name"])


def _create(table, schema, **definition):
    if isinstance(table, str):
        return icemeta.open_table(table) if Path(table).exists() else icemeta.create_table(table, schema, **definition)
    catalog = icemeta.load_catalog(table["uri"], **table["properties"])
    catalog.create_namespace("db", exist_ok=True)
    return catalog.create_table(table["name"], schema, **definition)


def _create_events(table, columns, properties):
    return _create(
        table, Schema.from_json(common.schema_json(columns)), partition_by=["day(ts)"], properties=properties
    )


def _file_count(table):
    snapshot = table.current_snapshot()
    return int(snapshot.summary["total-data-files"]) if snapshot else 0


def generate(clock, table, shape):
    # Only the last metadata file is wanted, and thousands of them would fill the disk.
    keep_few = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    created = _create_events(table, shape.columns, shape.properties | keep_few)
    for facts in common.commits_of(shape, _file_count(created)):
        created.append_files([DataFile(**each) for each in facts], merge=shape.merging)
    created.remove_properties(*keep_few)
    return created.metadata_location


def digest(clock, table, lineage=True):
    """Stands in for Java's, through the plain reader."""
    loaded, count, total = opener(table)(), 0, 0
    for source in load_sources(loaded.storage, snapshot_manifests(loaded.storage, loaded.current_snapshot())):
        layout = ManifestLayout.for_table(loaded.metadata, source.listed.partition_spec_id, source.listed.content)
        for entry in filter(lambda entry: entry.is_live, read_manifest(source, layout)):
            facts = astuple(entry.data_file if lineage else replace(entry.data_file, first_row_id=None))
            facts = [sorted(fact.items()) or None if isinstance(fact, dict) else fact for fact in facts]
            facts += [entry.snapshot_id, entry.sequence_number, entry.file_sequence_number] if lineage else []
            count, total = count + 1, total + int.from_bytes(hashlib.blake2b(repr(facts).encode()).digest()[:8])
    return [count, total]


def _change(clock, table, change, proxy=None):
    load = opener(table)
    with common.lap(clock, proxy):
        loaded = load()
        change(loaded)
    return loaded.metadata_location


def merge(clock, table, proxy=None):
    return _change(clock, table, lambda loaded: loaded.rewrite_manifests(), proxy)


def cluster(clock, table):
    return _change(clock, table, lambda loaded: loaded.rewrite_manifests(cluster=True))


def expire(clock, table):
    return _change(clock, table, lambda loaded: loaded.expire_snapshots(older_than=timedelta(0), retain_last=1))


def delete_file(clock, table, path):
    return _change(clock, table, lambda loaded: loaded.delete_files([path]))


def bulk_append(clock, table, source):
    facts = icemeta.open_table(source).inspect.data_files()
    facts = facts.select([name for name in facts.column_names if name in (*common.file_facts(0, 2), "sort_order_id")])
    return _change(clock, table, lambda loaded: loaded.append_files(facts, merge=False))


def plan(clock, table, wanted=None, earlier=None, proxy=None):
    load = opener(table)
    held = None if earlier is None else load()
    if held:
        held.scan(where=f"id = {earlier}").plan_files()
    with common.lap(clock, proxy):
        tasks = (held or load()).scan(where=None if wanted is None else f"id = {wanted}").plan_files()
    return common.task_lines((task.file.file_path, [each.file_path for each in task.deletes]) for task in tasks)


def count_tasks(clock, table):
    with clock:
        return sum(1 for _ in icemeta.open_table(table).scan().iter_files())


def count_appended(clock, table):
    with clock:
        return len(icemeta.open_table(table).scan().appended_since(None))


def delete_all(clock, table):
    return _change(clock, table, lambda loaded: loaded.delete("true"))


def add_a_delete_to_each_file(clock, table):
    loaded = icemeta.open_table(table)
    deletes = [
        DataFile(
            content=FileContent.POSITION_DELETES,
            file_path=task.file.file_path.replace(".parquet", "-deletes.parquet"),
            referenced_data_file=task.file.file_path,
            partition=task.file.partition,
            record_count=1,
            file_size_in_bytes=1500,
        )
        for task in loaded.scan().iter_files()
    ]
    loaded.row_delta(deletes=deletes)


def append(clock, table, count, proxy=None):
    held = opener(table)()
    for serial in range(count):
        file = DataFile(**common.file_facts((1 << 32) + serial, len(held.schema().fields)))
        with common.lap(clock, proxy):
            held.append_files([file], merge=False)
    return held.metadata_location


def create_contended(clock, table):
    patient = {"commit.retry.num-retries": "1000", "commit.retry.min-wait-ms": "10", "commit.retry.max-wait-ms": "1000"}
    _create_events(table, 20, patient)


def race(clock, table, writers, commits):
    def writer():
        held = opener(table)()
        return lambda serial: held.append_files([DataFile(**common.file_facts(serial, 20))], merge=False)

    common.run_race(clock, writer, writers, commits)
    return len({task.file.file_path for task in opener(table)().scan().plan_files()})


def follow_policy(clock, table, commits, files, properties, rewrite_every, after_commit):
    held = icemeta.open_table(table)
    held.set_properties({"commit.manifest-merge.enabled": "true", **properties})
    module, _, name = (after_commit or "").partition(":")
    own_step = getattr(importlib.import_module(module), name) if after_commit else None
    for number, facts in enumerate(common.commits_of(Shape(commits, files)), 1):
        batch = [DataFile(**each) for each in facts]
        with clock:
            held.append_files(batch)
            if rewrite_every and number % rewrite_every == 0:
                held.rewrite_manifests()
            if own_step:
                own_step(held, number)
    clock.figures["ms at the 99th percentile"] = (
        1000 * quantiles((wall for wall, _ in clock.laps), n=100, method="inclusive")[98]
    )
    clock.figures["manifests"] = held.refresh().inspect.manifests().num_rows
    return held.metadata_location


def start(clock):
    return common.time_command(clock, [sys.executable, "-c", "import icemeta"]).returncode


def describe(clock, table):
    with tempfile.TemporaryDirectory() as folder:
        uri = f"sqlite:///{folder}/catalog.db"
        opener({"uri": uri, "name": "db.t", "properties": {}, "register": metadata_file(table)})
        command = [Path(sys.executable).with_name("icemeta"), "describe", "db.t", "--catalog", uri]
        return common.time_command(clock, command).stdout


def _ingest(table, rows):
    from icemeta.ingest.history import HistoryPolicy, ingest_history

    return ingest_history(table, rows, HistoryPolicy("entity", "version", payload=common.HISTORY_PAYLOAD))


def generate_history(clock, table, rows, batch):
    created = _create(table, common.history_rows(0, 1).schema)
    for first in range(0, rows, batch):
        _ingest(created, common.history_rows(first, batch))


def append_rows(clock, table, rows, columns):
    data = common.plain_rows(rows, columns)
    return _change(clock, table, lambda loaded: loaded.append(data))


def add_files(clock, table, paths):
    return _change(clock, table, lambda loaded: loaded.add_files(paths))


def read_rows(clock, table):
    load = opener(table)
    with clock:
        rows = load().scan().to_arrow()
    return common.rows_digest(rows)


def ingest(clock, table, stored, batch, scattered):
    rows = common.history_batch(stored, batch, scattered)
    return _change(clock, table, lambda loaded: _ingest(loaded, rows))


def check(clock, table):
    with clock, ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        report = icemeta.open_table(table).check(executor=pool)
    return report.ok, report.entries


def fuzz(clock, catalog, properties, histories):
    from icemeta.fuzz import fuzz_catalog

    with clock:
        report = fuzz_catalog(catalog, properties, seed=0, examples=histories, rate=1e9)
    clock.figures["operations a second"] = report.requests / report.seconds
    return [finding.id for finding in report.findings]
