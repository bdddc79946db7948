"""The sink that joins the table updater, the row evolver and the key generator.

This object is the coordinator. It holds converted rows until a checkpoint or until memory is short, has writers turn
them into files, and alone commits.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from icemeta.api import Catalog, Table
from icemeta.api.catalog import Name
from icemeta.catalog import TableName
from icemeta.commit.snapshots import Target
from icemeta.data.writer import discard_files
from icemeta.errors import IcemetaError, InvalidArgument, NoSuchTable
from icemeta.ingest.sink.batches import SinkBatch
from icemeta.ingest.sink.caches import require_positive
from icemeta.ingest.sink.changes import Piece
from icemeta.ingest.sink.committer import CheckpointResult, Committable, commit_pending
from icemeta.ingest.sink.routing import Distribution, KeyGenerator
from icemeta.ingest.sink.state import dump_state, load_state
from icemeta.ingest.sink.updater import TableUpdater, about
from icemeta.ingest.sink.writers import WriteTask, plan_writes, write_files
from icemeta.manifests import DataFile
from icemeta.runtime import CORES, run_tasks
from icemeta.spec import MAIN_BRANCH

# What a column of a waiting batch costs beside its values. Without it, batches of one row would escape the limit.
_COLUMN_OVERHEAD_BYTES = 512


@dataclass(slots=True, eq=False)
class _Open:
    """What a table and branch has been given for one checkpoint: files, and rows that still wait."""

    written: Committable
    pieces: list[Piece] = field(default_factory=list)
    size: int = 0
    spec_id: int | None = None


class DynamicSink:
    """Writes batches to the tables that they name. For one thread at a time.

    `name` identifies the stream: a checkpoint that a table and branch already has from that name is skipped. Pass a
    `TableUpdater` in place of the catalog to say how tables are created and evolved.
    """

    def __init__(
        self,
        catalog: Catalog | TableUpdater,
        name: str,
        *,
        executor: Executor | None = None,
        writers: int = max(4, CORES),
        parallelism: int | None = None,
        max_buffered_bytes: int = 256 << 20,
        max_open_files: int = 32,
        overwrite: bool = False,
        summary: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidArgument(f"A sink needs a name that stays the same over restarts, not {name!r}.")
        require_positive(max_buffered_bytes=max_buffered_bytes, max_open_files=max_open_files)
        if parallelism is not None:
            require_positive(parallelism=parallelism)
        self.name = name
        self.updater = catalog if isinstance(catalog, TableUpdater) else TableUpdater(catalog)
        self.keys = KeyGenerator(writers)
        self.buffered_bytes = 0
        self._executor = executor
        self._parallelism = parallelism or 0
        self._max_buffered = max_buffered_bytes
        self._max_open_files = max_open_files
        self._overwrite = overwrite
        self._summary = Target.of({"summary": summary}).summary
        self._open: dict[tuple[TableName, str], _Open] = {}
        # Those that have their checkpoint's number, but whose rows are not all in files yet.
        self._sealed: list[_Open] = []
        self._pending: list[Committable] = []
        self._last_number = -1
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        forgotten = sorted({str(each.table.name) for each in self._uncommitted() if not each.shared})
        self.close()
        if kind is None and forgotten:
            raise InvalidArgument(f"Rows for {', '.join(forgotten)} were dropped: end with a call of checkpoint().")

    def write(self, table: Name | SinkBatch, data: Any = None, **options: Any) -> None:
        """Take a `SinkBatch`, or the arguments for one. After an error, none of its rows has been taken."""
        self._require_open()
        if isinstance(table, SinkBatch) and (data is not None or options):
            raise InvalidArgument("Pass either a SinkBatch or the arguments for one.")
        batch = table if isinstance(table, SinkBatch) else SinkBatch(table, data, **options)
        if self._overwrite and (batch.upsert or batch.kind_column is not None):
            raise InvalidArgument("A sink that overwrites partitions takes no upserts or change kinds.")
        if not isinstance(batch.parallelism, int | None):
            raise InvalidArgument(f"parallelism must be a whole number, not {batch.parallelism!r}.")
        if (TableName.parse(batch.table), batch.branch) not in self._open:
            # A table that lay idle may have had a column dropped and added again, which a cached layout would miss.
            self.updater.refresh(batch.table)
        target, layout = self.updater.update(batch)
        with about(target.name):
            rows = layout.evolver(batch.changes.rows)
        if not rows.num_rows:
            return
        size = rows.nbytes + rows.num_columns * rows.column(0).num_chunks * _COLUMN_OVERHEAD_BYTES
        if rows.get_total_buffer_size() > 2 * size:
            # A slice would keep alive all that it was cut from, unseen by the limit.
            rows = pa.Table.from_batches([pa.concat_batches([each]) for each in rows.to_batches()])
        if self.buffered_bytes + size > self._max_buffered:
            self._spill(size)
        held = self._held_for(target, batch.branch)
        if self._overwrite and held.spec_id not in (None, layout.spec.spec_id):
            raise InvalidArgument(f"{target.name}: a checkpoint can overwrite the partitions of only one spec.")
        held.spec_id = layout.spec.spec_id
        parallelism = max(0, batch.parallelism or 0) or self._parallelism
        changes = replace(batch.changes, rows=rows)
        held.pieces.append(Piece(layout, Distribution.of(batch.distribution), parallelism, changes))
        held.size += size
        self.buffered_bytes += size

    def checkpoint(self, number: int) -> list[CheckpointResult]:
        """Commit all that was written since the last checkpoint. After an error it is safe to call it again."""
        self.prepare(number)
        return self.commit()

    def prepare(self, number: int) -> None:
        """The first half of `checkpoint`: write every waiting row to a file, and commit nothing."""
        self._require_open()
        if not isinstance(number, int) or not 0 <= number < 1 << 63:
            raise InvalidArgument(f"A checkpoint's number is a whole number of 0 or more, not {number!r}.")
        if self._open and number <= self._last_number:
            raise InvalidArgument(
                f"Rows were written after checkpoint {self._last_number}, so theirs needs a higher number than that."
            )
        # Numbered before anything can fail: under a later number, rows that are replayed would be stored again.
        for held in self._open.values():
            held.written.number = number
        self._sealed, self._open = [*self._sealed, *self._open.values()], {}
        self._last_number = max(self._last_number, number)
        self._finish_sealed()
        self.keys.checkpoint()

    def commit(self) -> list[CheckpointResult]:
        """The second half: commit every prepared checkpoint. A table that fails holds up no other."""
        self._require_open()
        self._finish_sealed()
        by_table: dict[TableName, dict[str, list[Committable]]] = {}
        # What was taken over from a sink of another name came before ours, whatever its numbers.
        for each in sorted(self._pending, key=lambda each: each.number if each.writer == self.name else -1):
            by_table.setdefault(each.table.name, {}).setdefault(each.branch, []).append(each)
        done: dict[Committable, CheckpointResult] = {}

        def commit_table(queues: Mapping[str, list[Committable]]) -> IcemetaError | None:
            try:
                for queue in queues.values():
                    for each, result in commit_pending(queue, self._summary, overwrite=self._overwrite):
                        done[each] = CheckpointResult(str(each.table.name), each.branch, each.number, result)
            except IcemetaError as error:
                return error
            return None

        try:
            errors = list(run_tasks(commit_table, by_table.values(), threads=self.keys.writers))
            results = [done[each] for each in self._pending if each in done]
        finally:
            self._pending = [each for each in self._pending if each not in done]
        for name, error in zip(by_table, errors, strict=True):
            if error:
                error.add_note(f"The sink still holds the checkpoint for {name}. Call commit() to try again.")
                raise error
        return results

    def state(self) -> bytes:
        """The checkpoints that are prepared and not committed, for `restore`. Their files are kept from now on."""
        self._require_open()
        self._finish_sealed()
        for each in self._pending:
            each.shared = True
        return dump_state(self._pending, overwrite=self._overwrite)

    def restore(self, state: bytes) -> None:
        """Take over another sink's `state()`. The next `commit` stores whatever part of it is not stored yet."""
        self._require_open()
        restored = load_state(state, self.updater.catalog, overwrite=self._overwrite)
        known = {(each.table.name, each.branch, each.writer, each.number) for each in self._uncommitted()}
        self._pending += [
            each for each in restored if (each.table.name, each.branch, each.writer, each.number) not in known
        ]
        self._last_number = max([self._last_number, *(each.number for each in restored if each.writer == self.name)])

    def last_checkpoint(self, table: Name, branch: str = MAIN_BRANCH) -> int | None:
        """The highest checkpoint that this table and branch has from a sink of this name."""
        catalog = self.updater.catalog
        return catalog.load_table(table).last_checkpoint(self.name, branch) if catalog.table_exists(table) else None

    def close(self) -> None:
        """Drop what is not committed, and remove those of its files that nobody else can know of."""
        self._closed = True
        for each in self._uncommitted():
            each.discard()
        self._open, self._sealed, self._pending, self.buffered_bytes = {}, [], [], 0

    def _uncommitted(self) -> list[Committable]:
        return [*self._pending, *(held.written for held in (*self._sealed, *self._open.values()))]

    def _finish_sealed(self) -> None:
        self._flush(self._sealed)
        self._pending, self._sealed = [*self._pending, *(held.written for held in self._sealed)], []

    def _require_open(self) -> None:
        if self._closed:
            raise InvalidArgument("This sink is closed.")

    def _held_for(self, table: Table, branch: str) -> _Open:
        held = self._open.get((table.name, branch))
        if held is None:
            held = self._open[table.name, branch] = _Open(Committable(table, branch, self.name))
        if held.written.table.metadata.table_uuid != table.metadata.table_uuid:
            raise NoSuchTable(f"{table.name} was dropped and made again while the sink held rows for it.")
        # The updater may have loaded the table afresh, and only that object is sure to know the newest schema.
        held.written.table = table
        return held

    def _spill(self, needed: int) -> None:
        """Write the largest tables' rows, until half of the memory is free, or more if that is needed."""
        excess, chosen = self.buffered_bytes + max(needed, self._max_buffered // 2) - self._max_buffered, []
        for held in sorted((*self._sealed, *self._open.values()), key=lambda held: -held.size):
            chosen.append(held)
            excess -= held.size
            if excess <= 0:
                break
        self._flush(chosen)

    def _flush(self, chosen: Sequence[_Open]) -> None:
        """All or nothing: after a failure the rows still wait."""
        files: dict[_Open, list[DataFile]] = {held: [] for held in chosen if held.pieces}
        owners: deque[_Open] = deque()
        failures: list[tuple[_Open, IcemetaError]] = []

        def tasks() -> Iterator[WriteTask]:
            limits: dict[str, Any] = {"max_open_files": self._max_open_files, "remote": self._executor is not None}
            for held in files:
                for task in plan_writes(held.written.table, held.written.branch, held.pieces, self.keys, **limits):
                    if failures:
                        return
                    owners.append(held)
                    yield task

        try:
            for outcome in run_tasks(write_files, tasks(), self._executor, threads=self.keys.writers):
                owner = owners.popleft()
                if isinstance(outcome, IcemetaError):
                    failures.append((owner, outcome))
                else:
                    files[owner] += outcome
            for held, error in failures:
                with about(held.written.table.name):
                    raise error
        except BaseException:
            for held, written in files.items():
                discard_files(held.written.table.storage, written)
            raise
        for held, written in files.items():
            held.written.add(written)
            self.buffered_bytes -= held.size
            held.pieces, held.size = [], 0
