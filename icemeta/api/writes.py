"""Changes to a table's files."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, Unpack

from icemeta.api import arguments
from icemeta.api.arguments import FileRef, Filter, Location
from icemeta.api.editor import Editor
from icemeta.commit import CommitResult, RewriteResult, SnapshotOptions
from icemeta.commit.additions import Additions, NewManifests, NewRows, distinct_files
from icemeta.commit.appends import AddFiles, Append
from icemeta.commit.conflicts import Isolation, check_isolation
from icemeta.commit.options import MAIN
from icemeta.commit.overwrites import Delete, Overwrite, ReplacePartitions, RewriteFiles
from icemeta.commit.removal import Removal
from icemeta.commit.rewrite import ReplaceManifests, RewriteManifests, RewritePolicy
from icemeta.commit.scopes import Scope
from icemeta.commit.snapshots import Target
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.manifests import DataFile, ManifestFile
from icemeta.storage import absolute_location


class FileChanges(Editor):
    """`merge=False` is a fast append: it leaves the table's manifests as they are, however many there are.

    Conflict checks look at what others committed after `read_snapshot`, by default the one that the caller last saw.
    """

    def append(self, data: Any, *, merge: bool | None = None, **options: Unpack[SnapshotOptions]) -> CommitResult:
        """Write Arrow data (a table, a batch or a stream) as Parquet files, and add them."""
        return self._run(Append(self._target(options), NewRows(self.metadata, data), merge=merge), options)

    def append_files(
        self, files: Iterable[DataFile] | Any, *, merge: bool | None = None, **options: Unpack[SnapshotOptions]
    ) -> CommitResult:
        """Add data files, given as `DataFile` values or as an Arrow table with a row of facts for each."""
        additions: Additions
        if arguments.is_arrow(files):
            from icemeta.commit.facts import NewFacts

            additions = NewFacts(self.metadata, files)
        else:
            additions = arguments.new_data_files(self.metadata, files)
        return self._run(Append(self._target(options), additions, merge=merge), options)

    def append_manifests(
        self, manifests: Iterable[ManifestFile], *, merge: bool | None = None, **options: Unpack[SnapshotOptions]
    ) -> CommitResult:
        """Add the data files of manifests that `Table.write_manifests` wrote."""
        additions = NewManifests(arguments.several(manifests))
        return self._run(Append(self._target(options), additions, merge=merge), options)

    def add_files(
        self,
        paths: "Iterable[Location] | Location",
        *,
        skip_existing: bool = False,
        merge: bool | None = None,
        **options: Unpack[SnapshotOptions],
    ) -> CommitResult:
        """Register Parquet files where they lie. One that the branch has already is refused, or else skipped."""
        locations = [absolute_location(os.fspath(path)) for path in arguments.several(paths)]
        return self._run(AddFiles(self._target(options), locations, skip_existing=skip_existing, merge=merge), options)

    def delete(self, where: Filter, *, case_sensitive: bool = True, **options: Unpack[SnapshotOptions]) -> CommitResult:
        """Drop the files whose rows all match. A file that may match only in part fails the commit."""
        if where is None:
            raise InvalidArgument("delete() needs a filter. To delete every row, pass 'true'.")
        rows = Scope(where=arguments.bound_filter(self.metadata, where, case_sensitive))
        return self._run(Delete(self._target(options), Removal(rows)), options)

    def delete_files(
        self, files: "Iterable[FileRef] | FileRef", *, missing_ok: bool = False, **options: Unpack[SnapshotOptions]
    ) -> CommitResult:
        """Drop data files from the branch. They stay in storage until their snapshots are expired."""
        removal = Removal(named=[arguments.named_data_files(files, stats=False)], missing_ok=missing_ok)
        return self._run(Delete(self._target(options), removal), options)

    def overwrite(
        self,
        add: Any,
        where: "Filter | None" = None,
        *,
        remove: "Iterable[FileRef] | None" = None,
        conflict_filter: "Filter | None" = None,
        isolation: Isolation = "serializable",
        read_snapshot: int | None = None,
        added_must_match: bool = False,
        case_sensitive: bool = True,
        **options: Unpack[SnapshotOptions],
    ) -> CommitResult:
        """Replace the rows that match `where`, or the files in `remove`, or with neither the whole table.

        `add` is Arrow data or `DataFile` values. `conflict_filter` says which rows the change was computed from.
        """
        from icemeta.expressions import AlwaysTrue

        check_isolation(isolation)
        seen, target = self.metadata, self._target(options)
        operation = Overwrite(
            target,
            arguments.new_data(seen, add),
            where=arguments.bound_filter(
                seen, AlwaysTrue() if where is None and remove is None else where, case_sensitive
            ),
            remove=arguments.named_data_files(() if remove is None else remove),
            conflict_filter=arguments.bound_filter(seen, conflict_filter, case_sensitive),
            isolation=isolation,
            read_id=self._read_id(target, read_snapshot),
            added_must_match=added_must_match,
        )
        return self._run(operation, options)

    def replace_partitions(
        self,
        add: Any,
        *,
        isolation: Isolation = "serializable",
        read_snapshot: int | None = None,
        **options: Unpack[SnapshotOptions],
    ) -> CommitResult:
        """Replace each partition that `add` (Arrow data or `DataFile` values) has rows in."""
        check_isolation(isolation)
        target, additions = self._target(options), arguments.new_data(self.metadata, add)
        read_id = self._read_id(target, read_snapshot)
        return self._run(ReplacePartitions(target, additions, isolation=isolation, read_id=read_id), options)

    def row_delta(
        self,
        add: Any = (),
        deletes: Iterable[DataFile] | Any = (),
        *,
        remove: "Iterable[FileRef]" = (),
        referenced: Iterable[str] | None = None,
        conflict_filter: "Filter | None" = None,
        isolation: Isolation = "serializable",
        read_snapshot: int | None = None,
        case_sensitive: bool = True,
        **options: Unpack[SnapshotOptions],
    ) -> CommitResult:
        """Add delete files, and data with the rows that take the place of the deleted ones.

        `deletes` is `DataFile` values, or what `write_position_deletes` returns. A deletion vector is merged with its
        data file's earlier one, unless that is in `remove`. `referenced` names the data files of position deletes that
        span several. Upserts by equality deletes, which read nothing, can pass `isolation="none"`.
        """
        from icemeta.commit.deltas import RowDelta

        check_isolation(isolation)
        seen, target = self.metadata, self._target(options)
        operation = RowDelta(
            target,
            seen,
            arguments.new_data(seen, add),
            arguments.several(getattr(deletes, "added", deletes)),
            remove=arguments.named_files([*arguments.several(remove), *getattr(deletes, "replaced", ())]),
            referenced=None if referenced is None else arguments.several(referenced),
            conflict_filter=arguments.bound_filter(seen, conflict_filter, case_sensitive),
            isolation=isolation,
            read_id=self._read_id(target, read_snapshot),
        )
        return self._run(operation, options)

    def rewrite_files(
        self,
        remove: "Iterable[FileRef]",
        add: Iterable[DataFile],
        *,
        keep_sequence_number: bool = True,
        read_snapshot: int | None = None,
        **options: Unpack[SnapshotOptions],
    ) -> CommitResult:
        """Commit a compaction: `add` holds the live rows of `remove` as they were at `read_snapshot`.

        The new files keep that snapshot's sequence number, so equality deletes that came since still apply to them.
        """
        seen, target = self.metadata, self._target(options)
        read_id = self._read_id(target, read_snapshot)
        number = self._sequence_number_read(target, read_id) if keep_sequence_number else None
        files = distinct_files(seen, arguments.several(add))
        operation = RewriteFiles(
            target, seen, arguments.named_files(remove), files, read_id=read_id, sequence_number=number
        )
        return self._run(operation, options)

    def rewrite_manifests(
        self,
        target_size: int | None = None,
        *,
        cluster: bool = False,
        spec_id: int | None = None,
        delete_manifests: bool = False,
        select: Callable[[ManifestFile], bool] | None = None,
        group: Callable[[ManifestFile], Hashable] | None = None,
        remove: Sequence[ManifestFile] | None = None,
        add: Sequence[ManifestFile] | None = None,
        dry_run: bool = False,
        **options: Unpack[SnapshotOptions],
    ) -> RewriteResult:
        """Pack small manifests to `target_size` bytes, or with `cluster` regroup their entries by partition.

        Only manifests that `select` accepts take part, and only those with equal keys under `group` are joined.
        `remove` and `add` swap in ready-made manifests instead. With nothing to improve, nothing is committed.
        """
        target = self._target(options)
        policy = RewritePolicy(
            target_size=target_size,
            cluster=cluster,
            spec_id=spec_id,
            delete_manifests=delete_manifests,
            select=select,
            group=group,
        )
        ready_made = remove is not None or add is not None
        if ready_made and policy != RewritePolicy():
            raise InvalidArgument("Ready-made manifests (remove=, add=) cannot be combined with a policy")
        operation = (
            ReplaceManifests(target, remove or (), add or ()) if ready_made else RewriteManifests(target, policy)
        )
        if dry_run:
            attempt = self._preview(fresh=True)
            attempt = replace(attempt, executor=options.get("executor"), progress=options.get("progress"))
            old, created = operation.preview(attempt)
            return RewriteResult(
                table=self._name(),
                committed=False,
                dry_run=True,
                manifests_replaced=len(old),
                manifests_created=created,
                manifests_kept=len(operation.listed(attempt)) - len(old),
                entries_processed=0 if ready_made else sum(manifest.live_files_count or 0 for manifest in old),
            )
        result = self._run(operation, options)
        return RewriteResult(
            **{each.name: getattr(result, each.name) for each in fields(result)},
            manifests_replaced=int(result.summary.get("manifests-replaced", 0)),
            manifests_created=int(result.summary.get("manifests-created", 0)),
            manifests_kept=int(result.summary.get("manifests-kept", operation.last_listed)),
            entries_processed=int(result.summary.get("entries-processed", 0)),
        )

    def rewrites_needed(self, target_size: int | None = None, *, branch: str = MAIN, **policy: Any) -> bool:
        """Whether `rewrite_manifests` with the same arguments would commit anything."""
        return self.rewrite_manifests(target_size, branch=branch, dry_run=True, **policy).manifests_replaced > 0

    def _sequence_number_read(self, target: Target, read_id: int | None) -> int | None:
        seen = self._seen()
        if read_id is None:
            return None
        snapshot = seen.snapshot_by_id(read_id) or self.metadata.snapshot_by_id(read_id)
        if snapshot is None:
            raise ValidationFailed(f"The table has no snapshot {read_id}, which the rewrite is said to have read")
        return snapshot.sequence_number
