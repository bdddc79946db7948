"""What a run promises: bounds, safety on a shared catalog, and findings that stay apart."""

import threading
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest

from icemeta import spec
from icemeta.catalog.protocol import TableDefinition, TableName
from icemeta.errors import CatalogError, FormatError, InvalidArgument, NotAuthorized, Unsupported
from icemeta.fuzz import assert_no_findings, fuzz_catalog, model
from icemeta.fuzz.generating import stream
from icemeta.fuzz.vocabulary import validate
from icemeta.testing import MemoryCatalog
from tests.support import faulty_catalogs as faulty
from tests.support.faulty_server import serving
from tests.support.rest import rest_client

SCHEMA = spec.Schema((spec.NestedField(1, "id", spec.LongType()),))
NAMESPACE_WRITES = ("create_namespace", "drop_namespace", "update_namespace_properties")


class Watched:
    """Passes calls on, and notes them and how many were under way at once."""

    def __init__(self, catalog, crowd=1):
        self._crowd, self._crowded = crowd, threading.Event()
        self.catalog, self.calls, self.busiest, self._busy, self._lock = catalog, [], 0, 0, threading.Lock()

    def __getattr__(self, name):
        method = getattr(self.catalog, name)

        def call(*arguments, **options):
            with self._lock:
                self.calls.append((name, arguments))
                self._busy += 1
                self.busiest = max(self.busiest, self._busy)
                if self._busy >= self._crowd:
                    self._crowded.set()
            try:
                # Racing clients wait for each other, so that their meeting is not left to the scheduler.
                if threading.current_thread() is not threading.main_thread():
                    self._crowded.wait(1)
                time.sleep(0.0002)
                return method(*arguments, **options)
            finally:
                with self._lock:
                    self._busy -= 1

        return call


@pytest.fixture
def shared():
    catalog = MemoryCatalog()
    catalog.create_namespace(("db",), {"owner": "someone"})
    for name in ("t0", "events"):
        catalog.create(TableName(("db",), name), TableDefinition(SCHEMA))
    return catalog


def contents(catalog):
    tables = {name: catalog.load(name) for name in catalog.list_tables(("db",))}
    files = sorted(file.location for file in catalog.storage.list_files("memory://warehouse"))
    namespaces = catalog.list_namespaces(()) + catalog.list_namespaces(("db",))
    return namespaces, catalog.namespace_properties(("db",)), tables, files


def test_a_run_changes_only_its_own_namespace_and_removes_it(shared):
    before, watched = contents(shared), Watched(shared)
    assert_no_findings(watched, examples=9)
    subjects = [arguments[0] for name, arguments in watched.calls if name != "commit_many"]
    (root,) = {getattr(subject, "namespace", subject)[0] for subject in subjects}
    assert root.startswith("icemeta_fuzz_")
    assert contents(shared) == before


def test_in_a_named_namespace_only_new_tables_are_touched(shared):
    before, watched = contents(shared), Watched(shared)
    report = assert_no_findings(watched, examples=9, namespace="db")
    assert report.tested["commit-table"] > 20
    assert not [name for name, _ in watched.calls if name in NAMESPACE_WRITES]
    assert contents(shared) == before


def test_a_named_namespace_must_exist():
    with pytest.raises(CatalogError, match="load-namespace nope got 404"):
        fuzz_catalog(MemoryCatalog(), namespace="nope", examples=1)


def test_an_interrupted_run_cleans_up_and_does_not_pass(shared):
    def interrupt(step, done, total):
        raise KeyboardInterrupt

    before = contents(shared)
    report = fuzz_catalog(shared, seed=0, examples=5, progress=interrupt)
    assert (report.ok, report.stopped, report.histories) == (False, "interrupted", 1)
    assert contents(shared) == before


def test_what_cannot_be_removed_is_named():
    class NeverDropsNamespaces(MemoryCatalog):
        def drop_namespace(self, namespace):
            raise NotAuthorized("no")

    catalog = NeverDropsNamespaces()
    report = fuzz_catalog(catalog, seed=0, examples=1)
    assert catalog.list_namespaces(())[0][0] in report.left_behind


@pytest.mark.parametrize("clients", [1, 3])
def test_no_more_requests_are_under_way_than_there_are_clients(clients):
    watched = Watched(MemoryCatalog(), crowd=clients)
    assert_no_findings(watched, examples=9, clients=clients)
    assert watched.busiest == clients


def test_requests_keep_to_the_rate_and_the_run_to_its_time():
    watched = Watched(MemoryCatalog())
    report = fuzz_catalog(watched, seed=0, seconds=1, rate=40, examples=10_000)
    assert report.histories < 10
    assert len(watched.calls) <= 40 * report.seconds + 17


def test_a_run_that_tested_nothing_fails():
    class NoTables(MemoryCatalog):
        def create(self, name, definition, *, stage=False):
            raise Unsupported("tables are switched off")

    with pytest.raises(CatalogError, match="Nothing was tested on NoTables: .*switched off"):
        fuzz_catalog(NoTables(), seed=0, examples=3)


class TwoFaults(faulty.ForgetsRetention, faulty.CrashesOnDroppingNothing):
    pass


def test_one_finding_does_not_hide_the_next_and_each_is_short():
    report = fuzz_catalog(TwoFaults(), seed=0, examples=40, clients=1)
    found = {finding.id: finding for finding in report.findings}
    assert {name: finding.kind for name, finding in found.items()} == {
        "wrong-result:refs": "data",
        "wrong-status:drop-table:no-such-table:500": "status",
    }
    assert found["wrong-status:drop-table:no-such-table:500"].history == {
        "do": "sequence",
        "steps": [{"do": "drop-table"}],
    }
    assert len(found["wrong-result:refs"].events) <= 8
    assert "max-ref-age-ms" in found["wrong-result:refs"].explanation


def test_known_findings_do_not_fail_a_run_and_new_ones_do(tmp_path):
    known = tmp_path / "known.txt"
    known.write_bytes("\ufeff# ours\r\nwrong-result:refs  # retention\r\n\r\n".encode())
    with pytest.raises(AssertionError, match=r"\[wrong-status:drop-table:no-such-table:500\]"):
        assert_no_findings(TwoFaults(), clients=1, examples=40, known=known)
    report = assert_no_findings(TwoFaults(), clients=1, examples=40, known=["wrong-result:refs", "wrong-status:drop-*"])
    assert [finding.known for finding in report.findings] == [True, True]


def test_a_line_that_is_no_id_is_refused(tmp_path):
    (tmp_path / "known.txt").write_text("wrong-result:refs\nwrong-reslut:refs\n")
    with pytest.raises(FormatError, match="known.txt, line 2: 'wrong-reslut:refs'"):
        fuzz_catalog(known=tmp_path / "known.txt")


def test_every_answer_that_the_spec_allows_passes():
    class OtherChoices(MemoryCatalog):
        """It adds properties, skips column ids, keeps no logs, drops refs with their snapshots, and has no v3."""

        def create(self, name, definition, *, stage=False):
            if " " in name.name or definition.properties.get("format-version") == "3":
                raise InvalidArgument("not here")
            return super().create(
                name, replace(definition, properties={**definition.properties, "a": "b"}), stage=stage
            )

        def _propose(self, change):
            updates = list(change.updates)
            if len(updates) == 1 and isinstance(updates[0], spec.RemoveSnapshots):
                refs = self.load(change.name).metadata.refs.items()
                updates += [
                    spec.RemoveSnapshotRef(name) for name, at in refs if at.snapshot_id in updates[0].snapshot_ids
                ]
            proposal = super()._propose(replace(change, updates=updates))
            table = proposal.metadata
            if proposal.changes_nothing:
                return proposal
            table = replace(table, last_column_id=table.last_column_id + 5, snapshot_log=(), metadata_log=())
            return replace(proposal, metadata=table)

    assert_no_findings(OtherChoices(), examples=40, clients=1)


@pytest.mark.parametrize("kind", ["sequence", "race"])
def test_a_seed_gives_the_same_valid_histories(kind):
    first, again, other = (list(islice(stream(kind, seed), 5)) for seed in (7, 7, 8))
    assert first == again != other
    for history in first:
        validate(history, "history")


def test_the_model_imports_nothing_from_the_code_that_it_judges():
    sources = [path.read_text(encoding="utf-8") for path in Path(model.__file__).parent.glob("*.py")]
    assert len(sources) > 1
    assert not any("icemeta.spec" in source or "import spec" in source for source in sources)


@pytest.mark.parametrize(
    "options", [{"seconds": 0}, {"seconds": float("nan")}, {"examples": -1}, {"clients": 9}, {"rate": 0}]
)
def test_bounds_must_make_sense(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        fuzz_catalog(**options)


def test_a_remote_catalog_that_forbids_drops_is_not_filled_with_tables():
    class NeverDrops(MemoryCatalog):
        def drop(self, name):
            raise NotAuthorized("no")

    # A client object may point anywhere, so it counts as remote.
    with serving(NeverDrops()) as uri, rest_client(uri) as client:
        report = fuzz_catalog(client, seed=0, examples=100, clients=1, rate=5000)
    assert report.stopped == "the catalog does not let the fuzzer drop what it creates"
    assert 10 < len(report.left_behind) < 20


def test_a_sandbox_that_vanishes_is_one_finding_and_the_run_goes_on():
    catalog = MemoryCatalog()

    def drop_once(step, done, total):
        if (step, done) == ("histories", 1):
            catalog.drop_namespace(*catalog.list_namespaces(()))

    report = fuzz_catalog(catalog, seed=0, examples=4, clients=1, progress=drop_once)
    assert ([finding.id for finding in report.findings], report.histories) == (["wrong-read:vanished-namespace"], 4)
