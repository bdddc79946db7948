"""Random operations from writers whose tables are stale, with icemeta's own scans held against the model's rows."""

from contextlib import ExitStack
from operator import itemgetter
from random import Random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.simulation import workload
from tests.simulation.model import Violation
from tests.simulation.world import Setup, World, Writer, repeatable

WRITERS = st.integers(0, 2)
OPERATIONS = st.sampled_from(workload.OPERATIONS)
SEEDS = st.integers(0, 1 << 16)
SETUPS = st.builds(
    Setup,
    st.booleans(),
    st.sampled_from([2, 3, 1]),
    st.sampled_from(workload.SPECS),
    st.sampled_from([2, 100]),
    st.booleans(),
)

ANSWERS = {"committed", "unchanged", "idle", "ValidationFailed", "HeadMoved", "InvalidUpdate"}
# What a writer that is up to date and alone must always get done.
NEVER_REFUSED = {*workload.OPERATIONS} - {
    *(workload.delete_by_filter, workload.replace_partitions, workload.overwrite, workload.rewrite_manifests),
    *(workload.transaction, workload.create_ref, workload.move_branch, workload.publish, workload.expire),
}


class Racetrack(World):
    rival = None

    def interrupt(self, writer, what):
        if what == "commit" and self.rival:
            rival, self.rival = self.rival, None
            rival()


class Writers(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.stack.enter_context(repeatable(0))
        self.world = None
        self.scanned = set()

    @initialize(setup=SETUPS)
    def create(self, setup):
        self.world = Racetrack(setup, Random(0))
        self.world.writers = [Writer(self.world, f"w{n}") for n in range(3)]

    def perform(self, number, operation, seed):
        writer = self.world.writers[number]
        try:
            outcome = workload.perform(writer, operation, Random(seed))
        except Violation as violation:
            raise AssertionError("\n".join([str(violation), *self.world.history])) from violation
        writer.intent = None
        # A rival's expiry can delete what a stale writer is about to read.
        assert outcome in {*ANSWERS, "FileMissing"}, self.world.history[-1]
        return outcome

    @rule(writer=WRITERS, seed=SEEDS)
    def append(self, writer, seed):
        assert self.perform(writer, workload.append, seed) == "committed"

    @rule(writer=WRITERS, operation=OPERATIONS, seed=SEEDS)
    def act_on_a_stale_table(self, writer, operation, seed):
        self.perform(writer, operation, seed)

    @rule(writer=WRITERS, operation=OPERATIONS, seed=SEEDS)
    def act_on_a_fresh_table(self, writer, operation, seed):
        self.world.writers[writer].table.refresh()
        outcome = self.perform(writer, operation, seed)
        assert outcome in ("committed", "unchanged", "idle") or operation not in NEVER_REFUSED, self.world.history[-1]

    @rule(writer=WRITERS, operation=OPERATIONS, rival=OPERATIONS, seed=SEEDS)
    def be_overtaken_at_the_last_moment(self, writer, operation, rival, seed):
        for each in self.world.writers:
            each.table.refresh()
        self.world.rival = lambda: self.perform(writer - 1, rival, seed + 1)
        self.perform(writer, operation, seed)
        self.world.rival = None

    @rule(key=st.integers(0, workload.KEYS), region=st.sampled_from(workload.REGIONS))
    def filter_rows(self, key, region):
        table = self.world.observer()
        found = table.scan(f"key = {key} OR (key > 5 AND {workload.region_filter(region)})", ["uid"]).to_arrow()
        rows = self.world.model.rows[table.metadata.current_snapshot_id].values()
        matching = [row.uid for row in rows if row.key == key or (row.key > 5 and row.region == region)]
        assert sorted(found["uid"].to_pylist()) == sorted(matching)

    @rule()
    def let_days_pass(self):
        self.world.seconds += 4 * 86_400

    @invariant()
    def new_snapshots_hold_the_rows_of_the_model(self):
        table = self.world.observer()
        for snapshot in table.snapshots():
            if snapshot.manifest_list not in self.scanned:
                self.scanned.add(snapshot.manifest_list)
                self.compare(table, snapshot.snapshot_id, snapshot_id=snapshot.snapshot_id)

    def teardown(self):
        with self.stack:
            if self.world:
                table = self.world.observer()
                for snapshot in table.snapshots():
                    self.compare(table, snapshot.snapshot_id, snapshot_id=snapshot.snapshot_id)
                for name, ref in table.refs().items():
                    self.compare(table, ref.snapshot_id, ref=name)
                self.world.check()

    def compare(self, table, stored_as, **which):
        model, fields = self.world.model, table.scan(**which).schema.fields
        expected = [
            {"uid": row.uid, "key": row.key, "region": row.region}
            | {each.name: workload.extra_value(row, each.field_id) for each in fields[3:]}
            | {"_row_id": model.places[stored_as][row.uid].row_id}
            for row in sorted(model.rows[stored_as].values())
        ]
        found = table.scan(columns=[*(each.name for each in fields), "_row_id"], **which).to_arrow().to_pylist()
        assert sorted(found, key=itemgetter("uid")) == expected


TestWriters = Writers.TestCase
TestWriters.settings = settings(stateful_step_count=40)
