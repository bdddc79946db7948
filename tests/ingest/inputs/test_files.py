import gzip
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from icemeta.data.conform import conform
from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.ingest.inputs import InputSettings, read_inputs
from icemeta.spec import ListType, StructType
from tests.support.parquet import STORAGE, field, schema_of

SCHEMA = schema_of(id="string", n="int", name="string", price="decimal(9, 2)")
CLEAN = 'id,n,name,price\n007,1,"Zoë, A",1234.50\n8,2,,-3\n'
ROWS = [
    {"id": "007", "n": 1, "name": "Zoë, A", "price": Decimal("1234.50")},
    {"id": "8", "n": 2, "name": None, "price": Decimal("-3.00")},
]


@pytest.fixture
def read(tmp_path):
    def read(*contents, name="in.csv", schema=SCHEMA, **settings):
        paths = [tmp_path / f"{number or ''}{name}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        settings = InputSettings(**{"needed": ["id", "n"], "verbatim": ["id", "n"], **settings})
        tables = read_inputs(STORAGE, list(map(str, paths)), schema, settings).values()
        return pa.concat_tables(conform(table, schema) if schema else table for table in tables)

    return read


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r").rstrip(), {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "in.CSV.gz"}),
        (CLEAN, {"name": "export", "format": "csv"}),
        ("sep=;\nid;n;name;price\n007;1;Zoë, A;1234,50\n8;2;;-3\n", {"decimal_mark": ","}),
        ("price\tn\tid\tname\n1234.5\t1.0\t007\tZoë, A\n-3\t+2\t8\t\n", {}),
        ('Prices\n\n ID ,N,Name,PRICE,\n007,1,"Zoë, A", 1234.50 ,\n,,,,\n\n8,2,"",-3,\n\n\x1a', {}),
        ('id, n, name, price\n007, 1,"Zoë, A", 1234.50\n8, 2, , -3\n', {}),
        (CLEAN.replace("\n8", "\nid,n,name,price\n8"), {}),
        (
            '\ufeff{"id": "007", "n": 1, "name": "Zoë, A", "price": 1234.50}\r\n\r\n{"id": "8", "n": 2.0, "price": -3}',
            {"name": "in.jsonl"},
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(read, content, settings):
    assert read(content, **settings).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,name\n1,a\n", "no column 'n'.*id, name"),
        ("id,n,ID\n1,1,1\n", "'id' twice"),
        ("id,n,\n1,1,x\n", "column 3 has a value in row 2"),
        (CLEAN.encode("cp1252"), "not utf-8.*encoding"),
        (CLEAN.encode("utf-16"), "not utf-8.*encoding"),
        ("id,n\n".encode("utf-16-le"), "no column 'id'.*encoding"),
        ("007,1,a,1\n" + CLEAN, "line 1 looks like data, but the header comes only in line 2"),
        (CLEAN + "id,n,price,name\n9,3,1,2\n", "row 4 is another header"),
        (CLEAN + "name,n,id,price\na,3,9,2\n", "row 4 is another header"),
        (CLEAN + "9,3,a,b,1\n", "row 4 has 5 cells"),
        ('id,n,name\n1,1,"open\n2,2,b\n', "quote opens in row 2"),
        ('id, n, name\n1, 1, "a"\n', "row 2 has a space before a quote"),
        (CLEAN + "Total,3,,1231.50\n", "row 4 looks like a total"),
        (CLEAN + "\n9,,,1231.50\n", "row 5, column 'n': the cell is empty"),
        (CLEAN + '9,3,a,"1,234"\n', "row 4, column 'price': '1,234'"),
        (CLEAN + "9,3,a,1.005\n", "'1.005' is not a value of the type decimal"),
        ("id;n;price\n1;1;1.230\n", "'1.230' may have a decimal point or a thousands separator"),
        (CLEAN + "9,2147483648,a,1\n", "'2147483648' is not a value of the type int"),
        (CLEAN + "9,0xFFFFFFFF,a,1\n", "'0xFFFFFFFF'"),
        (CLEAN + "9,007,a,1\n", "'007' would lose its leading zeros"),
        (CLEAN + "9 ,1,a,1\n", "'9 ' has space around it"),
        (CLEAN + "1.23457E+11,1,a,1\n", "spreadsheet has rounded"),
    ],
)
def test_an_ambiguous_or_damaged_csv_file_gets_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(InvalidArgument, match=f"in.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("type_", "text", "expected"),
    [
        ("boolean", "TRUE", True),
        ("double", "1e-3", 0.001),
        ("date", "2024/03/09 00:00:00", date(2024, 3, 9)),
        ("time", "17:30", time(17, 30)),
        ("timestamp", "2024-03-09T17:30:00.1234560", datetime(2024, 3, 9, 17, 30, 0, 123456)),
        ("timestamptz", "2024-03-09 17:30:00+01:00", datetime(2024, 3, 9, 16, 30, tzinfo=UTC)),
        ("timestamptz", "2024-03-09T17:30:00.0000000Z", datetime(2024, 3, 9, 17, 30, tzinfo=UTC)),
        ("uuid", str(UUID(int=10)).upper(), UUID(int=10)),
        ("binary", "ff00", b"\xff\0"),
        ("string", "NA", "NA"),
        ("string", "2024-03-09", "2024-03-09"),
    ],
)
def test_text_takes_the_tables_type(read, type_, text, expected):
    schema = schema_of(id="string", n="int", x=type_)
    assert read(f"id,n,x\n1,1,{text}", schema=schema)["x"].to_pylist() == [expected]
    assert read(f'{{"id": 1, "n": "1", "x": "{text}"}}', schema=schema, name="in.jsonl")["x"].to_pylist() == [expected]


@pytest.mark.parametrize(
    ("type_", "text"),
    [
        ("date", "01/02/2024"),
        ("date", "2024-03-09 17:30"),
        ("timestamptz", "2024-03-09 17:30"),
        ("timestamp", "2024-03-09 17:30Z"),
        ("timestamp", "2024-03-09 17:30:00.1234567"),
        ("float", "1e60"),
        ("long", "1.5"),
    ],
)
def test_text_that_would_need_a_guess_or_lose_something_is_refused(read, type_, text):
    with pytest.raises(InvalidArgument, match=f"row 3, column 'x': '{text}'"):
        read(f"id,n,x\n1,1,\n1,1,{text}\n1,1,\n", schema=schema_of(id="string", n="int", x=type_))


def test_new_columns_are_typed_by_all_files_and_identities_stay_text(read):
    header = "id,n,zip,count,price,day,none\n"
    rows = read(header + "007,1,10115,1,1,2024-03-09,\n", header + "8,2,01067,2,1.5,,\n", schema=None)
    assert [str(type_) for type_ in rows.schema.types] == [*["string"] * 3, "int64", "double", "date32[day]", "string"]
    assert rows["id"].to_pylist() == ["007", "8"]


@pytest.mark.parametrize(
    "text", ['"1,5"', "(3.75)", "$-12", "01/02/2024", "9 Mar 2024", "\uff11\uff12", "n/a\n2,1,5", "1.5\n2,1,#DIV/0!"]
)
def test_a_local_spelling_does_not_turn_a_new_column_into_text(read, text):
    with pytest.raises(InvalidArgument, match="new column 'x' seems to hold"):
        read(f"id,n,x\n1,1,{text}\n", schema=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1234567890.123456789", "1234567890.123456789"), ("0.00030000000000000004", 0.00030000000000000004)],
)
def test_a_new_column_is_a_double_only_if_that_keeps_its_digits(read, text, expected):
    assert read(f"id,n,x\n1,1,{text}\n", schema=None)["x"].to_pylist() == [expected]


@pytest.mark.parametrize(("type_", "zone"), [("timestamptz", UTC), ("timestamp", None), (None, UTC)])
def test_int96_timestamps_are_instants_unless_the_tables_column_has_no_zone(read, type_, zone):
    moment, sink = datetime(2024, 3, 9, 17), pa.BufferOutputStream()
    pq.write_table(pa.table({"at": [moment], "all": [[moment]]}), sink, use_deprecated_int96_timestamps=True)
    schema = type_ and schema_of(at=type_, all=ListType(3, field(3, "element", type_).type, False))
    rows = read(sink.getvalue().to_pybytes(), name="in.parquet", schema=schema)
    assert rows.to_pylist() == [{"at": moment.replace(tzinfo=zone), "all": [moment.replace(tzinfo=zone)]}]


def test_json_numbers_keep_their_digits_and_nested_text_is_typed(read):
    item = StructType((field(6, "day", "date"), field(7, "price", "decimal(38, 2)"), field(8, "k", "int")))
    line = (
        '{"id": "2024-03-09", "n": 1, "items": [{"day": "2024-03-09", "price": 12345678901234567890.01, "k": 1}, null]}'
    )
    rows = read(line, name="in.jsonl", schema=schema_of(id="string", n="long", items=ListType(5, item, False)))
    first = {"day": date(2024, 3, 9), "price": Decimal("12345678901234567890.01"), "k": 1}
    assert rows.to_pylist() == [{"id": "2024-03-09", "n": 1, "items": [first, None]}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"id": "a", "n": 1}]', "JSON array"),
        ('{"id": "a", "n": 1}\n{"id": "b", "n"', "line 2"),
        ('{"id": 1.10, "n": 1}', "column 'id'.*Quote them"),
        ('{"id": "a", "n": 1, "x": 18446744073709551615}', "'x' would be a double"),
        ('{"id": "a", "n": 1, "x": 12345678901234567890123}', "over 64 bits. Quote it"),
        ('{"id": "a", "n": 1, "x": {"y": [0.5, -9007199254740993]}}', "cannot hold 9007199254740993"),
        ('{"id": "NaN", "n": 1}\n{"id": "a", "n": -Infinity}', "line 2 has a NaN or an infinity"),
        ('{"id": "a", "n": 1}\n{"id": "a", "n": "n/a"}', "'n' holds both numbers and strings"),
        ('{"id": "a", "n": 1.5}', "too many digits"),
        ('{"id": "a", "n": 1}\n{"id": "a", "n": 3000000000}', "record 2, column 'n'"),
    ],
)
def test_bad_json_lines_get_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(InvalidArgument, match=f"in.jsonl: .*{message}"):
        read(content, name="in.jsonl")


@pytest.mark.parametrize("between", ["", "\n"])
def test_deep_nesting_is_refused_and_brackets_in_text_are_not(read, between):
    with pytest.raises(LimitExceeded, match="nested"):
        read('{"a":' + f"[{between}" * 50_000 + "]" * 50_000 + "}", name="in.jsonl")
    assert read('{"id": "\\"' + "[" * 500 + '\\\\", "n": 1}', name="in.jsonl").num_rows == 1
