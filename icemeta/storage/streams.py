"""File objects for stores that only read ranges and write whole objects."""

import io
from collections.abc import Callable
from tempfile import SpooledTemporaryFile
from typing import IO, Any

_SPOOL_IN_MEMORY = 8 << 20


class RangeReader(io.RawIOBase):
    """One request for each read."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        length = left if size is None or size < 0 else min(size, left)
        data = self._read_range(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class UploadOnClose(io.RawIOBase):
    """Collects what is written, and hands it over with its size when closed."""

    def __init__(self, upload: Callable[[IO[bytes], int], None]) -> None:
        self._upload = upload
        self._spool = SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._spool.write(data)

    def tell(self) -> int:
        return self._spool.tell()

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        with self._spool as spool:
            size = spool.tell()
            spool.seek(0)
            self._upload(spool, size)

    def __del__(self) -> None:
        # A file that nobody closed was given up, and must not appear half written.
        self._spool.close()
