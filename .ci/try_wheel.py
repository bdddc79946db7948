"""Installs a wheel without extras in a new environment outside the checkout, and uses it as the README says."""

import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def check_contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    sources = (path for path in (ROOT / "icemeta").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    missing = {"icemeta/py.typed", *(path.relative_to(ROOT).as_posix() for path in sources)} - shipped
    if not any(name.endswith(".dist-info/licenses/LICENSE") for name in shipped):
        missing.add("LICENSE")
    if missing:
        sys.exit(f"{wheel.name} lacks {', '.join(sorted(missing))}")


def check_use(wheel, folder):
    venv.create(folder / "venv", with_pip=True, symlinks=True)
    python, icemeta = folder / "venv/bin/python", folder / "venv/bin/icemeta"
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    for command in (
        [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", wheel],
        [icemeta, "demo", "events", "--appends", "10"],
        [icemeta, "check", "events"],
        [python, "-c", "from icemeta import *"],
        [python, "-c", example],
    ):
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    wheel = Path(sys.argv[1]).resolve()
    check_contents(wheel)
    with tempfile.TemporaryDirectory() as folder:
        check_use(wheel, Path(folder))
    print(f"{wheel.name} works on Python {sys.version.split()[0]}")
