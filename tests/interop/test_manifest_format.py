"""Other engines find our files by their partition values, whichever of our writers encoded them."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import icemeta
from icemeta.manifests import adding

pytestmark = pytest.mark.peers

COLUMNS = {
    "day": (pa.date32(), [date(1969, 12, 31), date(2024, 1, 1)]),
    "at": (pa.timestamp("us", "UTC"), [datetime(1969, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)]),
    "price": (pa.decimal128(9, 2), [Decimal("-14.20"), Decimal("1.28")]),
    "cost": (pa.decimal128(9, 2), [Decimal("0.00"), Decimal("9999999.99")]),
    "9 ways": (pa.string(), ["é", "\U0001f600"]),
    "ratio": (pa.float64(), [-1.5, 2.0]),
    "flag": (pa.bool_(), [False, True]),
    "key": (pa.uuid(), [UUID(int=1).bytes, UUID(int=1 << 127).bytes]),
}
FILTERS = [
    "day = DATE '2024-01-01'",
    "price = 1.28",
    "cost > 5",
    "`9 ways` = '\U0001f600'",
    "ratio > 0",
    "flag = true",
]


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize("partition_by", [[name for name in COLUMNS if name != "key"], ["key"]], ids=["many", "uuid"])
def test_engines_read_and_prune_by_our_partition_values(
    tmp_path, monkeypatch, spark, duckdb_rows, pyiceberg, bulk, partition_by
):
    monkeypatch.setattr(adding, "BULK_FILES", 1 if bulk else 1000)
    rows = pa.table(
        {"id": [0, 1, 2], **{name: pa.array([*pair, None], kind) for name, (kind, pair) in COLUMNS.items()}}
    )
    table = icemeta.create_table(tmp_path / "t", rows.schema, [f'"{name}"' for name in partition_by])
    table.append(rows)

    frame = spark.read.format("iceberg").load(table.location())
    for condition in FILTERS:
        assert [row.id for row in frame.where(condition).select("id").collect()] == [1], condition
    keys = [*(str(UUID(bytes=key)) for key in COLUMNS["key"][1]), None]
    assert [row.key for row in frame.orderBy("id").select("key").collect()] == keys
    assert sorted(row["id"] for row in duckdb_rows(table.metadata_location)) == [0, 1, 2]
    theirs = pyiceberg.table.StaticTable.from_metadata(table.metadata_location)
    # Not by UUID, which PyIceberg 0.12 fails to match even in the manifests that it wrote.
    found = len(list(theirs.scan("at = '2024-01-01T00:00:00+00:00'").plan_files()))
    assert (found, len(list(theirs.scan().plan_files()))) == (1, 3)
