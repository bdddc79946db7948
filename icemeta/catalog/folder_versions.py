"""Finding the newest version in a table folder laid out as Java's Hadoop tables are.

Version N is `metadata/vN.metadata.json`, and `version-hint.text` holds a recent N. Counting upwards from the hint is
quick, but stops short where old versions were deleted out of order. So the versions are listed on the first look, on
every doubt, and while they are few. Every look lists the names that another catalog would have given its files, since
a handle that missed a takeover would fork the table, and take the new owner's files for orphans.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from icemeta.catalog.metadata_files import SUFFIXES
from icemeta.errors import CatalogError, FileMissing
from icemeta.storage import Storage, is_local, join

HINT_NAME = "version-hint.text"

_ENDINGS = "|".join(map(re.escape, SUFFIXES))
_NUMBERED = re.compile(rf"v(0|[1-9][0-9]{{0,17}})(?:{_ENDINGS})")
# Other catalogs count from 00000. Java's temporary file for a Hadoop table is a bare UUID, which can start alike.
_FOREIGN = re.compile(rf"(?![0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\.)[0-9]+-.*(?:{_ENDINGS})")
_NUMBER = re.compile(r"[0-9]{1,18}")
_FEW_NAMES = 128
_LISTING_ATTEMPTS = 5


@dataclass(frozen=True, slots=True)
class Head:
    """`version` is None for a file that the hint names by its stem: another catalog's, which we may only read."""

    version: int | None
    location: str
    listed: bool = field(default=False, compare=False)


class VersionFolder:
    def __init__(self, storage: Storage, table_folder: str) -> None:
        self._storage = storage
        self.table_folder = table_folder
        self.folder = join(table_folder, "metadata")
        self._hint_location = join(self.folder, HINT_NAME)
        self._last_seen = 0
        self._is_long = False
        self.may_have_gaps = False
        """Whether the table deletes its old versions, so that only a listing finds the newest."""

    def head(self, *, thorough: bool = False) -> Head | None:
        head = None
        if self._is_long and not (thorough or self.may_have_gaps) and (hinted := self.hinted_version()) is not None:
            if foreign := _foreign_files(self._storage.list_names(self.folder, ("0",)), has_versions=True):
                raise self._belongs_elsewhere(foreign)
            head = self._count_from(max(hinted, self._last_seen))
        head = head or self._list()
        self._last_seen = (head and head.version) or 0
        return head

    def location(self, version: int, suffix: str) -> str:
        return join(self.folder, f"v{version}{suffix}")

    def files_of(self, version: int) -> list[str]:
        """Normally one or none. Two mean that a writer which chose the other compression raced for the version."""
        candidates = [f"v{version}{suffix}" for suffix in SUFFIXES]
        if is_local(self.folder):
            present = [name for name in candidates if self._storage.exists(join(self.folder, name))]
        else:
            present = self._storage.list_names(self.folder, (f"v{version}.",))
        return [join(self.folder, name) for name in candidates if name in present]

    def hinted_version(self) -> int | None:
        hint = self._hint()
        return int(hint) if _NUMBER.fullmatch(hint) else None

    def write_hint(self, version: int) -> None:
        self._storage.write(self._hint_location, str(version).encode())

    def _hint(self) -> str:
        try:
            return self._storage.read(self._hint_location).decode("utf-8-sig", "replace").strip()
        except FileMissing:
            return ""

    def _count_from(self, version: int) -> Head | None:
        head = None
        while files := self.files_of(version):
            head, version = Head(version, files[0]), version + 1
        return head

    def _list(self) -> Head | None:
        for _ in range(_LISTING_ATTEMPTS):
            self._is_long = False
            names = set(self._storage.list_names(self.folder, ("v", "0")))
            if not any(map(_NUMBERED.fullmatch, names)):
                # Another catalog's numbers need not start with a zero.
                names = set(self._storage.list_names(self.folder))
            # A listing is no snapshot: it can miss both a new version and the old one deleted meanwhile. The hint is
            # written before anything is deleted, so reading it afterwards shows that.
            hint = self._hint()
            versions = [int(match[1]) for match in map(_NUMBERED.fullmatch, names) if match]
            if hint and not _NUMBER.fullmatch(hint) and (named := self._named_by(hint)):
                return named
            if foreign := _foreign_files(names, has_versions=bool(versions)):
                raise self._belongs_elsewhere(foreign)
            newest = max(versions, default=-1)
            if not _NUMBER.fullmatch(hint) or int(hint) <= newest:
                if not versions:
                    return None
                self._is_long = len(versions) > _FEW_NAMES
                suffix = next(suffix for suffix in SUFFIXES if f"v{newest}{suffix}" in names)
                return Head(newest, self.location(newest, suffix), listed=True)
            if head := self._count_from(int(hint)):
                return head
        raise FileMissing(
            f"{self._hint_location} says version {hint}, but that metadata file is gone. "
            "Restore it, or delete the hint to go back to the newest version that is left."
        )

    def _named_by(self, stem: str) -> Head | None:
        if "/" in stem or "\\" in stem or not stem.isprintable() or len(stem) > 200 or re.fullmatch(r"v[0-9]+", stem):
            return None
        candidates = (join(self.folder, stem + suffix) for suffix in SUFFIXES)
        return next((Head(None, location) for location in candidates if self._storage.exists(location)), None)

    def _belongs_elsewhere(self, foreign: list[str]) -> "ForeignFolder":
        return ForeignFolder(
            f"{self.table_folder} belongs to another catalog (it holds {max(foreign)}), and only that catalog knows "
            "which metadata file is current. Open the table by name with --catalog or load_catalog, or open one "
            "metadata JSON file to read it."
        )


class ForeignFolder(CatalogError):
    """The folder holds a table whose current version is recorded elsewhere."""


def _foreign_files(names: Iterable[str], *, has_versions: bool) -> list[str]:
    names = [name for name in names if name.endswith(SUFFIXES)]
    if has_versions:
        return [name for name in names if name[0] == "0" and _FOREIGN.fullmatch(name)]
    return [name for name in names if _FOREIGN.fullmatch(name) or name[0] == "v"]
