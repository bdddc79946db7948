"""Runs `icemeta.manifests.cluster` over storage. Workers read and splice; portions wait in a temporary file."""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import compress
from tempfile import SpooledTemporaryFile

from icemeta.avro.vectors import Ints
from icemeta.manifests.cluster import KEEP, Census, plan_outputs, route, take_census
from icemeta.manifests.columns import batches
from icemeta.manifests.entries import ManifestFile
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.portions import Merged, Portion, assemble
from icemeta.runtime import Progress, run_tasks
from icemeta.scan.listing import load_sources
from icemeta.storage import Storage

_SPOOLED_IN_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class _Routing:
    manifests: list[ManifestFile]
    files: Ints
    outputs: Ints


@dataclass(frozen=True, slots=True)
class ClusterPlan:
    """`replaced` is empty if the manifests are clustered already."""

    layout: ManifestLayout
    replaced: list[ManifestFile]
    manifests_created: int
    routings: list[_Routing]


def plan_clustering(
    storage: Storage,
    layout: ManifestLayout,
    manifests: Sequence[ManifestFile],
    target_size: int,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> ClusterPlan:
    """Read the manifests, which share a spec and a content, and decide which to regroup. Writes nothing."""
    tasks = list(batches(manifests))
    if not tasks:
        return ClusterPlan(layout, [], 0, [])
    censuses: list[Census] = []
    for census in run_tasks(partial(_census, storage, layout, target_size), tasks, executor):
        censuses.append(census)
        if progress:
            progress("Reading partitions", len(censuses), len(tasks))
    outputs, replaced = plan_outputs(censuses, target_size)
    routings = [
        _Routing(task, census.files, output)
        for task, census, output in zip(tasks, censuses, outputs, strict=True)
        if (output != KEEP).any()
    ]
    created = max((int(routing.outputs.max()) + 1 for routing in routings), default=0)
    return ClusterPlan(layout, list(compress(manifests, replaced)), created, routings)


def write_clusters(
    storage: Storage, plan: ClusterPlan, executor: Executor | None = None, progress: Progress | None = None
) -> Iterator[Merged]:
    """The new manifests one at a time, each as soon as the last batch that feeds it has been read."""
    last_feeder = {int(output): number for number, each in enumerate(plan.routings) for output in set(each.outputs)}
    waiting: dict[int, list[int]] = {}
    with SpooledTemporaryFile(_SPOOLED_IN_MEMORY_BYTES) as spool:
        for number, portions in enumerate(run_tasks(partial(_route, storage, plan.layout), plan.routings, executor)):
            for output, portion in portions.items():
                if last_feeder[output] > number:
                    waiting.setdefault(output, []).append(spool.seek(0, 2))
                    pickle.dump(portion, spool)
                    continue
                earlier = []
                for place in waiting.pop(output, ()):
                    spool.seek(place)
                    earlier.append(pickle.load(spool))
                yield assemble([*earlier, portion], plan.layout)
            if not waiting:
                spool.truncate(0)
            if progress:
                progress("Regrouping entries", number + 1, len(plan.routings))
    assert not waiting, "every output has a last batch"


def _census(storage: Storage, layout: ManifestLayout, target_size: int, manifests: list[ManifestFile]) -> Census:
    return take_census(list(load_sources(storage, manifests)), layout, target_size)


def _route(storage: Storage, layout: ManifestLayout, routing: _Routing) -> dict[int, Portion]:
    return route(list(load_sources(storage, routing.manifests)), layout, routing.files, routing.outputs)
