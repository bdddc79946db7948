"""Files in a dictionary, for tests and simulations."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, cast
from zlib import crc32

from icemeta.errors import FileExists, FileMissing
from icemeta.runtime import SYSTEM, Runtime
from icemeta.storage.locations import join, normalize_location
from icemeta.storage.protocol import FileInfo
from icemeta.storage.streams import UploadOnClose


@dataclass(frozen=True, slots=True)
class _File:
    data: bytes
    modified_ms: int


class MemoryStorage:
    """Takes any location. A pickled one is a copy, so what another process writes does not come back."""

    def __init__(self, runtime: Runtime = SYSTEM) -> None:
        self._now_ms = runtime.now_ms
        self._files: dict[str, _File] = {}

    def read(self, location: str) -> bytes:
        return self._get(location).data

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        return self._get(location).data[offset : offset + length]

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        return map(self.read, locations)

    def write(self, location: str, data: bytes) -> None:
        self._files[normalize_location(location)] = _File(bytes(data), self._now_ms())

    def create(self, location: str, data: bytes) -> None:
        file = _File(bytes(data), self._now_ms())
        if self._files.setdefault(normalize_location(location), file) is not file:
            raise FileExists(f"{location} exists already")

    def open_input(self, location: str) -> BinaryIO:
        return io.BytesIO(self.read(location))

    def open_output(self, location: str) -> BinaryIO:
        return cast(BinaryIO, UploadOnClose(lambda file, _: self.write(location, file.read())))

    def size(self, location: str) -> int:
        return len(self._get(location).data)

    def exists(self, location: str) -> bool:
        return normalize_location(location) in self._files

    def stamp(self, location: str) -> str | None:
        file = self._files.get(normalize_location(location))
        return None if file is None else f"{len(file.data)}-{crc32(file.data)}"

    def delete(self, location: str) -> None:
        self._files.pop(normalize_location(location), None)

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        for name, file in self._below(folder):
            yield FileInfo(join(folder, name), len(file.data), file.modified_ms)

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        return sorted({name.partition("/")[0] for name, _ in self._below(folder) if name.startswith(prefixes)})

    def _below(self, folder: str) -> list[tuple[str, _File]]:
        prefix = join(normalize_location(folder), "")
        return [(key[len(prefix) :], file) for key, file in self._files.copy().items() if key.startswith(prefix)]

    def _get(self, location: str) -> _File:
        try:
            return self._files[normalize_location(location)]
        except KeyError:
            raise FileMissing(f"{location} does not exist") from None
