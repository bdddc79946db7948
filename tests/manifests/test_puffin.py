import json
import struct
import zlib

import cramjam
import numpy as np
import pytest

from icemeta.errors import FormatError, InvalidArgument
from icemeta.manifests.puffin import read_deletion_vector, read_footer, write_deletion_vectors


def array_bitmap(*values):
    """A 32-bit Roaring bitmap of one array container, from the Roaring format specification."""
    return struct.pack(f"<IIHHI{len(values)}H", 12346, 1, 0, len(values) - 1, 16, *values)


def blob(vector):
    body = bytes.fromhex("D1D33964") + vector
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


POSITIONS = [1, 9, (3 << 32) + 7]
BLOB = blob(struct.pack("<QI", 2, 0) + array_bitmap(1, 9) + struct.pack("<I", 3) + array_bitmap(7))


def test_vector_reads_from_the_specs_bytes():
    assert list(read_deletion_vector(BLOB, "d.puffin", 3)) == POSITIONS


def test_file_is_written_as_the_spec_says():
    data, (first, second) = write_deletion_vectors({"a.parquet": [9, *POSITIONS], "b.parquet": range(100_000)})
    assert data.startswith(b"PFA1" + BLOB) and data.endswith(b"\0\0\0\0PFA1")
    payload = data[-12 - int.from_bytes(data[-12:-8], "little") : -12]
    assert json.loads(payload)["blobs"][0] == {
        "type": "deletion-vector-v1",
        "fields": [2147483645],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": 4,
        "length": len(BLOB),
        "properties": {"referenced-data-file": "a.parquet", "cardinality": "3"},
    }
    assert (first.offset, first.length, first.cardinality, second.offset) == (4, len(BLOB), 3, 4 + len(BLOB))
    assert second.length < 100
    assert len(read_deletion_vector(data[second.offset : second.offset + second.length])) == 100_000
    assert [found.offset for found in read_footer(data, "d").blobs] == [first.offset, second.offset]


def test_positions_may_be_a_numpy_array():
    assert write_deletion_vectors({"a": np.array([9, 1], np.int32)})[0] == write_deletion_vectors({"a": [1, 9]})[0]


@pytest.mark.parametrize("position", [-1, 1 << 63, "1"])
def test_impossible_position_is_refused(position):
    with pytest.raises(InvalidArgument, match="a.parquet"):
        write_deletion_vectors({"a.parquet": [position]})


@pytest.mark.parametrize(
    "damaged", [b"", BLOB[:-1], BLOB[:-6] + b"\1" + BLOB[-5:], blob(struct.pack("<QI", 1, 0) + b"not a bitmap")]
)
def test_damaged_vector_names_its_file(damaged):
    with pytest.raises(FormatError, match="d.puffin"):
        read_deletion_vector(damaged, "d.puffin")


def test_vector_is_held_against_its_entry():
    with pytest.raises(FormatError, match="3 positions, its entry says 4"):
        read_deletion_vector(BLOB, "d.puffin", 4)


def test_compressed_footer_reads():
    payload = b'{"blobs": [], "properties": {"created-by": "other"}}'
    descriptor = b"\x68\x40" + struct.pack("<Q", len(payload))
    stored = struct.pack("<I", len(payload) | 1 << 31) + payload + bytes(4)
    # The descriptor ends in one byte of its hash, and LZ4 accepts only the right one.
    for check in range(256):
        frame = b"\x04\x22\x4d\x18" + descriptor + bytes([check]) + stored
        try:
            cramjam.lz4.decompress(frame)
            break
        except cramjam.DecompressionError:
            continue
    data = b"PFA1PFA1" + frame + struct.pack("<ii", len(frame), 1) + b"PFA1"
    assert read_footer(data, "d.puffin").properties == {"created-by": "other"}


def test_truncated_file_names_itself():
    data, _ = write_deletion_vectors({"a": [1]})
    for size in range(len(data)):
        with pytest.raises(FormatError, match="d.puffin"):
            read_footer(data[:size], "d.puffin")
