"""The tables that cases run on: generated once, kept, and put back as they were after every run."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

HINT = Path("metadata", "version-hint.text")


@dataclass(frozen=True)
class Shape:
    """A table of made-up files, partitioned by day, with full statistics and a manifest for each commit."""

    commits: int
    files: int
    columns: int = 20
    partitions: int = 0
    """Files fall at random into this many days. With 0 they arrive in order of time, four commits to a day."""
    writer: str = "java"
    version: int = 2
    codec: str = "gzip"
    target_size: int = 8 << 20
    merging: bool = False
    """Whether the commits are merge appends with the default settings, as a long history needs."""

    @property
    def name(self) -> str:
        return "-".join(map(str, astuple(self)))

    @property
    def properties(self) -> dict[str, str]:
        return {
            "format-version": str(self.version),
            "write.manifest.compression-codec": self.codec,
            "write.avro.compression-codec": self.codec,  # PyIceberg's name for it
            **({} if self.merging else merge_everything(self.target_size)),
        }


def merge_everything(target_size: int) -> dict[str, str]:
    """The properties under which a merge append covers every manifest, as a rewrite does."""
    return {
        "commit.manifest-merge.enabled": "true",
        "commit.manifest.min-count-to-merge": "2",
        "commit.manifest.target-size-bytes": str(target_size),
    }


def metadata_file(folder: Path | str) -> str:
    version = Path(folder, HINT).read_text().strip()
    return str(next(Path(folder, "metadata").glob(f"v{version}.*metadata.json")))


def _files(folder: Path) -> set[Path]:
    return {Path(parent, name).relative_to(folder) for parent, _, names in os.walk(folder) for name in names}


class StoredTable:
    """A table folder, and beside it hard links to its files as they were first written.

    Paths in a table are absolute, so runs work in the one folder. They add and delete files, and never change one
    other than the version hint.
    """

    def __init__(self, home: Path, build: Callable[[Path], object]) -> None:
        self.folder = home / "table"
        self._original = home / "original"
        self._notes = home / "notes.json"
        if not self._notes.exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            build(self.folder)
            shutil.copytree(self.folder, self._original, copy_function=os.link)
            self._notes.write_text(json.dumps({"hint": (self.folder / HINT).read_text()}))
            os.sync()  # or the first run's own syncs would wait for all of this
        self.files = _files(self._original)
        self.restore()

    def restore(self) -> None:
        present = _files(self.folder)
        for path in present - self.files:
            (self.folder / path).unlink()
        for path in self.files - present:
            os.link(self._original / path, self.folder / path)
        (self.folder / HINT).write_text(json.loads(self._notes.read_text())["hint"])

    def read_into_cache(self) -> None:
        """Otherwise the engine that runs first would wait for the disk, and the others would not."""
        for path in self.files:
            (self.folder / path).read_bytes()

    def new_manifest_bytes(self) -> int:
        """The size of the manifests and manifest lists that a run added."""
        added = _files(self.folder) - self.files
        return sum((self.folder / path).stat().st_size for path in added if path.suffix == ".avro")

    def deleted_files(self) -> list[str]:
        return sorted(map(str, self.files - _files(self.folder)))

    def remember(self, key: str, compute: Callable[[], object]) -> object:
        """A fact about the table as first written, computed once."""
        notes = json.loads(self._notes.read_text())
        if key not in notes:
            notes[key] = compute()
            self._notes.write_text(json.dumps(notes))
        return notes[key]
