"""What a plan is made of, and its JSON in the REST catalog spec."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from icemeta.errors import FormatError
from icemeta.expressions import AlwaysTrue, Bound, bind, expression_from_json, expression_to_json
from icemeta.manifests import DataFile, data_file_from_json, data_file_to_json
from icemeta.spec import Schema, TableMetadata


@dataclass(frozen=True, slots=True)
class FileScanTask:
    """A data file to read, the part of the filter that its rows must still pass, and the deletes to apply."""

    file: DataFile
    residual: Bound = field(default_factory=AlwaysTrue)
    deletes: tuple[DataFile, ...] = ()
    sequence_number: int | None = None
    file_sequence_number: int | None = None


def tasks_to_json(tasks: Iterable[FileScanTask], metadata: TableMetadata) -> dict[str, Any]:
    """The REST spec's `ScanTasks`, in which each delete file stands once. It has no place for sequence numbers."""
    places: dict[DataFile, int] = {}
    forms = []
    for task in tasks:
        form = {
            "data-file": data_file_to_json(task.file, metadata),
            "residual-filter": expression_to_json(task.residual),
        }
        if task.deletes:
            form["delete-file-references"] = [places.setdefault(delete, len(places)) for delete in task.deletes]
        forms.append(form)
    return {"file-scan-tasks": forms, "delete-files": [data_file_to_json(delete, metadata) for delete in places]}


def tasks_from_json(
    document: Mapping[str, Any], metadata: TableMetadata, schema: Schema | None = None, *, where: Bound | None = None
) -> list[FileScanTask]:
    """Read `ScanTasks`. Residuals are bound to `schema`, by default the current one. An absent one is `where`."""
    schema = schema or metadata.schema()
    deletes = [data_file_from_json(form, metadata) for form in _list(document, "delete-files")]
    fallback = bind(where, schema)
    tasks = []
    for form in _list(document, "file-scan-tasks"):
        references = _list(form, "delete-file-references")
        file = data_file_from_json(form.get("data-file"), metadata)
        if not all(type(place) is int and 0 <= place < len(deletes) for place in references):
            raise FormatError(f"The 'delete-file-references' of {file.file_path} point outside 'delete-files'")
        residual = form.get("residual-filter")
        bound = fallback if residual is None else bind(expression_from_json(residual), schema)
        tasks.append(FileScanTask(file, bound, tuple(deletes[place] for place in references)))
    return tasks


def _list(form: Any, key: str) -> list[Any]:
    found = form.get(key, []) if isinstance(form, Mapping) else None
    if not isinstance(found, list):
        raise FormatError(f"Scan tasks in JSON need an object whose '{key}' is a list")
    return found
