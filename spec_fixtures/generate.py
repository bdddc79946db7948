"""Writes the tables in `generated/` with Spark and PyIceberg: `python -m spec_fixtures.generate`, after `make peers`.

Every path inside them is relative to `generated/`, so they open only from there or from a copy of it.
`expected.json` holds each table's metadata file, its live files as Java lists them, and its ids as Spark reads them.
"""

import json
import os
import shutil
from contextlib import chdir
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from benchmarks.peers.engines import spark_session
from benchmarks.peers.java import java
from benchmarks.tables import metadata_file

FOLDER = Path(__file__).with_name("generated")
KEEP_NEWEST = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}


def spark_table(spark, name: str, version: int, upgrade_to: int | None = None) -> None:
    """Ids 0 to 23 but 5 and 14, in two specs, one column widened. From v2 on, the two are deleted by position."""
    properties = ", ".join(f"'{key}'='{value}'" for key, value in {"format-version": version, **KEEP_NEWEST}.items())
    spark.sql(
        f"CREATE TABLE {name} (id int, ts timestamp, region string, price decimal(9, 2), tags array<string>) "
        f"USING iceberg PARTITIONED BY (day(ts)) TBLPROPERTIES ({properties})"
    )

    def insert(first: int) -> None:
        spark.sql(
            f"INSERT INTO {name} SELECT id, timestamp_seconds(86400 * (id % 2 - 1)), nullif(chr(97 + id div 18), 'b'), "
            f"id / 4, array(string(id)) FROM range({first}, {first + 6}, 1, 1)"
        )

    insert(0)
    insert(6)
    if upgrade_to:
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('format-version'='{upgrade_to}')")
    spark.sql(f"ALTER TABLE {name} ALTER COLUMN id TYPE bigint")
    spark.sql(f"ALTER TABLE {name} ADD PARTITION FIELD region")
    insert(12)
    insert(18)
    if (upgrade_to or version) > 1:
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.delete.mode'='merge-on-read')")
    spark.sql(f"DELETE FROM {name} WHERE id IN (5, 14)")


def pyiceberg_table(catalog, name: str, location: str, version: int, codec: str) -> str:
    """Ids 0 to 8 but 3, partitioned by a string and a decimal. Returns the metadata file."""
    columns = {"id": pa.int64(), "ts": pa.timestamp("us", "UTC"), "region": pa.string(), "price": pa.decimal128(9, 2)}
    schema = pa.schema(columns)
    properties = {"format-version": str(version), "write.avro.compression-codec": codec, **KEEP_NEWEST}
    table = catalog.create_table(name, schema, location=location, properties=properties)
    with table.update_spec() as spec:
        spec.add_identity("region").add_field("price", "truncate[1000]")
    for first in (0, 3, 6):
        rows = [
            {"id": n, "ts": datetime(2024, 1, 1 + n, tzinfo=UTC), "region": "ab"[n % 2], "price": Decimal(n) / 4}
            for n in range(first, first + 3)
        ]
        table.append(pa.Table.from_pylist(rows, schema))
    table.delete("id = 3")
    return table.metadata_location


def main() -> None:
    from pyiceberg.catalog.memory import InMemoryCatalog

    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    os.environ["SPARK_USER"] = "icemeta"  # Spark records its user as each table's owner
    with chdir(FOLDER), spark_session(".") as spark, java() as reference:
        tables = {}
        for name, version, upgrade_to in [("v1", 1, None), ("v2", 2, None), ("v3", 3, None), ("v1_to_v2", 1, 2)]:
            spark_table(spark, f"h.spark.{name}", version, upgrade_to)
            tables[f"spark/{name}"] = metadata_file(f"spark/{name}")
        catalog = InMemoryCatalog("fixtures", warehouse=".")
        catalog.create_namespace("db")
        for version, codec in [(1, "gzip"), (2, "zstd")]:
            folder = f"pyiceberg/v{version}"
            tables[folder] = pyiceberg_table(catalog, f"db.v{version}", folder, version, codec)
        facts = ("content", "file_path", "sequence_number", "file_sequence_number", "record_count")
        expected = {
            name: {
                "metadata": metadata,
                "files": [{fact: file[fact] for fact in facts} for file in reference.list(metadata)],
                "ids": sorted(row.id for row in spark.read.format("iceberg").load(metadata).collect()),
            }
            for name, metadata in tables.items()
        }
    for checksum in FOLDER.rglob(".*.crc"):
        checksum.unlink()
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
