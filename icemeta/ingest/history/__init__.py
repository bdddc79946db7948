"""Replay-safe immutable history: an append-only table with one row for each (entity, version)."""

from icemeta.ingest.history.ingest import adopt_history, ingest_history, reconcile_history
from icemeta.ingest.history.policy import HistoryPolicy, stored_policy
from icemeta.ingest.history.results import (
    IngestResult,
    IngestUnknown,
    PayloadConflict,
    PolicyRefused,
    Reconciliation,
)
from icemeta.ingest.history.schemas import history_schema

__all__ = [
    "HistoryPolicy",
    "IngestResult",
    "IngestUnknown",
    "PayloadConflict",
    "PolicyRefused",
    "Reconciliation",
    "adopt_history",
    "history_schema",
    "ingest_history",
    "reconcile_history",
    "stored_policy",
]
