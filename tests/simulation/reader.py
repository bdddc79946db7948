"""Reads a snapshot by the spec's words, a row at a time. It uses neither planning nor the splice."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from icemeta.manifests import FileContent, ManifestLayout, ManifestSource, read_manifest
from icemeta.manifests.puffin import read_deletion_vector
from icemeta.scan.listing import snapshot_manifests
from icemeta.scan.tasks import FileScanTask


class Place(NamedTuple):
    """A live row, and where it lies."""

    uid: int
    task: FileScanTask
    position: int
    row_id: int | None

    @property
    def path(self):
        return self.task.file.file_path


@dataclass(frozen=True)
class View:
    places: tuple = ()
    tasks: tuple = ()
    needs: frozenset = frozenset()
    """Every file without which the snapshot cannot be read."""


class Reader:
    """Files never change, so each is decoded once. Whether they still exist is for the caller to ask."""

    def __init__(self, storage):
        self._storage = storage
        self._views, self._entries, self._columns = {}, {}, {}

    def view(self, metadata, snapshot):
        if snapshot is None:
            return View()
        if snapshot.manifest_list not in self._views:
            self._views[snapshot.manifest_list] = self._read(metadata, snapshot)
        return self._views[snapshot.manifest_list]

    def _read(self, metadata, snapshot):
        manifests = list(snapshot_manifests(self._storage, snapshot))
        live = [entry for manifest in manifests for entry in self.live_entries(metadata, manifest)]
        deletes = [entry for entry in live if entry.data_file.content != FileContent.DATA]
        places, tasks = [], []
        for entry in live:
            if entry.data_file.content == FileContent.DATA:
                task = FileScanTask(entry.data_file, deletes=_applying(entry, deletes))
                tasks.append(task)
                places += self._places(task)
        needs = {snapshot.manifest_list, *(m.manifest_path for m in manifests), *(e.data_file.file_path for e in live)}
        return View(tuple(places), tuple(tasks), frozenset(needs))

    def live_entries(self, metadata, manifest):
        if manifest not in self._entries:
            layout = ManifestLayout.for_table(metadata, manifest.partition_spec_id, manifest.content)
            source = ManifestSource(manifest, self._storage.read(manifest.manifest_path))
            self._entries[manifest] = [entry for entry in read_manifest(source, layout) if entry.is_live]
        return self._entries[manifest]

    def _places(self, task):
        positions, keys = set(), set()
        for delete in task.deletes:
            if delete.is_deletion_vector:
                blob = self._storage.read_range(delete.file_path, delete.content_offset, delete.content_size_in_bytes)
                positions.update(read_deletion_vector(blob, delete.file_path, delete.record_count))
            elif delete.content == FileContent.POSITION_DELETES:
                positions.update(self._parquet(delete)["pos"])
            else:
                keys.update(self._parquet(delete)["key"])
        columns, first = self._parquet(task.file), task.file.first_row_id
        return [
            Place(uid, task, position, None if first is None else first + position)
            for position, (uid, key) in enumerate(zip(columns["uid"], columns["key"], strict=True))
            if position not in positions and key not in keys
        ]

    def _parquet(self, file):
        if file.file_path not in self._columns:
            source = pa.BufferReader(self._storage.read(file.file_path))
            self._columns[file.file_path] = pq.ParquetFile(source).read(use_threads=False).to_pydict()
        return self._columns[file.file_path]


def _applying(entry, deletes):
    """Spec: Scan Planning. Every position delete file here names its one data file."""
    file, number = entry.data_file, entry.sequence_number or 0
    positions = [
        each.data_file
        for each in deletes
        if each.data_file.referenced_data_file == file.file_path and each.sequence_number >= number
    ]
    equalities = [
        each.data_file
        for each in deletes
        if each.data_file.content == FileContent.EQUALITY_DELETES
        and each.sequence_number > number
        and (each.data_file.spec_id, each.data_file.partition) in ((0, ()), (file.spec_id, file.partition))
    ]
    return (*([each for each in positions if each.is_deletion_vector] or positions), *equalities)
