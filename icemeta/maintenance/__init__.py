"""Expiring snapshots, removing orphan files and copying a table's metadata."""

from icemeta.maintenance.copying import CopyResult, copy_table
from icemeta.maintenance.expire import ExpireResult, expire_snapshots
from icemeta.maintenance.orphans import OrphanResult, remove_orphans
from icemeta.maintenance.retention import ExpiryPlan, plan_expiry

__all__ = [
    "CopyResult",
    "ExpireResult",
    "ExpiryPlan",
    "OrphanResult",
    "copy_table",
    "expire_snapshots",
    "plan_expiry",
    "remove_orphans",
]
