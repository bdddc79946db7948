"""A scan of one snapshot: its plan, its rows, and what changed on the way to it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from icemeta.data.columns import select_columns
from icemeta.expressions import Expression, bind
from icemeta.runtime import Progress
from icemeta.scan.report import ScanReport
from icemeta.scan.tasks import FileScanTask
from icemeta.scan.travel import Moment, choose_snapshot
from icemeta.spec import TableMetadata
from icemeta.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

    from icemeta.scan.changes import Changes
    from icemeta.scan.planning import Batch


class Scan:
    """Fixed to the snapshot chosen when it is made, whatever is committed later.

    `snapshot` is None for an empty table, `schema` is the schema in force, `projection` has the columns that are read,
    and `filter` is the bound filter.
    """

    def __init__(
        self,
        metadata: TableMetadata,
        storage: Storage,
        where: str | Expression | None = None,
        columns: Sequence[str] | None = None,
        ref: str | None = None,
        snapshot_id: int | None = None,
        as_of: Moment | None = None,
        case_sensitive: bool = True,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._metadata, self._storage, self._executor, self._progress = metadata, storage, executor, progress
        self.snapshot, self.schema = choose_snapshot(metadata, ref=ref, snapshot_id=snapshot_id, as_of=as_of)
        self.filter = bind(where, self.schema, case_sensitive)
        self.projection = select_columns(self.schema, columns, case_sensitive)

    def plan_files(self, *, stats: bool = False) -> list[FileScanTask]:
        """A task for each data file that may hold a matching row. `stats` keeps the files' column statistics."""
        return list(self.iter_files(stats=stats))

    def iter_files(self, *, stats: bool = False) -> Iterator[FileScanTask]:
        """The same tasks as they are found, without holding them all."""
        for batch in self._plan(stats=stats):
            yield from batch.tasks()

    def plan_table(self, *, stats: bool = True) -> "pa.Table":
        """The plan in Arrow: the columns of `Inspect.files`, with `residual` and the paths of the `deletes`."""
        import pyarrow as pa

        from icemeta.scan.file_tables import FileColumns, with_plan

        columns = FileColumns(self._metadata, self.schema, stats=stats)
        planned = self._plan(columns=columns.names)
        parts = [with_plan(columns.of(selected), selected.residuals, deletes) for selected, deletes in planned]
        return pa.concat_tables(parts or [with_plan(columns.empty(), [], [])])

    def explain(self) -> ScanReport:
        """Tell how many manifests and files each step of planning skips."""
        from icemeta.scan.planning import explain

        return explain(
            self._metadata, self._storage, self.snapshot, self.filter, executor=self._executor, progress=self._progress
        )

    def to_batches(self) -> "Iterator[pa.RecordBatch]":
        """The matching rows with deletes applied, a batch at a time."""
        from icemeta.data.reader import read_batches

        return read_batches(self._metadata, self._storage, self.iter_files(), self.projection)

    def to_arrow(self) -> "pa.Table":
        """The matching rows with deletes applied."""
        from icemeta.data.reader import read_table

        return read_table(self._metadata, self._storage, self.plan_files(), self.projection)

    def changes_since(self, start: int | str | None, *, stats: bool = False) -> "Changes":
        """The files added and removed, net, since a snapshot id, branch or tag. None is the empty table."""
        from icemeta.scan.changes import plan_changes

        start_id = self._id_of(start)
        before = None if start_id is None else choose_snapshot(self._metadata, snapshot_id=start_id)[0]
        return plan_changes(
            self._metadata, self._storage, before, self.snapshot, self.filter, stats=stats, executor=self._executor
        )

    def appended_since(self, start: int | str | None, *, stats: bool = False) -> list[FileScanTask]:
        """The files that appends added after an ancestor, oldest first, even those compacted or deleted since."""
        from icemeta.scan.changes import plan_appends

        start_id = self._id_of(start)
        return plan_appends(
            self._metadata, self._storage, start_id, self.snapshot, self.filter, stats=stats, executor=self._executor
        )

    def _id_of(self, start: int | str | None) -> int | None:
        if not isinstance(start, str):
            return start
        snapshot, _ = choose_snapshot(self._metadata, ref=start)
        return snapshot.snapshot_id if snapshot else None

    def _plan(self, *, stats: bool = False, columns: tuple[str, ...] = ()) -> "Iterator[Batch]":
        from icemeta.scan.planning import plan_batches

        return plan_batches(
            self._metadata,
            self._storage,
            self.snapshot,
            self.filter,
            stats=stats,
            columns=columns,
            executor=self._executor,
            progress=self._progress,
        )
