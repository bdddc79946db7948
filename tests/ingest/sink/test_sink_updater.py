"""Comparing and evolving schemas and specs, the cache, and races between updaters."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa
import pytest

import icemeta
from icemeta.errors import InvalidArgument
from icemeta.ingest.sink import Fit, SinkBatch, TableUpdater, compare_schemas
from icemeta.spec import PartitionSpec
from icemeta.spec.arrow import schema_from_arrow
from tests.support.sink import before_first, intercepted, new_sink, rows, stored
from tests.support.tables import FakeClock, memory_catalog

INT, LONG, TEXT = pa.int32(), pa.int64(), pa.string()
SAME, CONVERT, UPDATE = Fit


def required(name, kind):
    return pa.field(name, kind, nullable=False)


def empty(*fields, **options):
    return SinkBatch("db.t", pa.schema(fields).empty_table(), **options)


def names(catalog):
    return [field.name for field in catalog.load_table("db.t").schema().fields]


def terms(table, spec):
    return [f"{part.transform}({table.schema().column_name(part.source_id)})" for part in spec.fields]


@pytest.fixture
def catalog():
    return memory_catalog()


@pytest.mark.parametrize(
    ("incoming", "table", "expected"),
    [
        ([required("a", INT)], [("a", INT)], SAME),
        ([("b", INT), ("a", INT)], [("a", INT), ("b", INT)], CONVERT),
        ([("a", INT)], [("a", INT), ("b", INT)], CONVERT),
        ([("a", INT)], [("a", LONG)], CONVERT),
        ([("a", pa.float32())], [("a", pa.float64())], CONVERT),
        ([("a", pa.date32())], [("a", pa.timestamp("us"))], CONVERT),
        ([("a", pa.decimal128(5, 2))], [("a", pa.decimal128(9, 2))], CONVERT),
        ([("a", pa.list_(pa.struct([("x", INT)])))], [("a", pa.list_(pa.struct([("x", LONG)])))], CONVERT),
        ([("a", pa.map_(INT, INT))], [("a", pa.map_(LONG, INT))], CONVERT),
        ([("a", pa.date32())], [("a", pa.timestamp("us", "UTC"))], UPDATE),
        ([("a", pa.decimal128(5, 1))], [("a", pa.decimal128(9, 2))], UPDATE),
        ([("a", LONG)], [("a", INT)], UPDATE),
        ([("a", INT), ("b", INT)], [("a", INT)], UPDATE),
        ([("A", INT)], [("a", INT)], UPDATE),
        ([("a", INT)], [("a", INT), required("b", INT)], UPDATE),
        ([("a", INT)], [required("a", INT)], UPDATE),
        ([("a", INT)], [required("a", LONG)], UPDATE),
        ([("a", pa.list_(INT))], [("a", pa.struct([("element", INT)]))], UPDATE),
    ],
)
def test_most_severe_finding_wins(incoming, table, expected):
    assert compare_schemas(*(schema_from_arrow(pa.schema(each)) for each in (incoming, table))) is expected


def test_namespaces_table_and_branch_are_created(catalog):
    table, _ = TableUpdater(catalog).update(SinkBatch("x.y.t", rows(id=[1]), branch="b", partition_by="bucket(4, id)"))
    assert ("x", "y") in catalog.list_namespaces("x")
    assert (set(catalog.load_table("x.y.t").refs()), terms(table, table.spec())) == ({"b"}, ["bucket[4](id)"])


def test_creator_is_replaceable(catalog):
    def creator(catalog, name, schema, spec):
        return catalog.create_table(name, schema, spec, sort_by="id desc")

    _, layout = TableUpdater(catalog, creator=creator).update(empty(("id", INT)))
    assert [part.direction for part in layout.sort_order.fields] == ["desc"]


def test_one_commit_adds_widens_relaxes_and_reorders_at_any_depth(catalog):
    updater = TableUpdater(catalog)
    updater.update(
        empty(required("gone", INT), required("a", INT), ("wide", LONG), ("s", pa.list_(pa.struct([("x", INT)]))))
    )
    inner = pa.struct([required("y", TEXT), ("x", LONG)])
    new = pa.field("new", TEXT, False, {"doc": "fresh"})
    table, _ = updater.update(empty(new, ("s", pa.list_(inner)), ("a", LONG), ("wide", INT)))
    schema = table.schema()
    assert names(catalog) == ["new", "s", "a", "wide", "gone"]
    assert [field.name for field in schema.field("s.element").type.fields] == ["y", "x"]
    assert [str(schema.field(name).type) for name in ("a", "wide", "s.x")] == ["long"] * 3
    assert not any(field.required for field in schema.by_id.values())
    assert (schema.field("new").doc, len(table.metadata.metadata_log)) == ("fresh", 1)


def test_other_type_change_is_refused_by_name(catalog):
    updater = TableUpdater(catalog)
    updater.update(empty(("a", INT)))
    with pytest.raises(InvalidArgument, match=r"db\.t: the column .a. cannot change from int to string"):
        updater.update(empty(("b", INT), ("a", TEXT)))
    assert names(catalog) == ["a"]


def test_old_shapes_take_old_ids_and_never_evolve_the_table_back(catalog):
    old, new = empty(("a", INT), ("b", INT), partition_by="a"), empty(("a", LONG), partition_by=())
    for batch, ids in ((old, (0, 0)), (new, (1, 1)), (old, (0, 0))):
        table, layout = TableUpdater(catalog, drop_unused_columns=True).update(batch)
        assert (layout.schema.schema_id, layout.spec.spec_id) == ids
    assert (names(catalog), table.spec().fields) == (["a"], ())


def test_column_that_was_dropped_and_added_again_gets_the_values(catalog):
    table = catalog.create_table("db.t", rows(a=[1], b=[1]).schema)
    table.update_schema().delete_column("a").commit()
    table.update_schema().add_column("a", "long").commit()
    sink = new_sink(catalog)
    sink.write("db.t", rows(a=[1], b=[2]))
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "a", "b") == [(1, 2)]


def test_old_shape_gets_the_write_default_in_v3(catalog):
    table = catalog.create_table("db.t", rows(a=[1]).schema, properties={"format-version": 3})
    table.update_schema().add_column("b", "long", required=True, default_value=5).commit()
    table.update_schema().set_default_value("b", 6).commit()
    sink = new_sink(catalog)
    sink.write("db.t", rows(a=[1]))
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "a", "b") == [(1, 6)]
    assert table.refresh().schema().field("b").required


@pytest.mark.parametrize(("version", "expected"), [(2, "timestamp"), (3, "timestamp_ns")])
def test_nanoseconds_are_kept_from_v3_on(catalog, version, expected):
    sink = new_sink(catalog, version)
    sink.write("db.t", rows(ts=pa.array([datetime(2024, 1, 1)], pa.timestamp("ns"))), partition_by="day(ts)")
    sink.write("db.t", rows(ts=[datetime(2024, 1, 2)]))
    sink.checkpoint(0)
    assert str(catalog.load_table("db.t").schema().field("ts").type) == expected
    assert len(stored(catalog, "db.t", "ts")) == 2


def test_column_of_nulls_is_added_once_it_has_a_type(catalog):
    sink = new_sink(catalog)
    for values, columns in (([None], ["a"]), (["x"], ["a", "b"]), ([None], ["a", "b"])):
        sink.write("db.t", rows(a=[1], b=values))
        assert names(catalog) == columns
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "b") == [("x",), (None,), (None,)]


def test_one_matching_rule_holds_throughout_when_case_is_ignored(catalog):
    updater = TableUpdater(catalog, case_sensitive=False)
    updater.update(empty(("id", INT), partition_by="ID"))
    batch = SinkBatch("db.t", rows(ID=[4], b=[5]), partition_by="Id", equality_fields="iD", upsert=True)
    _, layout = updater.update(batch)
    assert layout.evolver(batch.data).to_pylist() == [{"id": 4, "b": 5}]
    with pytest.raises(InvalidArgument, match="'c' and 'C'"):
        updater.update(empty(("c", INT), ("C", INT)))


def test_data_beyond_the_declared_schema_is_refused(catalog):
    with pytest.raises(InvalidArgument, match="no column 'b'"):
        TableUpdater(catalog).update(
            SinkBatch("db.t", rows(a=[1], b=[2]), schema=schema_from_arrow(rows(a=[1]).schema))
        )


@pytest.mark.parametrize(
    ("version", "expected"), [(1, ["void(a)", "identity(b)", "identity(c)"]), (2, ["identity(c)", "identity(b)"])]
)
def test_spec_becomes_the_one_asked_for_and_then_stays(catalog, version, expected):
    columns = [(name, INT) for name in "abc"]
    for wanted in (["a", "b"], ["c", "b"], ["c", "b"]):
        updater = TableUpdater(catalog, table_properties={"format-version": version})
        table, layout = updater.update(empty(*columns, partition_by=wanted))
    assert (terms(table, layout.spec), len(table.metadata.partition_specs)) == (expected, 2)


def test_spec_object_is_matched_by_column_name(catalog):
    catalog.create_table("db.t", pa.schema([("a", INT), ('b ("x")', INT)]))
    own = pa.schema([('b ("x")', INT)])
    spec = PartitionSpec.of(schema_from_arrow(own), 'bucket(3, b ("x"))')
    table, layout = TableUpdater(catalog).update(empty(*own, partition_by=spec))
    assert terms(table, layout.spec) == ['bucket[3](b ("x"))']


def test_known_shape_costs_no_request_and_a_new_one_reloads_only_an_old_entry():
    clock, requests = FakeClock(), []
    catalog = memory_catalog(clock.runtime)
    catalog.create_table("db.t", pa.schema([(name, LONG) for name in "abc"]))
    updater = TableUpdater(intercepted(catalog, lambda name, send: requests.append(name) or send()))
    for seconds, column, loads in ((0, "a", 1), (0.5, "b", 1), (60, "a", 1), (0, "c", 2), (0, "c", 2)):
        clock.sleep(seconds)
        updater.update(empty((column, LONG)))
        assert requests == ["load"] * loads
    assert [updater.table("db.missing"), updater.table("db.missing"), len(requests)] == [None, None, 3]


@pytest.mark.parametrize("method", ["create_namespace", "create", "commit"])
@pytest.mark.parametrize("column", ["ours", "theirs"])
def test_updater_survives_a_rival_at_each_step(catalog, method, column):
    def update(catalog, *columns):
        data = rows(**{name: [1] for name in columns})
        return TableUpdater(catalog).update(SinkBatch("new.t", data, branch="b", partition_by=columns[-1]))

    if method == "commit":
        update(catalog, "id")
    racing = intercepted(catalog, before_first(method, lambda: update(catalog, "id", column)))
    table, layout = update(racing, "id", "ours")
    assert {field.name for field in table.refresh().schema().fields} == {"id", "ours", column}
    assert terms(table, layout.spec) == ["identity(ours)"]


def test_racing_sinks_keep_every_column_and_row(tmp_path):
    def connect():
        return icemeta.load_catalog(f"sqlite:///{tmp_path}/catalog.db", warehouse=str(tmp_path))

    def run(name):
        with connect() as catalog, new_sink(catalog, name=name) as sink:
            sink.write("db.t", rows(**{name: [1]}), branch="b")
            sink.checkpoint(0)

    with connect() as catalog, ThreadPoolExecutor(4) as pool:
        list(pool.map(run, "wxyz"))
        found = catalog.load_table("db.t").scan(ref="b").to_arrow()
    assert {name: found[name].drop_null().to_pylist() for name in "wxyz"} == {name: [1] for name in "wxyz"}


def test_sink_notices_what_became_of_a_table_while_it_lay_idle():
    clock = FakeClock()
    catalog = memory_catalog(clock.runtime)
    sink = new_sink(catalog)

    def write(number):
        clock.sleep(5)
        sink.write("db.t", rows(a=[number], b=[0]))
        sink.checkpoint(number)
        return stored(catalog, "db.t", "a")

    write(0)
    table = catalog.load_table("db.t")
    table.update_schema().delete_column("a").commit()
    table.update_schema().add_column("a", "long").commit()
    assert write(1) == [(1,), (None,)]
    catalog.drop_table("db.t")
    assert write(2) == [(2,)]


@pytest.mark.parametrize("value", [[], [None], {}, {"a": None}, [{"a": None}]], ids=repr)
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("version", [2, 3])
def test_new_column_that_no_file_could_hold_is_refused_at_once(catalog, version, exists, value):
    sink = new_sink(catalog, version)
    if exists:
        sink.write("db.t", rows(id=[0]))
    with pytest.raises(InvalidArgument, match=r"new column 's.*shows its type"):
        sink.write("db.t", rows(id=[1], s=[value]))
    sink.write("db.t", rows(id=[2]))
    sink.checkpoint(0)
    assert catalog.load_table("db.t").scan().to_arrow().column_names == ["id"]


@pytest.mark.parametrize("version", [2, 3])
def test_field_of_nulls_inside_a_list_waits_for_its_type(catalog, version):
    sink = new_sink(catalog, version)
    for value in ([{"a": None, "b": 1}], [], [{"a": 2, "b": 3}]):
        sink.write("db.t", rows(s=[value]))
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "s") == [([],), ([{"a": 2, "b": 3}],), ([{"a": None, "b": 1}],)]


def test_empty_batch_of_changes_needs_no_key(catalog):
    sink, inserts = new_sink(catalog), rows(id=[1], op=["insert"])
    for data in (inserts, inserts.slice(0, 0)):
        sink.write("db.t", data, kind_column="op")
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id") == [(1,)]
