"""Inheritance from the manifest list, over columns (spec: Sequence Number Inheritance, First Row ID Inheritance)."""

from collections.abc import Callable, Sequence

import numpy as np

from icemeta.avro.vectors import Ints
from icemeta.manifests.entries import EntryStatus, ManifestFile
from icemeta.manifests.located import Longs

INHERITED = ("snapshot_id", "sequence_number", "file_sequence_number", "first_row_id")


def inherit_column(name: str, raw: Callable[[str], Longs], listed: Sequence[ManifestFile], manifest: Ints) -> Longs:
    """One of the `INHERITED` columns of whole manifests. `manifest` gives each entry's index in `listed`, in order."""
    own = raw(name)
    if name == "first_row_id":
        # A snapshot from before the upgrade to v3 has no row ids (spec: Row Lineage for Upgraded Tables).
        has_ids = np.array([m.first_row_id is not None or m.sequence_number is None for m in listed], np.bool_)
        valid = own.valid & has_ids[manifest]
        return _first_row_ids(
            Longs(own.values * valid, valid), raw, per_entry([m.first_row_id for m in listed], manifest), manifest
        )
    if own.valid.all():
        return own
    if name == "snapshot_id":
        offered = per_entry([m.added_snapshot_id for m in listed], manifest)
        inherits = ~own.valid & offered.valid
    else:
        offered = per_entry([m.sequence_number for m in listed], manifest)
        # An EXISTING entry never borrows its manifest's number, except the 0 that all of a v1 table has.
        inherits = ~own.valid & offered.valid & ((raw("status").values == EntryStatus.ADDED) | (offered.values == 0))
    return Longs(np.where(inherits, offered.values, own.values), own.valid | inherits)


def per_entry(values: Sequence[int | None], manifest: Ints) -> Longs:
    """A value of each manifest, repeated for each of its entries."""
    return Longs(
        np.array([value or 0 for value in values], np.int64).take(manifest),
        np.array([value is not None for value in values], np.bool_).take(manifest),
    )


def _first_row_ids(own: Longs, raw: Callable[[str], Longs], offered: Longs, manifest: Ints) -> Longs:
    inherits = ~own.valid & offered.valid & (raw("status").values != EntryStatus.DELETED)
    if not inherits.any():
        return own
    taken = raw("record_count").values * inherits
    before = taken.cumsum() - taken
    assigned = offered.values + before - before[manifest.searchsorted(manifest)]
    return Longs(np.where(inherits, assigned, own.values), own.valid | inherits)
