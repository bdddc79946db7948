"""What every catalog must do, as pytest tests. Subclass `CatalogContract` and give it a `catalog` fixture.

Each test works in a namespace of its own, so the catalog need not be empty. Nothing is cleaned up.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import ClassVar
from uuid import uuid4

import pytest

from icemeta import errors, spec
from icemeta.catalog import CatalogBackend, LoadedTable, Namespace, TableChange, TableDefinition, TableName
from icemeta.storage import is_within, join

SCHEMA = spec.Schema(
    (spec.NestedField(7, "id", spec.LongType(), required=True), spec.NestedField(3, "region", spec.StringType()))
)
DEFINITION = TableDefinition(SCHEMA)

_RACERS = 6


class CatalogContract:
    lacks: ClassVar[frozenset[str]] = frozenset()
    """Features whose tests are skipped: rename, register, commit_many, staged_create, nested_namespaces,
    namespace_properties, unique_locations, and atomic_namespaces (dropping one cannot race a creation in it)."""

    @pytest.fixture
    def namespace(self, catalog: CatalogBackend) -> Namespace:
        namespace = (f"contract_{uuid4().hex[:12]}",)
        catalog.create_namespace(namespace, {})
        return namespace

    @pytest.fixture
    def name(self, namespace: Namespace) -> TableName:
        """A name that is still free."""
        return TableName(namespace, "events")

    @pytest.fixture
    def table(self, catalog: CatalogBackend, name: TableName) -> LoadedTable:
        """The table `name`, just created."""
        return catalog.create(name, DEFINITION)

    def manifest_list(self, table: LoadedTable, snapshot_id: int) -> str:
        """A made-up location. Override this to write the file, if the catalog opens manifest lists."""
        return join(table.metadata.location, "metadata", f"snap-{snapshot_id}.avro")

    def append(self, name: TableName, base: LoadedTable, snapshot_id: int, branch: str = "main") -> TableChange:
        head = base.metadata.snapshot_by_ref(branch)
        parent = head or base.metadata.current_snapshot()
        snapshot = spec.Snapshot(
            snapshot_id,
            time.time_ns() // 1_000_000,
            self.manifest_list(base, snapshot_id),
            parent_snapshot_id=parent.snapshot_id if parent else None,
            sequence_number=base.metadata.last_sequence_number + 1,
            summary={"operation": "append"},
            schema_id=base.metadata.current_schema_id,
        )
        return TableChange(
            name,
            [spec.AssertRefSnapshotId(branch, head.snapshot_id if head else None)],
            [spec.AddSnapshot(snapshot), spec.SetSnapshotRef(branch, spec.SnapshotRef(snapshot_id))],
        )

    def needs(self, feature: str) -> None:
        if feature in self.lacks:
            pytest.skip(f"the catalog lacks {feature}")

    # Namespaces

    def test_a_namespace_is_listed_until_it_is_dropped(self, catalog: CatalogBackend, namespace: Namespace) -> None:
        assert namespace in catalog.list_namespaces(())
        assert catalog.list_tables(namespace) == []
        with pytest.raises(errors.NamespaceExists):
            catalog.create_namespace(namespace, {})
        catalog.drop_namespace(namespace)
        assert namespace not in catalog.list_namespaces(())
        catalog.create_namespace(namespace, {})
        assert namespace in catalog.list_namespaces(())

    def test_a_missing_namespace_is_reported_as_such(self, catalog: CatalogBackend) -> None:
        missing = (f"missing_{uuid4().hex[:12]}",)
        for call in (catalog.list_tables, catalog.namespace_properties, catalog.drop_namespace):
            with pytest.raises(errors.NoSuchNamespace):
                call(missing)
        with pytest.raises(errors.NoSuchNamespace):
            catalog.create(TableName(missing, "events"), DEFINITION)

    def test_namespaces_are_listed_one_level_at_a_time(self, catalog: CatalogBackend, namespace: Namespace) -> None:
        self.needs("nested_namespaces")
        child, grandchild = (*namespace, "a"), (*namespace, "a", "b")
        catalog.create_namespace(child, {})
        catalog.create_namespace(grandchild, {})
        catalog.create(TableName(grandchild, "events"), DEFINITION)
        assert catalog.list_namespaces(namespace) == [child]
        assert catalog.list_namespaces(child) == [grandchild]
        assert catalog.list_namespaces(grandchild) == []
        assert catalog.list_tables(child) == []
        with pytest.raises(errors.NamespaceNotEmpty):
            catalog.drop_namespace(namespace)

    @pytest.mark.usefixtures("table")
    def test_a_namespace_that_holds_a_table_stays(self, catalog: CatalogBackend, name: TableName) -> None:
        with pytest.raises(errors.NamespaceNotEmpty):
            catalog.drop_namespace(name.namespace)
        catalog.drop(name)
        catalog.drop_namespace(name.namespace)
        assert name.namespace not in catalog.list_namespaces(())

    def test_namespace_properties_change_as_reported(self, catalog: CatalogBackend, namespace: Namespace) -> None:
        self.needs("namespace_properties")
        catalog.update_namespace_properties(namespace, {"kept": "1", "changed": "1", "removed": "1"}, [])
        changes = catalog.update_namespace_properties(namespace, {"changed": "it's 2"}, ["removed", "absent"])
        assert (changes.updated, changes.removed, changes.missing) == (("changed",), ("removed",), ("absent",))
        properties = catalog.namespace_properties(namespace)
        assert [properties.get(key) for key in ("kept", "changed", "removed")] == ["1", "it's 2", None]

    # Tables

    def test_a_new_table_gets_fresh_ids_and_loads_as_created(self, catalog: CatalogBackend, name: TableName) -> None:
        definition = TableDefinition(SCHEMA, spec.PartitionSpec.of(SCHEMA, "region"), properties={"owner": "sales"})
        created = catalog.create(name, definition)
        loaded = catalog.load(name)
        assert [(field.field_id, field.name) for field in loaded.metadata.schema().fields] == [(1, "id"), (2, "region")]
        assert [(field.source_id, field.field_id) for field in loaded.metadata.spec().fields] == [(2, 1000)]
        assert loaded.metadata.properties["owner"] == "sales"
        assert loaded.metadata.table_uuid == created.metadata.table_uuid
        assert loaded.read_only is None
        assert catalog.list_tables(name.namespace) == [name]
        assert catalog.list_namespaces(name.namespace) == []

    def test_a_name_is_created_once(self, catalog: CatalogBackend, name: TableName, table: LoadedTable) -> None:
        with pytest.raises(errors.TableExists):
            catalog.create(name, DEFINITION)
        assert catalog.load(name).metadata.table_uuid == table.metadata.table_uuid

    def test_a_missing_table_is_reported_as_such(self, catalog: CatalogBackend, name: TableName) -> None:
        for call in (catalog.load, catalog.drop, lambda name: _commit(catalog, _set(name, "a"))):
            with pytest.raises(errors.NoSuchTable):
                call(name)

    def test_a_dropped_table_leaves_its_files_and_frees_its_name(
        self, catalog: CatalogBackend, name: TableName, table: LoadedTable
    ) -> None:
        catalog.drop(name)
        assert catalog.list_tables(name.namespace) == []
        with pytest.raises(errors.NoSuchTable):
            _commit(catalog, self.append(name, table, 1))
        assert table.storage.exists(str(table.metadata_location))
        assert catalog.create(name, DEFINITION).metadata.table_uuid != table.metadata.table_uuid
        with pytest.raises(errors.CommitConflict):
            _commit(catalog, _set(name, "a", spec.AssertTableUUID(str(table.metadata.table_uuid))))

    def test_a_staged_table_appears_with_its_first_commit(self, catalog: CatalogBackend, name: TableName) -> None:
        self.needs("staged_create")
        staged, rival = (catalog.create(name, DEFINITION, stage=True) for _ in range(2))
        assert catalog.list_tables(name.namespace) == []
        updates = [*spec.creation_updates(staged.metadata), *self.append(name, staged, 1).updates]
        catalog.commit(name, [spec.AssertCreate()], updates)
        with pytest.raises((errors.CommitConflict, errors.TableExists)):
            catalog.commit(name, [spec.AssertCreate()], spec.creation_updates(rival.metadata))
        metadata = catalog.load(name).metadata
        assert (metadata.table_uuid, metadata.current_snapshot_id) == (staged.metadata.table_uuid, 1)

    def test_a_rename_moves_only_the_name(self, catalog: CatalogBackend, name: TableName, table: LoadedTable) -> None:
        self.needs("rename")
        renamed, taken = TableName(name.namespace, "renamed"), TableName(name.namespace, "taken")
        catalog.create(taken, DEFINITION)
        with pytest.raises(errors.TableExists):
            catalog.rename(name, taken)
        with pytest.raises(errors.NoSuchNamespace):
            catalog.rename(name, TableName((f"missing_{uuid4().hex[:12]}",), "events"))
        catalog.rename(name, renamed)
        with pytest.raises(errors.NoSuchTable):
            catalog.rename(name, TableName(name.namespace, "again"))
        assert sorted(catalog.list_tables(name.namespace)) == [renamed, taken]
        assert catalog.load(renamed).metadata.table_uuid == table.metadata.table_uuid

    def test_tables_that_had_one_name_never_share_a_location(
        self, catalog: CatalogBackend, name: TableName, table: LoadedTable
    ) -> None:
        self.needs("unique_locations")
        catalog.drop(name)
        locations = [table.metadata.location, catalog.create(name, DEFINITION).metadata.location]
        if "rename" not in self.lacks:
            catalog.rename(name, TableName(name.namespace, "renamed"))
            locations.append(catalog.create(name, DEFINITION).metadata.location)
        assert sum(is_within(inner, outer) for inner in locations for outer in locations) == len(locations)

    def test_a_registered_table_goes_on(self, catalog: CatalogBackend, name: TableName, table: LoadedTable) -> None:
        self.needs("register")
        location = str(_commit(catalog, self.append(name, table, 1)).metadata_location)
        with pytest.raises(errors.TableExists):
            catalog.register(name, location)
        catalog.drop(name)
        registered = catalog.register(name, location)
        _commit(catalog, self.append(name, registered, 2))
        assert _history(catalog, name) == [2, 1]

    @pytest.mark.parametrize("text", ["a b+c", "it's; --", "100%_", "a%2Fb?#", "a.b", "../a", "..", "Événement 表"])
    def test_an_awkward_name_is_kept_exactly_or_refused(
        self, catalog: CatalogBackend, name: TableName, table: LoadedTable, text: str
    ) -> None:
        awkward = TableName(name.namespace, text)
        try:
            created = catalog.create(awkward, DEFINITION)
        except (errors.InvalidArgument, errors.InvalidUpdate):
            assert catalog.list_tables(name.namespace) == [name]
            return
        assert sorted(catalog.list_tables(name.namespace)) == sorted([name, awkward])
        assert _commit(catalog, _set(awkward, "a")).metadata.table_uuid == created.metadata.table_uuid
        assert ".." not in created.metadata.location.split("/")
        catalog.drop(awkward)
        assert catalog.load(name).metadata_location == table.metadata_location

    # Commits

    def test_a_commit_is_stored_and_logged(self, catalog: CatalogBackend, name: TableName, table: LoadedTable) -> None:
        committed = _commit(catalog, self.append(name, table, 1))
        loaded = catalog.load(name)
        assert loaded.metadata_location == committed.metadata_location != table.metadata_location
        location = str(loaded.metadata_location)
        for metadata in (loaded.metadata, spec.parse_metadata(loaded.storage.read(location), location)):
            assert (metadata.current_snapshot_id, metadata.last_sequence_number) == (1, 1)
            assert metadata.metadata_log[-1].metadata_file == table.metadata_location

    def test_a_failed_requirement_changes_nothing(
        self, catalog: CatalogBackend, name: TableName, table: LoadedTable
    ) -> None:
        first = _commit(catalog, self.append(name, table, 1))
        for requirement in (
            spec.AssertRefSnapshotId("main", None),
            spec.AssertRefSnapshotId("main", 2),
            spec.AssertRefSnapshotId("absent", 1),
            spec.AssertTableUUID(str(uuid4())),
            spec.AssertCurrentSchemaId(9),
            spec.AssertLastAssignedFieldId(9),
            spec.AssertLastAssignedPartitionId(1009),
            spec.AssertDefaultSpecId(9),
            spec.AssertDefaultSortOrderId(9),
        ):
            with pytest.raises(errors.CommitConflict):
                _commit(catalog, _set(name, "a", requirement))
        assert catalog.load(name).metadata_location == first.metadata_location

    def test_one_bad_update_spoils_all(self, catalog: CatalogBackend, name: TableName, table: LoadedTable) -> None:
        with pytest.raises(errors.InvalidUpdate):
            catalog.commit(name, [], [spec.SetProperties({"a": "1"}), spec.SetCurrentSchema(9)])
        assert catalog.load(name).metadata_location == table.metadata_location

    def test_two_branches_cannot_claim_one_sequence_number(
        self, catalog: CatalogBackend, name: TableName, table: LoadedTable
    ) -> None:
        base = _commit(catalog, self.append(name, table, 1))
        _commit(catalog, self.append(name, base, 2))
        with pytest.raises(errors.CommitConflict):
            _commit(catalog, self.append(name, base, 3, branch="audit"))
        assert catalog.load(name).metadata.snapshot_by_id(3) is None

    def test_several_tables_commit_together_or_not_at_all(
        self, catalog: CatalogBackend, name: TableName, table: LoadedTable
    ) -> None:
        self.needs("commit_many")
        other = TableName(name.namespace, "other")
        stale = catalog.create(other, DEFINITION)
        fresh = _commit(catalog, self.append(other, stale, 1))
        with pytest.raises(errors.CommitConflict):
            catalog.commit_many([self.append(name, table, 2), self.append(other, stale, 2)])
        assert (_history(catalog, name), _history(catalog, other)) == ([], [1])
        catalog.commit_many([self.append(name, table, 3), self.append(other, fresh, 3)])
        assert (_history(catalog, name), _history(catalog, other)) == ([3], [3, 1])

    # Races

    def test_one_of_racing_creators_wins(self, catalog: CatalogBackend, name: TableName) -> None:
        winners = _race(lambda _: catalog.create(name, DEFINITION), (errors.TableExists,))
        assert len(winners) == 1

    def test_one_of_racing_appends_wins(self, catalog: CatalogBackend, name: TableName, table: LoadedTable) -> None:
        winners = _race(lambda racer: _commit(catalog, self.append(name, table, racer)), (errors.CommitConflict,))
        assert len(winners) == 1
        assert _history(catalog, name) == winners

    @pytest.mark.usefixtures("table")
    def test_racing_commits_lose_nothing_that_was_acknowledged(self, catalog: CatalogBackend, name: TableName) -> None:
        winners = _race(lambda racer: _commit(catalog, _set(name, f"racer{racer}")), (errors.CommitConflict,))
        assert winners
        assert _racers_in(catalog, name) == winners

    @pytest.mark.usefixtures("table")
    def test_a_rename_keeps_the_commits_that_race_it(self, catalog: CatalogBackend, name: TableName) -> None:
        self.needs("rename")
        renamed = TableName(name.namespace, "renamed")
        winners = _race(
            lambda racer: (
                catalog.rename(name, renamed) if racer == 1 else _commit(catalog, _set(name, f"racer{racer}"))
            ),
            (errors.CommitConflict, errors.NoSuchTable),
        )
        assert catalog.list_tables(name.namespace) == [renamed]
        assert [1, *_racers_in(catalog, renamed)] == winners

    @pytest.mark.usefixtures("table")
    def test_racing_commits_to_two_tables_reach_both(self, catalog: CatalogBackend, name: TableName) -> None:
        self.needs("commit_many")
        other = TableName(name.namespace, "other")
        catalog.create(other, DEFINITION)

        def commit_to_both(racer: int) -> None:
            catalog.commit_many([_set(each, f"racer{racer}") for each in sorted((name, other), reverse=racer % 2 == 0)])

        winners = _race(commit_to_both, (errors.CommitConflict,))
        assert winners
        assert _racers_in(catalog, name) == _racers_in(catalog, other) == winners

    @pytest.mark.parametrize("repeat", range(3))
    def test_a_namespace_is_not_dropped_under_a_new_table(
        self, catalog: CatalogBackend, namespace: Namespace, repeat: int
    ) -> None:
        self.needs("atomic_namespaces")

        def drop_or_create(racer: int) -> None:
            if racer % 2:
                catalog.create(TableName(namespace, f"t{racer}"), DEFINITION)
            else:
                time.sleep(racer * repeat / 1000)
                catalog.drop_namespace(namespace)

        winners = _race(drop_or_create, (errors.NoSuchNamespace, errors.NamespaceNotEmpty))
        assert winners in ([2], [4], [6], [1, 3, 5])


def _commit(catalog: CatalogBackend, change: TableChange) -> LoadedTable:
    return catalog.commit(change.name, change.requires, change.updates)


def _set(name: TableName, key: str, *requires: spec.Requirement) -> TableChange:
    return TableChange(name, requires, [spec.SetProperties({key: "set"})])


def _history(catalog: CatalogBackend, name: TableName) -> list[int]:
    metadata = catalog.load(name).metadata
    head = metadata.current_snapshot_id
    return [] if head is None else [snapshot.snapshot_id for snapshot in metadata.ancestors(head)]


def _racers_in(catalog: CatalogBackend, name: TableName) -> list[int]:
    properties = catalog.load(name).metadata.properties
    return [racer for racer in range(1, _RACERS + 1) if f"racer{racer}" in properties]


def _race(action: Callable[[int], object], refusals: tuple[type[Exception], ...]) -> list[int]:
    """Run the action for racers 1, 2, ... at once, and return those that were not refused."""
    start = Barrier(_RACERS)

    def run(racer: int) -> int | None:
        start.wait()
        try:
            action(racer)
        except refusals:
            return None
        return racer

    with ThreadPoolExecutor(_RACERS) as pool:
        return [racer for racer in pool.map(run, range(1, _RACERS + 1)) if racer is not None]
