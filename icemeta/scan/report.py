"""How many manifests and files each step of planning skipped."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any


@dataclass(slots=True)
class Counts:
    """For data or for deletes. A v1 list may lack counts, and its skipped manifests then add no files."""

    manifests_without_live_files: int = 0
    manifests_skipped_by_summary: int = 0
    manifests_read: int = 0
    files_in_skipped_manifests: int = 0
    files_skipped_by_partition: int = 0
    files_skipped_by_statistics: int = 0
    files_planned: int = 0

    @property
    def manifests(self) -> int:
        return self.manifests_without_live_files + self.manifests_skipped_by_summary + self.manifests_read

    @property
    def files(self) -> int:
        skipped = self.files_in_skipped_manifests + self.files_skipped_by_partition + self.files_skipped_by_statistics
        return skipped + self.files_planned

    def add(self, other: "Counts") -> None:
        for name in (count.name for count in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def to_json(self) -> dict[str, int]:
        return {"manifests": self.manifests, "files": self.files, **asdict(self)}


_LINES = {
    "manifests": "Manifests",
    "manifests_without_live_files": "  without live files",
    "manifests_skipped_by_summary": "  skipped by partition summary",
    "manifests_read": "  read",
    "files": "Files",
    "files_in_skipped_manifests": "  in skipped manifests",
    "files_skipped_by_partition": "  skipped by partition",
    "files_skipped_by_statistics": "  skipped by column statistics",
    "files_planned": "  planned",
}


@dataclass(slots=True)
class ScanReport:
    """Filled in while a scan is planned. `str()` gives a table to read."""

    snapshot_id: int | None = None
    filter: str = "TRUE"
    data: Counts = field(default_factory=Counts)
    deletes: Counts = field(default_factory=Counts)

    def to_json(self) -> dict[str, Any]:
        counts = {"data": self.data.to_json(), "deletes": self.deletes.to_json()}
        return {"snapshot_id": self.snapshot_id, "filter": self.filter, **counts}

    def __str__(self) -> str:
        shown = self.filter if len(self.filter) <= 200 else self.filter[:200] + " ..."
        lines = [f"Snapshot: {'none' if self.snapshot_id is None else self.snapshot_id}", f"Filter: {shown}"]
        lines.append(f"{'':32}{'data':>12}{'deletes':>12}")
        for name, title in _LINES.items():
            lines.append(f"{title:32}{getattr(self.data, name):>12,}{getattr(self.deletes, name):>12,}")
        return "\n".join(lines)
