"""The judge. It holds the rows of every snapshot, and sees each version of the table at the moment it is stored.

A writer states what it means to do before it calls icemeta. Whenever a version appears, the model works out from that
intent and the version before what the rows and refs must be. It knows nothing of manifests, sequence numbers or
retries: whatever those do, a stored commit must equal its intent, run alone at that moment.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from icemeta.errors import FileMissing
from tests.simulation.reader import Reader


class Violation(BaseException):
    """Not an `Exception`, which the retry loop would take for a failed request."""


def require(condition, message):
    if not condition:
        raise Violation(message)


class Row(NamedTuple):
    """An update gives a row a new `uid` and keeps its `key`. `extras` are the ids of its other, non-null columns."""

    uid: int
    key: int
    region: str | None
    extras: frozenset = frozenset()


@dataclass(eq=False)
class Step:
    """What one snapshot does to the rows of its parent."""

    branch: str
    staged: bool = False
    adds: tuple = ()
    removes: Callable = lambda row, place: False
    assumes: Callable = lambda rows: True
    """What its writer read and relied on. If that no longer holds, the commit must be refused."""
    optional: bool = False
    picks: int | None = None
    starts_afresh: bool = False


@dataclass(eq=False)
class Intent:
    name: str
    began: int
    steps: dict = field(default_factory=dict)
    move_refs: Callable = lambda heads: None
    holds: Callable | None = None
    """Whether a version has what a change without a snapshot asked for, whoever brought it about."""
    may_expire: Callable = lambda before, snapshot_id: False
    checkpoint: int | None = None
    fences: "Intent | None" = None
    landed: int = 0
    refused: bool = False
    falsely_refused: bool = False


class Model:
    def __init__(self, storage, location, metadata):
        self.storage = storage
        self.reader = Reader(storage)
        self.locations, self.versions = [location], [metadata]
        self.rows = {None: {}}
        self.places = {None: {}}
        self.parents, self.steps = {}, {}
        self.checkpoints = []
        self._row_ids = {}

    @property
    def metadata(self):
        return self.versions[-1]

    def intend(self, name):
        return Intent(name, len(self.versions) - 1)

    def ancestors(self, snapshot_id):
        while snapshot_id is not None:
            yield snapshot_id
            snapshot_id = self.parents[snapshot_id]

    def stored(self, intent, location, metadata):
        before = self.metadata
        self.locations.append(location)
        self.versions.append(metadata)
        require(not intent.refused, f"{intent.name} landed after its writer was told that it never would")
        new = [each for each in metadata.snapshots if before.snapshot_by_id(each.snapshot_id) is None]
        if new and intent.landed:
            # A conflict is believed if nothing in the table descends from the commit that it denied.
            history = {each for snapshot in before.snapshots for each in self.ancestors(snapshot.snapshot_id)}
            traceless = history.isdisjoint(snapshot.snapshot_id for snapshot in new)
            require(intent.falsely_refused and traceless, f"{intent.name} landed twice")
        intent.landed += 1

        heads = heads_of(before)
        labels = [snapshot.summary.get("step") for snapshot in new]
        missing = [label for label, step in intent.steps.items() if not step.optional and label not in labels]
        require(not missing, f"{intent.name} landed without {missing}")
        for snapshot, label in zip(new, labels, strict=True):
            step = _fence(intent.fences, snapshot, metadata) if intent.fences else intent.steps[label]
            parent = None if step.starts_afresh else heads.get(step.branch, heads.get("main"))
            require(snapshot.parent_snapshot_id == parent, f"{intent.name} was not built on the head of {step.branch}")
            self._add(intent, step, snapshot)
            if not step.staged:
                heads[step.branch] = snapshot.snapshot_id
        if not new:
            intent.move_refs(heads)
        require(heads == heads_of(metadata), f"{intent.name} left the refs at {heads_of(metadata)}, not {heads}")
        for snapshot in before.snapshots:
            if metadata.snapshot_by_id(snapshot.snapshot_id) is None:
                require(intent.may_expire(before, snapshot.snapshot_id), f"{intent.name} removed a retained snapshot")
        if intent.checkpoint is not None:
            require(intent.checkpoint == len(self.checkpoints) + 1, f"{intent.name} repeated or skipped a checkpoint")
            self.checkpoints.append(intent)

    def deleting(self, location):
        require(location != self.locations[-1], "the current metadata file was deleted")
        for snapshot in self.metadata.snapshots:
            needs = self.reader.view(self.metadata, snapshot).needs
            require(location not in needs, f"{location} was deleted, and snapshot {snapshot.snapshot_id} needs it")

    def acknowledged(self, intent):
        if intent.checkpoint is not None:
            require(intent.checkpoint <= len(self.checkpoints), f"{intent.name} was acknowledged and is lost")
        elif not intent.landed:
            held = intent.holds and any(map(intent.holds, self.versions[intent.began :]))
            require(held, f"{intent.name} was acknowledged and is lost")

    def refused(self, intent):
        # Without a snapshot to look for, a conflict that is not true cannot be told from one that is.
        excused = intent.falsely_refused and not any(step in self.steps.values() for step in intent.steps.values())
        require(not intent.landed or excused, f"{intent.name} landed, and its writer was told that it did not")
        intent.refused = True

    def _add(self, intent, step, snapshot):
        parent, own = snapshot.parent_snapshot_id, snapshot.snapshot_id
        rows, placed = self.rows[parent], self.places[parent]
        require(step.assumes(rows), f"{intent.name} landed although the rows that it had read were changed")
        effect = step if step.picks is None else self.steps[step.picks]
        expected = {uid: row for uid, row in rows.items() if not effect.removes(row, placed[uid])}
        require(not any(row.uid in expected for row in effect.adds), f"{intent.name} added rows that were there")
        expected |= {row.uid: row for row in effect.adds}
        try:
            view = self.reader.view(self.metadata, snapshot)
        except FileMissing as error:
            raise Violation(f"{intent.name} stored a snapshot that cannot be read: {error}") from error
        gone = sorted(path for path in view.needs if not self.storage.exists(path))
        require(not gone, f"{intent.name} stored a snapshot that needs the deleted files {gone}")
        found, wanted = Counter(place.uid for place in view.places), Counter(list(expected))
        require(
            found == wanted, f"{intent.name} lost {[*wanted - found]} and duplicated or revived {[*found - wanted]}"
        )
        for place in view.places:
            self._check_row_id(intent, snapshot, place, placed.get(place.uid))
        self.rows[own], self.places[own] = expected, {place.uid: place for place in view.places}
        self.parents[own], self.steps[own] = parent, step

    def _check_row_id(self, intent, snapshot, place, earlier):
        if self.metadata.format_version < 3:
            return
        require(place.row_id is not None, f"{intent.name} left row {place.uid} without an id")
        require(place.row_id < self.metadata.next_row_id, f"{intent.name} gave out an id beyond next-row-id")
        owner = self._row_ids.setdefault(place.row_id, place.uid)
        require(owner == place.uid, f"{intent.name} gave row {place.uid} the id of row {owner}")
        if earlier and earlier.row_id is not None and earlier.path == place.path:
            require(earlier.row_id == place.row_id, f"{intent.name} changed the id of row {place.uid}")


def heads_of(metadata):
    return {name: ref.snapshot_id for name, ref in metadata.refs.items()}


def _fence(intent, snapshot, metadata):
    """An empty snapshot on one of the branches that the doubtful commit was for, or staged on main."""
    moved = [
        step.branch for step in intent.steps.values() if heads_of(metadata).get(step.branch) == snapshot.snapshot_id
    ]
    return Step(moved[0] if moved else "main", staged=not moved)
