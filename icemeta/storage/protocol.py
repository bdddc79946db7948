"""What icemeta needs of a store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol


@dataclass(frozen=True, slots=True)
class FileInfo:
    location: str
    size: int
    modified_ms: int


class Storage(Protocol):
    """Files by location. A storage pickles and may be shared between threads.

    Failures are `StorageError`s that name the location: `FileMissing` where the file is absent.
    """

    def read(self, location: str) -> bytes: ...

    def read_range(self, location: str, offset: int, length: int) -> bytes: ...

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        """Each file's bytes in order, fetched a bounded way ahead where requests are slow."""

    def write(self, location: str, data: bytes) -> None:
        """Store the file durably, replacing any that is there."""

    def create(self, location: str, data: bytes) -> None:
        """Store the whole file atomically and durably if absent: `FileExists` for all but one of racing callers."""

    def open_input(self, location: str) -> BinaryIO:
        """A seekable file, as Parquet readers need."""

    def open_output(self, location: str) -> BinaryIO:
        """A file that is durable once closed."""

    def size(self, location: str) -> int: ...

    def exists(self, location: str) -> bool: ...

    def delete(self, location: str) -> None:
        """Remove the file. An absent one is no error."""

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        """Every file below the folder at any depth, spelled with the folder as given."""
