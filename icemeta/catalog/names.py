"""Which names a pointer catalog can hold, and the folder that a name suggests."""

import re

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.errors import InvalidArgument

# The widths of the columns that Java and PyIceberg create. SQLite would take more, and PostgreSQL would not.
MAX_NAME = 255
MAX_VALUE = 1000

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_NOT_IN_PATHS = re.compile(r"[^A-Za-z0-9_-]")
_FOLDER_NAME_LENGTH = 48


def check_text(text: str, what: str, limit: int) -> None:
    if len(text) > limit:
        raise InvalidArgument(f"{what} has {len(text)} characters, and a catalog holds {limit}")
    if _NOT_TEXT.search(text):
        raise InvalidArgument(f"{what} holds a NUL or a lone surrogate, which a catalog cannot store")


def check_namespace(namespace: Namespace) -> None:
    if not namespace or not all(namespace):
        raise InvalidArgument(f"The namespace {list(namespace)} is empty or has an empty level")
    if any("." in level for level in namespace):
        raise InvalidArgument(
            f"A level of the namespace {list(namespace)} holds a dot, which this catalog uses to join levels"
        )
    check_text(".".join(namespace), "The namespace", MAX_NAME)


def check_table_name(name: TableName) -> None:
    if not name.namespace or not name.name:
        raise InvalidArgument(f"{str(name)!r} is not a table name: expected namespace.table")
    check_text(name.name, "The table name", MAX_NAME)


def could_exist(namespace: Namespace, name: str = "") -> bool:
    """Asked before a look-up, so that `["a.b"]` never finds `["a", "b"]` and no driver meets a NUL."""
    return all(level and "." not in level for level in namespace) and not _NOT_TEXT.search("".join(namespace) + name)


def folder_name(name: str) -> str:
    """A name that every store and engine takes as it is. Different names can give the same one."""
    return _NOT_IN_PATHS.sub("_", name[:_FOLDER_NAME_LENGTH])
