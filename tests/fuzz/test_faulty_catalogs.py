"""The fuzzer catches each deliberately faulty catalog, and names the fault."""

import pytest

from icemeta.fuzz import fuzz_catalog
from tests.support.faulty_catalogs import FAULTY, OnlyInRaces

IN_RACES = [catalog for catalog in FAULTY if issubclass(catalog, OnlyInRaces)]
IN_SEQUENCES = [catalog for catalog in FAULTY if catalog not in IN_RACES]


def first_finding(catalog, **options):
    (finding,) = fuzz_catalog(catalog(), seed=0, examples=1000, max_findings=1, **options).findings
    assert any(map(finding.matches, FAULTY[catalog])), f"{finding.id}: {finding.explanation}"
    return finding


@pytest.mark.parametrize("catalog", IN_SEQUENCES, ids=lambda catalog: catalog.__name__)
def test_one_client_exposes_the_fault(catalog):
    first_finding(catalog, clients=1)


@pytest.mark.parametrize("catalog", IN_RACES, ids=lambda catalog: catalog.__name__)
def test_a_race_exposes_the_fault(catalog):
    assert first_finding(catalog).history["do"] == "race"
