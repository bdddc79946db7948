import socket
import traceback

import pytest

from icemeta.catalog import connect
from icemeta.catalog.config import named_catalogs
from icemeta.errors import IcemetaError, InvalidArgument


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICEMETA_CONFIG", str(tmp_path / "config.toml"))
    return tmp_path / "config.toml"


def full_text(caught):
    return "".join(traceback.format_exception(caught.value)[1:])


def test_the_config_file_reads_as_an_editor_saves_it(config):
    lines = [
        "version = 1",
        "[catalog.prod]",
        'uri = "u"',
        's3.region = "r"',
        '"s3.anonymous" = true',
        "sql.timeout = 5",
    ]
    config.write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert named_catalogs() == {"prod": {"uri": "u", "s3.region": "r", "s3.anonymous": "true", "sql.timeout": "5"}}


def test_a_name_brings_its_properties_and_the_callers_win(config, tmp_path):
    config.write_text('[catalog.prod]\nuri = "sqlite:///c.db"\nwarehouse = "/from/file"')
    assert (connect("prod").name, connect("prod").warehouse) == ("prod", "/from/file")
    assert connect("prod", {"warehouse": "here"}).warehouse == f"{tmp_path}/here"


def test_a_mistyped_name_is_no_new_warehouse(config, tmp_path):
    config.write_text('[catalog.prod]\nuri = "sqlite:///c.db"')
    with pytest.raises(InvalidArgument, match=r"no catalog named prdo \(it has prod\).*\./prdo"):
        connect("prdo")
    assert connect("./prdo").warehouse == f"{tmp_path}/prdo"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[catalog.p]\ntoken = hunter2", "line 2"),
        ('[catalog.p]\ntoken = "hunter2"', "needs a uri"),
        ('[catalog.p]\nuri = "u"\ntoken = ["hunter2"]', "token must be text"),
        ('[p]\ntoken = "hunter2"', r"\[catalog.NAME\]"),
        ("version = 2", "version"),
    ],
)
def test_a_bad_config_file_is_explained_without_its_secrets(config, text, complaint):
    config.write_text(text)
    with pytest.raises(InvalidArgument, match=complaint) as caught:
        connect("p")
    assert "hunter2" not in full_text(caught)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{secret}@127.0.0.1:{port}/db",
        "postgres://me@127.0.0.1:{port}/db?password={secret}",
        "postgresql://me:a@{secret}@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{secret}",
        "postgresql://127.0.0.1:{port}/{secret}@127.0.0.1:{port}/db",
        "postgresql://me:%{secret}@127.0.0.1:{port}/db",
        "postgressql://me:{secret}@127.0.0.1:{port}/db",
        "mysql://me:{secret}@127.0.0.1:{port}/db",
    ],
)
def test_a_password_stays_out_of_errors(template):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        uri = template.format(secret="hunter2", port=deaf.getsockname()[1])
        with pytest.raises(IcemetaError) as caught:
            connect(uri)
    assert "hunter2" not in full_text(caught)


@pytest.mark.parametrize(
    ("uri", "complaint"),
    [("sqlite://c.db", "three slashes"), ("sqlite:///absent/c.db", "does not exist"), ("./c.db", "sqlite:///")],
)
def test_a_slip_in_a_sqlite_uri_is_explained(config, tmp_path, uri, complaint):
    (tmp_path / "c.db").touch()
    with pytest.raises(InvalidArgument, match=complaint):
        connect(uri)
