"""Settings for every test, and the peers. A peer starts when a test first asks for it and stays for the session."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.peers import engines, programs, servers
from benchmarks.peers.java import java as start_java

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# The developer's own catalogs and cloud credentials must be out of every test's reach.
for name in list(os.environ):
    if name.startswith(("AWS_", "ICEMETA_", "PYICEBERG_")) and name not in ("ICEMETA_PEERS", "ICEMETA_DEBUG"):
        del os.environ[name]
os.environ.update(programs.QUIET, AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)


@contextmanager
def peer():
    """A missing peer skips the test, except in CI, where that would hide it."""
    try:
        yield
    except programs.MissingPeer as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


@pytest.fixture(scope="session")
def spark_warehouse(tmp_path_factory):
    """Spark's table `h.db.t` is the folder `spark_warehouse / "db" / "t"`."""
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="session")
def spark(spark_warehouse):
    with peer(), engines.spark_session(spark_warehouse) as session:
        yield session


@pytest.fixture(scope="session")
def spark_rows(spark):
    """`spark_rows(folder_or_metadata_file, *sql_expressions, **read_options)`: dicts, in no particular order."""

    def read(table, *expressions, **options):
        frame = spark.read.format("iceberg").options(**options).load(str(table))
        return [row.asDict(recursive=True) for row in frame.selectExpr(*expressions or ["*"]).collect()]

    return read


@pytest.fixture(scope="session")
def java():
    with peer(), start_java(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]) as driver:
        yield driver


@pytest.fixture(scope="session")
def duckdb():
    with peer(), engines.duckdb_connection() as connection:
        yield connection


@pytest.fixture(scope="session")
def duckdb_rows(duckdb):
    """`duckdb_rows(metadata_file)`: dicts, in no particular order."""
    return lambda table: duckdb.execute("FROM iceberg_scan(?)", [str(table)]).to_arrow_table().to_pylist()


@pytest.fixture(scope="session")
def pyiceberg():
    """The package, with `pyiceberg.table` and `pyiceberg.catalog.sql` loaded."""
    with peer():
        programs.package_folder("pyiceberg")
    import pyiceberg.catalog.sql

    return pyiceberg


@pytest.fixture(scope="session")
def jdbc_jars():
    """Ask for this in a test that uses Java's JdbcCatalog. The drivers are on Spark's class path."""
    with peer():
        return programs.jdbc_jars()


@pytest.fixture(scope="session")
def minio():
    with peer(), servers.minio() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with peer(), servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    with peer(), servers.seaweedfs() as server:
        yield server


@pytest.fixture(scope="session")
def ministack():
    with peer(), servers.ministack() as server:
        yield server


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """A writable copy of tables that other programs wrote. Their paths are relative, so it is the working folder."""
    if not CORPUS.exists():
        pytest.skip("the corpus of other programs' tables is absent")
    copy = shutil.copytree(CORPUS, tmp_path / "corpus", copy_function=shutil.copyfile)
    for folder, _, _ in os.walk(copy):
        os.chmod(folder, 0o755)
    monkeypatch.chdir(copy)
    return copy
