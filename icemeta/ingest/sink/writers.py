"""Turning waiting rows into tasks, and a task into files.

A task holds its rows and keeps no state, so an executor may run it anywhere, and again if its worker dies.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pyarrow as pa

from icemeta.api import Table
from icemeta.data.convert import Rules, picker
from icemeta.data.sources import describe
from icemeta.data.writer import DataWriter, discard_files
from icemeta.errors import IcemetaError
from icemeta.ingest.sink.changes import Piece, last_wins
from icemeta.ingest.sink.layouts import key_schema
from icemeta.ingest.sink.routing import KeyGenerator, Route
from icemeta.manifests import DataFile
from icemeta.runtime import SYSTEM, Runtime
from icemeta.spec import Schema, TableMetadata
from icemeta.spec.arrow import schema_to_arrow
from icemeta.storage import Storage

# Where nobody has said how many writers to use, each gets about this much, so that small batches make few files.
_BYTES_PER_WRITER = 32 << 20


@dataclass(frozen=True, slots=True)
class WriteTask:
    """One writer's share of a table's rows. `keys` are those to delete.

    `seed` differs for every task, so that an executor which remembers results, as Dask does, never takes two for one.
    """

    metadata: TableMetadata
    storage: Storage
    schema: Schema
    spec_id: int
    equality_ids: tuple[int, ...]
    rows: pa.Table
    keys: pa.Table | None
    max_open_files: int
    seed: int
    may_repeat: bool


def write_files(task: WriteTask) -> list[DataFile] | IcemetaError:
    """An error is returned, so that the coordinator still learns of the other tasks' files and can remove them."""
    # A second run takes other names: the first may be alive after all, and must not touch files that are committed.
    runtime = SYSTEM if task.may_repeat else Runtime(random=Random(task.seed))
    deleted = _key_schema(task.metadata, task.equality_ids)
    parts = ((task.rows, task.schema, None), (task.keys, deleted, task.equality_ids))
    files: list[DataFile] = []
    try:
        for rows, schema, equality_ids in parts:
            if rows is not None and rows.num_rows:
                writer = DataWriter(
                    task.metadata,
                    task.storage,
                    schema=schema,
                    spec_id=task.spec_id,
                    equality_ids=equality_ids,
                    max_open_files=task.max_open_files,
                    runtime=runtime,
                )
                writer.write(rows)
                files += writer.close()
    except IcemetaError as error:
        discard_files(task.storage, files)
        return error
    return files


def plan_writes(
    table: Table, branch: str, pieces: Sequence[Piece], keys: KeyGenerator, *, max_open_files: int, remote: bool
) -> Iterator[WriteTask]:
    metadata = _without_history(table.metadata) if remote else table.metadata
    for alike in _by_route(last_wins(metadata, pieces)):
        first, layout = alike[0], alike[0].layout
        rows = pa.concat_tables([piece.changes.rows for piece in alike])
        stores = np.concatenate([piece.changes.stores for piece in alike])
        deletes = np.concatenate([piece.changes.deletes for piece in alike])
        route = Route(
            str(table.name),
            layout.schema,
            layout.spec,
            branch=branch,
            sort_order=layout.sort_order,
            equality_ids=layout.equality_ids,
            distribution=first.distribution,
            parallelism=first.parallelism or 1 + rows.nbytes // _BYTES_PER_WRITER,
        )
        writers = keys.select(route, rows)
        key_rows = _keys(metadata, layout.equality_ids, rows) if deletes.any() else None
        for writer in np.flatnonzero(np.bincount(writers)):
            share = writers == writer
            yield WriteTask(
                metadata,
                table.storage,
                layout.schema,
                layout.spec.spec_id,
                layout.equality_ids,
                _chosen(rows, share & stores, copy=remote),
                None if key_rows is None else _chosen(key_rows, share & deletes, copy=remote),
                max_open_files,
                table.handle.runtime.uuid().int,
                may_repeat=remote,
            )


def _key_schema(metadata: TableMetadata, equality_ids: Sequence[int]) -> Schema:
    """From today's schema, whatever the rows were written under: DuckDB fails on deletes of a narrower type."""
    schemas = (metadata.schema(), *reversed(metadata.schemas))
    return key_schema(next(each for each in schemas if each.by_id.keys() >= set(equality_ids)), equality_ids)


def _keys(metadata: TableMetadata, equality_ids: Sequence[int], rows: pa.Table) -> pa.Table:
    schema, sources = _key_schema(metadata, equality_ids), describe(rows.schema)
    picks = [picker(sources, field, Rules(reading=True)) for field in schema.fields]
    arrow_schema = schema_to_arrow(schema)
    batches = (
        pa.record_batch([pick(batch.columns, batch.num_rows) for pick in picks], schema=arrow_schema)
        for batch in rows.to_batches()
    )
    return pa.Table.from_batches(batches, arrow_schema)


def _by_route(pieces: Sequence[Piece]) -> list[list[Piece]]:
    groups: dict[Hashable, list[Piece]] = {}
    for piece in pieces:
        layout = piece.layout
        ids = (layout.schema.schema_id, len(layout.schema.by_id), layout.spec.spec_id, layout.equality_ids)
        groups.setdefault((ids, piece.distribution, piece.parallelism), []).append(piece)
    return list(groups.values())


def _chosen(rows: pa.Table, mask: np.ndarray, *, copy: bool) -> pa.Table:
    """A slice is free, but would be pickled with all of the buffers that it is cut from."""
    start, count = int(mask.argmax()), int(np.count_nonzero(mask))
    if not copy and mask[start : start + count].all():
        return rows.slice(start, count)
    return rows.filter(pa.array(mask))


def _without_history(metadata: TableMetadata) -> TableMetadata:
    return replace(metadata, snapshots=(), refs={}, snapshot_log=(), metadata_log=())
