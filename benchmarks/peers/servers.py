"""Servers on free loopback ports. Each runs for the length of a `with` block and keeps its data in a scratch folder."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import httpx

from benchmarks.peers.programs import QUIET, package_folder, program

HOST = "127.0.0.1"
KEY, SECRET, REGION = "testkey", "testsecret", "us-east-1"
_START_SECONDS = 120


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def answers(url: str) -> bool:
    try:
        return httpx.get(url, timeout=5, trust_env=False).status_code < 500
    except httpx.TransportError:
        return False


@contextmanager
def running(
    command: Sequence[str],
    ready: Callable[[], bool],
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    stop: signal.Signals = signal.SIGKILL,
) -> Iterator[None]:
    """Start a server and wait for it. Its data is thrown away, so it is killed rather than asked to stop."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            env={**os.environ, **QUIET, **(env or {})},
            cwd=tempfile.gettempdir(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            user=user,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-3000:].decode(errors='replace')}")
                time.sleep(0.2)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, stop)
            process.wait()


def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="icemeta-peer-", ignore_cleanup_errors=True)


@dataclass(frozen=True)
class S3:
    endpoint: str

    @property
    def properties(self) -> dict[str, str]:
        return {
            "s3.endpoint": self.endpoint,
            "s3.access-key-id": KEY,
            "s3.secret-access-key": SECRET,
            "s3.region": REGION,
        }

    def client(self, service: str = "s3"):
        import botocore.session

        return botocore.session.get_session().create_client(
            service, REGION, endpoint_url=self.endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )

    def new_bucket(self) -> str:
        """An empty bucket, as `s3://name`."""
        name = f"bucket-{uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return f"s3://{name}"


@dataclass(frozen=True)
class RestServer:
    uri: str
    properties: dict[str, str]
    s3: S3


@dataclass(frozen=True)
class Postgres:
    port: int

    def new_database(self) -> str:
        """The URI of an empty database. The user `test` needs no password."""
        import psycopg

        name = f"db_{uuid4().hex[:12]}"
        with psycopg.connect(host=HOST, port=self.port, user="test", dbname="postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://test@{HOST}:{self.port}/{name}"


@contextmanager
def minio() -> Iterator[S3]:
    package_folder("s3fs")
    port, console = free_ports(2)
    s3 = S3(f"http://{HOST}:{port}")
    with (
        _scratch() as folder,
        running(
            [program("minio"), "server", folder, f"--address={HOST}:{port}", f"--console-address={HOST}:{console}"],
            lambda: answers(f"{s3.endpoint}/minio/health/cluster"),
            {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET},
        ),
    ):
        yield s3


@contextmanager
def seaweedfs() -> Iterator[RestServer]:
    weed = program("weed")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip([*names, "s3.port.iceberg"], free_ports(len(names) + 1), strict=True))
    s3, uri = S3(f"http://{HOST}:{ports['s3.port']}"), f"http://{HOST}:{ports['s3.port.iceberg']}"
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    with _scratch() as folder:
        config = Path(folder, "s3.json")
        config.write_text(json.dumps({"identities": [identity]}))
        command = [weed, "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-s3", f"-s3.config={config}"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with running(command, lambda: answers(f"{uri}/v1/config") and answers(s3.endpoint)):
            subprocess.run(
                [weed, "shell", f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"],
                input=b"s3tables.bucket -create -name warehouse -account 000000000000\n",
                env={**os.environ, **QUIET, "HOME": folder},
                capture_output=True,
                timeout=_START_SECONDS,
                check=True,
            )
            yield RestServer(uri, s3.properties, s3)


@contextmanager
def ministack() -> Iterator[RestServer]:
    package_folder("s3fs")
    (port,) = free_ports(1)
    s3 = S3(f"http://{HOST}:{port}")
    env = {
        "BIND_HOST": HOST,
        "MINISTACK_HOST": HOST,
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        # Where it finds Docker, it removes containers as it starts and stops.
        "DOCKER_HOST": "unix:///nonexistent",
    }
    with running([program("ministack")], lambda: answers(f"{s3.endpoint}/_ministack/health"), env):
        bucket = s3.client("s3tables").create_table_bucket(name="warehouse")
        yield RestServer(f"{s3.endpoint}/iceberg", {**s3.properties, "warehouse": bucket["arn"]}, s3)


@contextmanager
def postgres() -> Iterator[Postgres]:
    package_folder("psycopg")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    programs = debian[-1] if debian else Path(program("initdb")).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    (port,) = free_ports(1)
    probe = [programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]
    with _scratch() as folder:
        if user:
            shutil.chown(folder, user)
        initdb = [programs / "initdb", "-D", folder, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(initdb, user=user, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        command = [str(programs / "postgres"), "-D", folder, "-h", HOST, "-p", str(port), "-k", ""]
        # SIGQUIT is its immediate shutdown, which still frees the shared memory.
        with running(command, lambda: subprocess.run(probe).returncode == 0, user=user, stop=signal.SIGQUIT):
            yield Postgres(port)
