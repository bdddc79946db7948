"""Committing written files, once for each writer, table, branch and checkpoint.

The engine's `checkpoint=` keeps the watermark and reads it again in every attempt. This module decides what a commit
holds, and which files may be removed.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from icemeta.api import Table, Transaction
from icemeta.commit import CommitResult, SnapshotOptions, UpdateMetadata, last_checkpoint
from icemeta.commit.snapshots import Target
from icemeta.data.writer import discard_files
from icemeta.errors import ValidationFailed
from icemeta.manifests import DataFile, FileContent, ManifestContent
from icemeta.scan.deletes import partition_key
from icemeta.scan.listing import snapshot_manifests
from icemeta.spec import AddPartitionSpec, PartitionSpec, TableMetadata, Update

_PLANS = 5


@dataclass(slots=True, eq=False)
class Committable:
    """A checkpoint's files for one table and branch.

    The deletes of each step apply to the steps before it. Once `shared`, somebody else may know of the files, be it a
    catalog or a saved state, and they are never removed.
    """

    table: Table
    branch: str
    writer: str
    number: int = -1
    steps: list[list[DataFile]] = field(default_factory=list)
    shared: bool = False

    @property
    def files(self) -> list[DataFile]:
        return [file for step in self.steps for file in step]

    def add(self, files: list[DataFile]) -> None:
        if self.steps and not _deletes(files):
            self.steps[-1] += files
        else:
            self.steps.append(files)

    def is_stored(self, metadata: TableMetadata) -> bool:
        last = last_checkpoint(metadata, self.writer, self.branch)
        return last is not None and last >= self.number

    def discard(self) -> None:
        if not self.shared:
            discard_files(self.table.storage, self.files)


@dataclass(frozen=True, slots=True)
class CheckpointResult:
    """What became of one checkpoint in one table and branch. `commit.committed` is False if it was stored already."""

    table: str
    branch: str
    number: int
    commit: CommitResult


class _Outdated(ValidationFailed):
    """The commit was planned for a table that has since changed in a way that matters."""


def commit_pending(
    pending: Sequence[Committable], summary: Mapping[str, str], *, overwrite: bool
) -> Iterator[tuple[Committable, CommitResult]]:
    """Commit a table and branch's checkpoints in the order given, and yield each once it is stored."""
    groups = [[each] for each in pending]
    if overwrite:
        # Partitions can be replaced only under one spec at a time.
        groups = [list(run) for _, run in groupby(pending, lambda each: (each.writer, each.files[0].spec_id))]
    for group in groups:
        yield from _commit(group, summary, overwrite)


def _commit(
    due: list[Committable], summary: Mapping[str, str], overwrite: bool
) -> Iterator[tuple[Committable, CommitResult]]:
    last = due[-1]
    options: SnapshotOptions = {
        "branch": last.branch,
        "checkpoint": (last.writer, last.number),
        "summary": {**summary, "icemeta.sink.writer": last.writer, "icemeta.sink.checkpoint": str(last.number)},
    }
    for plan in range(1, _PLANS + 1):
        if due[0].is_stored(last.table.metadata) or _deletes(last.files):
            # Rows are skipped, and deletes are scoped, only by what the table is now.
            last.table.refresh()
        while due and due[0].is_stored(last.table.metadata):
            due[0].discard()
            yield due.pop(0), CommitResult(table=str(last.table.name), committed=False)
        if not due:
            return
        private = [each for each in due if not each.shared]
        for each in due:
            each.shared = True
        try:
            result = _replace_partitions(due, options) if overwrite else _add_steps(last, options)
        except _Outdated:
            if plan == _PLANS:
                raise
            continue
        if not result.attempts:
            # The commit found its checkpoint stored, and sent nothing.
            discard_files(last.table.storage, [file for each in private for file in each.files])
        elif overwrite:
            kept = {file.file_path for file in _newest_of_each_partition(due)}
            unused = [file for each in private for file in each.files if file.file_path not in kept]
            discard_files(last.table.storage, unused)
        yield from ((each, result) for each in due)
        return


def _replace_partitions(due: Sequence[Committable], options: SnapshotOptions) -> CommitResult:
    def check(metadata: TableMetadata) -> None:
        if due[0].is_stored(metadata):
            raise _Outdated(f"{due[0].table.name}: another sink named {due[0].writer!r} keeps committing")

    options = {**options, "check": check}
    return due[-1].table.replace_partitions(_newest_of_each_partition(due), isolation="none", **options)


def _newest_of_each_partition(due: Sequence[Committable]) -> list[DataFile]:
    """What committing each in turn would leave, so that the rows do not depend on whether a commit once failed."""
    newest: dict[Hashable, list[DataFile]] = {}
    for each in due:
        own: dict[Hashable, list[DataFile]] = {}
        for file in each.files:
            own.setdefault(partition_key(file.spec_id or 0, file.partition), []).append(file)
        newest |= own
    return [file for files in newest.values() for file in files]


def _add_steps(pending: Committable, options: SnapshotOptions) -> CommitResult:
    table, steps = pending.table, pending.steps
    if _deletes(pending.files):
        stored = _specs_with_rows(table, table.metadata, pending.branch)
        steps = list(_scoped(table, steps, stored))

        def check(metadata: TableMetadata) -> None:
            if not _specs_with_rows(table, metadata, pending.branch) <= stored:
                raise _Outdated(f"{table.name}: others keep adding rows under new partition specs")

        options = {**options, "check": check}
    if len(steps) == 1:
        return _add_step(table, steps[0], options)
    # A snapshot for each step gives its deletes a higher sequence number, and one commit shows them all or none.
    with table.transaction(**options) as transaction:
        for step in steps:
            _add_step(transaction, step, {})
    assert transaction.result is not None
    return transaction.result


def _add_step(editor: Table | Transaction, files: list[DataFile], options: SnapshotOptions) -> CommitResult:
    if deletes := _deletes(files):
        data = [file for file in files if file.content == FileContent.DATA]
        return editor.row_delta(data, deletes, isolation="none", **options)
    return editor.append_files(files, **options)


def _deletes(files: Sequence[DataFile]) -> list[DataFile]:
    return [file for file in files if file.content != FileContent.DATA]


def _specs_with_rows(table: Table, metadata: TableMetadata, branch: str) -> set[int | None]:
    if len(metadata.partition_specs) == 1:
        return {metadata.default_spec_id}
    return {
        manifest.partition_spec_id
        for manifest in snapshot_manifests(table.storage, Target(branch).head(metadata))
        if manifest.content == ManifestContent.DATA and manifest.live_files_count != 0
    }


def _scoped(table: Table, steps: Sequence[list[DataFile]], stored: set[int | None]) -> Iterator[list[DataFile]]:
    """The steps, with their deletes made table-wide where earlier rows lie under another spec.

    An equality delete reaches only its own partition of its own spec, unless that spec is unpartitioned (spec: Scan
    Planning). A key decides its partition, so the same file is just as right for the whole table.
    """
    specs = set(stored)
    for step in steps:
        yield [
            _table_wide(table, file) if file.content != FileContent.DATA and specs - {file.spec_id} else file
            for file in step
        ]
        specs.update(file.spec_id for file in step if file.content == FileContent.DATA)


def _table_wide(table: Table, delete: DataFile) -> DataFile:
    if _unpartitioned(table.metadata) is None:
        table.commit(UpdateMetadata(_add_unpartitioned))
    spec = _unpartitioned(table.metadata)
    if spec is None:
        raise _Outdated(f"{table.name}: others keep removing the unpartitioned spec")
    return replace(delete, spec_id=spec.spec_id, partition=())


def _unpartitioned(metadata: TableMetadata) -> PartitionSpec | None:
    # Not every reader takes a spec of void fields for unpartitioned.
    return next((spec for spec in metadata.partition_specs if not spec.fields), None)


def _add_unpartitioned(metadata: TableMetadata) -> list[Update]:
    if _unpartitioned(metadata):
        return []
    return [AddPartitionSpec(PartitionSpec(spec_id=max(spec.spec_id for spec in metadata.partition_specs) + 1))]
