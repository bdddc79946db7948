"""Planning a scan: the data files that may hold matching rows, each with its residual and its deletes."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from icemeta.expressions import Bound
from icemeta.manifests import DataFile, ManifestContent
from icemeta.manifests.building import build_all
from icemeta.runtime import Progress
from icemeta.scan.deletes import DeleteIndex
from icemeta.scan.listing import snapshot_manifests
from icemeta.scan.report import ScanReport
from icemeta.scan.search import search
from icemeta.scan.selection import Selected, Wanted
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import Snapshot, TableMetadata
from icemeta.storage import Storage


class Batch(NamedTuple):
    """Data files, and the deletes of each."""

    selected: Selected
    deletes: list[tuple[DataFile, ...]]

    def tasks(self) -> list[FileScanTask]:
        fields = self.selected.fields
        columns = {
            "file": fields["data_file"],
            "residual": self.selected.residuals,
            "deletes": self.deletes,
            **{name: fields[name] for name in ("sequence_number", "file_sequence_number")},
        }
        return build_all(FileScanTask, len(self.deletes), columns)


def plan_files(
    metadata: TableMetadata,
    storage: Storage,
    snapshot: Snapshot | None,
    where: Bound | None = None,
    *,
    stats: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
    report: ScanReport | None = None,
) -> list[FileScanTask]:
    """The tasks of a snapshot. Data files keep their column statistics only with `stats`, which costs much more."""
    planned = plan_batches(
        metadata, storage, snapshot, where, stats=stats, executor=executor, progress=progress, report=report
    )
    return [task for batch in planned for task in batch.tasks()]


def plan_batches(
    metadata: TableMetadata,
    storage: Storage,
    snapshot: Snapshot | None,
    where: Bound | None = None,
    *,
    stats: bool = False,
    columns: tuple[str, ...] = (),
    executor: Executor | None = None,
    progress: Progress | None = None,
    report: ScanReport | None = None,
) -> Iterator[Batch]:
    """The plan a few manifests at a time, so that memory stays flat. With `columns` it has those instead of tasks."""
    manifests = snapshot_manifests(storage, snapshot)
    find = partial(search, metadata, storage, where=where, executor=executor, progress=progress, report=report)
    deletes = find([one for one in manifests if one.content == ManifestContent.DELETES], Wanted(stats=True))
    index = DeleteIndex(metadata, (entry for selected in deletes for entry in selected.entries))
    names = tuple(dict.fromkeys(columns + index.columns))
    wanted = Wanted(entries=bool(index) or not columns, stats=stats, residuals=True, columns=names)
    for selected in find([one for one in manifests if one.content == ManifestContent.DATA], wanted):
        yield Batch(
            selected, index.match(selected.entries, selected.columns) if index else [()] * len(selected.positions)
        )


def explain(
    metadata: TableMetadata,
    storage: Storage,
    snapshot: Snapshot | None,
    where: Bound,
    *,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> ScanReport:
    """What planning would skip and keep, without the cost of making tasks."""
    report = ScanReport(snapshot.snapshot_id if snapshot else None, str(where))
    manifests = sorted(snapshot_manifests(storage, snapshot), key=attrgetter("content"))
    find = partial(search, metadata, storage, where=where, executor=executor, progress=progress, report=report)
    for _ in find(manifests, Wanted(entries=False)):
        pass
    return report
