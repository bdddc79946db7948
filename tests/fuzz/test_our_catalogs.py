"""No false alarm on our own catalogs, and nothing left behind. FUZZ_SEEDS=100 is the long run."""

import os
from typing import get_args

import pytest

from icemeta import spec
from icemeta.fuzz import assert_no_findings
from icemeta.testing import MemoryCatalog
from tests.support.rest import rest_server

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "2")))


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_every_update_and_requirement_is_tested():
    report = assert_no_findings(MemoryCatalog(), examples=60)
    assert {kind.tag for kind in (*get_args(spec.Update), *get_args(spec.Requirement))} <= report.tested.keys()
    assert (report.skipped, report.undecided) == ({}, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_memory(seed):
    catalog = MemoryCatalog()
    assert_no_findings(catalog, seed=seed + 1, examples=12, clients=8)
    assert catalog.list_namespaces(()) == []
    assert list(catalog.storage.list_files("memory://warehouse")) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_sqlite(seed, tmp_path):
    warehouse = tmp_path / "warehouse"
    report = assert_no_findings(f"sqlite:///{tmp_path}/c.db", {"warehouse": str(warehouse)}, seed=seed, examples=9)
    assert report.left_behind == ()
    assert list(warehouse.iterdir()) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_warehouse_folder(seed, tmp_path):
    report = assert_no_findings(tmp_path, seed=seed, examples=9)
    assert report.skipped, "folders lack renames, multi-table commits and namespace properties"
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_our_server(seed, tmp_path):
    with rest_server(tmp_path) as server:
        report = assert_no_findings(server.uri, seed=seed, examples=9)
    assert (report.left_behind, report.skipped) == ((), {})
