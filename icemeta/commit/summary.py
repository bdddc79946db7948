"""Snapshot summaries (spec: Optional Snapshot Summary Fields)."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from icemeta.manifests import DataFile, FileContent
from icemeta.scan.deletes import partition_key
from icemeta.spec import Snapshot, TableMetadata
from icemeta.spec.properties import SUMMARY_PARTITION_LIMIT, SUMMARY_PARTITION_LIMIT_DEFAULT, int_property

# For each thing that is counted: its key when added, when removed, and that of its running total.
_KEYS = {
    "data-files": ("added-data-files", "deleted-data-files", "total-data-files"),
    "records": ("added-records", "deleted-records", "total-records"),
    "files-size": ("added-files-size", "removed-files-size", "total-files-size"),
    "delete-files": ("added-delete-files", "removed-delete-files", "total-delete-files"),
    "position-deletes": ("added-position-deletes", "removed-position-deletes", "total-position-deletes"),
    "equality-deletes": ("added-equality-deletes", "removed-equality-deletes", "total-equality-deletes"),
    "position-delete-files": ("added-position-delete-files", "removed-position-delete-files", None),
    "equality-delete-files": ("added-equality-delete-files", "removed-equality-delete-files", None),
    "dvs": ("added-dvs", "removed-dvs", None),
}

Partition = tuple[int, tuple[Any, ...]]
"""A spec id and a tuple of values under that spec."""


@dataclass(slots=True)
class Tally:
    """What a snapshot adds and removes, under the summary's keys, partition by partition."""

    partitions: dict[Hashable, tuple[Partition, Counter[str]]] = field(default_factory=dict)

    def count(self, partition: Partition, amounts: Mapping[str, int], *, removed: bool = False) -> None:
        counts = self._counts(partition)
        for thing, amount in amounts.items():
            counts[_KEYS[thing][1] if removed else _KEYS[thing][0]] += amount

    def count_files(self, files: Iterable[DataFile], *, removed: bool = False) -> None:
        # Files that were read together share one tuple for each partition, so most are summed a group at a time.
        groups: dict[tuple[int | None, int, FileContent], list[DataFile]] = defaultdict(list)
        for file in files:
            groups[file.spec_id, id(file.partition), file.content].append(file)
        for (spec_id, _, content), group in groups.items():
            assert spec_id is not None, "files get their spec before they are counted"
            for amounts in [_data_amounts(group)] if content == FileContent.DATA else map(_delete_amounts, group):
                self.count((spec_id, group[0].partition), amounts, removed=removed)

    def include(self, other: "Tally") -> None:
        for partition, counts in other.partitions.values():
            self._counts(partition).update(counts)

    def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for _, counts in self.partitions.values():
            totals.update(counts)
        return totals

    def _counts(self, partition: Partition) -> Counter[str]:
        key = partition_key(*partition)
        if key not in self.partitions:
            self.partitions[key] = (partition, Counter())
        return self.partitions[key][1]


def _data_amounts(files: list[DataFile]) -> dict[str, int]:
    rows, size = sum([file.record_count for file in files]), sum([file.file_size_in_bytes for file in files])
    return {"data-files": len(files), "records": rows, "files-size": size}


def _delete_amounts(file: DataFile) -> dict[str, int]:
    rows, size = file.record_count, file.file_size_in_bytes
    if file.content == FileContent.EQUALITY_DELETES:
        return {"delete-files": 1, "equality-delete-files": 1, "equality-deletes": rows, "files-size": size}
    if file.is_deletion_vector:
        return {"delete-files": 1, "dvs": 1, "position-deletes": rows, "files-size": file.content_size_in_bytes or 0}
    return {"delete-files": 1, "position-delete-files": 1, "position-deletes": rows, "files-size": size}


def summarize(tally: Tally, parent: Snapshot | None, metadata: TableMetadata) -> dict[str, str]:
    counts = tally.totals()
    summary = {key: str(amount) for key, amount in counts.items() if amount}
    summary["changed-partition-count"] = str(len(tally.partitions))
    if (
        0
        < len(tally.partitions)
        <= int_property(metadata.properties, SUMMARY_PARTITION_LIMIT, SUMMARY_PARTITION_LIMIT_DEFAULT)
    ):
        summary["partition-summaries-included"] = "true"
        # Old specs may name columns that were dropped.
        for (spec_id, values), amounts in tally.partitions.values():
            spec = metadata.spec_by_id(spec_id)
            schema = metadata.newest_schema_with([each.source_id for each in spec.fields])
            if schema and values:
                path = spec.partition_path(schema, values)
                summary[f"partitions.{path}"] = ",".join(f"{key}={n}" for key, n in amounts.items() if n)
    for added, removed, total in _KEYS.values():
        if total is None:
            continue
        before = parent.summary_count(total) if parent else 0
        # A total that the parent lacks cannot be known without reading the whole table.
        if before is not None and (after := before + counts[added] - counts[removed]) >= 0:
            summary[total] = str(after)
    return summary
