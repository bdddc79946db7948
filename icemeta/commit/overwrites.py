"""Operations that remove data files: delete, overwrite, replace partitions and rewrite files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from icemeta.commit.additions import NewFiles
from icemeta.commit.conflicts import Check, Isolation, NoAddedData, NoDeletesFor, range_checks
from icemeta.commit.files import Edit, EditFiles
from icemeta.commit.operation import Attempt
from icemeta.commit.removal import Removal, removed_entries
from icemeta.commit.scopes import Named, Scope
from icemeta.commit.snapshots import Target
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.manifests import DataFile, FileContent
from icemeta.scan.deletes import partition_key
from icemeta.spec import Snapshot, TableMetadata

if TYPE_CHECKING:
    from icemeta.expressions import Bound


class Delete(EditFiles):
    """A filter is run again on each new head, which orders the delete after whatever arrived meanwhile."""

    def __init__(self, target: Target, removal: Removal) -> None:
        super().__init__(target)
        self._removal = removal

    def warm_up(self, attempt: Attempt) -> None:
        self._removal.find(attempt, attempt.manifests(self.target.head(attempt.metadata)))

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        return Edit(operation="delete", remove=self._removal, skip_if_empty=True)


class Overwrite(EditFiles):
    """Replaces the rows that match `where`, the named files, or both."""

    def __init__(
        self,
        target: Target,
        add: NewFiles,
        *,
        where: "Bound | None",
        remove: Named,
        conflict_filter: "Bound | None",
        isolation: Isolation,
        read_id: int | None,
        added_must_match: bool = False,
    ) -> None:
        super().__init__(target, read_id=read_id)
        self._add = add
        self._must_match = where if added_must_match else None
        named = [remove] if remove.data_paths else []
        self._removal = Removal(Scope(where=where) if where is not None else None, named)
        self._checks: list[Check] = []
        if where is not None and isolation != "none":
            self._checks += range_checks(Scope(where=where if conflict_filter is None else conflict_filter), "snapshot")
        if named and isolation != "none":
            self._checks.append(NoDeletesFor(remove))
        if isolation == "serializable":
            # With named files and no conflict filter, the change may have been computed from any row.
            read = where if conflict_filter is None and not named else conflict_filter
            self._checks.append(NoAddedData(Scope(where=read)))

    def warm_up(self, attempt: Attempt) -> None:
        self._add.written(attempt, self.snapshot_id(attempt))

    def checks(self, attempt: Attempt) -> Sequence[Check]:
        return self._checks

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        from icemeta.scan.search import judge_files

        files = self._add.files(attempt)
        if self._must_match is not None:
            for file, whole in zip(files, judge_files(attempt.metadata, files, self._must_match)[1], strict=True):
                if not whole:
                    raise ValidationFailed(f"{file.file_path} may hold rows that do not match {self._must_match}")
        removes = self._removal.rows is not None or bool(self._removal.named)
        operation = "append" if not removes else "overwrite" if files else "delete"
        return Edit(operation=operation, add=[self._add], remove=self._removal)


class ReplacePartitions(EditFiles):
    """Replaces every partition that the new files lie in: the whole table, if it is not partitioned."""

    def __init__(self, target: Target, add: NewFiles, *, isolation: Isolation, read_id: int | None) -> None:
        super().__init__(target, read_id=read_id)
        self._add = add
        self._isolation = isolation
        self._removal: Removal | None = None

    def warm_up(self, attempt: Attempt) -> None:
        self._add.written(attempt, self.snapshot_id(attempt))

    def checks(self, attempt: Attempt) -> Sequence[Check]:
        return range_checks(self._replaced(attempt).rows or Scope(), self._isolation)

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        summary = {"replace-partitions": "true"}
        return Edit(operation="overwrite", add=[self._add], remove=self._replaced(attempt), summary=summary)

    def _replaced(self, attempt: Attempt) -> Removal:
        self._removal = self._removal or partitions_of(attempt.metadata, self._add.files(attempt))
        return self._removal


def partitions_of(metadata: TableMetadata, files: Sequence[DataFile]) -> Removal:
    from icemeta.commit.partitions import InPartitions

    spec_ids = {file.spec_id for file in files if file.spec_id is not None}
    if len(spec_ids) != 1:
        raise InvalidArgument(f"Replacing partitions needs files of one partition spec, and got {len(spec_ids)} specs")
    (spec_id,) = spec_ids
    if metadata.spec_by_id(spec_id).is_unpartitioned:
        return Removal(Scope(), deletes=Scope())
    values = list({partition_key(spec_id, file.partition): file.partition for file in files}.values())
    # A delete file of another spec may also serve data that stays, so only this spec's go with their partitions.
    return Removal(InPartitions(metadata, spec_id, values), deletes=Scope(partitions=[(spec_id, v) for v in values]))


class RewriteFiles(EditFiles):
    """A compaction's commit: other files for the same rows."""

    def __init__(
        self,
        target: Target,
        seen: TableMetadata,
        remove: Named,
        add: Sequence[DataFile],
        *,
        read_id: int | None,
        sequence_number: int | None,
    ) -> None:
        super().__init__(target, read_id=read_id)
        by_content = {content: [file for file in add if file.content == content] for content in FileContent}
        self._data, self._positions, self._equality = (by_content[content] for content in FileContent)
        if not remove.data_paths and not remove.deletes:
            raise InvalidArgument("A rewrite must remove at least one file")
        if (self._data and not remove.data_paths) or ((self._positions or self._equality) and not remove.deletes):
            raise InvalidArgument("A rewrite can add only the kinds of file that it removes: data or deletes")
        if both := [file.file_path for file in self._data if file.file_path in remove.data_paths]:
            raise InvalidArgument(f"{both[0]} is both removed and added by the rewrite")
        self._seen = seen
        self._named = remove
        self._pinned = sequence_number
        self._add = [NewFiles(seen, self._data, sequence_number), NewFiles(seen, self._positions)]
        self._add_equality: dict[int | None, NewFiles] = {}

    def warm_up(self, attempt: Attempt) -> None:
        self._named.live(attempt, attempt.manifests(self.target.head(attempt.metadata)))

    def checks(self, attempt: Attempt) -> Sequence[Check]:
        from icemeta.commit.deltas import vector_checks

        spec_ids = self._add[0].spec_ids()
        deletes = [NoDeletesFor(self._named, self._pinned, spec_ids)] if self._named.data_paths else []
        return [*deletes, *vector_checks(self._positions)]

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        from icemeta.commit.deltas import require_one_vector_each

        removal = Removal(named=[self._named])
        removed = removed_entries(removal.find(attempt, attempt.manifests(parent)))
        before = sum(each.data_file.record_count for each in removed if each.data_file.content == FileContent.DATA)
        if (after := sum(file.record_count for file in self._data)) > before:
            raise ValidationFailed(f"A rewrite cannot add rows, but this one removes {before} and adds {after}")
        require_one_vector_each(attempt, parent, self._positions, self._named, self._data)
        add = self._add
        if self._equality:
            # At any other number, an equality delete would reach rows that it did not reach before, or miss some.
            numbers = {e.sequence_number for e in removed if e.data_file.content == FileContent.EQUALITY_DELETES}
            if len(numbers) != 1:
                raise ValidationFailed("Equality deletes can replace only others that share one sequence number")
            (number,) = numbers
            add = [*add, self._add_equality.setdefault(number, NewFiles(self._seen, self._equality, number))]
        return Edit(operation="replace", add=add, remove=removal)
