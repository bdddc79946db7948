"""Every error that icemeta raises. A class exists where a caller would react differently."""

import importlib
from types import ModuleType


class IcemetaError(Exception):
    """The root of all our errors."""


class InvalidArgument(IcemetaError, ValueError):
    """The caller passed something that cannot be used."""


class FormatError(IcemetaError, ValueError):
    """A file or a JSON document breaks the format."""


class LimitExceeded(FormatError):
    """The input is past a documented limit of size or nesting."""


class Unsupported(IcemetaError):
    """The input is valid, but needs a feature that icemeta or the catalog lacks."""


class MissingExtra(Unsupported, ImportError):
    """An optional dependency is not installed."""


class StorageError(IcemetaError):
    """A file could not be read, written, listed or deleted."""


class FileMissing(StorageError):
    """The file does not exist."""


class FileExists(StorageError):
    """Create-if-absent lost: the file was there already."""


class CatalogError(IcemetaError):
    """The catalog refused a request, or could not be reached. Nothing changed."""


class NotAuthorized(CatalogError):
    """The credentials are missing, wrong or not sufficient."""


class NoSuchTable(CatalogError):
    """The table does not exist."""


class NoSuchNamespace(CatalogError):
    """The namespace does not exist."""


class TableExists(CatalogError):
    """A table has that name already."""


class NamespaceExists(CatalogError):
    """A namespace has that name already."""


class NamespaceNotEmpty(CatalogError):
    """The namespace still holds tables or namespaces."""


class ReadOnlyTable(CatalogError):
    """The table was opened in a way that does not allow commits."""


class CommitFailed(IcemetaError):
    """The commit definitely changed nothing."""


class CommitConflict(CommitFailed):
    """Another commit came first. The same change may succeed on the reloaded table."""

    def __init__(self, message: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class ValidationFailed(CommitFailed):
    """The change is unsafe on the table as it is now, so repeating it unchanged will not help."""


class InvalidUpdate(CommitFailed):
    """An update would leave metadata that breaks the spec, or the catalog refused it as malformed."""


class CommitUnknown(IcemetaError):
    """The commit may or may not have happened. No file was deleted; `Table.settle(token)` finds out."""

    def __init__(self, message: str, *, token: str | None = None, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.token = token
        self.retry_after_s = retry_after_s


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{module} is not installed. It comes with icemeta's '{extra}' extra: "
            f'run pip install ".[{extra}]" in a checkout of icemeta.'
        ) from error
