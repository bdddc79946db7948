"""Small files that stand for huge work are refused before that work is done."""

import json
import tracemalloc
import zlib
from contextlib import contextmanager

import numpy as np
import pytest

from icemeta import spec
from icemeta.avro.container import Block, read_container, write_container
from icemeta.avro.records import read_records
from icemeta.avro.schema import Node
from icemeta.avro.varint import encode_long
from icemeta.avro.vectors import PADDING
from icemeta.avro.walk import Walker
from icemeta.errors import FormatError, IcemetaError, LimitExceeded
from icemeta.expressions import expression_from_json, parse_filter
from icemeta.manifests import ManifestList, ManifestSource, read_manifest, write_manifest_list
from icemeta.manifests.merge import merge_manifests
from tests.support.layouts import LAYOUT, committed
from tests.support.manifests import data_file, manifest_of

SOUND = committed(manifest_of([data_file("a", 1)], LAYOUT), 1)


@contextmanager
def memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def record_of(*types):
    fields = [{"name": f"f{number}", "type": kind} for number, kind in enumerate(types)]
    return json.dumps({"type": "record", "name": "r", "fields": fields}).encode()


def file_of(schema_json, count, records):
    return write_container(schema_json, "deflate", {}, [Block(count, zlib.compress(records, 1, -15))])


def repeated(data, times):
    opened = read_container(data, "sound")
    return file_of(opened.schema_json, times, opened.inflate(opened.blocks[0]) * times)


@pytest.mark.parametrize("read", [read_manifest, lambda source, layout: merge_manifests([source], layout)])
def test_more_entries_than_the_list_says_are_not_inflated(read):
    source = ManifestSource(SOUND.listed, repeated(SOUND.data, 300_000))
    with memory_below(2), pytest.raises(FormatError, match="m1.avro holds 300000 entries"):
        read(source, LAYOUT)


def test_a_list_has_a_limit_of_rows():
    data = repeated(write_manifest_list([SOUND.listed], format_version=2, snapshot_id=1)[0], 1_000_001)
    with memory_below(2), pytest.raises(LimitExceeded, match="snap.avro"):
        list(ManifestList(data, "snap.avro"))


def test_one_record_has_a_limit_of_size_and_a_large_block_has_none_of_its_own(monkeypatch):
    monkeypatch.setattr("icemeta.avro.records.MAX_RECORD_BYTES", 1000)
    schema_json = record_of({"type": "array", "items": "int"})
    small, large = (encode_long(items) + bytes(items + 1) for items in (700, 5_000_000))
    assert read_records(read_container(file_of(schema_json, 9, small * 9), "f.avro")) == [{"f0": [0] * 700}] * 9
    for count in (8, 10):
        with pytest.raises(FormatError, match="f.avro"):
            read_records(read_container(file_of(schema_json, count, small * 9), "f.avro"))
    bomb = read_container(file_of(schema_json, 2, small + large), "f.avro")
    with memory_below(20), pytest.raises(LimitExceeded, match="f.avro"):
        read_records(bomb)


def test_fields_that_take_no_bytes_cannot_multiply_a_record():
    data = file_of(record_of("int", *["null"] * 5000), 200, bytes(200))
    with pytest.raises(LimitExceeded, match="f.avro"):
        read_records(read_container(data, "f.avro"))


def test_a_false_count_costs_no_steps_beyond_the_data():
    class Counting(Walker):
        steps = 0

        def skip(self, node, positions):
            self.steps += 1
            assert self.steps < 2000
            return super().skip(node, positions)

    walker = Counting(encode_long(99_999) * 2 + bytes(20) + PADDING)
    nested = Node("array", (Node("array", (Node("bytes"),)),))
    assert walker.skip(nested, np.zeros(1, np.int64))[0] > walker.end


def nested(levels, wrap, core):
    for _ in range(levels):
        core = wrap(core)
    return core


def a_list(element):
    return {"type": "list", "element-id": 1, "element-required": False, "element": element}


DEEP = {
    "avro schema": lambda n: read_records(read_container(file_of(b"[" * n + b'"int"' + b"]" * n, 1, b"\0"), "f")),
    "metadata": lambda n: spec.parse_metadata(b'{"a":' * n + b"1" + b"}" * n, "f"),
    "type": lambda n: spec.type_from_json(nested(n, a_list, "int")),
    "default": lambda n: spec.value_from_json(spec.type_from_json(a_list("int")), nested(n, lambda x: [x], 1)),
    "update": lambda n: spec.update_from_json({"action": nested(n, lambda x: [x], "x")}),
    "name mapping": lambda n: spec.NameMapping.from_json(nested(n, lambda x: [{"names": [], "fields": x}], [])),
    "brackets": lambda n: parse_filter("(a = 1 OR (b = 1 AND " * n + "a = 1" + "))" * n),
    "filter json": lambda n: expression_from_json(nested(n, lambda x: {"type": "not", "child": x}, {"type": "true"})),
    "filter term": lambda n: expression_from_json({"type": "is-null", "term": nested(n, lambda x: {"term": x}, "a")}),
}


@pytest.mark.parametrize("levels", [500, 5000])
@pytest.mark.parametrize("what", DEEP)
def test_deep_nesting_is_an_error_of_ours(what, levels):
    with pytest.raises(IcemetaError) as refused:
        DEEP[what](levels)
    assert len(str(refused.value)) < 1000
