"""One storage for every scheme. A remote store's library is imported when a location first needs it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import BinaryIO

from icemeta.spec.properties import bool_property
from icemeta.storage.local import LocalStorage
from icemeta.storage.locations import S3_SCHEMES, scheme_of
from icemeta.storage.protocol import CredentialProvider, FileInfo, Storage
from icemeta.storage.settings import storage_properties


def open_storage(
    properties: Mapping[str, str] | None = None, *, credentials: CredentialProvider | None = None
) -> Storage:
    """A storage that picks the store by each location's scheme. Opening is cheap: connections are shared."""
    return _RoutingStorage(storage_properties(properties or {}), credentials)


class _RoutingStorage:
    def __init__(self, properties: dict[str, str], credentials: CredentialProvider | None) -> None:
        self._properties = properties
        self._credentials = credentials
        self._local = LocalStorage(fsync=bool_property(properties, "local.fsync", True))

    def _store(self, location: str) -> Storage:
        scheme = scheme_of(location)
        if scheme == "file":
            return self._local
        if scheme in S3_SCHEMES:
            from icemeta.storage.s3 import S3Storage

            return S3Storage(self._properties, self._credentials)
        from icemeta.storage.generic import FsspecStorage

        return FsspecStorage(self._properties, self._credentials)

    def read(self, location: str) -> bytes:
        return self._store(location).read(location)

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        return self._store(location).read_range(location, offset, length)

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        for scheme, group in groupby(locations, scheme_of):
            yield from self._store(f"{scheme}://").read_many(group)

    def write(self, location: str, data: bytes) -> None:
        self._store(location).write(location, data)

    def create(self, location: str, data: bytes) -> None:
        self._store(location).create(location, data)

    def open_input(self, location: str) -> BinaryIO:
        return self._store(location).open_input(location)

    def open_output(self, location: str) -> BinaryIO:
        return self._store(location).open_output(location)

    def size(self, location: str) -> int:
        return self._store(location).size(location)

    def exists(self, location: str) -> bool:
        return self._store(location).exists(location)

    def stamp(self, location: str) -> str | None:
        return self._store(location).stamp(location)

    def delete(self, location: str) -> None:
        self._store(location).delete(location)

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        return self._store(folder).list_files(folder)

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        return self._store(folder).list_names(folder, prefixes)
