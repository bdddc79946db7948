"""Hypothesis strategies for valid Iceberg types, values, schemas, specs, data files and table metadata.

They need the `fuzz` extra. Values are in internal form, and favour the edges where implementations disagree.
"""

import math
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from icemeta import spec as ice
from icemeta.errors import import_extra
from icemeta.manifests.entries import DataFile
from icemeta.spec.evolution import SchemaUpdate, SortOrderUpdate, SpecUpdate
from icemeta.spec.jsonio import INT_MAX, INT_MIN, LONG_MAX, LONG_MIN
from icemeta.spec.primitives import EDGE_ALGORITHMS
from icemeta.spec.snapshots import OPERATIONS
from icemeta.spec.types import renumber
from icemeta.spec.values import scaled

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = import_extra("hypothesis.strategies", "fuzz")

__all__ = [
    "column_names",
    "data_files",
    "partition_specs",
    "partition_values",
    "primitive_types",
    "schemas",
    "sort_orders",
    "table_metadata",
    "transforms",
    "types",
    "values",
]

_MICROS_PER_DAY = 86_400_000_000
# The years 1 to 9999, which every engine can print.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_WIDTHS = (1, 2, 3, 10, 16)
_NAMES = ("id", "ts", "region", "Value", "9lives", "two words", "a-b", "größe", "列", "select", "it's")
_WKB_POINT = bytes.fromhex("01010000000000000000003e400000000000002440")
_VARIANT_NULL = {"metadata": b"\x01\x00\x00", "value": b"\x00"}
_NO_ORDER = ice.UnknownType | ice.VariantType | ice.GeometryType | ice.GeographyType
_START_MS = 1_700_000_000_000


def column_names() -> st.SearchStrategy[str]:
    """Plain names, and ones that Avro and SQL must escape. None holds a dot."""
    return st.sampled_from(_NAMES) | st.text("abcxyz_", min_size=1, max_size=4)


def primitive_types(format_version: int = 2) -> st.SearchStrategy[ice.IcebergType]:
    names = "long int string boolean float double date time timestamp timestamptz uuid binary"
    names += " timestamp_ns timestamptz_ns unknown geometry" if format_version >= 3 else ""
    decimals = st.integers(1, 38).flatmap(
        lambda digits: st.builds(ice.DecimalType, st.just(digits), st.integers(0, digits))
    )
    choices: list[st.SearchStrategy[ice.IcebergType]] = [st.just(ice.parse_type(name)) for name in names.split()]
    choices += [decimals, st.builds(ice.FixedType, st.integers(1, 20))]
    if format_version >= 3:
        choices.append(st.builds(ice.GeographyType, st.just("srid:4326"), st.sampled_from(EDGE_ALGORITHMS)))
    return st.one_of(choices)


def _structs(members: st.SearchStrategy[ice.IcebergType], max_fields: int) -> st.SearchStrategy[ice.StructType]:
    fields = st.builds(
        lambda name, kind, required: ice.NestedField(0, name, kind, required and kind != ice.UnknownType()),
        column_names(),
        members,
        st.booleans(),
    )
    return st.lists(fields, min_size=1, max_size=max_fields, unique_by=lambda f: f.name.lower()).map(
        lambda drawn: ice.StructType(tuple(drawn))
    )


def _unnumbered_types(format_version: int, max_depth: int) -> st.SearchStrategy[ice.IcebergType]:
    leaves = primitive_types(format_version)
    if max_depth <= 0:
        return leaves
    members = _unnumbered_types(format_version, max_depth - 1)
    stored = members.filter(lambda kind: kind != ice.UnknownType())
    keys = st.sampled_from([ice.StringType(), ice.IntegerType(), ice.DateType()])
    nested = [
        _structs(members, 3),
        st.builds(ice.ListType, st.just(0), stored, st.booleans()),
        st.builds(ice.MapType, st.just(0), keys, st.just(0), stored, st.booleans()),
        *([st.just(ice.VariantType())] if format_version >= 3 else []),
    ]
    # A plain `|` would flatten the choices, and the many primitives would crowd out the rest.
    return st.integers(0, 2).flatmap(lambda pick: leaves if pick < 2 else st.one_of(nested))


def _numbered(kind: ice.IcebergType) -> ice.IcebergType:
    ids = count(1)
    return renumber(kind, lambda _: next(ids))


def types(format_version: int = 2, max_depth: int = 2) -> st.SearchStrategy[ice.IcebergType]:
    """Any type. The fields inside it are numbered from 1."""
    return _unnumbered_types(format_version, max_depth).map(_numbered)


def schemas(format_version: int = 2, *, max_fields: int = 6, max_depth: int = 2) -> st.SearchStrategy[ice.Schema]:
    """Schemas numbered as a new table numbers them. With `max_depth=0` all columns are primitive."""
    structs = _structs(_unnumbered_types(format_version, max_depth), max_fields)
    return structs.map(lambda struct: ice.Schema(ice.children(_numbered(struct))))


def _integers(lowest: int, highest: int, step: int = 1) -> st.SearchStrategy[int]:
    """Any in the range, or one at its ends, or one beside a small multiple of `step`."""
    near = st.builds(
        lambda times, off: min(highest, max(lowest, times * step + off)), st.integers(-3, 3), st.integers(-1, 1)
    )
    return near | st.integers(lowest, highest) | st.sampled_from([lowest, highest])


def values(kind: ice.IcebergType, *, nullable: bool = False, nan: bool = True) -> st.SearchStrategy[Any]:
    """Values of a type. `nan=False` leaves out NaN, which equals nothing."""
    if nullable:
        return values(kind, nan=nan) | st.none()
    match kind:
        case ice.BooleanType():
            return st.booleans()
        case ice.IntegerType():
            return _integers(INT_MIN, INT_MAX)
        case ice.LongType():
            return _integers(LONG_MIN, LONG_MAX)
        case ice.FloatType() | ice.DoubleType():
            edges = st.sampled_from([0.0, -0.0, 1.0, math.inf, -math.inf, *([math.nan] if nan else [])])
            return edges | st.floats(allow_nan=False, width=32 if isinstance(kind, ice.FloatType) else 64)
        case ice.DecimalType(precision, scale):
            return _integers(1 - 10**precision, 10**precision - 1, 128).map(lambda digits: scaled(digits, scale))
        case ice.DateType():
            return _integers(_FIRST_DAY, _LAST_DAY, 365)
        case ice.TimeType():
            return _integers(0, _MICROS_PER_DAY - 1)
        case ice.TimestampNanoType() | ice.TimestamptzNanoType():
            return _integers(LONG_MIN + 1, LONG_MAX, _MICROS_PER_DAY * 1000)
        case ice.AnyTimestampType():
            return _integers(_FIRST_DAY * _MICROS_PER_DAY, (_LAST_DAY + 1) * _MICROS_PER_DAY - 1, _MICROS_PER_DAY)
        case ice.StringType():
            return st.text("ab\x00é•\ud7ff\U0010ffff", max_size=20) | st.text(max_size=20)
        case ice.UUIDType():
            return st.uuids()
        case ice.FixedType(length):
            return st.binary(min_size=length, max_size=length)
        case ice.BinaryType():
            return st.binary(max_size=20) | st.integers(1, 20).map(lambda length: b"\xff" * length)
        case ice.GeometryType() | ice.GeographyType():
            return st.just(_WKB_POINT)
        case ice.VariantType():
            return st.just(_VARIANT_NULL).map(dict)
        case ice.StructType():
            members = st.tuples(*(values(f.type, nullable=not f.required, nan=nan) for f in kind.fields))
            return members.map(lambda row: {f.field_id: value for f, value in zip(kind.fields, row, strict=True)})
        case ice.ListType():
            return st.lists(values(kind.element, nullable=not kind.element_required, nan=nan), max_size=3)
        case ice.MapType():
            items = values(kind.value, nullable=not kind.value_required, nan=nan)
            return st.dictionaries(values(kind.key, nan=False), items, max_size=3)
    return st.none()


def transforms(source: ice.IcebergType) -> st.SearchStrategy[ice.Transform]:
    """The transforms that apply to a type, `void` among them."""
    names = ["identity", "day", "month", "year", "hour", "void"]
    plain = [t for t in map(ice.parse_transform, names) if t.can_transform(source)]
    sized = [make for make in (ice.BucketTransform, ice.TruncateTransform) if make(1).can_transform(source)]
    return st.one_of(*map(st.just, plain), *(st.sampled_from(_WIDTHS).map(make) for make in sized))


def _sources(schema: ice.Schema) -> list[ice.NestedField]:
    return [
        field
        for field in schema.by_id.values()
        if not isinstance(field.type, _NO_ORDER | ice.NestedType) and not schema.is_repeated(field.field_id)
    ]


@st.composite
def _terms(draw: st.DrawFn, schema: ice.Schema, max_fields: int) -> list[tuple[ice.NestedField, ice.Transform]]:
    if not (sources := _sources(schema)):
        return []
    chosen = draw(st.lists(st.sampled_from(sources), max_size=max_fields, unique_by=lambda field: field.field_id))
    return [(field, draw(transforms(field.type))) for field in chosen]


@st.composite
def partition_specs(draw: st.DrawFn, schema: ice.Schema, max_fields: int = 3) -> ice.PartitionSpec:
    """Specs for a schema, with at most one field for each column."""
    terms = draw(_terms(schema, max_fields))
    return ice.PartitionSpec.of(schema, *(f"{t}({_quoted(schema, field)})" for field, t in terms))


def _quoted(schema: ice.Schema, field: ice.NestedField) -> str:
    return '"' + str(schema.column_name(field.field_id)).replace('"', '""') + '"'


@st.composite
def sort_orders(draw: st.DrawFn, schema: ice.Schema, max_fields: int = 3) -> ice.SortOrder:
    directions, nulls = st.sampled_from(["asc", "desc"]), st.sampled_from(["nulls-first", "nulls-last"])
    terms = draw(_terms(schema, max_fields))
    fields = tuple(ice.SortField(field.field_id, t, draw(directions), draw(nulls)) for field, t in terms)
    return ice.SortOrder(fields, 1 if fields else 0)


def _fits(transform: ice.Transform, source: ice.IcebergType, value: Any) -> bool:
    """Truncating the lowest values of a type leads out of it, and such a row cannot be written."""
    try:
        ice.to_internal(transform.result_type(source), transform.apply(source, value))
    except ValueError:
        return False
    return True


def _column_values(field: ice.NestedField, schema: ice.Schema, spec: ice.PartitionSpec) -> st.SearchStrategy[Any]:
    applied = [child.transform for child in spec.fields if child.source_id == field.field_id]
    nullable = not all(step.required for step in schema.path_of(field.field_id))
    return values(field.type, nullable=nullable).filter(lambda v: all(_fits(t, field.type, v) for t in applied))


def _partition(schema: ice.Schema, spec: ice.PartitionSpec, row: dict[int, Any]) -> tuple[Any, ...]:
    return tuple(
        None if child.is_void else child.transform.apply(schema.field(child.source_id).type, row[child.source_id])
        for child in spec.fields
    )


@st.composite
def _source_rows(draw: st.DrawFn, schema: ice.Schema, spec: ice.PartitionSpec) -> dict[int, Any]:
    sources = dict.fromkeys(child.source_id for child in spec.fields if not child.is_void)
    return {source: draw(_column_values(schema.field(source), schema, spec)) for source in sources}


def partition_values(schema: ice.Schema, spec: ice.PartitionSpec) -> st.SearchStrategy[tuple[Any, ...]]:
    """Partition tuples that some row of the schema has."""
    return _source_rows(schema, spec).map(lambda row: _partition(schema, spec, row))


@st.composite
def data_files(
    draw: st.DrawFn, schema: ice.Schema, spec: ice.PartitionSpec | None = None, *, folder: str = "s3://bucket/data"
) -> DataFile:
    """Files whose partition and statistics are true of a few drawn rows. Some columns, or all, lack statistics."""
    spec = spec or ice.PartitionSpec()
    shared = draw(_source_rows(schema, spec))
    rows = draw(st.integers(1, 3))
    counts: dict[str, dict[int, Any]] = {
        name: {} for name in ("value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")
    }
    for field in _sources(schema):
        if draw(st.integers(0, 3)) == 3:
            continue
        key = field.field_id
        drawn = st.just(shared[key]) if key in shared else _column_values(field, schema, spec)
        present = [value for value in draw(st.lists(drawn, min_size=rows, max_size=rows)) if value is not None]
        ordered = sorted((value for value in present if value == value), key=ice.order_key(field.type))
        counts["value_counts"][key], counts["null_value_counts"][key] = rows, rows - len(present)
        if isinstance(field.type, ice.FloatType | ice.DoubleType):
            counts["nan_value_counts"][key] = len(present) - len(ordered)
        if ordered:
            counts["lower_bounds"][key] = ice.to_bytes(field.type, ordered[0])
            counts["upper_bounds"][key] = ice.to_bytes(field.type, ordered[-1])
    statistics: dict[str, Any] = {name: by_column for name, by_column in counts.items() if by_column}
    return DataFile(
        file_path=f"{folder}/{draw(st.uuids())}.parquet",
        record_count=rows,
        file_size_in_bytes=draw(st.integers(8, 1 << 40)),
        partition=_partition(schema, spec, shared),
        spec_id=spec.spec_id,
        split_offsets=draw(st.sampled_from([None, (4,)])),
        **statistics,
    )


@st.composite
def _commits(draw: st.DrawFn, table: ice.TableMetadata, now_ms: int) -> list[ice.Update]:
    ids = [snapshot.snapshot_id for snapshot in table.snapshots]
    match draw(
        st.sampled_from(["snapshot", "snapshot", "snapshot", "tag", "expire", "schema", "spec", "order", "property"])
    ):
        case "tag" if ids:
            tag = ice.SnapshotRef(draw(st.sampled_from(ids)), "tag", max_ref_age_ms=draw(st.sampled_from([None, 1000])))
            return [ice.SetSnapshotRef(draw(st.sampled_from(["v1", "q4/final"])), tag)]
        case "expire" if free := sorted(set(ids) - {ref.snapshot_id for ref in table.refs.values()}):
            return [ice.RemoveSnapshots((draw(st.sampled_from(free)),))]
        case "schema":
            added = draw(types(table.format_version, max_depth=1))
            return SchemaUpdate(table).add_column(f"added{table.last_column_id}", added).updates()
        case "spec":
            return SpecUpdate(table).set_spec(draw(partition_specs(table.schema()))).updates()
        case "order":
            order = SortOrderUpdate(table)
            for field, transform in draw(_terms(table.schema(), 2)):
                order.desc(str(table.schema().column_name(field.field_id)), transform)
            return order.updates()
        case "property":
            return [ice.SetProperties({f"user.{draw(column_names())}": draw(st.text(max_size=10))})]
    branch = draw(st.sampled_from([ice.MAIN_BRANCH, "audit"]))
    parent = table.snapshot_by_ref(branch) or table.current_snapshot()
    # The low digits are the commit's own, so that no id comes twice.
    snapshot_id = draw(st.integers(1, LONG_MAX // 10**6 - 1)) * 10**6 + (now_ms - _START_MS)
    snapshot = ice.Snapshot(
        snapshot_id,
        now_ms,
        f"{table.metadata_folder()}/snap-{snapshot_id}.avro",
        parent.snapshot_id if parent else None,
        table.last_sequence_number + 1 if table.format_version > 1 else 0,
        {"operation": draw(st.sampled_from(OPERATIONS))},
        table.current_schema_id,
    )
    if table.format_version >= 3:
        snapshot = replace(snapshot, first_row_id=table.next_row_id, added_rows=draw(st.integers(0, 1000)))
    return [ice.AddSnapshot(snapshot), ice.SetSnapshotRef(branch, ice.SnapshotRef(snapshot_id))]


@st.composite
def table_metadata(draw: st.DrawFn, format_version: int | None = None, *, max_commits: int = 8) -> ice.TableMetadata:
    """Tables with a history of snapshots, refs, expiry and evolution. The files that they name do not exist."""
    version = format_version or draw(st.sampled_from(ice.FORMAT_VERSIONS))
    schema = draw(schemas(version))
    table = ice.new_table_metadata(
        schema,
        draw(partition_specs(schema)),
        draw(sort_orders(schema)),
        "s3://bucket/table",
        {"format-version": str(version)},
        table_uuid=draw(st.uuids(version=4)),
        now_ms=_START_MS,
    )
    for number in range(1, draw(st.integers(0, max_commits)) + 1):
        now_ms, previous = _START_MS + number, f"{table.metadata_folder()}/v{number}.metadata.json"
        table = ice.apply(table, [], draw(_commits(table, now_ms)), now_ms=now_ms, base_location=previous)
    return table
