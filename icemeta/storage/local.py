"""Files on a local or mounted disk."""

import errno
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from stat import S_ISREG
from typing import BinaryIO

from icemeta.errors import FileExists, FileMissing, StorageError, Unsupported
from icemeta.storage.locations import join, local_path
from icemeta.storage.protocol import FileInfo

_ABSENT = (FileNotFoundError, NotADirectoryError)
_READ_WITHOUT_WAITING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


@dataclass(frozen=True, slots=True)
class LocalStorage:
    """With `fsync` off, writes are still atomic and survive a killed process, but not a power cut."""

    fsync: bool = True

    def read(self, location: str) -> bytes:
        # A table can have thousands of tiny manifests, and a file object would double the system calls for each.
        with _failures("read", location):
            descriptor = os.open(local_path(location), _READ_WITHOUT_WAITING)
            try:
                stat = os.fstat(descriptor)
                if not S_ISREG(stat.st_mode):
                    raise StorageError(f"Cannot read {location}: it is not a file")
                data = os.read(descriptor, stat.st_size + 1)
                return data if len(data) == stat.st_size else data + io.FileIO(descriptor, closefd=False).readall()
            finally:
                os.close(descriptor)

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        with _failures("read", location), io.BufferedReader(_open_regular(location)) as file:
            file.seek(offset)
            # A damaged file can ask for any length, and `read` allocates it first.
            return file.read(max(0, min(length, os.fstat(file.fileno()).st_size - offset)))

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        return map(self.read, locations)

    def write(self, location: str, data: bytes) -> None:
        path = local_path(location)
        with _failures("write", location), self._staged(path, data) as staged:
            _remove_checksum(path)
            os.replace(staged, path)

    def create(self, location: str, data: bytes) -> None:
        path = local_path(location)
        with _failures("create", location), self._staged(path, data) as staged:
            try:
                # A rename would overwrite, and an exclusive open would show readers half a file.
                os.link(staged, path)
            except FileExistsError:
                # NFS can repeat a request that succeeded, and then answers that the name is taken.
                if os.stat(staged).st_nlink == 1:
                    raise FileExists(f"{location} exists already") from None
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                raise Unsupported(
                    f"Cannot create {location} atomically: its file system has no hard links. "
                    "Keep tables there in a SQL or REST catalog."
                ) from error

    def open_input(self, location: str) -> BinaryIO:
        with _failures("read", location):
            return io.BufferedReader(_open_regular(location))

    def open_output(self, location: str) -> BinaryIO:
        path = local_path(location)
        with _failures("write", location):
            self._make_folder(_folder_of(path))
            _remove_checksum(path)
            return io.BufferedWriter(_SyncedFile(path) if self.fsync else io.FileIO(path, "w"))

    def size(self, location: str) -> int:
        with _failures("read", location):
            return os.stat(local_path(location)).st_size

    def exists(self, location: str) -> bool:
        return self.stamp(location) is not None

    def stamp(self, location: str) -> str | None:
        with _failures("read", location), suppress(*_ABSENT):
            stat = os.stat(local_path(location))
            if S_ISREG(stat.st_mode):
                return f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}"
        return None

    def delete(self, location: str) -> None:
        """A location that ends in a slash names an empty folder, as it does on S3."""
        path = local_path(location)
        with _failures("delete", location), suppress(*_ABSENT):
            if path.endswith("/"):
                os.rmdir(path)
            else:
                os.unlink(path)
                _remove_checksum(path)

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        """Links are left out: what they point at is not the folder's to list, or to delete."""
        pending = [folder]
        while pending:
            current = pending.pop()
            with _failures("list", current), suppress(*_ABSENT), os.scandir(local_path(current)) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(join(current, entry.name))
                    elif entry.is_file(follow_symlinks=False):
                        with suppress(FileNotFoundError):
                            stat = entry.stat()
                            yield FileInfo(join(current, entry.name), stat.st_size, stat.st_mtime_ns // 1_000_000)

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        with _failures("list", folder), suppress(*_ABSENT):
            return [name for name in os.listdir(local_path(folder)) if name.startswith(prefixes)]
        return []

    @contextmanager
    def _staged(self, path: str, data: bytes) -> Iterator[str]:
        """A finished temporary file beside `path`. One that a crash leaves is an ordinary orphan."""
        folder = _folder_of(path)
        self._make_folder(folder)
        staged = os.path.join(folder, f"{os.urandom(16).hex()}.tmp")
        try:
            with open(staged, "xb") as file:
                file.write(data)
                if self.fsync:
                    file.flush()
                    os.fsync(file.fileno())
            yield staged
        finally:
            with suppress(OSError):
                os.unlink(staged)
        if self.fsync:
            _sync_folder(folder)

    def _make_folder(self, folder: str) -> None:
        if os.path.isdir(folder):
            return
        parent = _folder_of(folder)
        if parent != folder:
            self._make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(folder)
        if self.fsync:
            _sync_folder(parent)


class _SyncedFile(io.FileIO):
    def __init__(self, path: str) -> None:
        super().__init__(path, "w")
        self._path = path

    def close(self) -> None:
        if self.closed:
            return
        with _failures("write", self._path):
            try:
                os.fsync(self.fileno())
            finally:
                super().close()
            _sync_folder(_folder_of(self._path))


def _open_regular(location: str) -> io.FileIO:
    """Metadata can name any path, and a pipe or a device would be read for ever."""
    path = local_path(location)
    if not S_ISREG(os.stat(path).st_mode):
        raise StorageError(f"Cannot read {location}: it is not a file")
    return io.FileIO(path)


def _folder_of(path: str) -> str:
    return os.path.dirname(path) or "."


def _sync_folder(folder: str) -> None:
    """A new name is durable only once its folder is."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _remove_checksum(path: str) -> None:
    """Hadoop keeps a checksum beside each local file, and refuses the file once the two disagree."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        os.unlink(os.path.join(folder, f".{name}.crc"))


@contextmanager
def _failures(action: str, location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if action == "read" and isinstance(error, _ABSENT):
            raise FileMissing(f"{location} does not exist") from None
        raise StorageError(f"Cannot {action} {location}: {error.strerror or error}") from error
    except ValueError as error:
        raise StorageError(f"Cannot {action} {location!r}: {error}") from error
