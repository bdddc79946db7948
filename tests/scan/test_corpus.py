"""Tables that other programs wrote list as Java lists them."""

import json
from pathlib import Path

import pytest

from icemeta.api.inspect import Inspect
from icemeta.api.scan import Scan
from icemeta.errors import FormatError
from icemeta.manifests import FileContent
from icemeta.spec import parse_metadata
from icemeta.storage import open_storage


def load(path):
    return parse_metadata(Path(path).read_bytes(), str(path)), open_storage()


def newest_metadata(table):
    return max(Path("data/persistent", table).rglob("*.metadata.json"), key=lambda path: path.name)


def test_every_table_lists_and_plans_the_files_that_java_lists(corpus):
    keys = ["file_path", "content", "sequence_number", "file_sequence_number", "record_count"]
    for path, files in json.loads(Path("expected.json").read_text()).items():
        table = load(path)
        expected = sorted([file[key] for key in keys] for file in files)
        rows = Inspect(*table).files().select(keys).to_pylist()
        assert sorted([*{**row, "content": FileContent(row["content"]).name}.values()] for row in rows) == expected, (
            path
        )
        planned = [
            [task.file.file_path, "DATA", task.sequence_number, task.file_sequence_number, task.file.record_count]
            for task in Scan(*table).plan_files()
        ]
        assert sorted(planned) == [file for file in expected if file[1] == "DATA"], path
        assert sum(Inspect(*table).partitions()["file_count"].to_pylist()) == len(planned), path
        assert Inspect(*table).manifests().num_rows >= bool(files), path


@pytest.mark.parametrize("name", ["big_query_error", "partition_fixed_length_binary"])
def test_tables_that_java_fails_on_list_files_that_exist(corpus, name):
    paths = Scan(*load(newest_metadata(name))).plan_table()["file_path"].to_pylist()
    assert paths and all(Path(path).exists() for path in paths)


@pytest.mark.parametrize(
    ("name", "field"), [("equality_delete_extra_column", "snapshot-id"), ("timestamptz_ns", "next-row-id")]
)
def test_invalid_tables_are_refused_by_the_field_at_fault(corpus, name, field):
    with pytest.raises(FormatError, match=field):
        Scan(*load(newest_metadata(name))).plan_files()
