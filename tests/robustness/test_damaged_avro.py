"""Damaged manifests and lists are refused by name, and the tuned path sees only what the plain reader sees."""

import zlib
from dataclasses import replace
from decimal import Decimal
from functools import cache
from uuid import UUID

import pytest
from hypothesis import given

from icemeta import FormatError, spec
from icemeta.avro.container import Block, read_container, write_container
from icemeta.manifests import (
    EntryStatus,
    ManifestEntry,
    ManifestList,
    ManifestSource,
    read_manifest,
    write_manifest,
    write_manifest_list,
)
from icemeta.manifests.cluster import plan_outputs, route, take_census
from icemeta.manifests.columns import LocatedEntries
from icemeta.manifests.merge import merge_manifests
from icemeta.manifests.portions import assemble
from tests.support import foreign
from tests.support.layouts import committed, layout_of
from tests.support.manifests import avro_field, avro_file, avro_parts, data_file, without_last_block
from tests.support.mutations import damaged_bytes, damaged_inside, randoms, refusal

PARTITIONS = [
    (spec.LongType(), -5),
    (spec.StringType(), "PARQUET"),
    (spec.DecimalType(9, 2), Decimal("1.28")),
    (spec.BooleanType(), True),
    (spec.DateType(), 19723),
    (spec.DoubleType(), 0.5),
    (spec.UUIDType(), UUID(int=7)),
    (spec.TimeType(), 10**9),
]
LAYOUTS = {version: layout_of(*(kind for kind, _ in PARTITIONS), version=version) for version in (1, 2, 3)}
CODECS = ["deflate", "zstandard", "snappy", "null"]


@cache
def manifest(version, number=1, codec="deflate"):
    layout, entries = replace(LAYOUTS[version], codec=codec), []
    for row in range(5):
        file = data_file(
            f"{number}-{row}",
            *(None if (row + place) % 4 == 0 else value for place, (_, value) in enumerate(PARTITIONS)),
            value_counts={1: 10, 2: 300, 3: 70_000} if row else None,
            lower_bounds={1: bytes(8), 2: b"\x0ePARQUET"},
            split_offsets=(4, 90),
            sort_order_id=0,
            referenced_data_file="other" if version > 1 and row == 1 else None,
        )
        numbers = (None, None) if row % 3 == EntryStatus.ADDED or version == 1 else (1, 1)
        entries.append(ManifestEntry(EntryStatus(row % 3), file, number, *numbers))
    return committed(write_manifest(entries, layout), number, layout)


@cache
def manifest_list(version):
    rows = [manifest(version, number).listed for number in range(1, 5)]
    return write_manifest_list(rows, format_version=version, snapshot_id=5, sequence_number=5, first_row_id=0)[0]


@cache
def as_others_write(version, change, block_bytes):
    return foreign.rewritten(manifest(version), change, codec="null", block_bytes=block_bytes).data


def live(entries):
    """As text, since NaN equals nothing."""
    return sorted(repr(replace(entry, status=EntryStatus.EXISTING)) for entry in entries if entry.is_live)


def read_back(merged, layout):
    return read_manifest(committed(merged.manifest, 9, layout), layout)


def clustered(sources, layout):
    census = take_census(sources, layout, 1 << 20)
    (outputs,), _ = plan_outputs([census], 1 << 20)
    return assemble(list(route(sources, layout, census.files, outputs).values()), layout)


def hold_against_the_plain_reader(source, version):
    layout = LAYOUTS[version]
    sources = [manifest(version, 2), source, manifest(version, 3)]
    expected = None
    with refusal("m1.avro") as plainly_refused:
        expected = [entry for each in sources for entry in read_manifest(each, layout)]
    with refusal("m1.avro"):
        found = LocatedEntries(sources, layout).entries()
        assert not plainly_refused, plainly_refused
        assert repr(found) == repr(expected)
    for rewrite in (merge_manifests, clustered):
        with refusal("m1.avro") as refused:
            merged = rewrite(sources, layout)
        if not refused:
            assert not plainly_refused, plainly_refused
            assert live(read_back(merged, layout)) == live(expected)
            # One entry that an engine cannot decode would take all the others with it.
            assert len(LocatedEntries([committed(merged.manifest, 9, layout)], layout).entries()) == len(live(expected))


@given(randoms)
def test_the_tuned_path_refuses_a_damaged_manifest_or_agrees_with_the_plain_reader(random):
    for _ in range(4):
        version = random.choice([1, 2, 3])
        change = random.choice([*foreign.SPLICED_LAYOUTS, *foreign.CONVERTED_LAYOUTS])
        data = damaged_inside(as_others_write(version, change, random.choice([1, 300, 64_000])), random)
        hold_against_the_plain_reader(ManifestSource(manifest(version).listed, data), version)


@given(randoms)
def test_damage_to_another_writers_container_is_refused_or_read_alike(random):
    for codec in CODECS:
        data = foreign.rewritten(manifest(2), codec=codec, block_bytes=300).data
        at = random.choice([0, data.index(data[-16:])])  # most of so small a file is its header
        hold_against_the_plain_reader(
            ManifestSource(manifest(2).listed, data[:at] + damaged_bytes(data[at:], random)), 2
        )


@pytest.mark.parametrize("codec", CODECS)
def test_every_flipped_bit_of_our_own_manifest_is_noticed(codec):
    data = manifest(2, codec=codec).data
    for bit in range(0, 8 * len(data), 7):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(FormatError, match="m1.avro"):
            read_container(bytes(flipped), "m1.avro")
    with pytest.raises(FormatError, match="m1.avro.*checksum"):
        read_container(without_last_block(data), "m1.avro")


def test_the_checksum_keeps_its_stored_form():
    data = write_container(b'"long"', "null", {}, [Block(1, b"\x02")], b"12345678")
    head = b'Obj\x01\x04\x16avro.schema\x0c"long"\x14avro.codec\x08null\x00'
    tag, checksum = zlib.crc32(b"icemeta.sync.v112345678"), zlib.crc32(head + b"\x02\x02\x02")
    sync = b"12345678" + tag.to_bytes(4, "big") + checksum.to_bytes(4, "big")
    assert data == head + sync + b"\x02\x02\x02" + sync
    assert read_container(data, "f.avro").nonce == b"12345678"


@given(randoms)
def test_a_damaged_list_is_refused_or_carried_as_it_reads(random):
    for _ in range(20):
        version = random.choice([1, 2, 3])
        data = damaged_inside(manifest_list(version), random)
        rows = None
        with refusal("snap.avro"):
            rows = list(ManifestList(data, "snap.avro"))
        with refusal("snap.avro", *(row.manifest_path for row in rows or ())) as refused:
            kept = ManifestList(data, "snap.avro")
            written, _ = write_manifest_list([], kept, format_version=version, snapshot_id=6, first_row_id=0)
        if not refused:
            carried = ManifestList(written, "next.avro")
            assert [(row.manifest_path, row.partitions) for row in carried] == [
                (row.manifest_path, row.partitions) for row in rows
            ]


@pytest.mark.parametrize(("kind", "logical"), [(spec.TimestampType(), "timestamp"), (spec.TimeType(), "time")])
def test_a_partition_in_milliseconds_is_not_spliced_as_microseconds(kind, logical):
    layout = layout_of(kind)
    source = committed(write_manifest([ManifestEntry(EntryStatus.ADDED, data_file("a", 1500))], layout), 1, layout)
    schema, records, _ = avro_parts(source.data)
    avro_field(schema, "c1")["type"][1] = {
        "type": "long" if logical == "timestamp" else "int",
        "logicalType": f"{logical}-millis",
    }
    sources = [ManifestSource(source.listed, avro_file(schema, records))]
    merged = read_back(merge_manifests(sources, layout), layout)
    for (entry,) in (read_manifest(sources[0], layout), LocatedEntries(sources, layout).entries(), merged):
        assert entry.data_file.partition == (1_500_000,)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"\x0aother", b"\x0aoth\xff\xff"), (b'"size": 16', b'"size":  0'), (b'"name": "r2"', b'"name":"int"')],
    ids=["broken text", "fixed without bytes", "record named as a primitive"],
)
def test_rare_damage_is_refused_by_both_readers(old, new):
    data = as_others_write(2, foreign.as_it_is, 64_000)
    assert old in data
    source = ManifestSource(manifest(2).listed, data.replace(old, new))
    for read in (read_manifest, lambda source, layout: merge_manifests([source], layout)):
        with pytest.raises(FormatError, match="m1.avro"):
            read(source, LAYOUTS[2])
