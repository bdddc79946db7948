"""Fitting Arrow data to a table's schema: the row evolver."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa

from icemeta.data.convert import Rules, pickers, require
from icemeta.data.sources import describe, match_names
from icemeta.errors import InvalidArgument
from icemeta.spec import Schema
from icemeta.spec.arrow import schema_to_arrow

_CACHED_SCHEMA_PAIRS = 512


class RowEvolver:
    """Converts batches of one Arrow schema to a table's schema, matching fields by name at every depth.

    It reorders fields, widens types and fills a missing field with its write default, or else null. It never narrows
    a type or changes a value. A field that the table lacks is an error, unless `drop_unknown` is set.
    """

    def __init__(
        self, source: pa.Schema, schema: Schema, *, case_sensitive: bool = True, drop_unknown: bool = False
    ) -> None:
        sources = match_names(describe(source), schema.fields, case_sensitive, drop_unknown)
        self._source = source
        self._picks = list(zip(pickers(sources, schema.fields, Rules(reading=False)), schema.fields, strict=True))
        self.arrow_schema = schema_to_arrow(schema)

    def __call__(self, data: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
        if not data.schema.equals(self._source):
            raise InvalidArgument(f"This evolver was built for\n{self._source}\nbut the data has\n{data.schema}")
        if isinstance(data, pa.Table):
            return pa.Table.from_batches(map(self._convert, data.to_batches()), self.arrow_schema)
        return self._convert(data)

    def _convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.columns
        arrays = [require(pick(columns, batch.num_rows), field, field.name) for pick, field in self._picks]
        return pa.RecordBatch.from_arrays(arrays, schema=self.arrow_schema)


@lru_cache(_CACHED_SCHEMA_PAIRS)
def _cached_evolver(source: pa.Schema, schema: Schema, case_sensitive: bool, drop_unknown: bool) -> RowEvolver:
    return RowEvolver(source, schema, case_sensitive=case_sensitive, drop_unknown=drop_unknown)


def row_evolver(
    source: pa.Schema, schema: Schema, *, case_sensitive: bool = True, drop_unknown: bool = False
) -> RowEvolver:
    """The evolver for this pair of schemas, built once for equal pairs."""
    return _cached_evolver(source.remove_metadata(), schema, case_sensitive, drop_unknown)


def conform(data: Any, schema: Schema, *, case_sensitive: bool = True, drop_unknown: bool = False) -> Any:
    """A batch or a table in the table's schema (see `RowEvolver`). Any other Arrow stream gives a reader."""
    if not isinstance(data, pa.RecordBatch | pa.Table):
        batches = (
            conform(batch, schema, case_sensitive=case_sensitive, drop_unknown=drop_unknown)
            for batch in record_batches(data)
        )
        return pa.RecordBatchReader.from_batches(schema_to_arrow(schema), batches)
    return row_evolver(data.schema, schema, case_sensitive=case_sensitive, drop_unknown=drop_unknown)(data)


def record_batches(data: Any) -> Iterator[pa.RecordBatch]:
    """The batches of a table, a batch, anything that exports an Arrow stream, or an iterable of those."""
    if isinstance(data, pa.RecordBatch):
        yield data
    elif isinstance(data, pa.Table):
        # A table without rows still has columns that may be wrong.
        yield from data.to_batches() or [pa.RecordBatch.from_pylist([], data.schema)]
    elif isinstance(data, pa.RecordBatchReader):
        yield from data
    elif hasattr(data, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(data)
    elif hasattr(data, "__iter__") and not isinstance(data, str | bytes | dict):
        for part in data:
            yield from record_batches(part)
    else:
        raise InvalidArgument(
            f"Expected Arrow data (a table, a batch or a stream of batches), not {type(data).__name__}. "
            "pyarrow.table(...) converts most things."
        )
