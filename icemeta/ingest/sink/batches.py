"""What the sink is fed: rows, with all that says where and how they are stored."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.api.arguments import is_arrow
from icemeta.api.catalog import Name, Partitioning
from icemeta.data.convert import plain
from icemeta.data.keys import look_up
from icemeta.errors import InvalidArgument
from icemeta.ingest.sink.routing import Distribution
from icemeta.spec import MAIN_BRANCH, Schema
from icemeta.spec.arrow.buffers import one_array

_ADDING = ("insert", "update_after", "+i", "+u")
_REMOVING = ("delete", "update_before", "-d", "-u")


@dataclass(frozen=True, slots=True)
class Changes:
    """Rows, and for each whether it is stored and whether it deletes the earlier rows with its key."""

    rows: pa.Table
    stores: np.ndarray
    deletes: np.ndarray


@dataclass(frozen=True, eq=False)
class SinkBatch:
    """Arrow rows for one table and branch.

    `schema` stands in for the data's own, to give comments, required columns and identifier fields. `partition_by` is
    as in `create_table`; None takes the table's default spec. `equality_fields` default to the identifier fields.
    `kind_column` names a column, which is not stored, of `insert`, `delete`, `update_before` and `update_after`.
    """

    table: Name
    data: Any
    _: KW_ONLY
    branch: str = MAIN_BRANCH
    schema: Schema | None = None
    partition_by: Partitioning = None
    distribution: Distribution | str = Distribution.NONE
    parallelism: int | None = None
    equality_fields: Sequence[str] | str = ()
    upsert: bool = False
    kind_column: str | None = None

    @cached_property
    def changes(self) -> Changes:
        if not is_arrow(self.data):
            raise InvalidArgument(
                f"Expected Arrow data, not {type(self.data).__name__}. pyarrow.table(...) converts most things."
            )
        rows = self.data if isinstance(self.data, pa.Table) else _as_table(self.data)
        stores = np.broadcast_to(True, rows.num_rows)
        deletes = np.broadcast_to(bool(self.upsert), rows.num_rows)
        if self.kind_column is not None:
            stores = _adds(rows, self.kind_column)
            deletes = deletes | ~stores
            rows = rows.drop_columns(self.kind_column)
        return Changes(rows, stores, deletes)


def _as_table(data: Any) -> pa.Table:
    return pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else pa.table(data)


def _adds(rows: pa.Table, name: str) -> np.ndarray:
    if rows.column_names.count(name) != 1:
        raise InvalidArgument(f"The batch needs one column {name!r} for its change kinds, and has {rows.column_names}.")
    known = (*_ADDING, *_REMOVING)
    try:
        kinds = plain(one_array(rows[name])).cast(pa.string())
    except pa.ArrowException as error:
        raise InvalidArgument(f"Column {name!r} must hold change kinds as text, not {rows[name].type}.") from error
    found = look_up(pc.ascii_lower(kinds), pa.array(known))
    if (found < 0).any():
        wrong = kinds[int(found.argmin())].as_py()
        raise InvalidArgument(f"Column {name!r} holds {wrong!r}, which is not one of: {', '.join(known)}.")
    return found < len(_ADDING)
