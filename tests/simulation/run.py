"""A seeded run: writers on threads of which one runs at a time, overtaken and failed as the seed decides.

`python -m tests.simulation.run FIRST COUNT` runs seeds, and prints the history of a single one.
"""

import logging
import sys
import threading
import time
from collections import Counter
from random import Random

from tests.simulation import workload
from tests.simulation.model import Violation, require
from tests.simulation.world import Crash, Setup, World, Writer, repeatable

# Operations that endanger each other, and that a free choice would seldom bring together.
THEMES = [
    [getattr(workload, name) for name in names.split()]
    for names in (
        "roll_back expire expire overwrite",
        "create_ref remove_ref move_branch expire expire",
        "append publish publish compact expire",
        "upsert upsert compact compact evolve_spec",
        "delete_positions delete_positions copy_on_write compact upgrade",
        "append_checkpoint append_checkpoint append_checkpoint roll_back expire compact",
        "transaction transaction upsert delete_positions rewrite_manifests",
    )
]

_DAYS_BETWEEN_ROUNDS = 4
_DECISIVE = ("commit", "swap", "create", "reply")


class Simulation(World):
    """Each seed has a few kinds of operation and a rate of faults of its own, so that rare meetings become likely."""

    def __init__(self, seed, operations=None):
        random = Random(seed)
        super().__init__(Setup.draw(random), random)
        some = random.sample(workload.OPERATIONS, random.randint(2, 6))
        self.operations = operations or [workload.append, *random.choice([some, [*random.choice(THEMES), some[0]]])]
        self.fault_rate = random.choice([0, 0.2, 0.4, 0.6])
        self.switch_rate = random.choice([0.1, 0.3, 0.6])
        self.writers = [Writer(self, f"w{n}", random.choice([0, 0, -90, 90])) for n in range(random.randint(2, 3))]
        self.failure = None
        self._batons, self._stalled_until = {}, {}
        self._finished = 0
        self.note(f"seed {seed}: {self.setup}")

    def run(self):
        for _ in range(self.random.choice([0, 1, 2, 2])):
            self._act(self.random.choice(self.writers), workload.append)
        for turns in (self.random.randint(2, 4), self.random.randint(0, 1)):
            self._round(turns)
            self._heal()
            self.seconds += _DAYS_BETWEEN_ROUNDS * 86_400
        watermark = self.observer().last_checkpoint(workload.JOB) or 0
        require(watermark == len(self.model.checkpoints), f"the watermark is {watermark}")
        self.check()

    def interrupt(self, writer, what):
        if not self._batons or self.random.random() >= self.switch_rate * _weight(what):
            return
        if self.late and self.random.random() < 0.3:
            self.deliver(self.random.randrange(len(self.late)))
        if self.random.random() < 0.3:
            # A long pause, in which whole operations pass.
            self._stalled_until[writer] = self._finished + self.random.randint(1, 4)
        following = self._next()
        if following is not writer:
            self.note(f"  {writer.name} is overtaken before {what}")
            own = self._batons[writer]
            self._batons[following].release()
            own.acquire()
            if self.failure:
                writer.dead = True
                raise Crash

    def _next(self):
        awake = [writer for writer in self._batons if self._stalled_until.get(writer, 0) <= self._finished]
        return self.random.choice(awake or list(self._batons))

    def fault(self, writer, what, kinds):
        if not self._batons or self.random.random() >= self.fault_rate * (1 if what == "commit" else _weight(what) / 4):
            return None
        fault = self.random.choice([*kinds, *kinds, "crash"] if kinds else [None, None, None, "crash"])
        if fault:
            self.note(f"  {writer.name} meets '{fault}' at {what}")
            self.counts["fault", fault] += 1
        if fault and what == "commit" and self.random.random() < 0.25:
            self.note(f"  {writer.name} cannot load the table for the rest of its operation")
            writer.cut_off = True
        return fault

    def _round(self, turns):
        self._batons = {writer: threading.Semaphore(0) for writer in self.writers}
        threads = [threading.Thread(target=self._live, args=(writer, turns), daemon=True) for writer in self.writers]
        for thread in threads:
            thread.start()
        self._batons[self.random.choice(self.writers)].release()
        for thread in threads:
            thread.join()
        if self.failure:
            raise self.failure

    def _live(self, writer, turns):
        self._batons[writer].acquire()
        try:
            for _ in range(turns):
                if self.failure:
                    break
                if self.random.random() < 0.6:
                    self._act(writer, workload.refresh)
                while self._act(writer, self.random.choice(self.operations)) == "idle":
                    pass
                if writer.doubts and self.random.random() < 0.5:
                    self._act(writer, workload.settle)
        except BaseException as error:
            self.failure = self.failure or error
        finally:
            del self._batons[writer]
            if self._batons:
                self._batons[self._next()].release()

    def _act(self, writer, operation):
        name = operation.__name__
        self.note(f"{writer.name} begins {name}")
        try:
            if operation is workload.settle:
                outcome = workload.settle(writer)
            else:
                outcome = workload.perform(writer, operation, self.random)
        except Crash:
            outcome = "crashed"
            writer.restart()
        self.note(f"{writer.name} ends {writer.intent.name}: {outcome}")
        self.counts[name, outcome] += 1
        self._finished += outcome not in ("idle", "unchanged")
        writer.cut_off = False
        writer.intent = None
        return outcome

    def _heal(self):
        """Some doubts are settled while their requests are still on the way, and the others after they arrive."""
        for writer in self.writers:
            while writer.doubts:
                if self.late and self.random.random() < 0.5:
                    self.deliver()
                self._act(writer, workload.settle)
        while self.late:
            self.deliver()


def _weight(what):
    return 1 if what.startswith(_DECISIVE) or what == "sleep" else 0.05


def simulate(seed, operations=None):
    """The finished run. A failure carries the seed and the history."""
    with repeatable(seed):
        simulation = Simulation(seed, operations)
        try:
            simulation.run()
        except (Violation, Exception) as error:
            raise AssertionError("\n".join([f"{error!r}", *simulation.history])) from error
    return simulation


def main(first, count):
    logging.disable(logging.WARNING)
    if count == 1:
        print("\n".join(simulate(first).history))
        return 0
    counts, failed = Counter(), 0
    for seed in range(first, first + count):
        try:
            counts += simulate(seed).counts
        except AssertionError as error:
            failed += 1
            print(f"seed {seed}: {str(error).splitlines()[0]}", flush=True)
        if (done := seed - first + 1) % 500 == 0:
            print(f"{done} seeds run, {failed} failed", flush=True)
    for name in sorted({name for name, _ in counts}):
        print(name, {outcome: n for (each, outcome), n in sorted(counts.items()) if each == name})
    print(f"{failed} of {count} seeds failed, in {time.process_time():.0f} s of CPU")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
