"""No false alarm on our catalog in PostgreSQL. FUZZ_SEEDS=100 is the long run."""

import os

import pytest

from icemeta.fuzz import assert_no_findings

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", "2"))))
def test_postgres(seed, postgres, tmp_path):
    report = assert_no_findings(postgres.new_database(), {"warehouse": str(tmp_path)}, seed=seed, examples=9)
    assert (report.left_behind, list(tmp_path.iterdir())) == ((), [])
