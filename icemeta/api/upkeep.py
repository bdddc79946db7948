"""The maintenance methods of a table. Their code loads when one is called."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Unpack

from icemeta.commit import CommitOptions, TableHandle
from icemeta.runtime import Progress

if TYPE_CHECKING:
    from icemeta.maintenance import CopyResult, ExpireResult, OrphanResult


class Upkeep:
    handle: TableHandle

    def expire_snapshots(
        self,
        older_than: timedelta | datetime | None = None,
        *,
        retain_last: int | None = None,
        snapshot_ids: Iterable[int] = (),
        delete_files: bool = True,
        delete_external: bool = False,
        dry_run: bool = False,
        **options: Unpack[CommitOptions],
    ) -> "ExpireResult":
        """Remove the snapshots and refs that are past their retention, and delete the files that only they reached.

        A ref's own settings beat the arguments, which beat the table's `history.expire.*` properties. `snapshot_ids`
        go whatever their age. Files outside the table's own locations stay, unless `delete_external` is set.
        """
        from icemeta.maintenance import expire_snapshots

        return expire_snapshots(
            self.handle,
            older_than=older_than,
            retain_last=retain_last,
            snapshot_ids=snapshot_ids,
            delete_files=delete_files,
            delete_external=delete_external,
            dry_run=dry_run,
            **options,
        )

    def remove_orphans(
        self,
        older_than: timedelta | datetime | None = None,
        *,
        equal_schemes: Mapping[str, str] | None = None,
        equal_authorities: Mapping[str, str] | None = None,
        delete_unknown_versions: bool = False,
        dry_run: bool = False,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> "OrphanResult":
        """Delete the files under the table's location that nothing refers to and that are older than three days.

        A file that is not committed yet looks like an orphan, so `older_than` must be above the age of any write.
        `delete_unknown_versions` declares that no other catalog has the table.
        """
        from icemeta.maintenance import remove_orphans

        return remove_orphans(
            self.handle,
            older_than=older_than,
            equal_schemes=equal_schemes,
            equal_authorities=equal_authorities,
            delete_unknown_versions=delete_unknown_versions,
            dry_run=dry_run,
            executor=executor,
            progress=progress,
        )

    def copy(
        self,
        folder: str | os.PathLike[str],
        *,
        dry_run: bool = False,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> "CopyResult":
        """Make an independent table in an empty folder from this one's metadata. Open it with `open_table`."""
        from icemeta.maintenance import copy_table

        return copy_table(self.handle, folder, dry_run=dry_run, executor=executor, progress=progress)
