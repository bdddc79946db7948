from itertools import accumulate
from random import Random

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta.avro.locate import locate
from icemeta.avro.records import encode_records
from icemeta.avro.schema import parse_schema
from icemeta.avro.varint import encode_long
from icemeta.avro.vectors import PADDING, join, longs, spans
from icemeta.avro.walk import Walker


def pairs(name, value):
    fields = [{"name": "key", "type": "int"}, {"name": "value", "type": value}]
    return ["null", {"type": "array", "items": {"type": "record", "name": name, "fields": fields}}]


TYPES = {
    "id": ["null", "long"],
    "path": "bytes",
    "format": "string",
    "counts": pairs("counts", "long"),
    "bounds": pairs("bounds", "bytes"),
    "choice": ["double", "null", "boolean"],
    "labels": {"type": "map", "values": "long"},
}
SCHEMA = orjson.dumps({"type": "record", "name": "r", "fields": [{"name": n, "type": t} for n, t in TYPES.items()]})
FIELDS = parse_schema(SCHEMA).children
LONGS = st.integers(-(1 << 63), (1 << 63) - 1) | st.sampled_from([s * (1 << b) for b in range(63) for s in (1, -1)])
EMPTY = {"id": None, "path": b"", "format": "PARQUET", "counts": None, "bounds": None, "choice": None, "labels": {}}
# Whole records, and their anchors alone, hidden in users' bytes.
IMITATIONS = st.sampled_from([encode_records(SCHEMA, [EMPTY] * 2), b"\x0ePARQUET", b"\x06ORC"]) | st.binary(max_size=80)
RECORDS = st.fixed_dictionaries(
    {
        "id": st.none() | LONGS,
        "path": IMITATIONS,
        "format": st.sampled_from(["PARQUET", "ORC", "avro"]),
        "counts": st.none() | st.lists(st.fixed_dictionaries({"key": st.integers(0, 300), "value": LONGS})),
        "bounds": st.none()
        | st.lists(st.fixed_dictionaries({"key": st.integers(0, 300), "value": IMITATIONS}), max_size=2),
        "choice": st.sampled_from([None, True, 1.5]),
        "labels": st.dictionaries(st.text(max_size=2), LONGS, max_size=2),
    }
)


def located(data, counts, sizes):
    return locate(Walker(data + PADDING), FIELDS, 2, np.array(counts), np.cumsum(sizes))


@given(st.lists(st.lists(RECORDS, min_size=1, max_size=4), min_size=1, max_size=3))
def test_records_are_found_where_fastavro_put_them_whatever_their_bytes_imitate(blocks):
    encoded = [[encode_records(SCHEMA, [record]) for record in block] for block in blocks]
    flat = [record for block in encoded for record in block]
    marks = located(b"".join(flat), list(map(len, blocks)), [sum(map(len, block)) for block in encoded])
    assert [*marks[0], marks[-1][-1]] == [0, *accumulate(map(len, flat))]


@given(st.lists(RECORDS, min_size=2, max_size=4), st.sampled_from([-1, 1]))
def test_a_false_count_or_a_cut_block_is_never_proven(records, error):
    data = encode_records(SCHEMA, records)
    assert located(data, [len(records) + error], [len(data)]) is None
    assert located(data[:-1], [len(records)], [len(data) - 1]) is None


def test_an_array_in_several_blocks_is_left_to_fastavro():
    data = b"\0\0\x0ePARQUET" + b"\2" + b"\2\2\2" * 2 + b"\0" + b"\0\2\0"
    assert located(data * 2, [2], [2 * len(data)]) is None


@given(st.lists(LONGS, min_size=1))
def test_vectors_of_varints_equal_the_scalar_ones(values):
    encoded = [encode_long(value) for value in values]
    array = np.array(values)
    assert join(PADDING, [longs(array)], len(array)).to_pylist() == encoded
    assert join(PADDING, [longs(array, array % 3 > 0)], len(values)).to_pylist() == [
        b"\2" + varint if value % 3 else b"\0" for value, varint in zip(values, encoded, strict=True)
    ]
    bounds = np.array([0, *accumulate(map(len, encoded))])
    walker = Walker(b"".join(encoded) + PADDING)
    assert [column.tolist() for column in walker.read_long(bounds[:-1])] == [values, bounds[1:].tolist()]
    assert walker.skip_varints(np.zeros(len(bounds), np.int64), np.arange(len(bounds))).tolist() == bounds.tolist()


def test_spans_of_every_small_size_are_copied_exactly():
    data = bytes(range(1, 41))
    pieces = spans(data + PADDING, np.full(30, 3), np.arange(3, 33))
    assert join(data + PADDING, [pieces, pieces], 30).to_pylist() == [data[3:end] * 2 for end in range(3, 33)]


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize(("columns", "longest"), [(20, 16), (20, 70), (300, 16), (300, 64)])
def test_long_maps_are_stepped_over_whether_or_not_keys_and_lengths_fit_one_byte(count, columns, longest):
    rng = Random(count)

    def bounds():
        keys = [key for key in range(columns) if rng.random() < 0.98]
        return [{"key": key, "value": b"\xff" * rng.randint(0, longest)} for key in keys]

    encoded = [encode_records(SCHEMA, [EMPTY | {"bounds": bounds()}]) for _ in range(count)]
    marks = located(b"".join(encoded), [count], [sum(map(len, encoded))])
    assert marks[-1].tolist() == list(accumulate(map(len, encoded)))
