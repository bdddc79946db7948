import random
from dataclasses import replace
from itertools import pairwise

import pytest

from icemeta import spec
from icemeta.commit import clustering
from icemeta.commit.clustering import plan_clustering, write_clusters
from icemeta.manifests import DataFile, EntryStatus, ManifestEntry, columns, read_manifest, write_manifest
from icemeta.scan.listing import load_sources
from icemeta.storage import MemoryStorage
from tests.support.layouts import LAYOUT, committed, layout_of

TARGET = 20_000


class Manifests:
    def __init__(self, layout=LAYOUT):
        self.storage, self.layout, self.listed, self.number = MemoryStorage(), layout, [], 0

    def store(self, encoded):
        self.number += 1
        source = committed(encoded, self.number, self.layout)
        self.storage.write(source.listed.manifest_path, source.data)
        self.listed.append(source.listed)

    def append(self, partitions):
        rng = random.Random(self.number)
        file = DataFile(file_path="", record_count=2, file_size_in_bytes=1)
        files = [replace(file, file_path=rng.randbytes(100).hex(), partition=partition) for partition in partitions]
        self.store(write_manifest([ManifestEntry(EntryStatus.ADDED, file) for file in files], self.layout))

    def by_manifest(self):
        return [read_manifest(source, self.layout) for source in load_sources(self.storage, self.listed)]

    def entries(self):
        return sorted(repr(replace(e, status=EntryStatus.EXISTING)) for each in self.by_manifest() for e in each)

    def cluster(self):
        before = self.entries()
        plan = plan_clustering(self.storage, self.layout, self.listed, TARGET)
        made = list(write_clusters(self.storage, plan))
        assert len(made) == plan.manifests_created
        self.listed = [manifest for manifest in self.listed if manifest not in plan.replaced]
        for merged in made:
            self.store(merged.manifest)
        assert self.entries() == before
        return plan


@pytest.fixture(autouse=True)
def several_batches_and_a_spool_on_disk(monkeypatch):
    monkeypatch.setattr(columns, "_MAX_BATCH_BYTES", 50_000)
    monkeypatch.setattr(clustering, "_SPOOLED_IN_MEMORY_BYTES", 1000)


@pytest.mark.parametrize("seed", range(8))
def test_clustered_manifests_do_not_overlap_and_a_second_run_does_nothing(seed):
    rng = random.Random(seed)
    table = Manifests(layout_of(spec.LongType(), version=rng.choice([1, 2, 3])))
    for _ in range(2):
        for _ in range(rng.randint(1, 8)):
            low, spread = rng.randrange(50), rng.choice([1, 3, 1000])
            table.append([(low + rng.randrange(spread),) for _ in range(rng.choice([1, 20, 100, 400]))])
        table.cluster()
        values = [[entry.data_file.partition for entry in entries] for entries in table.by_manifest()]
        ranges = sorted((min(each), max(each)) for each in values)
        assert all(before[1] <= after[0] for before, after in pairwise(ranges))
        assert table.cluster().replaced == []


def test_an_oversized_manifest_is_split_even_if_unpartitioned():
    table = Manifests(layout_of())
    table.append([()] * 1000)
    assert table.cluster().manifests_created > 4
    assert max(manifest.manifest_length for manifest in table.listed) < 1.4 * TARGET


def test_manifests_outside_the_range_of_new_files_stay():
    table = Manifests()
    table.append([(n,) for n in range(1000)])
    table.cluster()
    table.append([(995,), (1001,)])
    assert len(table.cluster().replaced) == 2


def test_null_and_nan_are_partitions_like_any_other():
    table = Manifests(layout_of(spec.DoubleType(), spec.UUIDType()))
    for _ in range(3):
        table.append([(value, None) for value in (None, float("nan"), 1.0)] * 60)
    table.cluster()
    assert table.cluster().replaced == []
