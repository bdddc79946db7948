"""A catalog may open the manifest list of a new snapshot."""

from dataclasses import replace
from io import BytesIO

import fastavro
import pytest

from icemeta import spec
from icemeta.errors import InvalidArgument
from icemeta.fuzz import assert_no_findings, fuzz_catalog
from icemeta.testing import MemoryCatalog
from tests.support.faulty_server import serving


class OpensLists(MemoryCatalog):
    def _propose(self, change):
        for update in change.updates:
            if isinstance(update, spec.AddSnapshot):
                self.open(update.snapshot.manifest_list)
        return super()._propose(change)

    def open(self, location):
        if not self.storage.exists(location):
            raise InvalidArgument("no manifest list")
        assert list(fastavro.reader(BytesIO(self.storage.read(location)))) == []


def test_it_gets_empty_lists_that_are_deleted_afterwards():
    catalog = OpensLists()
    report = assert_no_findings(catalog, examples=9)
    assert (report.skipped, report.undecided) == ({}, 0)
    assert report.tested["add-snapshot"] > 10
    assert list(catalog.storage.list_files(catalog.warehouse)) == []


def test_appends_are_skipped_where_the_fuzzer_cannot_reach_the_files():
    with serving(OpensLists()) as uri:
        report = assert_no_findings(uri, examples=3)
    assert "no manifest list" in report.skipped["add-snapshot"]
    assert "add-snapshot" not in report.tested


def test_nothing_is_written_in_a_folder_that_others_may_share():
    class OneFolder(OpensLists):
        def create(self, name, definition, *, stage=False):
            return super().create(name, replace(definition, location=f"{self.warehouse}/all"), stage=stage)

    catalog = OneFolder()
    assert "not named after it" in assert_no_findings(catalog, examples=2).skipped["add-snapshot"]
    assert not [file for file in catalog.storage.list_files(catalog.warehouse) if file.location.endswith(".avro")]


@pytest.mark.parametrize(("error", "rule"), [(InvalidArgument, "refused"), (RuntimeError, "server-error")])
def test_refusing_a_list_that_exists_is_still_a_finding(error, rule):
    class NeverAppends(OpensLists):
        def open(self, location):
            raise error("no")

    (finding,) = fuzz_catalog(NeverAppends(), seed=0, examples=5, clients=1, max_findings=1).findings
    assert (finding.rule, "add-snapshot" in finding.parts) == (rule, True)
