"""Files by location: local disks, S3 and other fsspec stores behind one small interface."""

from icemeta.storage.local import LocalStorage
from icemeta.storage.locations import (
    absolute_location,
    is_local,
    is_within,
    join,
    local_path,
    normalize_location,
    real_location,
    scheme_of,
    split,
)
from icemeta.storage.memory import MemoryStorage
from icemeta.storage.protocol import CredentialProvider, FileInfo, Storage
from icemeta.storage.routing import open_storage

__all__ = [
    "CredentialProvider",
    "FileInfo",
    "LocalStorage",
    "MemoryStorage",
    "Storage",
    "absolute_location",
    "is_local",
    "is_within",
    "join",
    "local_path",
    "normalize_location",
    "open_storage",
    "real_location",
    "scheme_of",
    "split",
]
