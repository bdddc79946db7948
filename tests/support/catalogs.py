"""Small commits, and a storage that lets a test act between two of a writer's steps."""

from icemeta import spec
from icemeta.catalog import TableDefinition, TableName
from icemeta.storage import open_storage
from icemeta.testing.contract import SCHEMA, CatalogContract

NAME = TableName(("db",), "events")
PRUNING = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
FOLDERS_LACK = frozenset(
    {"rename", "register", "commit_many", "namespace_properties", "unique_locations", "atomic_namespaces"}
)


def new_table(catalog, properties=None, name=NAME):
    if name.namespace not in catalog.list_namespaces(()):
        catalog.create_namespace(name.namespace, {})
    return catalog.create(name, TableDefinition(SCHEMA, properties=properties or {}))


def set_property(catalog, key, value="set", name=NAME):
    return catalog.commit(name, [], [spec.SetProperties({key: value})])


def append(catalog, snapshot_id, name=NAME):
    change = CatalogContract().append(name, catalog.load(name), snapshot_id)
    return catalog.commit(name, change.requires, change.updates)


def history(catalog, name=NAME):
    metadata = catalog.load(name).metadata
    return [snapshot.snapshot_id for snapshot in metadata.ancestors(metadata.current_snapshot_id)]


class Interrupted:
    """Runs `before[method]` or `after[method]` once, around the next call of that method. `calls` records all."""

    def __init__(self, storage=None):
        self.storage = storage or open_storage({"local.fsync": "false"})
        self.before, self.after, self.calls = {}, {}, []

    def __getattr__(self, method):
        def call(*arguments):
            self.calls.append((method, *arguments[:1]))
            self.before.pop(method, lambda: None)()
            result = getattr(self.storage, method)(*arguments)
            self.after.pop(method, lambda: None)()
            return result

        return call


def raising(error):
    def action(*_):
        raise error

    return action
