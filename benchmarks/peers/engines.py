"""Spark and DuckDB, set up to read and write Iceberg tables with no network."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.peers.programs import QUIET, MissingPeer, iceberg_jar, jdbc_jars, package_folder, program


@contextmanager
def spark_session(warehouse: Path | str) -> Iterator:
    """A local session whose Hadoop catalog `h` keeps `h.db.t` in `warehouse/db/t`."""
    program("java")
    package_folder("pyspark")
    jars = [iceberg_jar()]
    with suppress(MissingPeer):
        jars += jdbc_jars()
    os.environ.update(QUIET, PYSPARK_PYTHON=sys.executable)
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        # Sessions are short, so the optimising compiler would only compete for the cores.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(Path(warehouse, "spark-warehouse").absolute()),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.h": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.h.type": "hadoop",
        "spark.sql.catalog.h.warehouse": str(warehouse),
        # Others commit to the same tables, so Spark must look afresh each time.
        "spark.sql.catalog.h.cache-enabled": "false",
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": str(warehouse),
        "spark.sql.catalog.default_iceberg.cache-enabled": "false",
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    try:
        yield session
    finally:
        session.stop()


def duckdb_connection():
    package_folder("duckdb")
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in ("avro", "httpfs", "iceberg"):  # iceberg needs avro loaded first
        folder = package_folder(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        connection.load_extension(str(folder / f"{name}.duckdb_extension"))
    connection.execute("SET TimeZone = 'UTC'")
    return connection
