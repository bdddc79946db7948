"""Files that may be garbage, from which every file that turns out to be in use is struck.

One file has many spellings: `file:/t/x` and `/t/x`, `s3a` and `s3`, `a//b` and `a/b`, `%20` and a space, a path through
a link. Striking too much only leaves a file behind, so a candidate is struck if any reading of a path could mean it.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar
from urllib.parse import unquote

from icemeta.storage import is_local, local_path, real_location, scheme_of

T = TypeVar("T")

Origin = tuple[str, str]
"""A scheme and an authority."""

_ASKED_BEFORE_LISTING = 16


@dataclass(eq=False, slots=True)
class _Folder(Generic[T]):
    prefix: str
    files: dict[str, T] = field(default_factory=dict)


class _Links:
    """The symbolic links in a local folder. Asked about many files, it lists the folder and stops asking the disk."""

    def __init__(self, prefix: str) -> None:
        self._folder = local_path(prefix) or "."
        self._asked = 0
        self._names: set[str] | None = None

    def target_of(self, name: str) -> str | None:
        if self._names is not None and name not in self._names:
            return None
        self._asked += 1
        if self._asked == _ASKED_BEFORE_LISTING:
            self._names = self._list()
        path = os.path.join(self._folder, name)
        if os.path.islink(path) and os.path.exists(path):  # a loop of links does not exist
            return os.path.join(real_location(self._folder), os.readlink(path))
        return None

    def _list(self) -> set[str] | None:
        try:
            with os.scandir(self._folder) as entries:
                return {entry.name for entry in entries if entry.is_symlink()}
        except FileNotFoundError:
            return set()
        except (OSError, ValueError):  # a folder that cannot be listed may still hold links
            return None


class Candidates(Generic[T]):
    """Each has a value of the caller's. All are added before the first is struck.

    A file in use that has a candidate's path in another store strikes it too. If `same_store` denies that the two
    stores are one, the pair is noted in `doubts`.
    """

    def __init__(self, same_store: Callable[[Origin, Origin], bool] = lambda used, candidate: True) -> None:
        self.doubts: dict[str, str] = {}
        self._same_store = same_store
        self._folders: dict[str, _Folder[T]] = {}
        self._by_key: dict[Hashable, list[_Folder[T]]] = defaultdict(list)
        self._names: set[str] = set()
        self._has_local = False
        self._links_in = lru_cache(maxsize=1 << 16)(lambda prefix: _Links(prefix) if is_local(prefix) else None)
        self._matches = lru_cache(maxsize=1 << 16)(self._find)

    def add(self, location: str, value: T) -> None:
        prefix, name = _split(location)
        if (folder := self._folders.get(prefix)) is None:
            folder = self._folders[prefix] = _Folder(prefix)
            self._has_local |= is_local(prefix)
            for key in {*_keys(prefix), _ending(prefix)}:
                self._by_key[key].append(folder)
        folder.files[name] = value
        self._names.add(name)

    def __contains__(self, location: str) -> bool:
        prefix, name = _split(location)
        return prefix in self._folders and name in self._folders[prefix].files

    def items(self) -> Iterator[tuple[str, T]]:
        for folder in self._folders.values():
            for name, value in folder.files.items():
                yield folder.prefix + name, value

    def strike(self, used: Iterable[str]) -> None:
        if not self._folders:
            return
        names, links_in = self._names, self._links_in
        for location in used:
            parent, slash, name = location.rpartition("/")
            if name in names:
                self._strike(location, name)
            if "%" in name and unquote(name) in names:
                self._strike(location, unquote(name))
            if self._has_local and (links := links_in(parent + slash)) and (target := links.target_of(name)):
                self.strike([target])

    def forget_links(self) -> None:
        """Files that were committed since the last look may be links that were made since."""
        self._links_in.cache_clear()

    def _strike(self, used: str, name: str) -> None:
        for folder, certain in self._matches(_split(used)[0]):
            if certain:
                self.doubts.pop(folder.prefix + name, None)
            if name in folder.files:
                del folder.files[name]
                if not certain:
                    self.doubts[folder.prefix + name] = used

    def _find(self, prefix: str) -> list[tuple[_Folder[T], bool]]:
        found = {folder for key in _keys(prefix) for folder in self._by_key.get(key, ())}
        local = is_local(prefix)
        if local and not os.path.isabs(local_path(prefix)):
            # Its writer had a working directory that we do not know.
            tail = _fold(local_path(prefix)).rstrip("/")
            near = self._by_key.get(_ending(prefix), ()) if tail else self._folders.values()
            found.update(folder for folder in near if _fold(_path(folder.prefix)).endswith(tail))
        # A path without a scheme is in whichever store its reader takes for the default.
        bare = local and local_path(prefix) == prefix
        return [(one, bare or self._same_store(_origin(prefix), _origin(one.prefix))) for one in found]


def _split(location: str) -> tuple[str, str]:
    cut = location.rfind("/") + 1
    return location[:cut], location[cut:]


def _origin(prefix: str) -> Origin:
    rest = prefix.partition(":")[2]
    has_authority = not is_local(prefix) and rest.startswith("//")
    return scheme_of(prefix), rest[2:].partition("/")[0].lower() if has_authority else ""


def _path(prefix: str) -> str:
    if is_local(prefix):
        return os.path.abspath(local_path(prefix))
    rest = prefix.partition(":")[2]
    return rest[2:].partition("/")[2] if rest.startswith("//") else rest


def _fold(path: str) -> str:
    return posixpath.normpath("/" + unquote(path).lstrip("/"))


def _ending(prefix: str) -> Hashable:
    return "ends in", posixpath.basename(_fold(_path(prefix)))


def _keys(prefix: str) -> Iterator[Hashable]:
    """Two folders may be one if they share a key."""
    yield _fold(_path(prefix))
    if is_local(prefix):
        # The disk knows of links, mounts and names that differ only in case.
        with suppress(OSError, ValueError):
            stat = os.stat(local_path(prefix) or ".")
            yield stat.st_dev, stat.st_ino
        if prefix.lower().startswith("file://"):  # what follows may be a host's name
            yield _fold(prefix[len("file://") :].partition("/")[2])
