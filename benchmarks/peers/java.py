"""Iceberg's Java library, driven through `Reference.java` in one JVM that stays warm."""

import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.peers.programs import CACHE, QUIET, iceberg_jar, package_folder, program

SOURCES = sorted(Path(__file__).with_name("jvm").glob("*.java"))


class JavaError(Exception):
    """The library threw. The message is its stack trace."""


def libraries() -> list[str]:
    return [str(iceberg_jar()), str(package_folder("pyspark") / "jars" / "*")]


def _compiled() -> Path:
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in SOURCES)).hexdigest()[:16]
    classes = CACHE / "classes" / digest
    if not classes.exists():
        command = [program("javac"), "-proc:none", "-nowarn", "-cp", os.pathsep.join(libraries()), *SOURCES]
        classes.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=classes.parent) as scratch:
            subprocess.run([*command, "-d", f"{scratch}/out"], check=True)
            with suppress(OSError):  # another process compiled them meanwhile
                os.rename(f"{scratch}/out", classes)
    return classes


class Java:
    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process

    def call(self, command: str, **arguments: Any) -> Any:
        """Run one of the commands of `Reference.java`."""
        self.process.stdin.write(json.dumps({"command": command, **arguments}, default=str) + "\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        reply = json.loads(line) if line else {"error": "the JVM has stopped"}
        if "error" in reply:
            raise JavaError(reply["error"])
        return reply["result"]

    def generate(
        self,
        folder: Path | str,
        commits: int,
        files: int,
        columns: int = 20,
        version: int = 2,
        properties: Mapping[str, str] | None = None,
        partitions: int = 0,
        merge: bool = False,
    ) -> str:
        """Write a table folder of made-up data files, a manifest for each commit. Returns its metadata file."""
        shape = {"commits": commits, "files": files, "columns": columns, "partitions": partitions, "merge": merge}
        return self.call(
            "generate", table=folder, properties={"format-version": version, **(properties or {})}, **shape
        )

    def grow(self, folder: Path | str, commits: int, files: int) -> str:
        """More fast appends on a generated table. Returns its metadata file."""
        return self.call("grow", table=folder, commits=commits, files=files)

    def list(self, table: Path | str) -> Sequence[dict[str, Any]]:
        """Every field of each live data and delete file, sorted by path, from a table folder or a metadata file."""
        return self.call("list", table=table)


@contextmanager
def java(options: Sequence[str] = ()) -> Iterator[Java]:
    command = [program("java"), *options, "-cp", os.pathsep.join([str(_compiled()), *libraries()]), "Reference"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8", env={**os.environ, **QUIET}) as process:
        try:
            yield Java(process)
        finally:
            process.kill()
