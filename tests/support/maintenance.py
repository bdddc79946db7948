"""Tables in real folders with a clock of their own, for tests of what is deleted."""

import os
from pathlib import Path

import pyarrow as pa

import icemeta
from icemeta.storage import local_path
from tests.support.tables import SCHEMA, FakeClock

DAY_S = 86_400


class History:
    """A table folder whose commits are a day apart."""

    def __init__(self, folder, version=2, partition_by=(), properties=None):
        self.folder = Path(folder)
        self.clock = FakeClock(seed=str(folder))
        properties = {"format-version": version, **(properties or {})}
        self.table = icemeta.create_table(
            folder, SCHEMA, partition_by, properties=properties, runtime=self.clock.runtime
        )

    def reopen(self):
        return icemeta.open_table(self.folder, runtime=self.clock.runtime)

    def wait(self, days=1):
        self.clock.seconds += days * DAY_S

    def append(self, *ids, **options):
        result = self.table.append(rows(*ids), **options)
        self.wait()
        return result.snapshot_id

    def replace(self, *ids):
        """Make these the table's only rows."""
        self.table.delete("id >= 0")
        return self.append(*ids)

    def files(self):
        return files_under(self.folder)

    def age(self, days=10):
        """Make every file look that old by the table's clock."""
        moment = self.clock.now_ms() / 1000 - days * DAY_S
        for path in self.files():
            os.utime(path, (moment, moment), follow_symlinks=False)


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64()), "region": [f"r{number % 2}" for number in ids]})


def files_under(folder):
    return {os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names}


def contents(folder):
    return {path: Path(path).read_bytes() for path in files_under(folder)}


def put(path, data=b"x"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    return str(path)


def ids_by_snapshot(table):
    """Reads every snapshot in full."""
    return {
        snapshot.snapshot_id: sorted(table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()["id"].to_pylist())
        for snapshot in table.refresh().snapshots()
    }


def data_paths(table, **at):
    return {local_path(task.file.file_path) for task in table.scan(**at).plan_files()}
