"""Rewrites entries by patching their first few fields and copying the rest of their bytes.

`carry_over` decides what becomes of each entry, as Java's merge does. `splice` then lays the entries out in our own
Avro schema: patched fields as new varints, the others as spans of the input, and a null for each that the input lacks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from icemeta.avro.vectors import Ints, Mask, Pieces, constant, join, longs, spans
from icemeta.errors import FormatError, InvalidArgument
from icemeta.manifests.columns import LocatedEntries
from icemeta.manifests.entries import EntryStatus, ManifestContent
from icemeta.manifests.inheritance import per_entry
from icemeta.manifests.located import Longs, Part, Rows


@dataclass(frozen=True, slots=True)
class Carried:
    """For every located entry: whether the output has it, and the fields that it has there."""

    kept: Mask
    patches: Mapping[str, Longs]
    settled: Mask
    """EXISTING in the output with nothing left to inherit, so that no later merge changes its bytes."""
    unchanged: Mask
    """Settled in the input already."""

    @property
    def status(self) -> Ints:
        return self.patches["status"].values


def carry_over(located: LocatedEntries, snapshot_id: int | None, remove: Mapping[str, Sequence[int] | Ints]) -> Carried:
    layout, before = located.layout, located.raw("status").values
    # Reading text checks it. One damaged path that was copied unread would make the whole output unreadable.
    refers = any(part.values_of("referenced_data_file")[1].any() for part in located.parts)
    located.raw_columns(["file_path", "file_format", *(["referenced_data_file"] if refers else [])])
    # Pin the inherited numbers. Left null, a file would look as new as this merge, earlier deletes
    # would stop applying, and their rows would come back (spec: Sequence Number Inheritance).
    names = ["snapshot_id", *(["sequence_number", "file_sequence_number"] if layout.format_version > 1 else [])]
    if layout.format_version > 2 and layout.content == ManifestContent.DATA:
        names.append("first_row_id")
    patches = {name: located.inherited(name) for name in names}
    added_by = patches["snapshot_id"]

    pending = ~per_entry([manifest.sequence_number for manifest in located.listed], located.manifest_index).valid
    own = pending & (before == EntryStatus.ADDED)
    if snapshot_id is not None:
        own |= (added_by.values == snapshot_id) & added_by.valid
    status = np.where(own, before, int(EntryStatus.EXISTING))
    kept = own | (before != EntryStatus.DELETED)
    if (removed := _removed(located, remove) & (before != EntryStatus.DELETED)).any():
        if snapshot_id is None:
            raise InvalidArgument("removing entries needs the id of the snapshot that removes them")
        kept &= ~(removed & (status == EntryStatus.ADDED))  # no snapshot ever held these
        status[removed] = EntryStatus.DELETED
        patches["snapshot_id"] = Longs(np.where(removed, snapshot_id, added_by.values), added_by.valid | removed)
    if snapshot_id is not None and not added_by.valid.all():
        values, valid = patches["snapshot_id"]
        patches["snapshot_id"] = Longs(np.where(own & ~valid, snapshot_id, values), valid | own)

    for name in names[:2]:
        if (missing := np.flatnonzero(kept & (status != EntryStatus.ADDED) & ~patches[name].valid)).size:
            raise FormatError(f"{located.path_of(missing[0])}: an entry that is not ADDED has no {name}")
    settled = kept & (status == EntryStatus.EXISTING)
    unchanged = before == EntryStatus.EXISTING
    for name in names:
        settled &= patches[name].valid
        unchanged &= located.raw(name).valid
    patches["status"] = Longs(status, np.ones(len(status), np.bool_))
    return Carried(kept, patches, settled, unchanged & settled)


def splice(located: LocatedEntries, patches: Mapping[str, Longs], rows: Ints) -> pa.Array:
    """These entries in the layout's wire format, as a binary array whose data is ready to compress."""
    return located.gather(lambda part, own_rows, numbered: _splice_part(part, own_rows, patches, numbered), rows)


def _removed(located: LocatedEntries, remove: Mapping[str, Sequence[int] | Ints]) -> Mask:
    removed = np.zeros(len(located), np.bool_)
    for index, manifest in enumerate(located.listed if remove else ()):
        positions = np.asarray(remove.get(manifest.manifest_path, ()), np.int64)
        entries = removed[located.starts[index] : located.starts[index + 1]]
        if (positions.view(np.uint64) >= len(entries)).any():
            raise InvalidArgument(
                f"{manifest.manifest_path}: a position to remove is not among its {len(entries)} entries"
            )
        entries[positions] = True
    return removed


def _splice_part(part: Part, rows: Rows, patches: Mapping[str, Longs], numbered: Rows) -> pa.Array:
    wire, buffer = part.wire, part.walker.buffer
    # Neighbours of one kind join up: a range of the input's fields, or constant bytes.
    plan: list[Pieces | range | bytes] = []
    for name, node in wire.ours.items():
        place = wire.places.get(name)
        if name in patches:
            values, valid = patches[name]
            if not (node.is_optional or valid[numbered].all()):
                raise InvalidArgument(f"a format version 1 manifest needs a {name} for every entry")
            plan.append(longs(values[numbered], valid[numbered] if node.is_optional else None))
        elif place is None:
            _extend(plan, b"\0")  # null, and also the content DATA that a v1 entry lacks
        else:
            if node.is_optional and not wire.fields[place].is_optional:
                _extend(plan, b"\2")
            _extend(plan, range(place, place + 1))
    columns = [
        spans(buffer, part.marks[step.start][rows], part.marks[step.stop][rows])
        if isinstance(step, range)
        else constant(step)
        if isinstance(step, bytes)
        else step
        for step in plan
    ]
    return join(buffer, columns, len(columns[0]))


def _extend(plan: list[Pieces | range | bytes], step: range | bytes) -> None:
    last = plan[-1]
    if isinstance(step, range) and isinstance(last, range) and last.stop == step.start:
        plan[-1] = range(last.start, step.stop)
    elif isinstance(step, bytes) and isinstance(last, bytes) and len(last) < 8:
        plan[-1] = last + step
    else:
        plan.append(step)
