"""The dynamic sink: one stream of Arrow batches into many tables, exactly once, and the three parts it is made of."""

from icemeta.data.conform import RowEvolver
from icemeta.ingest.sink.batches import SinkBatch
from icemeta.ingest.sink.committer import CheckpointResult
from icemeta.ingest.sink.layouts import Layout
from icemeta.ingest.sink.routing import Distribution, KeyGenerator, Route
from icemeta.ingest.sink.schemas import Fit, compare_schemas
from icemeta.ingest.sink.sink import DynamicSink
from icemeta.ingest.sink.updater import TableUpdater

__all__ = [
    "CheckpointResult",
    "Distribution",
    "DynamicSink",
    "Fit",
    "KeyGenerator",
    "Layout",
    "Route",
    "RowEvolver",
    "SinkBatch",
    "TableUpdater",
    "compare_schemas",
]
