import json
from decimal import Decimal

import pytest

from icemeta.errors import FormatError
from icemeta.manifests import (
    FileContent,
    data_file_from_json,
    data_file_to_json,
    manifest_file_from_json,
    manifest_file_to_json,
)
from tests.support.manifests import data_file, layout_of, manifest_of, table_metadata

TABLE = table_metadata(("d", "date"), ("price", "decimal(9,2)"), ("s", "string"))
FILE = data_file(
    *("a", 19723, Decimal("14.20"), None),
    content=FileContent.EQUALITY_DELETES,
    equality_ids=(1,),
    value_counts={1: 10},
    lower_bounds={1: b"\xab\0"},
)
JSON = {
    "spec-id": 0,
    "content": "equality-deletes",
    "file-path": "data/a.parquet",
    "file-format": "parquet",
    "partition": ["2024-01-01", "14.20", None],
    "file-size-in-bytes": 100,
    "record-count": 10,
    "value-counts": {"keys": [1], "values": [10]},
    "lower-bounds": {"keys": [1], "values": ["AB00"]},
    "equality-ids": [1],
}


def test_file_has_the_rest_specs_form():
    assert data_file_to_json(FILE, TABLE) == JSON
    assert data_file_from_json(JSON, TABLE) == FILE


def test_javas_earlier_form_reads():
    older = {"content": "EQUALITY_DELETES", "partition": {"1000": "2024-01-01", "1001": "14.20"}}
    assert data_file_from_json(JSON | older, TABLE) == FILE


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("record-count", None),
        ("record-count", "10"),
        ("content", "index"),
        ("spec-id", 5),
        ("partition", [1]),
        ("value-counts", {"keys": [1], "values": []}),
        ("lower-bounds", {"keys": [1], "values": [5]}),
    ],
)
def test_bad_json_names_the_key(key, value):
    with pytest.raises(FormatError, match=key):
        data_file_from_json(JSON | {key: value}, TABLE)


def test_workers_manifest_travels_as_json_with_nothing_assigned():
    listed = manifest_of([data_file("a", 1)], layout_of(("p", "int"))).listed("m.avro")
    sent = json.loads(json.dumps(manifest_file_to_json(listed)))
    assert "sequence-number" not in sent
    assert sent["partitions"] == [
        {"contains-null": False, "contains-nan": False, "lower-bound": "01000000", "upper-bound": "01000000"}
    ]
    assert manifest_file_from_json(sent) == listed
