"""Any other store that fsspec knows, by its URL."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from shutil import copyfileobj
from typing import IO, Any, BinaryIO, cast

import fsspec

from icemeta.errors import FileExists, FileMissing, IcemetaError, StorageError, Unsupported
from icemeta.runtime import run_tasks
from icemeta.storage.locations import join, refuse_password, scheme_of, split
from icemeta.storage.protocol import CredentialProvider, FileInfo
from icemeta.storage.streams import RangeReader, UploadOnClose

_READ_THREADS = 8

# PyIceberg's properties, as the options of gcsfs and adlfs. Any other option is the property `fsspec.SCHEME.OPTION`.
_GCS = {"gcs.project-id": "project", "gcs.oauth2.token": "token", "gcs.service.host": "endpoint_url"}
_ADLS = {
    f"adls.{name}": name.replace("-", "_")
    for name in (
        "connection-string",
        "account-name",
        "account-key",
        "sas-token",
        "tenant-id",
        "client-id",
        "client-secret",
    )
}
_OPTIONS = {"gs": _GCS, "gcs": _GCS, "abfs": _ADLS, "abfss": _ADLS, "az": _ADLS}
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")
# Later than any cut-off, so that a file of unknown age is never taken for an old orphan.
_UNKNOWN_TIME_MS = 1 << 62

# fsspec's memory store replaces a file in place, so a reader could see half of it.
_memory_lock = threading.RLock()


@dataclass(frozen=True, slots=True)
class FsspecStorage:
    properties: Mapping[str, str] = field(repr=False)
    credentials: CredentialProvider | None = field(default=None, repr=False)

    def read(self, location: str) -> bytes:
        with self._filesystem("read", location) as filesystem:
            return bytes(filesystem.cat_file(location))

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        with self._filesystem("read", location) as filesystem:
            return bytes(filesystem.cat_file(location, start=offset, end=offset + length)) if length > 0 else b""

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        return run_tasks(self.read, locations, threads=_READ_THREADS)

    def write(self, location: str, data: bytes) -> None:
        with self._filesystem("write", location) as filesystem:
            _make_parent(filesystem, location)
            filesystem.pipe_file(location, data)

    def create(self, location: str, data: bytes) -> None:
        """fsspec's own create-if-absent mostly checks and then writes. Only in memory can a lock make that atomic."""
        refuse_password(location)
        if scheme_of(location) != "memory":
            raise Unsupported(
                f"Cannot create {location} atomically: icemeta can promise that only on local disks and S3. "
                "Keep tables there in a SQL or REST catalog."
            )
        with _memory_lock:
            if self.exists(location):
                raise FileExists(f"{location} exists already")
            self.write(location, data)

    def open_input(self, location: str) -> BinaryIO:
        return cast(BinaryIO, RangeReader(partial(self.read_range, location), self.size(location)))

    def open_output(self, location: str) -> BinaryIO:
        return cast(BinaryIO, UploadOnClose(partial(self._upload, location)))

    def size(self, location: str) -> int:
        with self._filesystem("read", location) as filesystem:
            return int(filesystem.size(location))

    def exists(self, location: str) -> bool:
        return self.stamp(location) is not None

    def stamp(self, location: str) -> str | None:
        with suppress(FileMissing), self._filesystem("read", location) as filesystem:
            info = filesystem.info(location)
            if info["type"] == "file":
                if scheme_of(location) == "memory":  # its info has only the time of the first write
                    info["mtime"] = filesystem.modified(location)
                return "-".join(str(info.get(key)) for key in ("size", "etag", *_TIME_KEYS))
        return None

    def delete(self, location: str) -> None:
        with suppress(FileMissing), self._filesystem("delete", location) as filesystem:
            if location.endswith("/"):
                filesystem.rmdir(location)
            else:
                filesystem.rm_file(location)

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        with suppress(FileMissing), self._filesystem("list", folder) as filesystem:
            root = join(filesystem._strip_protocol(folder), "")
            found = filesystem.find(folder, detail=True)
            return (
                FileInfo(join(folder, path[len(root) :]), info["size"], _modified_ms(info))
                for path, info in found.items()
                if path.startswith(root)
            )
        return iter(())

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        with suppress(FileMissing), self._filesystem("list", folder) as filesystem:
            root = join(filesystem._strip_protocol(folder), "")
            paths = filesystem.ls(folder, detail=False)
            names = [path[len(root) :].rstrip("/") for path in paths if path.startswith(root)]
            return [name for name in names if name and name.startswith(prefixes)]
        return []

    def _upload(self, location: str, file: IO[bytes], size: int) -> None:
        with self._filesystem("write", location) as filesystem:
            _make_parent(filesystem, location)
            with filesystem.open(location, "wb") as output:
                copyfileobj(file, output)

    @contextmanager
    def _filesystem(self, action: str, location: str) -> Iterator[Any]:
        refuse_password(location)
        scheme = scheme_of(location)
        if "::" in location:
            raise Unsupported(f"Cannot {action} {location}: fsspec takes '::' to chain one store onto another")
        properties = {**self.properties, **(self.credentials(location) if self.credentials else {})}
        prefix = f"fsspec.{scheme}."
        options = {option: properties[key] for key, option in _OPTIONS.get(scheme, {}).items() if key in properties}
        options |= {key.removeprefix(prefix): value for key, value in properties.items() if key.startswith(prefix)}
        try:
            kind = fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            raise Unsupported(f"Cannot {action} {location}: {error}") from None
        # To a store, the text "false" would be true.
        typed = {key: {"true": True, "false": False}.get(value.lower(), value) for key, value in options.items()}
        try:
            with _memory_lock if scheme == "memory" else nullcontext():
                yield kind(**{**kind._get_kwargs_from_urls(location), **typed, "use_listings_cache": False})
        except IcemetaError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and action != "write":
                raise FileMissing(f"{location} does not exist") from None
            reason = str(error) or type(error).__name__
            for value in filter(None, options.values()):
                reason = reason.replace(value, "***")
            raise StorageError(f"Cannot {action} {location}: {reason}") from None


def _make_parent(filesystem: Any, location: str) -> None:
    # The asynchronous ones are object stores, where this would try to create the bucket.
    if not filesystem.async_impl:
        filesystem.makedirs(split(location)[0], exist_ok=True)


def _modified_ms(info: Mapping[str, Any]) -> int:
    for value in map(info.get, _TIME_KEYS):
        if isinstance(value, datetime):
            return int(value.timestamp() * 1000)
        if isinstance(value, int | float):
            return int(value * 1000)
    return _UNKNOWN_TIME_MS
