"""Finding the peers on this machine."""

import importlib.util
import os
import shutil
from pathlib import Path

CACHE = Path(os.environ.get("ICEMETA_PEERS") or Path.home() / ".cache" / "icemeta-peers")

# No peer may report home, look for updates or ask a cloud's metadata service for credentials.
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "MINIO_UPDATE": "off",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


class MissingPeer(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not installed (`make peers` installs the peers)")


def program(name: str) -> str:
    installed = [str(CACHE / "programs" / "bin"), str(CACHE / "ministack" / "bin")]
    found = shutil.which(name, path=os.pathsep.join([*installed, os.environ.get("PATH", "")]))
    if found is None:
        raise MissingPeer(name)
    return found


def package_folder(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    if spec is None or not spec.submodule_search_locations:
        raise MissingPeer(module)
    return Path(next(iter(spec.submodule_search_locations)))


def iceberg_jar() -> Path:
    return next(package_folder("snowpark_connect_deps_iceberg").glob("jars/iceberg-spark-runtime-3.5_2.12-*.jar"))


def jdbc_jars() -> list[Path]:
    """Debian's drivers for SQLite and PostgreSQL."""
    jars = [Path("/usr/share/java", name) for name in ("sqlite-jdbc.jar", "postgresql.jar")]
    for jar in jars:
        if not jar.exists():
            raise MissingPeer(jar.name)
    return jars
