"""Runs the rules over a table, reading each manifest once however many snapshots list it."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import cache

from icemeta.avro.container import read_container
from icemeta.check.advice import advise
from icemeta.check.files import check_field_ids, missing, unreadable
from icemeta.check.findings import CheckReport, Finding, Rule
from icemeta.check.manifests import Facts, ManifestTask, examine, stored_entries
from icemeta.check.metadata import check_metadata
from icemeta.check.snapshots import LiveSet, check_list, check_replace, claims_to_keep_files
from icemeta.errors import FileMissing, FormatError
from icemeta.manifests import DataFile, ManifestFile, ManifestLayout
from icemeta.runtime import SYSTEM, Progress, Runtime, run_tasks
from icemeta.scan.listing import open_list, snapshot_manifests
from icemeta.spec import Snapshot, TableMetadata
from icemeta.storage import Storage


def check_table(
    metadata: TableMetadata,
    storage: Storage,
    *,
    all_snapshots: bool = False,
    data_files: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
    runtime: Runtime = SYSTEM,
) -> CheckReport:
    """Check the metadata and the current snapshot, or all of them. `data_files` also looks for each live file."""
    run = _Run(metadata, storage)
    current = metadata.current_snapshot()
    snapshots = list(metadata.snapshots) if all_snapshots else [current] if current else []
    for done, snapshot in enumerate(snapshots, 1):
        run.rows_of(snapshot)
        if progress:
            progress("Reading manifest lists", done, len(snapshots))
    rewrites = list(run.rewrites(snapshots))
    compared = dict.fromkeys(row for _, removed, added in rewrites for row in (*removed, *added))
    wanted = dict.fromkeys(row for snapshot in snapshots for row in run.rows_of(snapshot) or ())
    tasks = list(run.tasks({**wanted, **compared}, compared, data_files))

    facts: dict[ManifestFile, Facts] = {}
    entries = 0
    for done, (task, examined) in enumerate(zip(tasks, run_tasks(examine, tasks, executor), strict=True), 1):
        run.findings += examined.findings
        facts.update(zip(task.rows, examined.facts, strict=False))
        entries += examined.entries
        if progress:
            progress("Reading manifests", done, len(tasks))

    live = LiveSet(facts, run.live_files)
    for snapshot in snapshots:
        if (rows := run.rows_of(snapshot)) is not None:
            run.findings += live.move_to(snapshot, rows)
    for rewrite in rewrites:
        run.findings += check_replace(*rewrite, facts, run.live_files)
    run.findings += run.missing_statistics({snapshot.snapshot_id for snapshot in snapshots})
    distinct = {(finding.rule, finding.message): finding for finding in run.findings}
    advice = advise(metadata, (current and run.rows_of(current)) or (), runtime.now_ms())
    return CheckReport(tuple(distinct.values()), tuple(advice), len(snapshots), len(tasks), entries)


class _Run:
    def __init__(self, table: TableMetadata, storage: Storage) -> None:
        self._table, self._storage = table, storage
        self._lists: dict[int, list[ManifestFile] | None] = {}
        self._seen: dict[ManifestFile, ManifestFile] = {}
        self._layout = cache(lambda spec_id: ManifestLayout.for_table(table, spec_id))
        self.findings: list[Finding] = list(check_metadata(table))

    def rows_of(self, snapshot: Snapshot) -> list[ManifestFile] | None:
        """The snapshot's list, checked when it is first read; None if it cannot be read."""
        if snapshot.snapshot_id not in self._lists:
            self._lists[snapshot.snapshot_id] = self._read_list(snapshot)
        return self._lists[snapshot.snapshot_id]

    def rewrites(
        self, snapshots: Iterable[Snapshot]
    ) -> Iterator[tuple[Snapshot, list[ManifestFile], list[ManifestFile]]]:
        """Each snapshot that claims to have only rewritten manifests, with those that it removed and added."""
        for snapshot in filter(claims_to_keep_files, snapshots):
            parent = self._table.snapshot_by_id(snapshot.parent_snapshot_id)
            before, after = self.rows_of(parent) if parent else None, self.rows_of(snapshot)
            if before is not None and after is not None:
                kept = set(before) & set(after)
                yield snapshot, [row for row in before if row not in kept], [row for row in after if row not in kept]

    def tasks(
        self, rows: Iterable[ManifestFile], compared: dict[ManifestFile, None], data_files: bool
    ) -> Iterator[ManifestTask]:
        spec_ids = {spec.spec_id for spec in self._table.partition_specs}
        by_file: dict[tuple[str, int], list[ManifestFile]] = {}
        for row in rows:
            by_file.setdefault((row.manifest_path, row.partition_spec_id), []).append(row)
        for (path, spec_id), listings in by_file.items():
            if spec_id in spec_ids:
                with_digests = any(row in compared for row in listings)
                yield ManifestTask(self._storage, self._layout(spec_id), listings, with_digests, data_files)
            else:
                self.findings.append(Rule.MANIFEST_SPEC.broken(f"{path} has the unknown spec {spec_id}", path=path))

    def live_files(self, row: ManifestFile) -> Iterator[DataFile]:
        _, _, entries = stored_entries(self._storage, row, self._layout(row.partition_spec_id))
        return (entry.data_file for entry in entries if entry.is_live)

    def missing_statistics(self, snapshot_ids: set[int]) -> Iterator[Finding]:
        paths = [file.statistics_path for file in self._table.statistics if file.snapshot_id in snapshot_ids]
        paths += [file.statistics_path for file in self._table.partition_statistics if file.snapshot_id in snapshot_ids]
        return (missing(path) for path in paths if not self._storage.exists(path))

    def _read_list(self, snapshot: Snapshot) -> list[ManifestFile] | None:
        path = snapshot.manifest_list
        try:
            listed: Sequence[ManifestFile]
            if path:
                data = self._storage.read(path)
                listed = list(open_list(data, snapshot))
                self.findings += check_field_ids(read_container(data, path))
            else:
                listed = snapshot_manifests(self._storage, snapshot)
        except (FileMissing, FormatError) as error:
            self.findings.append(unreadable(path or f"A manifest of snapshot {snapshot.snapshot_id}", error))
            return None
        new = [row for row in listed if row not in self._seen]
        # Snapshots share most rows, so they share the objects too.
        rows = [self._seen.setdefault(row, row) for row in listed]
        self.findings += check_list(self._table, snapshot, rows, new)
        return rows
