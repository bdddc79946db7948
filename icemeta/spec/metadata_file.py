"""The bytes of a table metadata file."""

import zlib
from codecs import BOM_UTF8
from gzip import GzipFile, compress
from io import BytesIO

from icemeta.errors import FormatError, LimitExceeded, Unsupported
from icemeta.spec.jsonio import loads
from icemeta.spec.metadata import TableMetadata

MAX_METADATA_BYTES = 512 << 20  # about 700,000 snapshots

_GZIP_MAGIC = b"\x1f\x8b"


def parse_metadata(data: bytes, location: str) -> TableMetadata:
    """Read a metadata file, plain or gzipped. `location` is for error messages."""
    try:
        if data.startswith(_GZIP_MAGIC):
            data = _gunzip(data)
        _check_size(data)
        return TableMetadata.from_json(loads(data.removeprefix(BOM_UTF8), "the file"))
    except (FormatError, Unsupported) as error:
        raise type(error)(f"{location}: {error}") from None


def serialize_metadata(metadata: TableMetadata, *, gzip: bool = False) -> bytes:
    data = metadata.to_json_bytes()
    _check_size(data)  # never write what could not be read back
    return compress(data, compresslevel=1, mtime=0) if gzip else data


def _gunzip(data: bytes) -> bytes:
    try:
        with GzipFile(fileobj=BytesIO(data)) as stream:
            return stream.read(MAX_METADATA_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"the file is not valid gzip: {error}") from None


def _check_size(data: bytes) -> None:
    if len(data) > MAX_METADATA_BYTES:
        raise LimitExceeded(f"the table metadata is larger than {MAX_METADATA_BYTES >> 20} MiB of JSON")
