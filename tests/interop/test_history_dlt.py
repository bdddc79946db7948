"""The manual's dlt example, which the other tests of the manual leave out since it needs dlt."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import icemeta

pytestmark = pytest.mark.peers


def test_a_dlt_pipeline_that_runs_twice_stores_each_version_once(tmp_path):
    if not os.environ.get("CI"):
        pytest.importorskip("dlt")
    page = (Path(__file__).parents[2] / "docs" / "history.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert "dlt.pipeline" in program
    quiet = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(tmp_path / "dlt")}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | quiet, check=True)
    rows = icemeta.open_table(tmp_path / "prices").scan(columns=["sku", "revision", "price"]).to_arrow()
    assert sorted(tuple(row.values()) for row in rows.to_pylist()) == [
        ("007", 1, 9.5),
        ("007", 2, 9.9),
        ("008", 1, 4.0),
        ("009", 1, 1.0),
    ]
