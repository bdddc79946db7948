"""A copied table whose location still names the original, in a catalog that does not mind."""

import pytest

from icemeta.catalog import TableChange, TableName
from icemeta.errors import ReadOnlyTable
from icemeta.spec import SetProperties
from tests.support.rest_stub import METADATA, Stub, table_reply

NAME = TableName(("db",), "t")


def reply(folder, previous_folder):
    log = [{"metadata-file": f"s3://bucket/{previous_folder}/0.metadata.json", "timestamp-ms": 1_700_000_000_000}]
    location = f"s3://bucket/{folder}/1.metadata.json"
    return table_reply(metadata_location=location, metadata=METADATA | {"metadata-log": log})


@pytest.mark.parametrize("folder", ["db/copy/metadata", "db/t2/metadata", "db/t/backup/metadata"])
def test_no_commit_to_a_copy_is_sent(folder):
    stub = Stub()
    catalog = stub.connect()
    stub.script(*(reply(folder, "db/t/metadata") for _ in range(3)))
    assert "harm the original" in catalog.load(NAME).read_only
    with pytest.raises(ReadOnlyTable):
        catalog.commit(NAME, [], [SetProperties({"a": "b"})])
    with pytest.raises(ReadOnlyTable):
        catalog.commit_many([TableChange(NAME, [], [SetProperties({"a": "b"})])])
    assert {request.method for request in stub.requests} == {"GET"}


@pytest.mark.parametrize("folder", ["db/t/metadata", "db/t/_iceberg/metadata", "db/t"])
def test_a_catalogs_own_layout_is_no_copy(folder):
    stub = Stub()
    catalog = stub.connect()
    stub.script(reply(folder, folder))
    assert catalog.load(NAME).read_only is None
