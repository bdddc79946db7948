"""The engines that are timed. Each runs a piece of work by name: a function in `work/`, or a case of `Work.java`."""

import gc
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from benchmarks.clock import Clock, peak_memory, reset_peak_memory
from benchmarks.peers.java import Java
from benchmarks.peers.programs import package_folder


@dataclass(frozen=True)
class Run:
    answer: Any
    laps: list[tuple[float, float]]
    peak_bytes: int | None
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Engine:
    name: str
    module: str | None
    """Its module in `benchmarks.work`. Java has none."""
    packages: tuple[str, ...] = ()

    def require(self) -> None:
        for package in self.packages:
            package_folder(package)


ICEMETA = Engine("icemeta", "with_icemeta")
JAVA = Engine("Java", None, ("pyspark", "snowpark_connect_deps_iceberg"))
PYICEBERG = Engine("PyIceberg", "with_pyiceberg", ("pyiceberg",))
POLARS = Engine("Polars", "with_polars", ("polars", "polars_iceberg", "pyiceberg"))
ENGINES = {engine.name.lower(): engine for engine in (ICEMETA, JAVA, PYICEBERG, POLARS)}


def run_in_java(java: Java, work: str, arguments: dict[str, Any]) -> Run:
    reset_peak_memory(java.process.pid)
    reply = java.call("time", work=work, **arguments)
    return Run(reply["answer"], reply["laps"], peak_memory(java.process.pid))


def run_in_python(engine: Engine, work: str, arguments: dict[str, Any], rehearsal: dict[str, Any] | None) -> Run:
    """Run in a new process, so that no cache of an earlier run helps and the memory is this run's alone.

    The rehearsal does the same work on another, tiny table, which takes imports and first calls out of the time just
    as warming up does for the JVM.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, engine.module, work, arguments, rehearsal).result()


def _run(module: str, work: str, arguments: dict[str, Any], rehearsal: dict[str, Any] | None) -> Run:
    function = getattr(importlib.import_module(f"benchmarks.work.{module}"), work)
    if rehearsal is not None:
        function(Clock(), **rehearsal)
    gc.collect()  # the full collection that the imports have made due is theirs to pay for
    clock = Clock()
    answer = function(clock, **arguments)
    return Run(answer, clock.laps, clock.peak_bytes, clock.figures)
