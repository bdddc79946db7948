"""Comparing and building locations.

A location is not a URL: as in Java, nothing in it is percent-decoded, and `?` and `#` are ordinary characters.
"""

import os
import re

from icemeta.errors import InvalidArgument

S3_SCHEMES = ("s3", "s3a", "s3n")

# A scheme has two letters or more, which leaves `C:/` a path.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_FILE_PREFIX = re.compile(r"file:(?://(?:localhost)?(?=/)|//)?", re.IGNORECASE)
_PASSWORD = re.compile(r"[^/]*://(?:[^/:]*:(?:[^/]*|(?![0-9]*/).*)@|.*[?&](?:password|sig|X-Amz-Signature)=)")


def refuse_password(url: str, what: str = "A location") -> None:
    """A location is quoted in messages and stored in metadata, so it is no place for a secret."""
    if _PASSWORD.match(url):
        raise InvalidArgument(
            f"{what} cannot hold a password or a signature. Give a store's credentials as properties, such as "
            "s3.secret-access-key or fsspec.SCHEME.password, and a catalog's URI to --catalog or load_catalog."
        )


def scheme_of(location: str) -> str:
    """The scheme in lower case; `file` for a bare path."""
    match = _SCHEME.match(location)
    return match[1].lower() if match else "file"


def is_local(location: str) -> bool:
    return scheme_of(location) == "file"


def local_path(location: str) -> str:
    """The path that a bare, `file:/` or `file:///` location names. `file://a/b` is relative, as PyIceberg has it."""
    match = _FILE_PREFIX.match(location)
    return location[match.end() :] if match else location


def absolute_location(location: str) -> str:
    """The location as given, unless it depends on the working directory or starts with `~/`."""
    if is_local(location) and not os.path.isabs(path := local_path(location)):
        return os.path.abspath(os.path.expanduser(path) if path.startswith("~/") else path)
    return location


def normalize_location(location: str) -> str:
    """One spelling for comparison: local files as absolute paths, `s3a` and `s3n` as `s3`, no final slash.

    An object's key is otherwise left alone, since `a//b` and `a/b` are two objects.
    """
    scheme = scheme_of(location)
    if scheme == "file":
        path = os.path.abspath(local_path(location))
        return path[1:] if path.startswith("//") else path
    return ("s3" if scheme in S3_SCHEMES else scheme) + location[len(scheme) :].rstrip("/")


def real_location(location: str) -> str:
    """`normalize_location`, with local symbolic links followed. It asks the disk, so it is slower."""
    if is_local(location) and "\0" not in location:
        return os.path.realpath(local_path(location))
    return normalize_location(location)


def is_within(location: str, folder: str) -> bool:
    """Whether the location is the folder or lies below it, judged by spelling. See `real_location` for links."""
    inner, outer = normalize_location(location) + "/", normalize_location(folder).rstrip("/") + "/"
    # Some stores and proxies resolve `..` in a key, so such a key may lie anywhere.
    return inner.startswith(outer) and "/../" not in inner[len(outer) - 1 :]


def join(folder: str, *names: str) -> str:
    return "/".join((folder.removesuffix("/"), *names))


def split(location: str) -> tuple[str, str]:
    """The folder and the last name."""
    folder, slash, name = location.rpartition("/")
    return folder or slash or ".", name
