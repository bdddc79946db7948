"""Tables to commit to, files that need not exist, and a store that misbehaves on cue."""

from dataclasses import dataclass, field
from random import Random

from icemeta.api import Catalog, Table
from icemeta.catalog.memory import MemoryCatalog
from icemeta.commit import UpdateMetadata
from icemeta.manifests import DataFile, FileContent, ManifestLayout, read_manifest
from icemeta.runtime import Runtime
from icemeta.scan.listing import load_sources, snapshot_manifests
from icemeta.spec import LongType, NestedField, RemoveSnapshots, Schema, StringType, to_bytes

SCHEMA = Schema((NestedField(1, "id", LongType()), NestedField(2, "region", StringType())))


class FakeClock:
    """Time passes only by sleeping."""

    def __init__(self, seed=0):
        self.seconds = 0.0
        self.sleeps = []
        self.runtime = Runtime(self.now_ms, lambda: self.seconds, self.sleep, Random(seed))

    def now_ms(self):
        return 1_700_000_000_000 + int(self.seconds * 1000)

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.seconds += seconds


def memory_catalog(runtime=None, warehouse=None):
    """A catalog with the namespace `db`, whose retries do not really sleep."""
    runtime = runtime or FakeClock().runtime
    catalog = Catalog(MemoryCatalog(warehouse and str(warehouse), runtime=runtime), runtime)
    catalog.create_namespace("db")
    return catalog


def new_table(version=2, partition_by=(), properties=None, *, schema=SCHEMA, catalog=None, name="db.t"):
    properties = {"format-version": version, **(properties or {})}
    return (catalog or memory_catalog()).create_table(name, schema, partition_by, properties=properties)


def another_handle(table):
    """The same table as another process would hold it."""
    store = table.handle.store
    return Table(getattr(store, "honest", store), table.name, runtime=table.handle.runtime)


def data_file(name, rows=10, partition=(), ids=None, **fields):
    """A file of `SCHEMA` that need not exist. `ids` is the lowest and highest `id` in it."""
    if ids:
        fields |= {
            "lower_bounds": {1: to_bytes(LongType(), ids[0])},
            "upper_bounds": {1: to_bytes(LongType(), ids[1])},
            "value_counts": {1: rows},
            "null_value_counts": {1: 0},
        }
    return DataFile(file_path=path_of(name), record_count=rows, file_size_in_bytes=100, partition=partition, **fields)


def equality_delete(name, partition=(), ids=None, **fields):
    return data_file(name, 1, partition, ids, content=FileContent.EQUALITY_DELETES, equality_ids=(1,), **fields)


def position_delete(name, of=None, partition=(), **fields):
    referenced = of and path_of(of)
    return data_file(
        name, 1, partition, content=FileContent.POSITION_DELETES, referenced_data_file=referenced, **fields
    )


def path_of(name):
    return f"/data/{name}.parquet"


def name_of(file):
    return file.file_path.rpartition("/")[2].partition(".")[0]


def all_entries(table, snapshot=None):
    """Every entry of a snapshot, by default the current one, as the plain reader decodes it."""
    manifests = snapshot_manifests(table.storage, snapshot or table.current_snapshot())
    return [
        entry
        for source in load_sources(table.storage, manifests)
        for entry in read_manifest(
            source, ManifestLayout.for_table(table.metadata, source.listed.partition_spec_id, source.listed.content)
        )
    ]


def live_entries(table, ref="main"):
    """The live entries of the newest version, by file name."""
    table = another_handle(table)
    snapshot = table.metadata.snapshot_by_ref(ref)
    live = [entry for entry in all_entries(table, snapshot) if entry.is_live] if snapshot else []
    by_name = {name_of(entry.data_file): entry for entry in live}
    assert len(by_name) == len(live), "a file is in the table twice"
    return by_name


def live_names(table, ref="main"):
    return set(live_entries(table, ref))


def avro_files(table):
    return {each.location for each in table.storage.list_files(table.location()) if each.location.endswith(".avro")}


def reachable_files(table):
    """The manifest lists and manifests of all snapshots."""
    table = another_handle(table)
    return {
        path
        for snapshot in table.snapshots()
        for path in (snapshot.manifest_list, *(m.manifest_path for m in snapshot_manifests(table.storage, snapshot)))
    }


@dataclass
class ScriptedStore:
    """Each commit runs the next step of the script in its place. A step is given a function that really commits."""

    honest: object
    script: list = field(default_factory=list)
    load_errors: list = field(default_factory=list)
    loads: int = 0
    requests: list = field(default_factory=list)

    def load(self, name):
        self.loads += 1
        if self.requests and self.load_errors:
            raise self.load_errors.pop(0)
        return self.honest.load(name)

    def commit(self, name, requires, updates):
        self.requests.append((requires, updates))

        def send():
            return self.honest.commit(name, requires, updates)

        return self.script.pop(0)(send) if self.script else send()


def scripted(table, *script):
    """Another handle on the table, whose commits follow the script."""
    store = ScriptedStore(table.handle.store, list(script))
    return Table(store, table.name, table.handle.store.load(table.name), table.handle.runtime)


def after(action):
    """A step in which a rival acts just before the request arrives."""

    def step(send):
        action()
        return send()

    return step


def fails(error, *, lands=False, then=None):
    """A step that is answered with `error`, whether or not the request lands."""

    def step(send):
        if lands:
            send()
        if then:
            then()
        raise error

    return step


def expire_all_but_heads(table):
    """Forget every snapshot that no ref points at, and leave the files."""

    def updates(metadata):
        heads = {ref.snapshot_id for ref in metadata.refs.values()}
        return [RemoveSnapshots(tuple({each.snapshot_id for each in metadata.snapshots} - heads))]

    table.commit(UpdateMetadata(updates))
