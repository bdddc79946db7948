"""Prepared checkpoints as JSON, which callers keep beside their position in the source."""

from collections.abc import Sequence
from typing import Any

from icemeta.api import Catalog
from icemeta.errors import InvalidArgument, NoSuchTable, Unsupported, ValidationFailed
from icemeta.ingest.sink.committer import Committable
from icemeta.manifests.json_forms import data_file_from_json, data_file_to_json
from icemeta.runtime import run_tasks
from icemeta.spec.jsonio import Fields, dumps, loads

_VERSION = 1
_WHAT = "the sink's state"


def dump_state(pending: Sequence[Committable], *, overwrite: bool) -> bytes:
    entries = [
        {
            "table": [*each.table.name.namespace, each.table.name.name],
            "table-uuid": each.table.metadata.table_uuid,
            "branch": each.branch,
            "writer": each.writer,
            "checkpoint": each.number,
            "steps": [
                {"files": [data_file_to_json(file, each.table.metadata) for file in step]} for step in each.steps
            ],
        }
        for each in pending
    ]
    return dumps({"version": _VERSION, "overwrite": overwrite, "pending": entries}, _WHAT)


def load_state(state: bytes, catalog: Catalog, *, overwrite: bool) -> list[Committable]:
    read = Fields(loads(state, _WHAT), _WHAT)
    if (version := read.int32("version")) != _VERSION:
        raise Unsupported(f"The sink's state has version {version}, and this icemeta reads version {_VERSION}.")
    if read.flag("overwrite") != overwrite:
        raise InvalidArgument(f"The state is that of a sink with overwrite={not overwrite}.")
    return [_committable(entry, catalog) for entry in read.array("pending")]


def _committable(entry: Any, catalog: Catalog) -> Committable:
    read = Fields(entry, _WHAT)
    table = catalog.load_table(read.texts("table"))
    if read.optional("table-uuid", read.text) not in (None, table.metadata.table_uuid):
        raise NoSuchTable(f"{table.name} was dropped and made again since the sink's state was saved.")
    steps = [
        [data_file_from_json(file, table.metadata) for file in Fields(step, _WHAT).array("files")]
        for step in read.array("steps")
    ]
    found = Committable(table, read.text("branch"), read.text("writer"), read.int64("checkpoint"), steps, shared=True)
    # Until they are committed the files are orphans, and a table that named removed ones could not be read.
    paths = [] if found.is_stored(table.metadata) else [file.file_path for file in found.files]
    for path, exists in zip(paths, run_tasks(table.storage.exists, paths), strict=True):
        if not exists:
            raise ValidationFailed(f"{table.name}: checkpoint {found.number} cannot be restored, as {path} is gone.")
    return found
