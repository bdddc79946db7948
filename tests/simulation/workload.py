"""What writers do. Each operation reads the table as its writer last saw it, states its intent and calls icemeta."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from random import Random

import pyarrow as pa

from icemeta.api import Catalog
from icemeta.data.deletes import write_equality_deletes, write_position_deletes
from icemeta.data.writer import write_data_files
from icemeta.errors import CommitUnknown, IcemetaError
from icemeta.manifests import EntryStatus, ManifestLayout, write_manifests
from icemeta.scan.listing import snapshot_manifests
from icemeta.spec import IntegerType, LongType, NestedField, Schema, StringType
from tests.simulation.model import Intent, Row, Step, heads_of, require

SCHEMA = Schema(
    (NestedField(1, "uid", LongType()), NestedField(2, "key", IntegerType()), NestedField(3, "region", StringType()))
)
SPECS = ((), ("region",), ("truncate(4, key)",), ("region", "truncate(4, key)"))
REGIONS = ("eu", "us", None)
KEYS = 8
JOB = "job"

_FIRST_CHECKPOINTED_UID = 1_000_000
_PARTITION_VALUES = {2: lambda row: row.key - row.key % 4, 3: lambda row: row.region}


def extra_value(row, field_id):
    return row.uid * 100 + field_id if field_id in row.extras else None


def partition_of(spec, row):
    return tuple(_PARTITION_VALUES[each.source_id](row) for each in spec.fields if str(each.transform) != "void")


def region_filter(region):
    return "region IS NULL" if region is None else f"region = '{region}'"


class NothingToDo(Exception):
    """The table, as this writer sees it, has nothing that the operation could work on."""


@dataclass
class Change:
    """One operation in the making, on a table or in a transaction."""

    world: object
    table: object
    editor: object
    random: Random
    intent: Intent
    branch: str
    may_stage: bool = True

    @property
    def metadata(self):
        return self.editor.metadata

    @property
    def model(self):
        return self.world.model

    def chance(self, share):
        return self.random.random() < share

    def one_of(self, items):
        if not items:
            raise NothingToDo
        return self.random.choice(items)

    def some_of(self, items, most):
        if not items:
            raise NothingToDo
        return self.random.sample(items, self.random.randint(1, min(most, len(items))))

    def snapshot_ids(self):
        return [each.snapshot_id for each in self.metadata.snapshots]

    def read(self):
        metadata = self.metadata
        return self.model.reader.view(metadata, metadata.snapshot_by_ref(self.branch) or metadata.current_snapshot())

    def rows_at(self, places):
        return [self.world.rows[place.uid] for place in places]

    def new_row(self, key, region, uid=None):
        extras = frozenset(each.field_id for each in self.metadata.schema().fields[3:] if uid is None)
        row = Row(len(self.world.rows) if uid is None else uid, key, region, extras)
        return self.world.rows.setdefault(row.uid, row)

    def new_rows(self, *regions):
        regions = regions or self.some_of(REGIONS, 2)
        count = self.random.randint(1, 4)
        return [self.new_row(self.random.randrange(KEYS), self.one_of(regions)) for _ in range(count)]

    def updated(self, places):
        return [self.new_row(row.key, row.region) for row in self.rows_at(places)]

    def arrow(self, rows):
        columns = {
            "uid": pa.array([row.uid for row in rows], pa.int64()),
            "key": pa.array([row.key for row in rows], pa.int32()),
            "region": pa.array([row.region for row in rows], pa.string()),
        }
        for each in self.metadata.schema().fields[3:]:
            columns[each.name] = pa.array([extra_value(row, each.field_id) for row in rows], pa.int64())
        return pa.table(columns)

    def write(self, function, *arguments, **keywords):
        return function(self.metadata, self.table.storage, *arguments, runtime=self.table.handle.runtime, **keywords)

    def files(self, rows):
        return self.write(write_data_files, self.arrow(rows)) if rows else []

    def step(self, adds=(), **effect):
        """State the next snapshot's effect, and return the keywords of the call that makes it."""
        label = f"{self.intent.name}.{len(self.intent.steps)}"
        staged = self.may_stage and self.chance(0.15)
        self.intent.steps[label] = Step(self.branch, staged, tuple(adds), **effect)
        return {"branch": self.branch, "summary": {"step": label}, **({"wap_id": label} if staged else {})}

    def moves(self, name, to, allowed):
        """State that a ref goes to a snapshot, or with None away, and from where it may."""

        def move(heads):
            require(allowed(heads.get(name)), f"{self.intent.name} moved {name} from a snapshot that it had not seen")
            heads.pop(name, None)
            heads.update({} if to is None else {name: to})

        self.intent.move_refs = move
        self.intent.holds = lambda metadata: heads_of(metadata).get(name) == to

    def moves_unless_moved(self, name, to):
        seen = heads_of(self.metadata).get(name)
        self.moves(name, to, lambda head: head == seen)


def append(c):
    rows, merge = c.new_rows(), c.one_of([None, None, False])
    return c.editor.append(c.arrow(rows), merge=merge, **c.step(rows))


def append_written_files(c):
    rows = c.new_rows()
    files = c.files(rows)
    match c.random.randrange(3):
        case 0:
            return c.editor.append_files(files, **c.step(rows))
        case 1 if c.editor is c.table:
            return c.editor.append_manifests(c.table.write_manifests(files), **c.step(rows))
    return c.editor.add_files([file.file_path for file in files], **c.step(rows))


def append_checkpoint(c):
    """Every writer is a coordinator of one job, and commits the batch after the last that it knows of."""
    number = (c.table.last_checkpoint(JOB) or 0) + 1
    rows = [c.new_row(number % KEYS, "eu", _FIRST_CHECKPOINTED_UID + number)]
    c.intent.checkpoint, c.branch, c.may_stage = number, "main", False
    if c.chance(0.7):
        return c.table.append(c.arrow(rows), checkpoint=(JOB, number), **c.step(rows))
    with c.table.transaction(checkpoint=(JOB, number)) as transaction:
        transaction.append(c.arrow(rows), **c.step(rows))
    return transaction.result


def delete_by_filter(c):
    region, low = c.one_of(REGIONS), c.one_of([0, 4])
    where, removes = c.one_of(
        [
            (region_filter(region), lambda row, _: row.region == region),
            (f"key >= {low} AND key < {low + 4}", lambda row, _: low <= row.key < low + 4),
        ]
    )
    return c.editor.delete(where, **c.step(removes=removes, optional=True))


def delete_files(c):
    paths = [task.file.file_path for task in c.some_of(c.read().tasks, 2)]
    return c.editor.delete_files(paths, **c.step(removes=lambda _, place: place.path in paths))


def _replacing(c, in_scope):
    read = {row.uid for row in c.rows_at(c.read().places) if in_scope(row)}
    return {
        "removes": lambda row, _: in_scope(row),
        "assumes": lambda rows: {uid for uid, row in rows.items() if in_scope(row)} == read,
    }


def overwrite(c):
    region, whole = c.one_of(REGIONS), c.chance(0.3)
    rows, effect = c.new_rows(region), _replacing(c, lambda row: whole or row.region == region)
    return c.editor.overwrite(c.arrow(rows), None if whole else region_filter(region), **c.step(rows, **effect))


def replace_partitions(c):
    rows, spec = c.new_rows(), c.metadata.spec()
    partitions = {partition_of(spec, row) for row in rows}
    effect = _replacing(c, lambda row: partition_of(spec, row) in partitions)
    return c.editor.replace_partitions(c.arrow(rows), **c.step(rows, **effect))


def _changing(c, places):
    """Delete the rows, or update them. An update of a row that a rival has deleted would bring its key back."""
    uids, new = {place.uid for place in places}, c.updated(places) if c.chance(0.5) else []
    return new, c.step(new, removes=lambda row, _: row.uid in uids, assumes=lambda rows: not new or uids <= set(rows))


def _named(c, tasks):
    return tasks if c.chance(0.5) else [task.file for task in tasks]


def copy_on_write(c):
    view = c.read()
    chosen = c.some_of(view.places, 2)
    tasks = {place.path: place.task for place in chosen}
    kept = c.rows_at(place for place in view.places if place.path in tasks and place not in chosen)
    new, options = _changing(c, chosen)
    level = c.one_of(["serializable", "snapshot"])
    return c.editor.overwrite(c.files(kept + new), remove=_named(c, [*tasks.values()]), isolation=level, **options)


def delete_positions(c):
    chosen = c.some_of(c.read().places if c.metadata.format_version > 1 else (), 3)
    # Given a bare file, the writer knows of no earlier deletion vector, and the commit has to merge them.
    bare = c.chance(0.5)
    deletes = c.write(write_position_deletes, [(p.task.file if bare else p.task, [p.position]) for p in chosen])
    new, options = _changing(c, chosen)
    return c.editor.row_delta(c.files(new), deletes, isolation=c.one_of(["serializable", "snapshot"]), **options)


def upsert(c):
    """Spec 0 is unpartitioned, so its equality deletes reach every file. Another's reach one partition."""
    old = c.one_of(c.rows_at(c.read().places) if c.metadata.format_version > 1 else ())
    spec = c.one_of([c.metadata.spec_by_id(0), c.one_of([s for s in c.metadata.partition_specs if _is_plain(s)])])
    deletes = c.write(write_equality_deletes, c.arrow([old]), ["key"], spec_id=spec.spec_id)

    def removes(row, place):
        same = place.task.file.spec_id == spec.spec_id and partition_of(spec, row) == partition_of(spec, old)
        return row.key == old.key and (spec.spec_id == 0 or same)

    new = [c.new_row(old.key, old.region)] if c.chance(0.5) else []
    return c.editor.row_delta(c.files(new), deletes, isolation="none", **c.step(new, removes=removes))


def _is_plain(spec):
    return spec.spec_id == 0 or not spec.is_unpartitioned


def compact(c):
    view = c.read()
    tasks = c.some_of(view.tasks, 4)
    paths = {task.file.file_path for task in tasks}
    files = c.files(c.rows_at(place for place in view.places if place.path in paths))
    return c.editor.rewrite_files(_named(c, tasks), files, keep_sequence_number=c.chance(0.7), **c.step())


def rewrite_manifests(c):
    policy = {"cluster": c.chance(0.4), "delete_manifests": c.chance(0.5)}
    return c.editor.rewrite_manifests(c.one_of([None, None, 9000]), **policy, **c.step(optional=True))


def swap_manifests(c):
    """The caller's own rewrite: one manifest is written again, with its entries reversed."""
    metadata, storage = c.metadata, c.table.storage
    listed = snapshot_manifests(storage, metadata.snapshot_by_ref(c.branch))
    old = c.one_of([each for each in listed if each.live_files_count])
    layout = ManifestLayout.for_table(metadata, old.partition_spec_id, old.content)
    entries = [replace(each, status=EntryStatus.EXISTING) for each in c.model.reader.live_entries(metadata, old)]
    (new,) = write_manifests(entries[::-1], layout, 1 << 20)
    path = f"{metadata.metadata_folder()}/{c.table.handle.runtime.uuid()}.avro"
    storage.write(path, new.data)
    return c.table.rewrite_manifests(remove=[old], add=[new.listed(path, None)], **c.step())


def replace_table(c):
    catalog = Catalog(c.table.handle.store, c.table.handle.runtime)
    schema = Schema(tuple(replace(each, type=LongType()) if each.name == "key" else each for each in SCHEMA.fields))
    with catalog.replace_table_transaction(c.table.name, schema, c.one_of(SPECS)) as begun:
        c = replace(c, editor=begun, branch="main", may_stage=False)
        rows = c.new_rows()
        begun.append(c.arrow(rows), **c.step(rows, starts_afresh=True))
    return begun.result


def evolve_schema(c):
    schema, update = c.metadata.schema(), c.editor.update_schema()
    name = f"c{c.metadata.last_column_id}-{schema.schema_id}"
    match c.random.randrange(4):
        case 0:
            update.update_column("key", "long")
        case 1 if schema.fields[3:]:
            update.delete_column(c.one_of(schema.fields[3:]).name)
        case 2 if schema.fields[3:]:
            update.rename_column(c.one_of(schema.fields[3:]).name, name)
        case _:
            update.add_column(name, "long")
    c.intent.holds = lambda metadata: metadata.current_schema_id != schema.schema_id
    return update.commit()


def evolve_spec(c):
    seen = c.metadata.default_spec_id
    c.intent.holds = lambda metadata: metadata.default_spec_id != seen
    return c.editor.update_spec().set_fields(*c.one_of(SPECS)).commit()


def upgrade(c):
    version = c.one_of(range(c.metadata.format_version + 1, 4))
    c.intent.holds = lambda metadata: metadata.format_version >= version
    return c.editor.upgrade_format_version(version)


def set_property(c):
    name = c.intent.name
    c.intent.holds = lambda metadata: metadata.properties.get("last") == name
    return c.editor.set_properties({"last": name})


def transaction(c):
    with c.table.transaction() as begun:
        for _ in range(c.random.randint(2, 3)):
            branch = c.branch if c.chance(0.8) else c.one_of(["main", "side"])
            with suppress(NothingToDo):
                c.one_of(IN_TRANSACTIONS)(replace(c, editor=begun, branch=branch, may_stage=False))
    return begun.result


def create_ref(c):
    name, snapshot_id = c.one_of(["side", "tag"]), c.one_of(c.snapshot_ids())
    c.moves(name, snapshot_id, lambda head: head is None)
    return (c.table.create_tag if name == "tag" else c.table.create_branch)(name, snapshot_id)


def remove_ref(c):
    name = c.one_of(sorted(c.metadata.refs.keys() - {"main"}))
    if name == "tag":
        c.moves(name, None, lambda head: True)
        return c.table.remove_tag(name)
    c.moves_unless_moved(name, None)
    return c.table.remove_branch(name)


def roll_back(c):
    head = heads_of(c.metadata).get(c.branch)
    target = c.one_of([each.snapshot_id for each in c.metadata.ancestors(head)][1:3] if head else ())
    c.moves_unless_moved(c.branch, target)
    return c.table.rollback(target, branch=c.branch)


def move_branch(c):
    target = c.one_of(c.snapshot_ids())
    if c.chance(0.5):
        c.moves_unless_moved(c.branch, target)
        return c.table.move_branch(c.branch, target)
    c.moves(c.branch, target, lambda head: head is None or head in c.model.ancestors(target))
    return c.table.fast_forward(c.branch, target)


def publish(c):
    # The manual rules out picking a snapshot at the moment at which it is expired.
    c.one_of([] if c.world.is_under_way("expire") else [True])
    originals = [each for each in c.metadata.snapshots if c.model.steps[each.snapshot_id].picks is None]
    staged = [each for each in originals if "wap.id" in each.summary]
    source = c.one_of(staged if staged and c.chance(0.7) else originals)
    parent = source.parent_snapshot_id
    c.moves(c.branch, source.snapshot_id, lambda head: head in (parent, None))
    c.intent.holds = lambda metadata: source.snapshot_id in c.model.ancestors(heads_of(metadata).get(c.branch))
    c.may_stage = False
    options = c.step(picks=source.snapshot_id, optional=True)
    if "wap.id" in source.summary:
        return c.table.publish(source.summary["wap.id"], **options)
    return c.table.cherry_pick(source.snapshot_id, **options)


def expire(c):
    c.one_of([] if c.world.is_under_way("publish") else [True])
    keep, named = c.one_of([1, 1, 2]), c.some_of(c.snapshot_ids(), 2) if c.chance(0.3) else ()

    def may_expire(before, snapshot_id):
        if named:
            return snapshot_id in named
        # A branch that was created meanwhile is not asserted, and so keeps only its head.
        heads = [ref.snapshot_id for name, ref in before.refs.items() if name == "main"]
        return all(snapshot_id not in [*c.model.ancestors(head)][:keep] for head in heads)

    c.intent.may_expire, c.intent.holds = may_expire, lambda metadata: True
    if named:
        return c.table.expire_snapshots(snapshot_ids=named).commit
    # A writer's clock may be behind the one that stamped the snapshots.
    return c.table.expire_snapshots(c.world.far_future, retain_last=keep).commit


def remove_orphans(c):
    c.table.remove_orphans(timedelta(days=3))


def refresh(c):
    c.table.refresh()


PRODUCERS = (
    *(append, append_written_files, delete_by_filter, delete_files, overwrite, replace_partitions),
    *(copy_on_write, delete_positions, upsert, compact, rewrite_manifests),
)
IN_TRANSACTIONS = (*PRODUCERS, append, evolve_schema, evolve_spec)
OPERATIONS = (
    *PRODUCERS,
    *(append_checkpoint, swap_manifests, replace_table, transaction, evolve_schema, evolve_spec, upgrade, set_property),
    *(create_ref, remove_ref, roll_back, move_branch, publish, expire, remove_orphans, refresh),
)


def perform(writer, operation, random):
    """Run one operation, and hold what its writer is told against what the model saw. Returns the outcome's name."""
    world, table = writer.world, writer.table
    intent = writer.intent = world.model.intend(f"{operation.__name__}#{next(world.numbers)}")
    change = Change(world, table, table, random, intent, "side" if random.random() < 0.15 else "main")
    # Tells the table which version the change is made from: a failed commit has reloaded it.
    table.scan()
    try:
        result = operation(change)
    except NothingToDo:
        return "idle"
    except CommitUnknown as error:
        writer.doubts.append((intent, error.token))
        return "unknown"
    except (IcemetaError, ConnectionError) as error:
        world.note(f"  {error}")
        # Expiry can fail while it deletes files, which is after its commit.
        if operation is not expire:
            world.model.refused(intent)
        return type(error).__name__
    if result is not None and (result.committed or intent.checkpoint):
        world.model.acknowledged(intent)
    if result is None or not result.committed:
        world.model.refused(intent)
        return "unchanged"
    return "committed"


def settle(writer):
    """Ask what became of the writer's oldest commit whose outcome was unknown."""
    intent, token = writer.doubts.pop(0)
    model = writer.world.model
    fence = writer.intent = model.intend(f"settle of {intent.name}")
    fence.fences = intent
    try:
        stored = writer.table.settle(token)
    except (IcemetaError, ConnectionError):
        return "unknown"
    (model.acknowledged if stored else model.refused)(intent)
    return str(stored)
