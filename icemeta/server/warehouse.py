"""Keeps the server inside its warehouse.

There are two fences. Locations that a client names are checked before they are stored, which gives a clear refusal.
And every file that the server touches is checked again, wherever its location came from.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

from icemeta.errors import InvalidArgument, NotAuthorized
from icemeta.spec import SetLocation, SetProperties, Update, parse_metadata
from icemeta.spec.properties import WRITE_PATHS
from icemeta.storage import FileInfo, Storage, absolute_location, is_local, is_within, real_location

_MAX_LOCATION_BYTES = 4096


class Warehouse:
    """A folder, and a `Storage` that reaches only what is inside it. Give it to the catalog as its storage.

    `database` is a SQLite file of the server's own, which is out of bounds with its journals even if it lies inside.
    """

    def __init__(self, location: str, storage: Storage, *, database: str | None = None) -> None:
        self.location = absolute_location(location).removesuffix("/") or "/"
        self._real = real_location(self.location)
        self._storage = storage
        self._database = database and real_location(database).casefold()

    def holds(self, location: str) -> bool:
        if "\0" in location or len(location.encode()) > _MAX_LOCATION_BYTES or absolute_location(location) != location:
            return False
        # Programs disagree on where ".." leads after a link, and on whether a backslash separates.
        if ".." in location.replace("\\", "/").split("/"):
            return False
        # fsspec would take what follows "::" for a second URL.
        if not is_local(location) and "::" in location:
            return False
        real = real_location(location)
        if self._database and real.casefold().startswith(self._database):
            return False
        return real != self._real and is_within(real, self._real)

    def check(self, location: str, what: str = "The location") -> str:
        if not self.holds(location):
            raise NotAuthorized(
                f"{what} {location[:_MAX_LOCATION_BYTES]!r} is not a place for tables in this catalog's warehouse: "
                f"it must be a full path below {self.location}"
            )
        return location

    def check_namespace(self, properties: Mapping[str, str]) -> None:
        if "location" in properties:
            self._check_folder(properties["location"], "The namespace's location")

    def check_table(self, location: str | None, properties: Mapping[str, str]) -> None:
        if location is not None:
            self._check_folder(location, "The table's location")
        for key in WRITE_PATHS:
            if key in properties:
                self._check_folder(properties[key], key)

    def check_updates(self, updates: Iterable[Update]) -> None:
        for update in updates:
            if isinstance(update, SetLocation):
                self.check_table(update.location, {})
            elif isinstance(update, SetProperties):
                self.check_table(None, update.updates)

    def check_metadata_file(self, location: str) -> None:
        """Clients can write files in the warehouse, so one that lies inside may still point outside."""
        metadata = parse_metadata(self.read(location), location)
        self.check_table(metadata.location, metadata.properties)

    def _check_folder(self, location: str, what: str) -> None:
        self.check(location, what)
        if is_local(location) and any(len(name.encode()) > 255 for name in location.split("/")):
            raise InvalidArgument(f"{what} {location!r} has a folder name of more than 255 bytes")

    def read(self, location: str) -> bytes:
        return self._storage.read(self.check(location))

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        return self._storage.read_range(self.check(location), offset, length)

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        return self._storage.read_many(map(self.check, locations))

    def write(self, location: str, data: bytes) -> None:
        self._storage.write(self.check(location), data)

    def create(self, location: str, data: bytes) -> None:
        self._storage.create(self.check(location), data)

    def open_input(self, location: str) -> BinaryIO:
        return self._storage.open_input(self.check(location))

    def open_output(self, location: str) -> BinaryIO:
        return self._storage.open_output(self.check(location))

    def size(self, location: str) -> int:
        return self._storage.size(self.check(location))

    def exists(self, location: str) -> bool:
        return self._storage.exists(self.check(location))

    def stamp(self, location: str) -> str | None:
        return self._storage.stamp(self.check(location))

    def delete(self, location: str) -> None:
        self._storage.delete(self.check(location))

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        return self._storage.list_files(self.check(folder))

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        return self._storage.list_names(self.check(folder), prefixes)
