"""A table's metadata as Arrow tables."""

from collections.abc import Collection
from concurrent.futures import Executor
from typing import TYPE_CHECKING, TypedDict, Unpack

from icemeta.expressions import Expression, bind
from icemeta.manifests import EntryStatus, ManifestContent
from icemeta.manifests.entries import LIVE
from icemeta.scan.listing import snapshot_manifests
from icemeta.scan.travel import Moment, choose_snapshot
from icemeta.spec import TableMetadata
from icemeta.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa


class FileOptions(TypedDict, total=False):
    """As for a scan. `stats=False` leaves out the statistics, which are most of the work."""

    where: str | Expression | None
    ref: str | None
    as_of: Moment | None
    stats: bool
    executor: Executor | None


class Inspect:
    """Tables about files describe the current snapshot, or the one chosen by `snapshot_id`, `ref` or `as_of`."""

    def __init__(self, metadata: TableMetadata, storage: Storage) -> None:
        self._metadata, self._storage = metadata, storage

    def snapshots(self) -> "pa.Table":
        from icemeta.scan import tables

        return tables.snapshots(self._metadata)

    def history(self) -> "pa.Table":
        """When each snapshot became the current one."""
        from icemeta.scan import tables

        return tables.history(self._metadata)

    def metadata_log_entries(self) -> "pa.Table":
        """The table's earlier metadata files."""
        from icemeta.scan import tables

        return tables.metadata_log(self._metadata)

    def refs(self) -> "pa.Table":
        from icemeta.scan import tables

        return tables.refs(self._metadata)

    def manifests(
        self, snapshot_id: int | None = None, *, ref: str | None = None, as_of: Moment | None = None
    ) -> "pa.Table":
        from icemeta.scan import tables

        snapshot, _ = choose_snapshot(self._metadata, ref=ref, snapshot_id=snapshot_id, as_of=as_of)
        return tables.manifests(self._metadata, snapshot_manifests(self._storage, snapshot))

    def entries(self, snapshot_id: int | None = None, **options: Unpack[FileOptions]) -> "pa.Table":
        """Every entry of the snapshot's manifests, those marked as deleted too."""
        from icemeta.scan.file_tables import nest_entries

        return nest_entries(self._files(snapshot_id, list(ManifestContent), list(EntryStatus), **options))

    def files(self, snapshot_id: int | None = None, **options: Unpack[FileOptions]) -> "pa.Table":
        """The live data files and delete files."""
        return self._files(snapshot_id, list(ManifestContent), **options).drop_columns("status")

    def data_files(self, snapshot_id: int | None = None, **options: Unpack[FileOptions]) -> "pa.Table":
        return self._files(snapshot_id, [ManifestContent.DATA], **options).drop_columns("status")

    def delete_files(self, snapshot_id: int | None = None, **options: Unpack[FileOptions]) -> "pa.Table":
        return self._files(snapshot_id, [ManifestContent.DELETES], **options).drop_columns("status")

    def partitions(
        self,
        snapshot_id: int | None = None,
        *,
        ref: str | None = None,
        as_of: Moment | None = None,
        executor: Executor | None = None,
    ) -> "pa.Table":
        """Totals of the live files in each partition of each spec. Record counts ignore row-level deletes."""
        from icemeta.scan.file_tables import read_partitions

        snapshot, _ = choose_snapshot(self._metadata, ref=ref, snapshot_id=snapshot_id, as_of=as_of)
        manifests = snapshot_manifests(self._storage, snapshot)
        return read_partitions(self._metadata, self._storage, manifests, executor=executor)

    def _files(
        self,
        snapshot_id: int | None,
        contents: Collection[ManifestContent],
        statuses: Collection[EntryStatus] = LIVE,
        *,
        where: str | Expression | None = None,
        ref: str | None = None,
        as_of: Moment | None = None,
        stats: bool = True,
        executor: Executor | None = None,
    ) -> "pa.Table":
        from icemeta.scan.file_tables import FileColumns, read_files

        snapshot, schema = choose_snapshot(self._metadata, ref=ref, snapshot_id=snapshot_id, as_of=as_of)
        manifests = [one for one in snapshot_manifests(self._storage, snapshot) if one.content in contents]
        columns, bound = FileColumns(self._metadata, schema, stats=stats), bind(where, schema)
        return read_files(
            self._metadata, self._storage, manifests, columns, where=bound, statuses=statuses, executor=executor
        )
