import json
from xml.etree import ElementTree

import pytest

from icemeta.fuzz.connecting import _describe
from tests.support.cli import icemeta_cli
from tests.support.faulty_catalogs import ReadsNullRefAsAnything
from tests.support.faulty_server import serving

FIRST = ("--seed", 0, "--examples", 100, "--clients", 1, "--max-findings", 1)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_without_a_catalog_it_fuzzes_an_embedded_one_and_writes_nothing(tmp_path):
    assert "Findings: none. Histories: 3," in icemeta_cli("fuzz", "--examples", 3).stdout
    assert list(tmp_path.iterdir()) == []


def test_json_says_what_was_tested(tmp_path):
    options = ("--catalog", f"sqlite:///{tmp_path}/c.db", "--warehouse", tmp_path / "w")
    (report,) = icemeta_cli("fuzz", *options, "--seed", 5, "--examples", 3, "--json").rows
    assert (report["ok"], report["seed"], report["histories"], report["findings"]) == (True, 5, 3, [])
    assert report["tested"]["commit-table"] > 0


def test_a_finding_gives_status_1_and_files_that_reproduce_and_show_it(tmp_path):
    with serving(ReadsNullRefAsAnything()) as uri:
        run = icemeta_cli("fuzz", "--catalog", uri, *FIRST, "--junit", "ci/j.xml", "--html", "r.html", status=1)
        (file,) = (tmp_path / "fuzz-findings").iterdir()
        written = file.read_bytes()
        found = json.loads(written)["id"]
        assert f"[{found}]" in run.stdout
        assert "assert-ref-snapshot-id is false" in run.stdout

        (again,) = icemeta_cli("fuzz", "--catalog", uri, "--replay", file, "--json", status=1).rows
        assert [finding["id"] for finding in again["findings"]] == [found]
        assert file.read_bytes() == written

        (tmp_path / "known").write_text(found)
        assert f"known: {found}" in icemeta_cli("fuzz", "--catalog", uri, "--replay", file, "--known", "known").stdout
    icemeta_cli("fuzz", "--replay", file)

    suite = ElementTree.parse(tmp_path / "ci" / "j.xml").find("testsuite")
    assert suite.get("failures") == "1"
    assert suite.find("testcase[failure]").get("name") == found
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert found in page
    assert "src=" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--replay", "absent.json"), "absent.json: No such file"),
        (("--replay", "x", "--seed", 1), "--seed has no meaning with --replay"),
        (("--known", "absent.txt"), "absent.txt: No such file"),
        (("--seconds", 0), "seconds must be a number above 0"),
        (("--namespace", "a..b"), "'a..b' is not a namespace"),
        (("--namespace", "absent"), "no namespace to work in"),
    ],
)
def test_bad_arguments_give_status_2(arguments, message):
    assert message in icemeta_cli("fuzz", *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("uri", "shown", "local"),
    [
        ("postgresql://me:p@ss/w@localhost:5432/db?sslmode=require", "postgresql://localhost:5432/db", True),
        ("postgresql://db.invalid/db?password=p@ss", "a postgresql catalog", False),
        ("https://catalog.invalid/api", "https://catalog.invalid/api", False),
        ("sqlite:///c.db", "sqlite:///c.db", True),
    ],
)
def test_the_catalog_is_named_without_its_password_and_a_remote_one_gets_the_low_rate(uri, shown, local):
    assert _describe(uri) == (shown, local)
