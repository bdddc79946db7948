import io
import zlib

import fastavro
import orjson
import pytest

from icemeta.avro import codecs, container
from icemeta.avro.codecs import compress
from icemeta.avro.container import Block, read_container, write_container
from icemeta.avro.records import encode_records, read_records
from icemeta.avro.schema import parse_schema
from icemeta.avro.varint import decode_long, encode_long
from icemeta.errors import FormatError, LimitExceeded, Unsupported

SCHEMA = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}, {"name": "s", "type": "string"}]}
SCHEMA_JSON = orjson.dumps(SCHEMA)
RECORDS = [{"n": n * 1001, "s": "é" * (n % 7)} for n in range(200)]
CODECS = ["null", "deflate", "snappy", "zstandard"]


def written_by_fastavro(codec):
    out = io.BytesIO()
    fastavro.writer(out, SCHEMA, RECORDS, codec=codec, sync_interval=300, metadata={"note": "kept"})
    return out.getvalue()


def one_block(codec, count, data):
    return read_container(write_container(SCHEMA_JSON, codec, {}, [Block(count, data)]), "f.avro")


@pytest.mark.parametrize(
    ("value", "encoded"), [(0, "00"), (-1, "01"), (1, "02"), (-2, "03"), (2, "04"), (-64, "7f"), (64, "8001")]
)
def test_varints_are_those_of_the_avro_spec(value, encoded):
    assert encode_long(value).hex() == encoded
    assert decode_long(bytes.fromhex(encoded), 0) == (value, len(encoded) // 2)


@pytest.mark.parametrize("codec", CODECS)
def test_we_read_what_fastavro_writes(codec):
    opened = read_container(written_by_fastavro(codec), "f.avro")
    assert read_records(opened) == RECORDS
    assert opened.metadata == {"note": b"kept"}


@pytest.mark.parametrize("level", [None, 9])
@pytest.mark.parametrize("codec", CODECS)
def test_fastavro_reads_what_we_write(codec, level):
    block = Block(len(RECORDS), compress(codec, encode_records(SCHEMA_JSON, RECORDS), level))
    assert list(fastavro.reader(io.BytesIO(write_container(SCHEMA_JSON, codec, {}, [block, block])))) == RECORDS * 2


def test_a_file_cut_anywhere_but_at_a_block_end_is_an_error_that_names_it():
    data = written_by_fastavro("deflate")
    sync = read_container(data, "f.avro").sync
    for size in range(len(data)):
        if not data[:size].endswith(sync):
            with pytest.raises(FormatError, match="f.avro"):
                read_container(data[:size], "f.avro")


@pytest.mark.parametrize("codec", CODECS)
def test_a_block_cut_short_is_an_error(codec):
    data = compress(codec, encode_records(SCHEMA_JSON, RECORDS))
    with pytest.raises(FormatError, match="f.avro"):
        read_records(one_block(codec, len(RECORDS), data[: len(data) // 2]))


@pytest.mark.parametrize("count", [0, 199, 201, 1 << 60])
def test_a_false_count_is_an_error(count):
    with pytest.raises(FormatError, match="f.avro"):
        read_records(one_block("null", count, encode_records(SCHEMA_JSON, RECORDS)))


def test_a_false_string_length_is_an_error():
    with pytest.raises(FormatError, match="f.avro"):
        read_records(one_block("null", 1, b"\0" + encode_long(1 << 50) + b"abc"))


def test_an_unknown_codec_is_named():
    with pytest.raises(Unsupported, match="f.avro.*'lz77'"):
        read_records(one_block("lz77", 1, b"\0\0"))


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard"])
def test_a_compression_bomb_is_refused(codec, monkeypatch):
    monkeypatch.setattr(codecs, "MAX_BLOCK_BYTES", 1 << 20)
    with pytest.raises(LimitExceeded, match="f.avro.*1 MiB"):
        read_records(one_block(codec, 1, compress(codec, bytes(8 << 20))))


def test_many_blocks_count_towards_the_limit_for_one_file(monkeypatch):
    monkeypatch.setattr(container, "MAX_FILE_BYTES", 5000)
    blocks = [Block(1000, zlib.compress(bytes(2000), 9, -15))] * 3
    with pytest.raises(LimitExceeded, match="f.avro"):
        read_records(read_container(write_container(SCHEMA_JSON, "deflate", {}, blocks), "f.avro"))


@pytest.mark.parametrize(
    "field_type",
    ["r", ["null", "r"], {"type": "array", "items": "null"}, {"type": "fixed", "name": "f", "size": -1}, "nothing", 7],
)
def test_a_schema_that_is_malformed_or_unbounded_is_refused(field_type):
    schema = {"type": "record", "name": "r", "fields": [{"name": "x", "type": field_type}]}
    with pytest.raises(FormatError, match="f.avro"):
        parse_schema(orjson.dumps(schema), "f.avro")
