"""What icemeta needs of a store."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO, Protocol

CredentialProvider = Callable[[str], Mapping[str, str]]
"""Gives the properties that override a storage's own for one location, such as `s3.access-key-id`.

It is called before every request and from many threads, so it caches and renews for itself. It must pickle.
"""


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
        """Store the whole file atomically and durably if absent: `FileExists` for all but one of racing callers.

        `Unsupported` where the store cannot promise that. After another `StorageError` the file may be there.
        """

    def open_input(self, location: str) -> BinaryIO:
        """A seekable file, as Parquet readers need."""

    def open_output(self, location: str) -> BinaryIO:
        """A file that is durable once closed."""

    def size(self, location: str) -> int: ...

    def exists(self, location: str) -> bool: ...

    def stamp(self, location: str) -> str | None:
        """Text that changes when the file is replaced, or None if it is absent."""

    def delete(self, location: str) -> None:
        """Remove the file. An absent one is no error."""

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        """Every file below the folder at any depth, spelled with the folder as given."""

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        """The names of files and folders directly in the folder that have one of the prefixes, in any order."""
