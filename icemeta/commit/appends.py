"""Appends, which conflict with nothing."""

import re
from collections.abc import Iterable, Sequence

from icemeta.commit.additions import Additions, NewFiles
from icemeta.commit.files import Edit, EditFiles
from icemeta.commit.operation import Attempt, Change
from icemeta.commit.options import MAIN
from icemeta.commit.removal import name_some
from icemeta.commit.scopes import Named
from icemeta.commit.snapshots import Target
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.manifests import DataFile, FileContent
from icemeta.spec import NameMapping, SetProperties, Snapshot, TableMetadata
from icemeta.spec.properties import NAME_MAPPING
from icemeta.storage import is_local, normalize_location, real_location
from icemeta.storage.locations import S3_SCHEMES


def require_data_files(files: Iterable[DataFile]) -> None:
    for file in files:
        if file.content != FileContent.DATA:
            raise InvalidArgument(f"{file.file_path} is a delete file: commit it with row_delta(deletes=...)")


class Append(EditFiles):
    def __init__(self, target: Target, add: Additions | None = None, *, merge: bool | None = None) -> None:
        super().__init__(target, merge=merge)
        self._add = [add] if add else []

    def is_blind(self, metadata: TableMetadata) -> bool:
        # Without an assertion on the parent's own ref, a stale parent would go unnoticed.
        asserts_parent = not self.target.stage and (self.target.branch == MAIN or self.target.branch in metadata.refs)
        known = {spec.spec_id for spec in metadata.partition_specs}
        return asserts_parent and all(additions.spec_ids() <= known for additions in self._add)

    def warm_up(self, attempt: Attempt) -> None:
        for additions in self._add:
            additions.written(attempt, self.snapshot_id(attempt))

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        return Edit(operation="append", add=self._add)


class AddFiles(EditFiles):
    """Registers Parquet files where they lie, unless the branch has them under some spelling of their path."""

    def __init__(
        self, target: Target, paths: Sequence[str], *, skip_existing: bool = False, merge: bool | None = None
    ) -> None:
        super().__init__(target, merge=merge)
        self._paths = list({real_location(path): path for path in reversed(paths)}.values())[::-1]
        self._skip_existing = skip_existing
        self._spelled = {spelling: path for path in self._paths for spelling in _spellings(path)}
        self._known = Named(self._spelled)
        self._files: dict[str, DataFile] = {}
        self._additions: dict[tuple[str, ...], NewFiles] = {}
        self._mapping: NameMapping | None = None

    def warm_up(self, attempt: Attempt) -> None:
        self.edit(attempt, self.target.head(attempt.metadata))

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        from icemeta.data.footers import data_files_from_parquet

        metadata = attempt.metadata
        hits = self._known.live(attempt, attempt.manifests(parent))
        present = {self._spelled[entry.data_file.file_path] for found in hits for entry in found.entries}
        if present and not self._skip_existing:
            raise ValidationFailed(f"{name_some(sorted(present))} is already in the table, and was not added again")
        wanted = tuple(path for path in self._paths if path not in present)
        if unread := [path for path in wanted if path not in self._files]:
            files = data_files_from_parquet(
                metadata, attempt.storage, unread, executor=attempt.executor, progress=attempt.progress
            )
            self._files.update(zip(unread, files, strict=True))
            self._mapping = self._mapping or NameMapping.from_schema(metadata.schema())
        if wanted not in self._additions:
            self._additions[wanted] = NewFiles(metadata, [self._files[path] for path in wanted])
        return Edit(
            operation="append", add=[self._additions[wanted]], also=self._map_names(metadata), skip_if_empty=True
        )

    def _map_names(self, metadata: TableMetadata) -> Change:
        """Files without field ids are read through the names that their columns were matched by."""
        if self._mapping is None or NAME_MAPPING in metadata.properties:
            return Change()
        return Change((SetProperties({NAME_MAPPING: self._mapping.to_text()}),))


def _spellings(path: str) -> set[str]:
    plain = {normalize_location(path), real_location(path)}
    if is_local(path):
        return {path, *(prefix + each for each in plain for prefix in ("", "file:", "file://"))}
    return {path, *(re.sub("^s3://", f"{scheme}://", each) for each in plain for scheme in S3_SCHEMES)}
