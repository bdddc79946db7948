"""Damaged JSON, filters and Puffin files give an error of ours, or a value that works and can be written again."""

import json
import re
import struct
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given

from icemeta import spec
from icemeta.expressions import bind, expression_from_json, expression_to_json
from icemeta.manifests import (
    ManifestLayout,
    data_file_from_json,
    data_file_to_json,
    manifest_file_from_json,
    manifest_file_to_json,
)
from icemeta.manifests.puffin import read_deletion_vector, read_footer, write_deletion_vectors
from icemeta.spec.evolution import SchemaUpdate, SpecUpdate
from tests.support.mutations import WORDS, damaged_bytes, damaged_json, randoms, refusal
from tests.support.tables import new_table

VALID = Path(__file__).parents[2] / "spec_fixtures" / "valid"
TABLES = {path.stem: json.loads(path.read_text()) for path in sorted(VALID.glob("*.json"))}
NOW = 1_900_000_000_000


def can_be_written_and_used(table):
    again = spec.parse_metadata(spec.serialize_metadata(table), "again")
    assert list(again.snapshots) == list(table.snapshots)
    for use in (
        lambda: [ManifestLayout.for_table(table, each.spec_id).avro_schema_json for each in table.partition_specs],
        lambda: spec.apply(table, [], SchemaUpdate(table).add_column("new", "int").updates(), now_ms=NOW),
        lambda: spec.apply(table, [], SpecUpdate(table).set_fields().updates(), now_ms=NOW),
        lambda: spec.apply(table, [], [spec.UpgradeFormatVersion(3)], now_ms=NOW),
    ):
        with refusal() as refused:
            result = use()
        if not refused and isinstance(result, spec.TableMetadata):
            spec.parse_metadata(spec.serialize_metadata(result), "changed")


@pytest.mark.parametrize("name", TABLES)
@given(random=randoms)
def test_damaged_metadata_is_refused_by_name_or_works(name, random):
    sound = spec.parse_metadata(json.dumps(TABLES[name]).encode(), name)
    files = [json.dumps(damaged_json(TABLES[name], random)).encode() for _ in range(6)]
    files += [damaged_bytes(spec.serialize_metadata(sound, gzip=gzip), random) for gzip in (False, True)]
    for data in files:
        with refusal("v7.metadata.json") as refused:
            table = spec.parse_metadata(data, "v7.metadata.json")
        if not refused:
            can_be_written_and_used(table)


def commit_requests():
    """For each sound table, requests that between them have every requirement and every update."""
    for document in TABLES.values():
        table = spec.TableMetadata.from_json(document)
        head = table.current_snapshot_id
        snapshot = spec.Snapshot(
            77, NOW, "l.avro", sequence_number=table.last_sequence_number + 1, summary={"operation": "append"}
        ).to_json() | {"parent-snapshot-id": head, "first-row-id": table.next_row_id, "added-rows": 3}
        statistics = {"snapshot-id": head, "statistics-path": "p", "file-size-in-bytes": 9}
        blob = {"type": "t", "snapshot-id": head, "sequence-number": 0, "fields": [1], "properties": {"ndv": "1"}}
        evolved = SchemaUpdate(table).add_column("new", spec.MapType(0, spec.StringType(), 0, spec.LongType(), False))
        field = {"source-id": 1, "field-id": 1009, "name": "part", "transform": "bucket[4]"}
        order = {"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-last"}
        for actions in (
            {"add-schema": {"schema": evolved.schema().to_json()}, "set-current-schema": {"schema-id": -1}},
            {"add-spec": {"spec": {"spec-id": 9, "fields": [field]}}, "set-default-spec": {"spec-id": -1}},
            {
                "add-sort-order": {"sort-order": {"order-id": 9, "fields": [order]}},
                "set-default-sort-order": {"sort-order-id": -1},
            },
            {
                "add-snapshot": {"snapshot": snapshot},
                "set-snapshot-ref": {"ref-name": "main", "type": "branch", "snapshot-id": 77, "max-ref-age-ms": 5},
            },
            {"remove-snapshot-ref": {"ref-name": "main"}, "remove-snapshots": {"snapshot-ids": [head]}},
            {
                "set-properties": {"updates": {"commit.retry.num-retries": "1"}},
                "remove-properties": {"removals": ["a"]},
            },
            {"assign-uuid": {"uuid": table.table_uuid}, "set-location": {"location": "s3://b/t"}},
            {
                "set-statistics": {
                    "statistics": {**statistics, "file-footer-size-in-bytes": 4, "blob-metadata": [blob]}
                },
                "set-partition-statistics": {"partition-statistics": statistics},
            },
            {"remove-statistics": {"snapshot-id": head}, "remove-partition-statistics": {"snapshot-id": head}},
            {"remove-partition-specs": {"spec-ids": [8]}, "remove-schemas": {"schema-ids": [8]}},
            {
                "upgrade-format-version": {"format-version": 3},
                "add-encryption-key": {"encryption-key": {"key-id": "k", "encrypted-key-metadata": "AAEC"}},
                "remove-encryption-key": {"key-id": "other"},
            },
        ):
            updates = [{"action": action, **body} for action, body in actions.items()]
            with refusal():
                requirements = spec.requirements_for(table, map(spec.update_from_json, updates))
                yield table, updates, [each.to_json() for each in requirements]


REQUESTS = list(commit_requests())


@given(randoms)
def test_a_damaged_commit_request_is_refused_or_leaves_metadata_that_loads(random):
    for table, updates, requirements in random.sample(REQUESTS, 20):
        messages = random.choice([updates, updates, updates, requirements or updates])
        damaged = random.choice(messages)
        sent = [[damaged_json(m, random) if m is damaged else m for m in each] for each in (requirements, updates)]
        with refusal() as refused:
            parsed = list(map(spec.requirement_from_json, sent[0])), list(map(spec.update_from_json, sent[1]))
            result = spec.apply(table, *parsed, now_ms=NOW)
        if not refused:
            can_be_written_and_used(result)


ROW = {
    "id": 5,
    "name": "é'x",
    "price": Decimal("1.28"),
    "ratio": 0.5,
    "flag": True,
    "raw": b"\xff",
    "day": date(2024, 1, 1),
    "ts": datetime(2024, 1, 1, tzinfo=UTC),
    "s": {"a b": 1},
    "tags": [1],
}
FILTERS = [
    "id IN (1, 5, -7) AND NOT (name LIKE 'é''%' OR price BETWEEN 1.00 AND 2e1)",
    "ts >= TIMESTAMP '2024-01-01T00:00:00+01:00' AND day <> DATE '2023-12-31' OR s.\"a b\" IS NOT NULL",
    "ratio IS NAN OR ratio < 1.5 AND flag = true AND raw = X'FF' AND 3 < id AND name NOT IN ('a', NULL)",
]
TOKENS = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|[\w.]+|\S""")
ODD_TOKENS = [
    *(f"'{word}'" for word in (*WORDS, "0000-00-00", "9999-12-31T23:59:59-23:59", "0001-01-01", "24:00:00", "\ud800")),
    *("1e999999999", "1e-999999999", "9" * 5000, "-9223372036854775809", "0x1", "X'F'", "''", '""', "tags", "s", "."),
]


@pytest.fixture(scope="module")
def table():
    rows = pa.Table.from_pylist([ROW])
    terms = ["bucket(4, id)", "truncate(2, name)", "truncate(10, price)", "hour(ts)", "month(day)", "ratio", "raw"]
    table = new_table(schema=rows.schema, partition_by=terms)
    table.append(rows)
    return table


def filters_rows(table, where):
    """The scan, which prunes, and the scan of the filter's JSON find the same."""
    with refusal() as refused:
        bound = bind(where, table.schema())
    if not refused:
        again = expression_from_json(json.loads(json.dumps(expression_to_json(bound))))
        assert table.scan(where).to_arrow().num_rows == table.scan(again).to_arrow().num_rows


@given(random=randoms)
def test_a_damaged_filter_is_refused_or_runs(table, random):
    every_token = [token for text in FILTERS for token in TOKENS.findall(text)]
    for text in FILTERS * 4:
        tokens = TOKENS.findall(text.replace(">=", "=").replace("<>", "=").replace("X'FF'", "'ff'"))
        literals = [place for place, token in enumerate(tokens) if token[0] in "'0123456789"]
        place = random.choice([random.randrange(len(tokens)), random.choice(literals)])
        tokens[place] = random.choice([random.choice(every_token), random.choice(ODD_TOKENS), ""])
        filters_rows(table, " ".join(tokens))
        filters_rows(table, damaged_bytes(text.encode(), random).decode(errors="surrogateescape"))
        with refusal() as refused:
            where = expression_from_json(damaged_json(expression_to_json(bind(text, table.schema())), random))
        if not refused:
            filters_rows(table, where)


@given(random=randoms)
def test_a_damaged_name_mapping_is_refused_or_survives_its_text(table, random):
    sound = spec.NameMapping.from_schema(table.schema())
    for _ in range(10):
        text = damaged_bytes(sound.to_text().encode(), random).decode(errors="replace")
        for given_as in (damaged_json(sound.to_json(), random), text):
            with refusal("name mapping") as refused:
                mapping = spec.NameMapping.from_json(given_as).updated(table.schema())
            if not refused:
                assert spec.NameMapping.from_json(mapping.to_text()) == mapping


@given(random=randoms)
def test_damaged_files_from_workers_are_refused_or_survive_their_json(table, random):
    (task,), (row,) = table.scan().plan_files(stats=True), table.manifests()
    forms = [
        (task.file, lambda x: data_file_to_json(x, table.metadata), lambda x: data_file_from_json(x, table.metadata)),
        (row, manifest_file_to_json, manifest_file_from_json),
    ]
    for sound, write, read in forms * 10:
        with refusal() as refused:
            value = read(damaged_json(write(sound), random))
        if not refused:
            assert write(read(write(value))) == write(value)


PUFFIN, (VECTOR, _) = write_deletion_vectors(
    {"a": [1, 5, 9, *range(70_000, 80_000), 2**33, 2**33 + 2], "b": range(0, 20, 2)}
)


@given(randoms)
def test_a_damaged_vector_is_refused_or_is_a_set_of_positions(random):
    blob = PUFFIN[VECTOR.offset : VECTOR.offset + VECTOR.length]
    for _ in range(40):
        if (damaged := damaged_bytes(blob, random)) != blob:
            with refusal("d.puffin") as refused:
                read_deletion_vector(damaged, "d.puffin")
            assert refused
        body = damaged_bytes(blob[4:-4], random)  # as a faulty writer would leave it, under a right checksum
        with refusal("d.puffin"):
            found = read_deletion_vector(
                struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body)), "d.puffin"
            )
            positions = found.to_array().tolist()
            assert positions == sorted(set(positions)) and len(positions) == len(found)


@given(randoms)
def test_a_damaged_puffin_footer_is_refused_or_places_its_blobs_inside(random):
    start = PUFFIN.rindex(b"PFA1{") + 4
    for _ in range(20):
        payload = json.dumps(damaged_json(json.loads(PUFFIN[start:-12]), random)).encode()
        rebuilt = PUFFIN[:start] + payload + struct.pack("<iI4s", len(payload), random.random() < 0.1, b"PFA1")
        for data in (rebuilt, damaged_bytes(PUFFIN, random)):
            with refusal("d.puffin"):
                for blob in read_footer(data, "d.puffin").blobs:
                    assert len(data[blob.offset : blob.offset + blob.length]) == blob.length
                    assert isinstance(blob.type, str) and all(isinstance(each, int) for each in blob.fields)


@pytest.mark.parametrize(
    ("where", "rows"),
    [("ts < '9999-12-31T23:59:59-23:59'", 1), ("ts < '0001-01-01T00:00:00+01:00'", 0), ("day < '+10000-01-01'", 1)],
)
def test_a_filter_beyond_pythons_years_survives_its_json(table, where, rows):
    again = expression_from_json(expression_to_json(bind(where, table.schema())))
    assert table.scan(again).to_arrow().num_rows == rows


def test_v1_metadata_that_has_sequence_numbers_still_loads_after_a_commit():
    can_be_written_and_used(spec.TableMetadata.from_json(TABLES["v3"] | {"format-version": 1}))
