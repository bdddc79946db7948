"""How many operations the fuzzer generates, sends and checks in a second. It has no peer to be compared with."""

from benchmarks.cases.catalogs import rest_server
from benchmarks.engines import ICEMETA
from benchmarks.harness import Bench, case, expect


@case("fuzz", "Fuzz the embedded catalog, SQLite and icemeta serve, for 150, 60 and 30 histories")
def fuzz(bench: Bench) -> None:
    if bench.prepare_only:
        return
    folder = bench.scratch()
    with rest_server(bench) as uri:
        for label, histories, catalog, properties in [
            ("embedded", 150, None, {}),
            ("SQLite", 60, f"sqlite:///{folder}/catalog.db", {"warehouse": str(folder)}),
            ("REST", 30, uri, {}),
        ]:
            how = {"catalog": catalog, "properties": properties, "histories": bench.size(histories, 3), "runs": 2}
            bench.time(ICEMETA, "fuzz", label=label, check=expect([], "findings"), rehearsal={"histories": 3}, **how)
