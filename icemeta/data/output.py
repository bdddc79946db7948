"""Writing one Parquet file with field ids, and describing it afterwards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from icemeta.data.columns import walk
from icemeta.data.convert import Rules, picker, plain, require, struct_leaves
from icemeta.data.metrics import Mode, column_facts, leaves, row_groups, split_offsets, statistics
from icemeta.data.sources import describe
from icemeta.errors import IcemetaError, InvalidArgument, StorageError, Unsupported
from icemeta.manifests.entries import DataFile
from icemeta.spec import (
    DoubleType,
    FloatType,
    GeographyType,
    GeometryType,
    NestedField,
    Schema,
    StructType,
    UnknownType,
    VariantType,
)
from icemeta.spec import properties as props
from icemeta.spec.arrow import schema_to_arrow
from icemeta.storage import Storage

_CODECS = {name: name for name in ("zstd", "gzip", "snappy", "brotli", "lz4")} | {
    "uncompressed": "none",
    "none": "none",
    "lz4_raw": "lz4",
}
_NOT_WRITTEN = UnknownType | VariantType | GeometryType | GeographyType
_DICTIONARY_SAMPLE_ROWS = 4096


def _storable(fields: Sequence[NestedField]) -> tuple[NestedField, ...]:
    """The fields that go into files. The others read as null, so they may be left out while they hold nothing."""
    kept = []
    for field in fields:
        if isinstance(field.type, StructType):
            if inner := _storable(field.type.fields):
                kept.append(replace(field, type=StructType(inner)))
        elif not any(isinstance(inner.type, _NOT_WRITTEN) for inner in walk([field])):
            kept.append(field)
    return tuple(kept)


class FileFormat:
    """How files of one schema are written, from the table's `write.parquet.*` properties."""

    def __init__(
        self, schema: Schema, properties: Mapping[str, str], modes: Mapping[int, Mode], *, deletes: bool = False
    ) -> None:
        if deletes:
            prefix = "write.delete.parquet."
            own = {key.replace(".delete.", ".", 1): text for key, text in properties.items() if key.startswith(prefix)}
            properties = {**properties, **own}
        self._schema = schema
        self.modes = modes
        self.fields = _storable(schema.fields)
        if not self.fields:
            raise Unsupported("The schema has no column that icemeta can write to Parquet.")
        self.arrow_schema = schema_to_arrow(Schema(self.fields))
        self.leaves = leaves(describe(self.arrow_schema), self.fields)
        self.floats = [
            leaf.field_id for leaf in self.leaves if isinstance(leaf.type, FloatType | DoubleType) and not leaf.repeated
        ]
        self.row_group_bytes = max(
            1, props.int_property(properties, props.PARQUET_ROW_GROUP_BYTES, props.PARQUET_ROW_GROUP_BYTES_DEFAULT)
        )
        self.row_group_rows = max(
            1, props.int_property(properties, props.PARQUET_ROW_GROUP_ROWS, props.PARQUET_ROW_GROUP_ROWS_DEFAULT)
        )
        self.options = _writer_options(properties)

    def stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of the whole schema, without the columns that are not written."""
        if self.fields == self._schema.fields:
            return batch
        self._check_empty(self._schema.fields, batch.columns, {field.field_id for field in walk(self.fields)})
        sources = describe(schema_to_arrow(self._schema))
        arrays = [
            require(picker(sources, field, Rules(reading=False))(batch.columns, batch.num_rows), field, field.name)
            for field in self.fields
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=self.arrow_schema)

    def _check_empty(self, fields: Sequence[NestedField], arrays: Sequence[pa.Array], written: set[int]) -> None:
        for field, array in zip(fields, arrays, strict=True):
            if field.field_id not in written and array.null_count < len(array):
                name = self._schema.column_name(field.field_id)
                raise Unsupported(f"Column {name!r} is {field.type}, and icemeta writes only nulls to such a column.")
            if isinstance(field.type, StructType):
                self._check_empty(field.type.fields, array.flatten(), written)


def _writer_options(properties: Mapping[str, str]) -> dict[str, Any]:
    # Gzip is what Java takes where the property is absent. New tables store zstd.
    name = properties.get(props.PARQUET_COMPRESSION, props.PARQUET_COMPRESSION_DEFAULT)
    codec = _CODECS.get(name.strip().lower())
    if codec is None:
        raise InvalidArgument(f"{props.PARQUET_COMPRESSION} is {name!r}. Use one of: {', '.join(_CODECS)}.")
    level = None
    if codec in ("zstd", "gzip", "brotli"):
        # Arrow's own default for gzip is 9, which is several times slower than the 6 of everyone else.
        level = props.int_property(
            properties, props.PARQUET_COMPRESSION_LEVEL, {"zstd": 1, "gzip": 6, "brotli": 1}[codec]
        )
    return {
        "compression": codec,
        "compression_level": level,
        "data_page_size": props.int_property(properties, props.PARQUET_PAGE_BYTES, props.PARQUET_PAGE_BYTES_DEFAULT),
        "dictionary_pagesize_limit": props.int_property(
            properties, props.PARQUET_DICT_BYTES, props.PARQUET_DICT_BYTES_DEFAULT
        ),
        # Spark's vectorised reader is surest with version 1 pages, which are also what Java writes.
        "data_page_version": "1.0",
        "store_decimal_as_integer": True,
        "store_schema": False,
    }


def _dictionary_columns(first: pa.Table) -> list[str] | bool:
    """The columns worth a dictionary. Building one for nearly unique values takes most of the time, for nothing."""
    if first.num_rows < _DICTIONARY_SAMPLE_ROWS or any(pa.types.is_nested(field.type) for field in first.schema):
        return True
    run = _DICTIONARY_SAMPLE_ROWS // 4
    starts = [(first.num_rows - run) * quarter // 3 for quarter in range(4)]
    sample = pa.concat_tables([first.slice(start, run) for start in starts]).combine_chunks()
    return [
        name
        for name, column in zip(sample.column_names, sample.columns, strict=True)
        if len(pc.unique(plain(column.chunk(0)))) < 0.98 * _DICTIONARY_SAMPLE_ROWS
    ]


class ParquetOutput:
    """A file being written, a row group at a time."""

    def __init__(self, storage: Storage, location: str, file_format: FileFormat) -> None:
        self.location = location
        self.rows = 0
        self._storage = storage
        self._format = file_format
        self._nans: Counter[int] = Counter()
        self._writer: pq.ParquetWriter = None
        self._handle = storage.open_output(location)
        # Pages come in many small writes, and each one that reaches Python has to wait for the GIL.
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self._handle, "w"), 1 << 18)

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, group: pa.Table) -> None:
        if self._format.floats:
            columns = struct_leaves(self._format.fields, group.columns)
            for field_id in self._format.floats:
                self._nans[field_id] += pc.sum(pc.is_nan(columns[field_id]), min_count=0).as_py()
        try:
            if self._writer is None:
                options = {"use_dictionary": _dictionary_columns(group), **self._format.options}
                self._writer = pq.ParquetWriter(self._sink, self._format.arrow_schema, **options)
            self._writer.write_table(group, row_group_size=group.num_rows)
        except (OSError, pa.ArrowException) as error:
            raise StorageError(f"Could not write {self.location}: {error}") from error
        self.rows += group.num_rows

    def close(self, **described: Any) -> DataFile:
        """Finish the file. `described` are the `DataFile` fields that the rows do not tell."""
        try:
            self._writer.close()
            size = self.size
            self._sink.close()
        except (OSError, pa.ArrowException) as error:
            raise StorageError(f"Could not write {self.location}: {error}") from error
        groups = row_groups(self._writer.writer.metadata)
        facts = ((leaf, column_facts(groups, leaf)) for leaf in self._format.leaves)
        return DataFile(
            file_path=self.location,
            record_count=self.rows,
            file_size_in_bytes=size,
            split_offsets=split_offsets(groups),
            **statistics(facts, self._format.modes, self._nans),
            **described,
        )

    def discard(self) -> None:
        """Remove the file, as far as the store allows: this runs when something else has failed already."""
        for opened in (self._writer, self._sink, self._handle):
            if opened is not None:
                with suppress(OSError, ValueError, pa.ArrowException, IcemetaError):
                    opened.close()
        with suppress(IcemetaError):
            self._storage.delete(self.location)
