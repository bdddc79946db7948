"""Settling a run of changes among themselves, so that the last row for a key wins.

An equality delete spares the rows of its own snapshot (spec: Scan Planning). So of rows that are written together,
those that a later one deletes must be left out. Keys are compared as a reader would: by field id, in today's types.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from icemeta.data.columns import lone_column
from icemeta.data.convert import Rules, inner_values, picker
from icemeta.data.keys import KeyIndex
from icemeta.data.sources import describe
from icemeta.ingest.sink.batches import Changes
from icemeta.ingest.sink.layouts import Layout
from icemeta.ingest.sink.routing import Distribution
from icemeta.spec import TableMetadata


@dataclass(frozen=True, slots=True)
class Piece:
    """A batch that waits to be written, in its layout's schema. A `parallelism` of 0 leaves the choice to the sink."""

    layout: Layout
    distribution: Distribution
    parallelism: int
    changes: Changes


def last_wins(metadata: TableMetadata, pieces: Sequence[Piece]) -> list[Piece]:
    """The pieces, in which no row is stored that a later row deletes, and no key is deleted twice."""
    keyed = [piece.layout.equality_ids if piece.changes.deletes.any() else None for piece in pieces]
    if not any(keyed):
        return list(pieces)
    sizes = [piece.changes.rows.num_rows for piece in pieces]
    stores = np.concatenate([piece.changes.stores for piece in pieces])
    deletes = np.concatenate([piece.changes.deletes for piece in pieces])
    places = np.arange(len(stores))
    for ids in set(filter(None, keyed)):
        index = KeyIndex([_column(metadata, pieces, field_id) for field_id in ids])
        by_this_key = np.repeat([each == ids for each in keyed], sizes)
        deleting = np.flatnonzero(deletes & by_this_key)
        last = np.full(index.count, -1)
        np.maximum.at(last, index.groups[deleting], deleting)
        outdated = places < last[index.groups]
        stores &= ~outdated
        deletes &= ~(outdated & by_this_key)
    ends = np.cumsum(sizes)[:-1]
    return [
        replace(piece, changes=Changes(piece.changes.rows, stored, deleted))
        for piece, stored, deleted in zip(pieces, np.split(stores, ends), np.split(deletes, ends), strict=True)
    ]


def _column(metadata: TableMetadata, pieces: Sequence[Piece], field_id: int) -> pa.Array:
    top = lone_column(metadata, field_id)
    schemas = {id(piece.layout): piece.changes.rows.schema for piece in pieces}
    picks = {key: picker(describe(schema), top, Rules(reading=True)) for key, schema in schemas.items()}
    return pa.concat_arrays(
        [
            inner_values(picks[id(piece.layout)](batch.columns, batch.num_rows), top, field_id)
            for piece in pieces
            for batch in piece.changes.rows.to_batches()
        ]
    )
