"""Snapshot producers, conflict checks and the one retry loop.

To commit a change of your own, subclass `Operation` and pass it to `Table.commit` or `Transaction.apply`.
"""

from icemeta.commit.batch import Batch
from icemeta.commit.guards import HeadMoved, RequireHead, last_checkpoint
from icemeta.commit.handle import TableHandle
from icemeta.commit.loop import run_commit
from icemeta.commit.operation import Attempt, Change, Operation, UpdateMetadata, Workspace
from icemeta.commit.options import CommitOptions, CommitResult, Retry, SnapshotOptions
from icemeta.commit.requests import Participant
from icemeta.commit.rewrite import RewriteResult

__all__ = [
    "Attempt",
    "Batch",
    "Change",
    "CommitOptions",
    "CommitResult",
    "HeadMoved",
    "Operation",
    "Participant",
    "RequireHead",
    "Retry",
    "RewriteResult",
    "SnapshotOptions",
    "TableHandle",
    "UpdateMetadata",
    "Workspace",
    "last_checkpoint",
    "run_commit",
]
