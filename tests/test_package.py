"""What someone who installs the package gets: its names, its version, and word of a missing extra."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import icemeta

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]

WITHOUT = """
import sys
sys.modules[{module!r}] = None
import icemeta
try:
    {use}
except icemeta.Unsupported as error:
    print(error)
"""


def test_every_exported_name_is_ours():
    assert all(getattr(icemeta, name).__module__.startswith("icemeta.") for name in icemeta.__all__)


def test_the_version_is_the_packages():
    assert icemeta.__version__ == PROJECT["version"]


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("s3", "s3fs", "icemeta.open_table('s3://lake/t', **{'s3.endpoint': 'http://127.0.0.1:1'})"),
        ("postgres", "psycopg", "icemeta.load_catalog('postgresql://127.0.0.1:1/lake')"),
        ("server", "starlette", "import icemeta.server"),
        ("fuzz", "hypothesis", "import icemeta.fuzz"),
        ("fuzz", "hypothesis", "import icemeta.testing.strategies"),
        ("fuzz", "pytest", "from icemeta.testing import CatalogContract"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(extra, module, use, tmp_path):
    program = WITHOUT.format(module=module, use=use)
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stdout, done.stderr
    assert any(requirement.startswith(module) for requirement in PROJECT["optional-dependencies"][extra])


AT_EXIT = """
import atexit, icemeta, pyarrow as pa

table = icemeta.create_table("t", pa.schema({"id": pa.int64()}), properties={"commit.manifest.target-size-bytes": 8000})
files = [icemeta.DataFile(file_path=f"/{n}.parquet", record_count=1, file_size_in_bytes=9) for n in range(3000)]
atexit.register(table.append_files, files)
"""


def test_work_that_uses_threads_can_be_done_while_python_exits(tmp_path):
    subprocess.run([sys.executable, "-c", AT_EXIT], cwd=tmp_path, check=True)
    table = icemeta.open_table(tmp_path / "t")
    assert len(table.manifests()) > 1
    assert len(table.scan().plan_files()) == 3000
