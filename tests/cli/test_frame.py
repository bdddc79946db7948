"""What all commands share: help, options, errors, exit statuses and printing."""

import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pyarrow as pa
import pytest

import icemeta
from icemeta.cli import units
from icemeta.cli.app import COMMANDS
from tests.support.cli import icemeta_cli

SCHEMA = pa.schema({"id": pa.int64()})
ESCAPES = "\x1b]0;title\x07\x9b2J\u202e[bold red]x[/]"


@pytest.fixture
def catalog(tmp_path):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    opened = icemeta.load_catalog(uri, warehouse=str(tmp_path / "warehouse"))
    opened.create_namespace("db")
    opened.create_table("db.t", SCHEMA)
    return uri


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_manual(command):
    assert re.search(rf"^  {command} ", icemeta_cli("--help").stdout, re.MULTILINE)
    assert f"Usage: icemeta {command} " in icemeta_cli(command, "--help").stdout
    assert f"icemeta {command}" in (Path(__file__).parents[2] / "docs" / "cli.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["descrbe"], "Did you mean 'describe'"),
        (["describe"], "Missing argument 'TABLE'"),
        (["describe", "no/such/table"], "no/such/table"),
        (["describe", "db.events"], "pass --catalog URI"),
        (["--catalog", "sqlite:///catalog.db", "table", "list"], "Options go after the whole command"),
        (["table", "--catalog", "sqlite:///catalog.db", "list"], "Options go after the whole command"),
        (["add-files", "t", "."], "is a folder. Name its files"),
        (["register", "db.t", "."], "is a folder. Name the table's current"),
        (["files", "t", "--as-of", "yesterday"], "'yesterday' is not a time"),
        (["rewrite-manifests", "t", "--target-size", "big"], "'big' is not a size"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(arguments, words):
    failed = icemeta_cli(*arguments, status=2)
    (line,) = failed.stderr.splitlines()
    assert line.startswith("error: ") and words in line
    assert failed.stdout == ""


def test_a_malformed_property_is_not_echoed():
    failed = icemeta_cli("describe", "t", "--property", "a=b", "--property", "hunter2", status=2)
    assert "--property number 2" in failed.stderr
    assert "hunter2" not in failed.stderr


def test_the_catalog_and_json_can_come_from_the_environment(catalog):
    (row,) = icemeta_cli("describe", "db.t", env={"ICEMETA_CATALOG": catalog, "ICEMETA_JSON": "1"}).rows
    assert row["table"] == "db.t"


def test_a_catalog_in_the_environment_does_not_hide_a_path(catalog, tmp_path):
    icemeta.create_table(tmp_path / "folder", SCHEMA)
    (row,) = icemeta_cli("describe", tmp_path / "folder", "--json", env={"ICEMETA_CATALOG": catalog}).rows
    assert row["location"] == str(tmp_path / "folder")


@pytest.mark.parametrize(
    ("options", "env", "winner"),
    [
        ([], {"ICEMETA_PROPERTY": "a=b 'warehouse={}/with space'"}, "with space"),
        ([], {"ICEMETA_PROPERTY": "warehouse={}/a", "ICEMETA_WAREHOUSE": "{}/b"}, "b"),
        (["--property", "warehouse={}/a"], {"ICEMETA_WAREHOUSE": "{}/b"}, "a"),
        (["--warehouse", "{}/a"], {"ICEMETA_PROPERTY": "warehouse={}/b"}, "a"),
    ],
)
def test_options_beat_the_environment(catalog, tmp_path, options, env, winner):
    options = [option.format(tmp_path) for option in options]
    env = {name: value.format(tmp_path) for name, value in env.items()}
    created = icemeta_cli(
        "table", "create", "db.u", "--column=id:long", "--catalog", catalog, "--json", *options, env=env
    )
    assert created.rows[0]["location"].startswith(f"{tmp_path}/{winner}/")


@pytest.mark.parametrize("command", ["describe", "files", "partitions", "manifests", "refs", "snapshots"])
def test_a_tables_text_cannot_drive_the_terminal(tmp_path, command):
    rows = pa.table({"name": [ESCAPES], ESCAPES: [1]})
    table = icemeta.create_table(tmp_path / "t", rows.schema, ["name"], properties={ESCAPES: ESCAPES})
    table.append(rows)
    table.create_tag(ESCAPES)

    text, lines = icemeta_cli(command, tmp_path / "t").stdout, icemeta_cli(command, tmp_path / "t", "--json")

    assert r"\x1b]0;title\x07\x9b2J\u202e[bold red]x[/]" in text
    assert all(line.isprintable() for line in (text + lines.stdout).split("\n"))
    assert json.dumps(ESCAPES) in json.dumps(lines.rows)


def test_describe_loads_no_heavy_library(tmp_path):
    icemeta.create_table(tmp_path / "t", SCHEMA).append(pa.table({"id": [1]}))
    script = "import sys; from icemeta.cli import main; assert main(sys.argv[1:]) == 0; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "describe", tmp_path / "t"], text=True)
    loaded = set(output.splitlines()[-1].split())
    assert loaded & {"numpy", "pyarrow", "sqlalchemy", "httpx", "fsspec", "lark", "rich"} == set()


def test_a_reader_that_leaves_early_gets_no_traceback_and_no_status_1(tmp_path):
    icemeta.create_table(tmp_path / "t", SCHEMA)
    command = [sys.executable, "-m", "icemeta", "describe", tmp_path / "t"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 2)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.duration, "5d", 432_000_000),
        (units.duration, "1.5 Hours", 5_400_000),
        (units.duration, "0s", 0),
        (units.size, "8388608", 8 << 20),
        (units.size, "8MB", 8 << 20),
        (units.size, "0.5 KiB", 512),
        (units.time, "2024-01-01", 1_704_067_200_000),
        (units.time, "20240101", 1_704_067_200_000),
        (units.time, "2024-01-01 01:00:00.5+01:00", 1_704_067_200_500),
        (units.time, "1704067200123", 1_704_067_200_123),
        (units.time, units.show_time(1_704_067_200_123), 1_704_067_200_123),
    ],
)
def test_amounts_are_read_as_people_type_them(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (units.duration, "5"),
        (units.duration, "-1d"),
        (units.duration, "3 months"),
        (units.size, "0"),
        (units.time, "1704067200"),
    ],
)
def test_an_amount_in_doubt_is_refused(parse, text):
    with pytest.raises(click.BadParameter, match=text):
        parse(text)
