"""Several operations in one commit."""

from dataclasses import replace

from icemeta.commit.operation import Attempt, Change, Operation
from icemeta.spec import apply


def after(attempt: Attempt, change: Change) -> Attempt:
    """The attempt as the next operation sees it."""
    if not change.updates:
        return attempt
    return replace(attempt, metadata=apply(attempt.metadata, [], change.updates, now_ms=attempt.runtime.now_ms()))


class Batch(Operation):
    """Operations that each build on the one before."""

    def __init__(self, *operations: Operation) -> None:
        self.operations = list(operations)

    def prepare(self, attempt: Attempt) -> Change:
        total, last = Change(), Change()
        for operation in self.operations:
            attempt = after(attempt, last)
            last = operation.prepare(attempt)
            total += last
        return total


class Draft(Batch):
    """A transaction: operations take effect locally as they are added, and are replayed only if the table moves."""

    def __init__(self, start: Attempt) -> None:
        super().__init__()
        self.attempt = start
        self._change = Change()

    def add(self, operation: Operation) -> Change:
        """If the operation fails, the draft is as it was."""
        change = operation.prepare(self.attempt)
        self.attempt = after(self.attempt, change)
        self.operations.append(operation)
        self._change += change
        return change

    def prepare(self, attempt: Attempt) -> Change:
        if attempt.base_location == self.attempt.base_location and attempt.metadata is attempt.base:
            return self._change
        return super().prepare(attempt)
