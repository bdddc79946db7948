import pyarrow as pa
import pytest

from icemeta import spec as ice
from icemeta.errors import InvalidArgument
from icemeta.spec.evolution import SchemaUpdate, SortOrderUpdate, SpecUpdate
from tests.support.spec import SCHEMA, column, commit, new_table, struct, with_snapshots

TABLE = with_snapshots(new_table("day(ts)", sort_by=["point.y"]), 1)


def evolve(table, builder, change):
    return commit(table, *change(builder(table)).updates())


def columns(change, table=TABLE):
    return evolve(table, SchemaUpdate, change).schema()


def fields(table):
    return [(field.field_id, field.name, str(field.transform)) for field in table.spec().fields]


def test_new_columns_go_last_with_fresh_ids_at_any_depth():
    schema = columns(
        lambda u: (
            u.add_column("tags", ice.ListType(1, ice.StringType()))
            .add_column("items.m", "long")
            .add_column(("index", "a.b"), "long")
        )
    )
    assert [schema.column_name(i) for i in range(15, 19)] == [
        "tags",
        "tags.element",
        "items.element.m",
        "index.value.a.b",
    ]


def test_a_dropped_and_added_name_is_a_new_column():
    schema = columns(lambda u: u.delete_column("day").add_column("day", "string").move_first("day"))
    assert schema.fields[0] == column(15, "day", "string")


def test_columns_are_renamed_moved_widened_and_relaxed():
    schema = columns(
        lambda u: u.rename_column("id", "day").rename_column("day", "id").move_after("id", "ts")
        .update_column("point.x", "double", doc="east").make_column_optional("point.x")
        .move_before("point.y", "point.x").update_column("items.n", "long").make_column_optional("items.element")
    )  # fmt: skip
    assert [(f.field_id, f.name) for f in schema.fields[:3]] == [(2, "ts"), (1, "day"), (3, "id")]
    assert schema.field("point").type.fields[1] == column(7, "x", "double", doc="east")
    assert schema.field("items").type == ice.ListType(9, struct(column(10, "n", "long")), False)


REFUSED = {
    "already a column 'point.x'": lambda u: u.add_column("point.x", "int"),
    "needs a default": lambda u: u.add_column("z", "int", required=True),
    "needs format version 3": lambda u: u.add_column("z", "int", default_value=1),
    "not a struct": lambda u: u.add_column("id.z", "int"),
    "may hold nulls": lambda u: u.update_column("ts", required=True),
    "from int to string": lambda u: u.update_column("id", "string"),
    "from decimal": lambda u: u.update_column("point.y", "decimal(12,3)"),
    "before format version 3": lambda u: u.update_column("day", "timestamp"),
    "map's key": lambda u: u.update_column("index.key.k", "long"),
    "fixed part": lambda u: u.delete_column("items.element"),
    "same struct": lambda u: u.move_after("point.x", "id"),
    "also changes it": lambda u: u.update_column("items.n", "long").delete_column("items"),
    "'ts_day' uses it": lambda u: u.delete_column("ts"),
    "sort order uses it": lambda u: u.delete_column("point"),
    "it is an identifier": lambda u: u.set_identifier_fields("id").delete_column("id"),
    "cannot have type float": lambda u: u.set_identifier_fields("point.x"),
    "two columns are named 'ts'": lambda u: u.rename_column("id", "ts"),
    "no column 'day'": lambda u: u.delete_column("day").rename_column("day", "d"),
    "from date to string": lambda u: u.union_by_name(pa.schema([("day", pa.string())])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unsafe_schema_change_is_refused(message):
    with pytest.raises(InvalidArgument, match=message):
        REFUSED[message](SchemaUpdate(TABLE)).updates()


def test_incompatible_changes_can_be_allowed():
    update = SchemaUpdate(TABLE, allow_incompatible_changes=True).update_column("ts", required=True)
    assert commit(TABLE, *update.set_identifier_fields("id", "ts").updates()).schema().identifier_field_ids == (1, 2)


def test_v3_defaults_are_set_once_for_old_rows_and_follow_a_promotion():
    table = new_table(version=3)
    table = evolve(
        table,
        SchemaUpdate,
        lambda u: u.add_column("d", "date", required=True, default_value="1970-01-02").add_column("u", "unknown"),
    )
    schema = columns(
        lambda u: (
            u.set_default_value("d", "1970-01-03")
            .update_column("d", "timestamp")
            .update_column("u", struct(column(1, "a", "int")))
        ),
        table,
    )
    assert (schema.field("d").initial_default, schema.field("d").write_default) == (86_400 * 10**6, 2 * 86_400 * 10**6)
    assert schema.field("u.a").field_id == 17


def test_a_date_is_promoted_only_if_its_partition_values_stay():
    def promote(update):
        return update.update_column("day", "timestamp")

    assert (
        columns(promote, with_snapshots(new_table("month(day)", version=3), 1)).field("day").type == ice.TimestampType()
    )
    with pytest.raises(InvalidArgument, match="partition values"):
        columns(promote, with_snapshots(new_table("bucket(4, day)", version=3), 1))


def test_union_adds_widens_and_relaxes_but_never_narrows_or_drops():
    point = pa.struct([("y", pa.decimal128(4, 2)), pa.field("z", pa.int8(), False)])
    incoming = pa.schema([("ID", pa.int64()), ("point", point), ("items", pa.list_(pa.struct([("n", pa.int64())])))])
    schema = columns(lambda u: u.case_sensitive(False).union_by_name(incoming))
    assert schema.field("id") == column(1, "id", "long")
    assert schema.field("point").type.fields == (*SCHEMA.field("point").type.fields, column(15, "z", "int"))
    assert (schema.field("items.n").type, len(schema.fields)) == (ice.LongType(), 6)
    assert SchemaUpdate(TABLE).union_by_name(SCHEMA).updates() == []


def test_the_name_mapping_and_column_properties_follow_the_schema():
    prefix = "write.metadata.metrics.column."
    properties = {
        f"{prefix}point.x": "full",
        f"{prefix}day": "none",
        "schema.name-mapping.default": ice.NameMapping.from_schema(SCHEMA).to_text(),
    }
    table = evolve(
        new_table(properties=properties),
        SchemaUpdate,
        lambda u: u.rename_column("point", "p").delete_column("day").add_column("day", "int"),
    )
    assert {key: value for key, value in table.properties.items() if key.startswith(prefix)} == {f"{prefix}p.x": "full"}
    assert [table.name_mapping().find(*path).field_id for path in (["point", "x"], ["p", "x"], ["day"])] == [7, 7, 15]


def test_returning_to_an_earlier_layout_selects_it_by_its_id():
    table = evolve(TABLE, SchemaUpdate, lambda u: u.add_column("z", "int"))
    assert SchemaUpdate(table).delete_column("z").updates() == [ice.SetCurrentSchema(0)]


def test_v2_drops_a_removed_partition_field_and_reuses_its_id():
    table = evolve(TABLE, SpecUpdate, lambda u: u.remove_field("ts_day").add_field("id", ice.BucketTransform(8)))
    assert fields(table) == [(1001, "id_bucket_8", "bucket[8]")]
    table = evolve(table, SpecUpdate, lambda u: u.add_field("day(ts)").rename_field("id_bucket_8", "shard"))
    assert fields(table) == [(1001, "shard", "bucket[8]"), (1000, "ts_day", "day")]


def test_v1_keeps_a_removed_partition_field_as_void():
    table = evolve(new_table("id", "day(ts)", version=1), SpecUpdate, lambda u: u.remove_field("id"))
    assert fields(table) == [(1000, "id", "void"), (1001, "ts_day", "day")]
    again = [(1000, "id_1000", "void"), (1001, "ts_day", "day"), (1002, "id", "identity")]
    assert fields(evolve(table, SpecUpdate, lambda u: u.add_identity("id"))) == again
    upgraded = commit(table, ice.UpgradeFormatVersion(2))
    assert fields(evolve(upgraded, SpecUpdate, lambda u: u.add_identity("id"))) == again
    dropped = evolve(table, SchemaUpdate, lambda u: u.delete_column("id"))
    assert dropped.partition_type(0).fields[0].type == ice.IntegerType()


@pytest.mark.parametrize("version", [1, 2])
def test_removing_and_adding_a_partition_field_cancel_out(version):
    table = new_table("id", "day(ts)", version=version)
    assert SpecUpdate(table).remove_field("id").add_identity("id").updates() == []


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (1, [(1000, "id", "void"), (1001, "ts_day", "day"), (1002, "day", "identity")]),
        (2, [(1002, "day", "identity"), (1001, "ts_day", "day")]),
    ],
)
def test_a_wanted_spec_is_set_directly_and_only_once(version, expected):
    theirs = ice.Schema((column(1, "day", "date"), column(9, "ts", "timestamptz")))
    wanted = ice.PartitionSpec.of(theirs, "day", "day(ts)")
    table = evolve(new_table("id", "day(ts)", version=version), SpecUpdate, lambda u: u.set_spec(wanted, theirs))
    assert fields(table) == expected
    assert SpecUpdate(table).set_fields("day", "day(ts)").updates() == []


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("redundant", lambda u: u.add_field("day(ts)")),
        ("redundant", lambda u: u.add_field("year(day)").add_field("month(day)")),
        ("name of another column", lambda u: u.add_field("id", "bucket[2]", "day")),
        ("already a partition field", lambda u: u.add_field("id", "bucket[2]", "ts_day")),
        ("no partition field 'id'", lambda u: u.remove_field("id")),
    ],
)
def test_an_unsound_spec_change_is_refused(message, change):
    with pytest.raises(InvalidArgument, match=message):
        change(SpecUpdate(TABLE)).updates()


def test_a_sort_order_is_replaced_whole():
    table = evolve(TABLE, SortOrderUpdate, lambda u: u.desc("id").by("day(ts) ASC NULLS LAST"))
    assert str(table.sort_order()) == "[identity(1) desc nulls-last, day(2) asc nulls-last]"
    assert (table.default_sort_order_id, evolve(table, SortOrderUpdate, lambda u: u).default_sort_order_id) == (2, 0)
