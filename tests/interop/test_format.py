"""Metadata that icemeta evolves, as Java and PyIceberg read it, and transforms beside PyIceberg's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta import spec as ice
from icemeta.testing import strategies

pytestmark = pytest.mark.peers


@given(st.sampled_from([1, 2]).flatmap(strategies.table_metadata))
def test_pyiceberg_reads_any_table_alike(pyiceberg, table):
    from pyiceberg.table.metadata import TableMetadataUtil

    theirs = TableMetadataUtil.parse_raw(ice.serialize_metadata(table).decode())
    assert ice.Schema.from_json(theirs.schema().model_dump(mode="json")) == table.schema()
    assert ice.PartitionSpec.from_json(theirs.spec().model_dump(mode="json")) == table.spec()
    assert [ice.Snapshot.from_json(s.model_dump(mode="json")) for s in theirs.snapshots] == table.snapshots
    assert theirs.current_snapshot_id == table.current_snapshot_id


@pytest.mark.parametrize("name", ["long", "decimal(20,3)", "date", "timestamptz", "string", "binary"])
@given(data=st.data())
def test_transforms_agree_with_pyicebergs(pyiceberg, name, data):
    from pyiceberg.transforms import parse_transform
    from pyiceberg.types import NestedField

    kind = ice.parse_type(name)
    transform, value = data.draw(strategies.transforms(kind)), data.draw(strategies.values(kind))
    their_type = NestedField.model_validate(ice.NestedField(1, "a", kind).to_json()).field_type
    assert transform.apply(kind, value) == parse_transform(str(transform)).transform(their_type)(value)


@given(table=strategies.table_metadata())
def test_java_loads_any_table(java, tmp_path_factory, table):
    # Without main, Java binds every schema, spec and order but opens none of the made-up manifest lists.
    table = ice.apply(table, [], [ice.RemoveSnapshotRef("main")], now_ms=table.last_updated_ms)
    path = tmp_path_factory.mktemp("table") / "v1.metadata.json"
    path.write_bytes(ice.serialize_metadata(table))
    assert java.list(path) == []
