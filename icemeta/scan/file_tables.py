"""The metadata tables about files, built from the entries' columns without an object for each file."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.expressions import Bound
from icemeta.expressions.ranges import has_order
from icemeta.expressions.rows import comparable
from icemeta.manifests import DataFile, EntryStatus, FileContent, ManifestFile
from icemeta.manifests.avro_schemas import BOUND_MAPS, COUNT_MAPS
from icemeta.manifests.entries import LIVE
from icemeta.scan.pruning import partition_column, widest_type
from icemeta.scan.search import search
from icemeta.scan.selection import Selected, Wanted
from icemeta.scan.tables import TIME
from icemeta.spec import NestedField, PrimitiveType, Schema, StructType, TableMetadata, VoidTransform
from icemeta.spec.arrow import bounds_to_arrow, type_to_arrow
from icemeta.storage import Storage

T = TypeVar("T")

_LONG, _INT, _TEXT = pa.int64(), pa.int32(), pa.string()
_ENTRY = {"status": _INT, "snapshot_id": _LONG, "sequence_number": _LONG, "file_sequence_number": _LONG}
_FILE = {
    "content": _INT,
    "file_path": _TEXT,
    "file_format": _TEXT,
    "record_count": _LONG,
    "file_size_in_bytes": _LONG,
    "split_offsets": pa.list_(_LONG),
    "equality_ids": pa.list_(_INT),
    "sort_order_id": _INT,
    "first_row_id": _LONG,
    "referenced_data_file": _TEXT,
    "content_offset": _LONG,
    "content_size_in_bytes": _LONG,
}
_MAPS = {
    **dict.fromkeys(COUNT_MAPS, pa.map_(_INT, _LONG)),
    **dict.fromkeys(BOUND_MAPS, pa.map_(_INT, pa.binary())),
}
_FOR_PARTITIONS = ("content", "record_count", "file_size_in_bytes", "snapshot_id")


class FileColumns:
    """One Arrow schema for entries of any spec. `partition` has the fields of all specs, if there are any."""

    def __init__(self, metadata: TableMetadata, schema: Schema, *, stats: bool, only: Collection[str] = ()) -> None:
        types = {**_ENTRY, **_FILE, **(_MAPS if stats else {})}
        self._types = {name: kind for name, kind in types.items() if not only or name in only}
        self._measured = list(_primitives(schema.fields)) if stats else []
        self._metadata = metadata
        self.partition_fields = _partition_fields(metadata)

    @property
    def names(self) -> tuple[str, ...]:
        """What to ask a search for."""
        return *self._types, *(partition_column(field.field_id) for field in self.partition_fields.values())

    def empty(self) -> pa.Table:
        return self._arrange(pa.schema(self._types).empty_table(), self._metadata.default_spec_id)

    def of(self, selected: Selected) -> pa.Table:
        return self._arrange(selected.columns, selected.manifests[0].partition_spec_id)

    def _arrange(self, found: pa.Table, spec_id: int) -> pa.Table:
        columns = {name: found[name].combine_chunks().cast(kind) for name, kind in self._types.items()}
        if "file_format" in columns:
            columns["file_format"] = pc.ascii_upper(columns["file_format"])
        columns["spec_id"] = pa.repeat(pa.scalar(spec_id, _INT), found.num_rows)
        if self.partition_fields:
            values = [_partition_values(found, field) for field in self.partition_fields.values()]
            columns["partition"] = pa.StructArray.from_arrays(values, list(self.partition_fields))
        if self._measured:
            columns["readable_metrics"] = self._readable_metrics(columns)
        first = [name for name in ("content", "file_path", "file_format", "spec_id", "partition") if name in columns]
        return pa.table({name: columns[name] for name in (*first, *columns)})

    def _readable_metrics(self, columns: dict[str, pa.Array]) -> pa.StructArray:
        readers = {name.removesuffix("s"): _map_reader(columns[name]) for name in _MAPS}
        structs = []
        for _, field in self._measured:
            parts = {name: read(field.field_id) for name, read in readers.items()}
            kind = widest_type(self._metadata, field.field_id, field.type)
            if has_order(kind):
                parts |= {side: bounds_to_arrow(kind, parts[side]) for side in ("lower_bound", "upper_bound")}
            structs.append(pa.StructArray.from_arrays(list(parts.values()), list(parts)))
        return pa.StructArray.from_arrays(structs, [name for name, _ in self._measured])


def _primitives(fields: Iterable[NestedField], prefix: str = "") -> Iterable[tuple[str, NestedField]]:
    for field in fields:
        if isinstance(field.type, StructType):
            yield from _primitives(field.type.fields, f"{prefix}{field.name}.")
        elif isinstance(field.type, PrimitiveType):
            yield prefix + field.name, field


def _map_reader(maps: pa.MapArray) -> Callable[[int], pa.Array]:
    """Each row's value for a key. One sort serves all keys, so a wide table costs no more than its cells."""
    pairs = maps.cast(pa.list_(pa.struct({"key": maps.type.key_type, "value": maps.type.item_type})))
    keys, values = pairs.flatten().flatten()
    rows, order = pc.list_parent_indices(pairs).to_numpy(), np.argsort(keys.to_numpy(), kind="stable")
    sorted_keys = keys.to_numpy()[order].astype(np.int64)  # or each search would convert them all to the key's type

    def read(key: int) -> pa.Array:
        own = order[sorted_keys.searchsorted(key) : sorted_keys.searchsorted(key, "right")]
        places = np.full(len(maps), -1)
        places[rows[own]] = own
        return values.take(pa.array(places, mask=places < 0))

    return read


def _partition_fields(metadata: TableMetadata) -> dict[str, NestedField]:
    """The partition fields of all specs, each under its newest name. Two that share a name get their ids appended."""
    by_id: dict[int, NestedField] = {}
    for spec in sorted(metadata.partition_specs, key=lambda spec: spec.spec_id):
        for field, typed in zip(spec.fields, metadata.partition_type(spec.spec_id).fields, strict=True):
            if not isinstance(field.transform, VoidTransform):
                by_id[field.field_id] = typed
    names = [field.name for field in by_id.values()]
    return {
        field.name if names.count(field.name) == 1 else f"{field.name}_{field_id}": field
        for field_id, field in sorted(by_id.items())
    }


def _partition_values(found: pa.Table, field: NestedField) -> pa.Array:
    name, kind = partition_column(field.field_id), type_to_arrow(field.type)
    if name not in found.column_names or found[name].null_count == found.num_rows:
        return pa.nulls(found.num_rows, kind)
    return found[name].combine_chunks().cast(kind)


def read_files(
    metadata: TableMetadata,
    storage: Storage,
    manifests: Iterable[ManifestFile],
    columns: FileColumns,
    *,
    where: Bound | None = None,
    statuses: Collection[EntryStatus] = LIVE,
    executor: Executor | None = None,
) -> pa.Table:
    wanted = Wanted(entries=False, columns=columns.names)
    found = search(metadata, storage, manifests, wanted, where=where, statuses=statuses, executor=executor)
    return pa.concat_tables([columns.of(selected) for selected in found] or [columns.empty()])


def nest_entries(files: pa.Table) -> pa.Table:
    """The shape of a manifest: the entry's own fields, then the file's in `data_file`."""
    beside = [name for name in (*_ENTRY, "readable_metrics") if name in files.column_names]
    inside = files.drop_columns(beside)
    nested = pc.make_struct(*inside.columns, field_names=inside.column_names)
    return files.select(beside).add_column(len(_ENTRY), "data_file", nested)


def with_plan(files: pa.Table, residuals: Sequence[Bound], deletes: Sequence[tuple[DataFile, ...]]) -> pa.Table:
    """Add each file's residual as SQL, in a dictionary since few differ, and the paths of its delete files."""
    distinct, places = _shared(residuals)
    texts = pa.DictionaryArray.from_arrays(places, pa.array(map(str, distinct), _TEXT))
    groups, places = _shared(deletes)
    paths = pa.array([[delete.file_path for delete in group] for group in groups], pa.list_(_TEXT)).take(places)
    return files.drop_columns("status").append_column("residual", texts).append_column("deletes", paths)


def _shared(values: Sequence[T]) -> tuple[list[T], pa.Array]:
    """The different objects, and each value's place among them."""
    by_id = dict(zip(map(id, values), values, strict=True))
    places = {key: place for place, key in enumerate(by_id)}
    return list(by_id.values()), pa.array(list(map(places.__getitem__, map(id, values))), _INT)


def read_partitions(
    metadata: TableMetadata,
    storage: Storage,
    manifests: Iterable[ManifestFile],
    *,
    executor: Executor | None = None,
) -> pa.Table:
    columns = FileColumns(metadata, metadata.schema(), stats=False, only=_FOR_PARTITIONS)
    files = read_files(metadata, storage, manifests, columns, executor=executor)
    ids = pa.array([snapshot.snapshot_id for snapshot in metadata.snapshots], _LONG)
    times = pa.array([snapshot.timestamp_ms for snapshot in metadata.snapshots], TIME)
    files = files.append_column("at", times.take(pc.index_in(files["snapshot_id"], value_set=ids)))
    # Newest first, so that each group's first row tells its partition and its last update.
    files = files.take(pc.array_sort_indices(files["at"].combine_chunks(), "descending"))

    keys = {"spec_id": files["spec_id"]}
    for place, field in enumerate(columns.partition_fields.values()):
        values = pc.struct_field(files["partition"], [place])
        keys[f"key {place}"] = comparable(field.type, values) if has_order(field.type) else pc.is_null(values)
    data, positions, equalities = (pc.equal(files["content"], int(content)).cast(_LONG) for content in FileContent)
    sums = {
        "record_count": pc.multiply(files["record_count"], data),
        "file_count": data,
        "total_data_file_size_in_bytes": pc.multiply(files["file_size_in_bytes"], data),
        "position_delete_record_count": pc.multiply(files["record_count"], positions),
        "position_delete_file_count": positions,
        "equality_delete_record_count": pc.multiply(files["record_count"], equalities),
        "equality_delete_file_count": equalities,
    }
    grouped = pa.table({**keys, **sums, "row": np.arange(files.num_rows)}).group_by(list(keys))
    totals = grouped.aggregate([("row", "min"), *((name, "sum") for name in sums)])
    totals = totals.sort_by([(name, "ascending") for name in keys])
    newest = files.take(totals["row_min"])
    return pa.table(
        {
            **{name: newest[name] for name in ("partition", "spec_id") if name in newest.column_names},
            **{name: totals[f"{name}_sum"] for name in sums},
            "last_updated_at": newest["at"],
            "last_updated_snapshot_id": pc.if_else(newest["at"].is_valid(), newest["snapshot_id"], None),
        }
    )
