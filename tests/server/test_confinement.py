"""No location that a client names takes the server out of its warehouse."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import icemeta
from icemeta.errors import ReadOnlyTable
from icemeta.server import Server, Warehouse, create_app
from icemeta.storage import MemoryStorage
from tests.support.rest import plain_http
from tests.support.rest_tour import TABLE, append, change, create_table, set_properties

ROWS = pa.table({"id": [1, 2]})
ESCAPES = [
    "{root}/outside",
    "file://{root}/outside",
    "{root}/warehouse",
    "{root}/warehouse-2/t",
    "{root}/warehouse/../outside",
    "{root}/warehouse/link/t",
    "{root}/warehouse/link/../warehouse/t",
    "{root}/warehouse/dangling",
    "{root}/warehouse/t\0",
    "warehouse/t",
    "file://warehouse/t",
    "memory:/{root}/warehouse/t",
]


@pytest.fixture
def outside(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "outside"
    folder.mkdir()
    (tmp_path / "warehouse/link").symlink_to(folder)
    (tmp_path / "warehouse/dangling").symlink_to(folder / "absent")
    return folder


@pytest.fixture
def catalog(server, http):
    catalog = icemeta.load_catalog(server.uri)
    yield catalog
    catalog.backend.close()


def files_in(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def register(http, location, name="registered"):
    return http.post("namespaces/db/register", json={"name": name, "metadata-location": str(location)})


def test_every_way_of_naming_a_place_outside_is_refused(http, outside, tmp_path):
    before = create_table(http).json()
    for location in (escape.format(root=tmp_path) for escape in ESCAPES):
        move = change({"action": "set-location", "location": location})
        identified = {"identifier": {"namespace": ["db"], "name": "t"}, **move}
        replies = [
            create_table(http, "u", location=location),
            create_table(http, "u", location=location, stage_create=True),
            create_table(http, "u", properties={"write.metadata.path": location}),
            http.post(TABLE, json=move),
            http.post(TABLE, json=change(set_properties({"write.metadata.path": location}))),
            http.post(TABLE, json=change(set_properties({"write.data.path": location}))),
            http.post("transactions/commit", json={"table-changes": [identified]}),
            http.post("namespaces", json={"namespace": ["n"], "properties": {"location": location}}),
            http.post("namespaces/db/properties", json={"updates": {"location": location}}),
            register(http, location),
        ]
        assert [reply.status_code for reply in replies] == [403] * len(replies), location
    assert http.get(TABLE).json() == before
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("name", ["..", "../../../outside", "/", "link"])
def test_a_tables_name_does_not_steer_its_folder(http, outside, tmp_path, name):
    location = create_table(http, name).json()["metadata-location"]
    assert Path(location).resolve().is_relative_to(tmp_path / "warehouse/db")


def test_a_file_outside_cannot_be_registered_or_probed(http, outside):
    shutil.copy(create_table(http).json()["metadata-location"], outside / "real.metadata.json")
    assert {register(http, outside / name).status_code for name in ("real.metadata.json", "absent")} == {403}


def test_a_file_inside_that_points_outside_cannot_be_registered(http, outside, tmp_path):
    metadata = create_table(http).json()["metadata"]
    planted = tmp_path / "warehouse/planted.metadata.json"
    for edit in ({"location": str(outside)}, {"properties": {"write.metadata.path": str(outside)}}):
        planted.write_text(json.dumps(metadata | edit))
        assert register(http, planted).status_code == 403


def test_a_link_that_appears_later_is_not_followed(http, outside):
    folder = Path(create_table(http).json()["metadata-location"]).parent
    shutil.rmtree(folder)
    folder.symlink_to(outside)
    assert http.post(TABLE, json=change(set_properties({"a": "b"}))).status_code == 403
    assert list(outside.iterdir()) == []


def test_the_database_is_out_of_bounds_though_it_lies_in_the_warehouse(tmp_path):
    with Server(create_app(tmp_path), port=0) as server, plain_http(server.uri) as http:
        http.post("namespaces", json={"namespace": ["db"]})
        assert register(http, tmp_path / "catalog.db").status_code == 403
        assert create_table(http, location=f"{tmp_path}/catalog.db-journal").status_code == 403
        assert create_table(http, location=f"file://{tmp_path}/t").status_code == 200


@pytest.mark.parametrize(
    ("location", "inside"),
    [
        ("s3://bucket/lake/t", True),
        ("s3a://bucket/lake/t", True),
        ("s3://bucket/lake2/t", False),
        ("s3://bucket2/lake/t", False),
        ("s3://bucket/lake/../t", False),
        ("s3://bucket/lake/t::file:///etc", False),
        ("gs://bucket/lake/t", False),
        ("/bucket/lake/t", False),
    ],
)
def test_a_bucket_warehouse_holds_only_its_own_prefix(location, inside):
    assert Warehouse("s3://bucket/lake/", MemoryStorage()).holds(location) is inside


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_purge_deletes_the_tables_own_files_and_no_others(http, catalog, outside, version):
    table = catalog.create_table("db.t", ROWS.schema, properties={"format-version": str(version)})
    neighbour = catalog.create_table("db.neighbour", ROWS.schema)
    neighbour.append(ROWS)
    table.append(ROWS)
    folder = Path(table.location())
    (folder / "link").symlink_to(outside)
    for name in ("a.parquet", "b.parquet"):
        pq.write_table(ROWS, outside / name)
    borrowed = [task.file.file_path for task in neighbour.scan().plan_files()]
    table.add_files([str(outside / "a.parquet"), str(folder / "link/b.parquet"), *borrowed])
    (folder / "notes.txt").write_text("not the table's")
    assert http.delete(f"{TABLE}?purgeRequested=True").status_code == 204
    assert files_in(folder) - files_in(folder / "link") == {folder / "notes.txt"}
    assert len(files_in(outside)) == 2
    assert neighbour.scan().to_arrow().num_rows == 2


@pytest.mark.parametrize("reason", ["not asked", "gc.enabled", "a twin", "an unreadable list"])
def test_a_drop_keeps_every_file_when_in_doubt(http, catalog, outside, reason):
    table = catalog.create_table("db.t", ROWS.schema, properties={"gc.enabled": str(reason != "gc.enabled")})
    table.append(ROWS)
    if reason == "a twin":
        register(http, table.metadata_location)
    if reason == "an unreadable list":
        http.post(TABLE, json=append(http.get(TABLE).json()["metadata"], 7, f"{outside}/list.avro")).raise_for_status()
    before = files_in(table.location())
    assert http.delete(TABLE, params={"purgeRequested": reason != "not asked"}).status_code == 204
    assert http.head(TABLE).status_code == 404
    assert files_in(table.location()) == before


def test_a_registered_copy_cannot_write_into_its_original(catalog, tmp_path):
    original = catalog.create_table("db.t", ROWS.schema)
    copy = catalog.register_table("db.copy", shutil.copy(original.metadata_location, str(tmp_path / "warehouse")))
    with pytest.raises(ReadOnlyTable):
        copy.append(ROWS)
    assert len(files_in(original.location())) == 1
