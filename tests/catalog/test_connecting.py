import socket
import traceback

import pytest

import icemeta
from icemeta.catalog import connect
from icemeta.catalog.config import named_catalogs
from icemeta.catalog.sql_uris import libpq_uri
from icemeta.errors import IcemetaError, InvalidArgument, Unsupported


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
        "postgresql+psycopg2://me:a/b?c#{secret}@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?password=a@{secret}&nonsense=1",
        "me:{secret}@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password={secret}",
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
    [
        ("sqlite:///c.db?mode=ro", "only the options"),
        ("localhost:8181", "http://"),
        ("sqlite://c.db", "three slashes"),
        ("sqlite:///absent/c.db", "does not exist"),
        ("./c.db", "sqlite:///"),
    ],
)
def test_a_slip_in_a_uri_is_explained(config, tmp_path, uri, complaint):
    (tmp_path / "c.db").touch()
    with pytest.raises(InvalidArgument, match=complaint):
        connect(uri)


@pytest.mark.parametrize(
    "template",
    [
        "sqlite:///c.db",
        "sqlite:///{folder}/c.db",
        "sqlite+pysqlite:///./c.db",
        "sqlite:///c.db?timeout=10&check_same_thread=False",
        "jdbc:sqlite:{folder}/c.db",
        " sqlite:///c.db\n",
    ],
)
def test_each_spelling_of_a_sqlite_uri_opens_the_file(config, tmp_path, template):
    assert connect(template.format(folder=tmp_path)).file == f"{tmp_path}/c.db"


def test_a_name_and_a_uri_open_a_catalog_as_in_pyiceberg(config, tmp_path):
    backend = icemeta.load_catalog("lake", type="sql", uri="sqlite:///c.db").backend
    assert (backend.name, backend.file) == ("lake", f"{tmp_path}/c.db")


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("//me:a/b?c#d%@h:1/db", {"user": "me", "password": "a/b?c#d%", "host": "h", "port": "1"}),
        ("//me:a%40b+c@h/db", {"user": "me", "password": "a@b+c", "host": "h"}),
        ("//me@corp:pw@h/db", {"user": "me@corp", "password": "pw", "host": "h"}),
        ("//me@h:1/db", {"user": "me", "host": "h", "port": "1"}),
        ("//me@h:1/db?password=a@b", {"user": "me", "password": "a@b", "host": "h", "port": "1"}),
        ("//me:pw@/db?host=/run/pg", {"user": "me", "password": "pw", "host": "/run/pg"}),
        ("//[::1]:1/db?user=a@b", {"user": "a@b", "host": "::1", "port": "1"}),
        ("//h/db?options=-c+search_path=s", {"host": "h", "options": "-c search_path=s"}),
        ("//h:1/db?user=a@b&password=c+d", {"user": "a@b", "password": "c+d", "host": "h", "port": "1"}),
        ("//h/db?ssl=true&currentSchema=s", {"host": "h", "sslmode": "verify-full", "options": "-csearch_path=s"}),
    ],
)
def test_a_postgres_uri_means_what_it_does_to_sqlalchemy_or_jdbc(rest, expected):
    from psycopg.conninfo import conninfo_to_dict

    assert conninfo_to_dict(libpq_uri(rest)) == {"dbname": "db", **expected}


@pytest.mark.parametrize(
    "template",
    ["postgresql://me:{}@127.0.0.1/db", "memory://me:{}@host/t", "memory://me:a/{}@h/t", "memory://t?sig={}"],
)
def test_a_password_in_a_location_is_refused_unquoted(config, template):
    location = template.format("hunter2")
    for attempt in (lambda: icemeta.open_table(location), lambda: connect("sqlite://", {"warehouse": location})):
        with pytest.raises(InvalidArgument, match="cannot hold a password") as caught:
            attempt()
        assert "hunter2" not in full_text(caught)


@pytest.mark.parametrize(("uri", "properties"), [("sqllite:///c.db", {}), ("lake", {"type": "glue"})])
def test_an_unknown_kind_of_catalog_is_refused_at_once(config, uri, properties):
    with pytest.raises(Unsupported, match="sqlite:///FILE"):
        connect(uri, properties)


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    config.write_text('[catalog.prod]\nuri = "sqlite:///c.db"\nwarehouse = "~/lake"')
    assert connect("prod").warehouse == connect("~/lake").warehouse == f"{tmp_path}/home/lake"
