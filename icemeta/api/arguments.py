"""The forms in which callers give schemas, partitioning, files and properties."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from icemeta.catalog.protocol import TableDefinition
from icemeta.commit.additions import NewFiles, NewRows, identity
from icemeta.commit.appends import require_data_files
from icemeta.commit.scopes import Named
from icemeta.errors import InvalidArgument
from icemeta.manifests import DataFile, FileContent
from icemeta.spec import PartitionSpec, Schema, SortOrder, TableMetadata
from icemeta.storage import absolute_location

if TYPE_CHECKING:
    from icemeta.expressions import Bound, Expression
    from icemeta.scan.tasks import FileScanTask

Location: TypeAlias = "str | os.PathLike[str]"
FileRef: TypeAlias = "DataFile | FileScanTask | str | os.PathLike[str]"
Filter: TypeAlias = "str | Expression"


def table_definition(
    schema: Any,
    partition_by: PartitionSpec | Sequence[str] | str | None,
    sort_by: SortOrder | Sequence[str] | str | None,
    location: "Location | None",
    properties: Mapping[str, Any] | None,
) -> TableDefinition:
    if not isinstance(schema, Schema):
        if not hasattr(schema, "__arrow_c_schema__"):
            raise InvalidArgument(f"Expected an Iceberg or Arrow schema, but got a {type(schema).__name__}")
        import pyarrow as pa

        from icemeta.spec.arrow import schema_from_arrow

        schema = schema_from_arrow(pa.schema(schema))
    if partition_by is not None and not isinstance(partition_by, PartitionSpec):
        partition_by = PartitionSpec.of(schema, *several(partition_by))
    if sort_by is not None and not isinstance(sort_by, SortOrder):
        sort_by = SortOrder.of(schema, *several(sort_by))
    folder = None if location is None else os.fspath(location)
    return TableDefinition(schema, partition_by, sort_by, folder, as_properties(properties or {}))


def new_location(location: Location) -> str:
    """A table's location must not depend on the working directory. A blank one is left for the commit to refuse."""
    text = os.fspath(location)
    return absolute_location(text) if text.strip() else text


def as_properties(values: Mapping[str, Any]) -> dict[str, str]:
    """Properties are text. Numbers and booleans are written as Java reads them."""
    for key, value in values.items():
        if not isinstance(key, str) or not isinstance(value, str | int | float | os.PathLike):
            raise InvalidArgument(f"The property {key!r} must be text, a number or a boolean")
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in values.items()}


def several(given: Any) -> list[Any]:
    """A collection's items, or the one item that was given in its place."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def is_arrow(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")


def new_data(seen: TableMetadata, data: Any) -> NewFiles:
    """From `DataFile` values, or from Arrow data that is still to be written."""
    if is_arrow(data):
        return NewRows(seen, data)
    files = [] if data is None else several(data)
    return NewRows(seen, files) if files and is_arrow(files[0]) else new_data_files(seen, files)


def new_data_files(seen: TableMetadata, given: Iterable[DataFile]) -> NewFiles:
    files = several(given)
    additions = NewFiles(seen, files)
    require_data_files(files)
    return additions


def named_files(given: "Iterable[FileRef] | FileRef", *, stats: bool = True) -> Named:
    """A path stands for a data file. Statistics let a conflict check rule out equality deletes."""
    paths, deletes, planned = [], [], {}
    for each in several(given):
        file = getattr(each, "file", each)
        if isinstance(file, str | os.PathLike):
            paths.append(os.fspath(file))
        elif not isinstance(file, DataFile):
            raise InvalidArgument(f"Expected a DataFile, a scan task or a path, but got a {type(each).__name__}")
        elif file.content == FileContent.DATA:
            paths.append(file.file_path)
            if file is not each:
                planned[file.file_path] = set(map(identity, each.deletes))
        else:
            deletes.append(file)
    named = Named(paths, deletes, stats=stats)
    named.planned_deletes = planned
    return named


def named_data_files(given: "Iterable[FileRef] | FileRef", *, stats: bool = True) -> Named:
    named = named_files(given, stats=stats)
    for file in named.deletes.values():
        raise InvalidArgument(f"{file.file_path} is a delete file: only row_delta() and rewrite_files() remove those")
    return named


def bound_filter(seen: TableMetadata, where: "Filter | None", case_sensitive: bool) -> "Bound | None":
    from icemeta.expressions import bind

    return None if where is None else bind(where, seen.schema(), case_sensitive)
