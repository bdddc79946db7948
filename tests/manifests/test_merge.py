"""The tuned path against its plain twin: fastavro's reading of the inputs and of the output."""

import random
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta import spec
from icemeta.avro.container import Block, read_container, write_container
from icemeta.errors import FormatError, Unsupported
from icemeta.manifests import (
    DataFile,
    EntryStatus,
    ManifestEntry,
    ManifestSource,
    read_manifest,
    write_manifest,
)
from icemeta.manifests.columns import LocatedEntries
from icemeta.manifests.merge import PathCounts, merge_manifests
from icemeta.manifests.summaries import summarize
from tests.support import foreign
from tests.support.layouts import LAYOUT, committed, layout_of

EXISTING, ADDED, DELETED = EntryStatus
MERGING = 99
LONGS = st.integers(-(1 << 63), (1 << 63) - 1)
# The first bytes of an entry, and the string that the locator searches for.
IMITATION = "\x02\x02\x0e\x00\x00\x00\x02a\x0ePARQUET\x02\x02\x02\x02"
PARTITION_VALUES = {
    spec.BooleanType(): st.booleans(),
    spec.IntegerType(): st.integers(-(1 << 31), (1 << 31) - 1),
    spec.LongType(): LONGS,
    spec.DateType(): st.integers(-20000, 20000),
    spec.TimeType(): st.integers(0, 86_399_999_999),
    spec.TimestamptzType(): st.integers(-(10**16), 10**16),
    spec.FloatType(): st.sampled_from([0.0, -0.0, 1.5, float("nan"), float("-inf")]),
    spec.DoubleType(): st.sampled_from([0.0, -0.0, 0.1, float("nan"), float("inf")]),
    spec.DecimalType(9, 2): st.integers(-(10**9) + 1, 10**9 - 1).map(lambda n: Decimal(n).scaleb(-2)),
    spec.StringType(): st.text(max_size=20) | st.just(IMITATION),
    spec.BinaryType(): st.binary(max_size=20),
    spec.FixedType(3): st.binary(min_size=3, max_size=3),
    spec.UUIDType(): st.integers(0, (1 << 128) - 1).map(lambda n: UUID(int=n)),
}


def appended(number, count, layout=LAYOUT):
    """Entries that do not compress to nothing, so that their blocks are large enough to be copied."""
    rng = random.Random(number)
    files = [
        DataFile(
            file_path=f"{number}-{n}.parquet",
            record_count=n,
            file_size_in_bytes=1,
            partition=(number * 10 + n % 3,),
            lower_bounds={1: rng.randbytes(400)},
        )
        for n in range(count)
    ]
    return committed(write_manifest([ManifestEntry(ADDED, file) for file in files], layout), number, layout)


def carried(sources, layout):
    return [replace(e, status=EXISTING) for source in sources for e in read_manifest(source, layout) if e.is_live]


def check_merge(sources, layout=LAYOUT):
    merged = merge_manifests(sources, layout, snapshot_id=MERGING)
    expected = carried(sources, layout)
    # By their text, in which NaN equals NaN and -0.0 differs from 0.0.
    assert repr(read_manifest(committed(merged.manifest, MERGING, layout), layout)) == repr(expected)
    assert merged.manifest.min_sequence_number == min((e.sequence_number for e in expected), default=None)
    assert merged.manifest.partitions == summarize(layout.partition_type, [e.data_file.partition for e in expected])
    assert merged.paths.total == len(expected)
    return merged


@st.composite
def manifests(draw, foreign_layouts):
    types = draw(st.lists(st.sampled_from(list(PARTITION_VALUES)), max_size=2))
    version = draw(st.sampled_from([1, 2, 3]))
    counts = st.none() | st.dictionaries(st.sampled_from([1, 2, 3, 200]), LONGS)
    bounds = st.none() | st.dictionaries(
        st.sampled_from([1, 2, 200]), st.binary(max_size=70) | st.just(IMITATION.encode())
    )
    files = st.builds(
        DataFile,
        file_path=st.text(min_size=1, max_size=70) | st.just(IMITATION),
        file_format=st.sampled_from(["PARQUET", "PARQUET", "ORC"]),
        record_count=st.integers(0, 10**6),
        file_size_in_bytes=st.integers(0, 1 << 40),
        partition=st.tuples(*(st.none() | PARTITION_VALUES[kind] for kind in types)),
        value_counts=counts,
        lower_bounds=bounds,
        split_offsets=st.none() | st.lists(st.integers(0, 1 << 40), max_size=6).map(sorted).map(tuple),
    )
    sources = []
    for number in range(10, 10 + draw(st.integers(1, 3))):
        written_as = layout_of(*types, version=draw(st.integers(1, version)))
        older = st.integers(1, 9) if written_as.format_version > 1 else st.none()
        entries = st.builds(
            ManifestEntry, st.just(ADDED), files, st.sampled_from([None, number]), st.none() | older
        ) | (
            st.builds(
                ManifestEntry,
                st.sampled_from([EXISTING, DELETED]),
                files,
                st.integers(100, (1 << 63) - 1),
                older,
                older,
            )
        )
        source = committed(write_manifest(draw(st.lists(entries, max_size=4)), written_as), number, written_as)
        if version == 3:
            source = ManifestSource(replace(source.listed, first_row_id=number * 10**7), source.data)
        codec = draw(st.sampled_from(["deflate", "null", "snappy", "zstandard"]))
        change = draw(st.sampled_from(foreign_layouts))
        sources.append(
            foreign.rewritten(source, change, codec=codec, block_bytes=draw(st.sampled_from([1, 150, 64000])))
        )
    return sources, layout_of(*types, version=version)


ANY_MANIFESTS = manifests(foreign.SPLICED_LAYOUTS + foreign.CONVERTED_LAYOUTS)


@given(ANY_MANIFESTS)
def test_the_splice_equals_the_fastavro_result(case):
    check_merge(*case)


@given(ANY_MANIFESTS, st.randoms(use_true_random=False))
def test_columns_equal_the_fastavro_result(case, rng):
    sources, layout = case
    expected = [entry for source in sources for entry in read_manifest(source, layout)]
    located = LocatedEntries(sources, layout)
    assert repr(located.entries()) == repr(expected)
    rows = rng.sample(range(len(expected)), len(expected) // 2)
    for name in ("value_counts", "lower_bounds"):
        for key in (1, 2, 200):
            column = located.columns([f"{name}.{key}"], np.array(rows, np.int64))[0].to_pylist()
            assert column == [(getattr(expected[row].data_file, name) or {}).get(key) for row in rows]


@pytest.mark.parametrize("change", foreign.SPLICED_LAYOUTS)
def test_layouts_of_other_writers_are_spliced(change):
    sources = [foreign.rewritten(appended(1, 5), change), appended(2, 5), foreign.rewritten(appended(3, 5), change)]
    assert check_merge(sources).paths == PathCounts(spliced=15)


@pytest.mark.parametrize("change", foreign.CONVERTED_LAYOUTS)
def test_only_the_manifest_of_an_unknown_layout_is_converted(change):
    assert check_merge([appended(1, 5), foreign.rewritten(appended(2, 3), change)]).paths == PathCounts(0, 5, 3)


def test_a_field_that_we_lack_is_read_past_but_never_dropped():
    source = foreign.rewritten(
        appended(1, 2), foreign.unknown_null_field, edit=lambda r: r["data_file"].update(extra="x")
    )
    assert LocatedEntries([source], LAYOUT).entries() == read_manifest(source, LAYOUT)
    with pytest.raises(Unsupported, match="m1.avro.*extra"):
        merge_manifests([source], LAYOUT)


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (spec.IntegerType(), spec.LongType(), -7),
        (spec.FloatType(), spec.DoubleType(), 1.5),
        (spec.DecimalType(4, 2), spec.DecimalType(20, 2), Decimal("-1.25")),
    ],
)
def test_a_promoted_partition_column_takes_todays_type(old, new, value):
    file = DataFile(file_path="a", record_count=1, file_size_in_bytes=1, partition=(value,))
    source = committed(write_manifest([ManifestEntry(ADDED, file)], layout_of(old)), 1)
    assert check_merge([source], layout_of(new)).manifest.partitions[0].lower_bound == spec.to_bytes(new, value)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_merging_again_copies_what_was_merged_before(version):
    layout = layout_of(spec.LongType(), version=version)
    large = committed(check_merge([appended(1, 700, layout), appended(2, 700, layout)], layout).manifest, 3, layout)
    again = check_merge([appended(4, 2, layout), large], layout)
    assert again.paths == PathCounts(copied=1400, spliced=2)
    third = check_merge([appended(6, 2, layout), committed(again.manifest, 5, layout)], layout)
    assert third.paths == PathCounts(copied=1400, spliced=4)


@pytest.fixture
def settled():
    return committed(merge_manifests([appended(1, 700), appended(2, 700)], LAYOUT).manifest, 3)


def test_blocks_of_other_writers_are_copied_and_tiny_ones_regrouped(settled):
    assert check_merge([foreign.rewritten(settled)]).paths.copied > 1300
    regrouped = check_merge([foreign.rewritten(settled, block_bytes=1)])
    assert regrouped.paths == PathCounts(spliced=1400)
    assert len(read_container(regrouped.manifest.data, "out").blocks) < 5


def test_our_header_is_not_believed_once_another_tool_rewrote_the_entries(settled):
    check_merge([foreign.rewritten(settled, edit=lambda record: record["data_file"]["partition"].update(c1=-5))])


def test_a_flipped_bit_in_a_block_that_would_be_copied_stops_the_merge(settled):
    data = bytearray(settled.data)
    data[len(data) // 2] ^= 1
    with pytest.raises(FormatError, match="m3.avro.*checksum"):
        merge_manifests([ManifestSource(settled.listed, bytes(data))], LAYOUT)


@pytest.mark.parametrize("field", ["existing_files_count", "existing_rows_count", "added_files_count"])
def test_counts_that_disagree_with_the_list_stop_the_merge(settled, field):
    for source in (settled, appended(3, 4)):
        listed = replace(source.listed, **{field: getattr(source.listed, field) + 1})
        with pytest.raises(FormatError, match=f"m3.avro.*{field}"):
            merge_manifests([ManifestSource(listed, source.data)], LAYOUT)


def test_a_manifest_cut_at_the_end_of_a_block_stops_the_merge():
    source = foreign.rewritten(appended(1, 9), block_bytes=1000)
    opened = read_container(source.data, "m1.avro")
    cut = write_container(opened.schema_json, opened.codec, opened.metadata, opened.blocks[:-1])
    with pytest.raises(FormatError, match="m1.avro"):
        merge_manifests([appended(2, 3), ManifestSource(source.listed, cut)], LAYOUT)


@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_record_is_refused_or_carried_as_fastavro_reads_it(place, byte):
    file = DataFile(
        file_path="a", record_count=3, file_size_in_bytes=1, partition=(1,), value_counts={1: 2, 2: 300, 3: 4}
    )
    source = committed(write_manifest([ManifestEntry(ADDED, replace(file, lower_bounds={1: b"x"}))] * 3, LAYOUT), 1)
    opened = read_container(source.data, "m1.avro")
    records = bytearray(opened.inflate(opened.blocks[0]))
    records[place % len(records)] = byte
    damaged = ManifestSource(source.listed, write_container(opened.schema_json, "null", {}, [Block(3, bytes(records))]))
    try:
        merged = merge_manifests([damaged], LAYOUT, snapshot_id=MERGING)
    except FormatError as error:
        assert "m1.avro" in str(error)
    else:
        assert read_manifest(committed(merged.manifest, MERGING), LAYOUT) == carried([damaged], LAYOUT)


def test_what_this_snapshot_adds_stays_added_and_inherits_from_its_commit():
    new = appended(5, 2)
    pending = ManifestSource(replace(new.listed, sequence_number=None, added_snapshot_id=None), new.data)
    merged = merge_manifests([pending, appended(1, 1)], LAYOUT, snapshot_id=MERGING)
    entries = read_manifest(committed(merged.manifest, MERGING), LAYOUT)
    assert [(e.status, e.snapshot_id, e.sequence_number, e.file_sequence_number) for e in entries] == [
        (ADDED, MERGING, MERGING, MERGING),
        (ADDED, MERGING, MERGING, MERGING),
        (EXISTING, 1, 1, 1),
    ]


def test_a_removed_entry_names_the_snapshot_that_deletes_it_and_is_dropped_by_the_next(settled):
    filtered = merge_manifests([settled], LAYOUT, snapshot_id=12, remove={"m3.avro": [701]})
    source = committed(filtered.manifest, 12)
    (deleted,) = [entry for entry in read_manifest(source, LAYOUT) if not entry.is_live]
    assert (deleted.data_file.file_path, deleted.snapshot_id, deleted.sequence_number) == ("2-1.parquet", 12, 2)
    assert filtered.paths.copied > 0
    assert merge_manifests([source], LAYOUT, snapshot_id=12).manifest.files == (1399, 0, 1)
    assert check_merge([source]).manifest.files == (1399, 0, 0)


def test_an_existing_entry_never_borrows_its_manifests_sequence_number(settled):
    source = foreign.rewritten(settled, edit=lambda record: record.update(sequence_number=None))
    with pytest.raises(FormatError, match="m3.avro.*sequence_number"):
        merge_manifests([source], LAYOUT)
