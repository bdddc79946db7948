"""What icemeta cannot interpret comes through every job byte for byte, or the job leaves it alone."""

import json
import struct
from datetime import timedelta
from pathlib import Path

import fastavro
import pytest

import icemeta
from icemeta.errors import Unsupported
from icemeta.scan.listing import snapshot_manifests
from icemeta.spec import GeographyType, GeometryType, LongType, NestedField, Schema, VariantType
from tests.support.cli import icemeta_cli
from tests.support.tables import SCHEMA, data_file, equality_delete, name_of, path_of

NOW = timedelta(0)


def stored(table, *fields):
    """Fields of the live entries, as fastavro reads them."""
    found = {}
    for manifest in snapshot_manifests(table.storage, table.refresh().current_snapshot()):
        with open(manifest.manifest_path, "rb") as file:
            live = [entry["data_file"] for entry in fastavro.reader(file) if entry["status"] != 2]
        found |= {one["file_path"]: [one[field] for field in fields] for one in live}
    return found


def bounds(number):
    """Spec: Bounds for Variant, and Bound serialization. The variant is {"$['a']": number}."""
    variant = b"\x01\x01\x00\x06$['a']" + b"\x02\x01\x00\x00\x02" + bytes([0x0C, number])
    return {2: variant, 3: struct.pack("<2d", number, -1.5), 4: struct.pack("<4d", 170, number, float("nan"), 7)}


def test_bounds_of_variant_geometry_and_geography_survive_every_job(tmp_path):
    kinds = {"id": LongType(), "v": VariantType(), "shape": GeometryType(), "place": GeographyType()}
    schema = Schema(tuple(NestedField(number, *named) for number, named in enumerate(kinds.items(), 1)))
    table = icemeta.create_table(tmp_path / "t", schema, ["id"], properties={"format-version": 3})
    expected = {}

    def append(number, **options):
        low, high = bounds(number), bounds(number + 50)
        files = [data_file(f"{number}-{p}", partition=(p,), lower_bounds=low, upper_bounds=high) for p in range(40)]
        table.append_files(files, **options)
        maps = [[{"key": key, "value": value} for key, value in one.items()] for one in (low, high)]
        expected.update({file.file_path: maps for file in files})

    def holds(table):
        assert stored(table, "lower_bounds", "upper_bounds") == expected
        assert {name_of(task.file) for task in table.scan("v IS NOT NULL AND id = 3").plan_files()} >= {"0-3", "1-3"}

    for number in range(3):
        append(number, merge=False)
    assert table.rewrite_manifests(cluster=True, target_size=500).manifests_created > 1
    holds(table)
    assert table.rewrite_manifests().manifests_created == 1
    holds(table)
    table.set_properties({"commit.manifest.min-count-to-merge": "2"})
    append(3)
    table.delete_files([path_of("2-0")])
    del expected[path_of("2-0")]
    table.expire_snapshots(NOW)
    holds(table)
    holds(icemeta.open_table(table.copy(tmp_path / "copy").location))
    for command in ("files", "manifests", "partitions", "describe"):
        icemeta_cli(command, tmp_path / "copy", "--json")
    assert table.inspect.files().num_rows == len(expected)


@pytest.fixture(params=["small manifests", "merged by us"])
def zordered(tmp_path, request):
    """A v3 table whose first spec has a transform from the future, and whose second is unpartitioned."""
    table = icemeta.create_table(tmp_path / "t", SCHEMA, ["bucket(4, id)"], properties={"format-version": 3})
    for number in range(2):
        table.append_files([data_file(f"{name}{number}", partition=(p,)) for p, name in enumerate("ab")], merge=False)
        if number == 0 and request.param == "merged by us":
            table.append_files([data_file(f"filler{n}", partition=(3,), ids=(n, n**3)) for n in range(2000)])
            table.rewrite_manifests()
    table.row_delta(deletes=[equality_delete("for-b", partition=(1,))])
    table.update_spec().remove_field(table.spec().fields[0].name).commit()
    for name in "cd":
        table.append_files([data_file(name)], merge=False)
    path = Path(table.metadata_location)
    document = json.loads(path.read_text())
    document["partition-specs"][0]["fields"][0]["transform"] = "zorder"
    path.write_text(json.dumps(document))
    return icemeta.open_table(tmp_path / "t")


def deletes(table):
    return {name_of(task.file) for task in table.scan().plan_files() if task.deletes}


@pytest.mark.parametrize("cluster", [False, True])
def test_values_of_an_unknown_transform_survive_every_job_and_still_scope_deletes(zordered, tmp_path, cluster):
    before = stored(zordered, "partition")
    result = zordered.rewrite_manifests(cluster=cluster, delete_manifests=True)
    assert (result.manifests_replaced, result.manifests_created) == (2, 1)
    zordered.set_properties({"commit.manifest.min-count-to-merge": "2"})
    zordered.append_files([data_file("e")])
    zordered.delete_files([path_of("e")])
    zordered.expire_snapshots(NOW)
    zordered.remove_orphans(NOW)
    for table in (zordered, icemeta.open_table(zordered.copy(tmp_path / "copy").location)):
        assert stored(table, "partition") == before
        assert deletes(table) == {"b0", "b1"}


def test_removing_a_file_under_an_unknown_transform_is_refused_by_name(zordered):
    with pytest.raises(Unsupported, match="zorder"):
        zordered.delete_files([path_of("a0")])
    assert deletes(zordered.refresh()) == {"b0", "b1"}
