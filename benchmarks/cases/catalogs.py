"""Racing writers on real catalogs, and work on a store whose every request is slow."""

import sys
from contextlib import contextmanager
from functools import partial
from uuid import uuid4

from benchmarks.engines import ICEMETA, PYICEBERG, run_in_python
from benchmarks.harness import Bench, agreement, case, expect
from benchmarks.peers import servers
from benchmarks.peers.programs import package_folder
from benchmarks.peers.proxy import slow_proxy
from benchmarks.tables import Shape


def commit_rates(bench: Bench, uri: str, warehouse: str | None) -> None:
    commits = bench.size(96, 8)
    properties = {"warehouse": warehouse} if warehouse else {}

    def new_table() -> dict:
        table = {"uri": uri, "name": f"db.t{uuid4().hex}", "properties": properties}
        run_in_python(ICEMETA, "create_contended", {"table": table}, None)
        return {"table": table}

    for writers in (1, 8):
        how = {"writers": writers, "commits": commits, "label": f"{writers} at once", "fresh": new_table, "runs": 1}
        ours, peer = (bench.time(e, "race", check=expect(commits, "files"), **how) for e in (ICEMETA, PYICEBERG))
        bench.faster(ours, [peer], 2)


@case("commits-sqlite", "96 fast appends to one table on SQLite, by 1 and by 8 processes")
def commits_sqlite(bench: Bench) -> None:
    folder = bench.scratch()
    commit_rates(bench, f"sqlite:///{folder}/catalog.db", str(folder))


@contextmanager
def rest_server(bench: Bench):
    package_folder("uvicorn")
    folder, (port,) = bench.scratch(), servers.free_ports(1)
    uri = f"http://{servers.HOST}:{port}"
    options = [f"--catalog=sqlite:///{folder}/catalog.db", f"--warehouse={folder}/warehouse", f"--port={port}"]
    with servers.running(
        [sys.executable, "-m", "icemeta", "serve", *options], lambda: servers.answers(f"{uri}/v1/config")
    ):
        yield uri


@case("commits-rest", "96 fast appends to one table through icemeta serve, by 1 and by 8 processes")
def commits_rest(bench: Bench) -> None:
    with rest_server(bench) as uri:
        commit_rates(bench, uri, None)


@case("slow-s3", "Append, plan and merge on 100 manifests in MinIO, with 20 ms added to each request")
def slow_s3(bench: Bench) -> None:
    if bench.prepare_only:
        return
    with servers.minio() as s3, slow_proxy(s3.endpoint, 0.020) as endpoint:
        folder, bucket = bench.scratch(), s3.new_bucket()

        def generate(shape: Shape) -> str:
            properties = {**s3.properties, "warehouse": bucket}
            table = {"uri": f"sqlite:///{folder}/source.db", "name": f"db.t{uuid4().hex}", "properties": properties}
            return run_in_python(ICEMETA, "generate", {"table": table, "shape": shape}, None).answer

        def registered(metadata: str) -> dict:
            """Each run starts from the same metadata file, in a catalog of its own."""
            properties = {**s3.properties, "s3.endpoint": endpoint, "warehouse": bucket}
            uri = f"sqlite:///{folder}/{uuid4().hex}.db"
            return {"table": {"uri": uri, "name": "db.t", "properties": properties, "register": metadata}}

        def entries(metadata: str) -> list[int]:
            table = registered(metadata)["table"]
            table["properties"] |= s3.properties
            return run_in_python(ICEMETA, "digest", {"table": table}, None).answer

        shape = bench.shape(Shape(100, 10, writer="icemeta"))
        metadata, small = generate(shape), generate(Shape(3, 2))
        how = {
            "fresh": partial(registered, metadata),
            "rehearsal": partial(registered, small),
            "runs": bench.size(2, 1),
        }
        files = shape.commits * shape.files
        for work, check, arguments in [
            ("append", expect(files + 3, "files", lambda result: entries(result)[0]), {"count": 3}),
            ("plan", agreement("planned files", count=1), {"wanted": 1500}),
            ("merge", expect(entries(metadata), "count and hash of the entries", entries), {}),
        ]:
            arguments |= {"label": work, "check": check, "proxy": endpoint}
            ours, peer = (bench.time(engine, work, **how, **arguments) for engine in (ICEMETA, PYICEBERG))
            bench.faster(ours, [peer], 2)
