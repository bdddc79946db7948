"""Manifest entries as columns, decoding only the fields that are asked for.

A column is named as a field of `ManifestEntry` or `DataFile`, or `partition.<partition field id>`, or for one column's
statistic `<map>.<field id>` such as `lower_bounds.3`. A field that the format version lacks is all null.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from icemeta.avro.container import Container
from icemeta.avro.schema import Node
from icemeta.avro.vectors import Ints, to_arrow
from icemeta.errors import FormatError, InvalidArgument
from icemeta.manifests.entries import EntryStatus, ManifestEntry, ManifestFile, ManifestSource
from icemeta.manifests.fields import read_field, read_map_value, typed_partition
from icemeta.manifests.inheritance import INHERITED, inherit_column
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.located import Longs, Part, Rows, locate_parts
from icemeta.manifests.objects import entries_from_columns, entry_column_names
from icemeta.manifests.reading import check_counts, open_manifest

# Enough cursors to outweigh NumPy's cost for each call, and few enough to stay in the processor's cache.
_BATCH_BYTES, _BATCH_ENTRIES, _MAX_BATCH_BYTES = 4 << 20, 8000, 8 << 20

_LONG, _INT = Node("long"), Node("int")
_LATER_FIELDS = {
    "content": _INT,
    "sequence_number": _LONG,
    "file_sequence_number": _LONG,
    "equality_ids": Node("array", (_INT,)),
    "referenced_data_file": Node("string"),
    "first_row_id": _LONG,
    "content_offset": _LONG,
    "content_size_in_bytes": _LONG,
}


def batches(listed: Iterable[ManifestFile]) -> Iterator[list[ManifestFile]]:
    """Consecutive manifests of one spec and content, in groups of the right size for one `LocatedEntries`."""
    batch: list[ManifestFile] = []
    size = entries = 0
    for manifest in listed:
        if batch and (
            (size >= _BATCH_BYTES and entries >= _BATCH_ENTRIES)
            or size + manifest.manifest_length > _MAX_BATCH_BYTES
            or (manifest.partition_spec_id, manifest.content) != (batch[0].partition_spec_id, batch[0].content)
        ):
            yield batch
            batch, size, entries = [], 0, 0
        batch.append(manifest)
        size += manifest.manifest_length
        entries += manifest.live_files_count or 0
    if batch:
        yield batch


class LocatedEntries:
    """Every entry of some manifests of one spec and content, DELETED ones too, in order and checked against the list.

    `manifest_index` and `position` say for each entry which source it is from, and where in it.
    """

    def __init__(
        self,
        sources: Sequence[ManifestSource],
        layout: ManifestLayout,
        *,
        containers: Sequence[Container] | None = None,
        lossless: bool = False,
    ) -> None:
        """`containers` are the sources already opened. With `lossless`, a field that we lack must be null."""
        self.layout = layout
        self.listed = [source.listed for source in sources]
        for manifest in self.listed:
            if manifest.partition_spec_id != layout.spec.spec_id:
                raise InvalidArgument(f"{manifest.manifest_path} is not of partition spec {layout.spec.spec_id}")
        if containers is None:
            containers = [open_manifest(source) for source in sources]
        self.parts = locate_parts(containers, layout, lossless=lossless)
        counts = np.array([sum(block.count for block in container.blocks) for container in containers], np.int64)
        self.starts: Ints = np.concatenate(([0], counts.cumsum()))
        self.manifest_index: Ints = np.repeat(np.arange(len(counts)), counts)
        self.position: Ints = np.arange(len(self)) - self.starts[self.manifest_index]
        owners = np.zeros(len(counts), np.int64)
        for number, part in enumerate(self.parts):
            owners[part.members] = number
        self._part_index = owners[self.manifest_index]
        self._longs: dict[str, Longs] = {}
        self._check()

    def __len__(self) -> int:
        return len(self.manifest_index)

    def raw_columns(self, names: Sequence[str], rows: Ints | None = None) -> pa.Table:
        """As the files hold them, so that they can be cached by path. `columns` fills in what they inherit."""
        return pa.Table.from_arrays([self._column(name, rows) for name in names], names=list(names))

    def columns(self, names: Sequence[str], rows: Ints | None = None) -> pa.Table:
        chosen: Rows = slice(None) if rows is None else rows
        arrays = [
            to_arrow(*self.inherited(name).take(chosen)) if name in INHERITED else self._column(name, rows)
            for name in names
        ]
        return pa.Table.from_arrays(arrays, names=list(names))

    def entries(self, rows: Ints | None = None, stats: bool = True) -> list[ManifestEntry]:
        """As values. Without `stats` the six maps of column statistics are None, which is several times as fast."""
        return entries_from_columns(self.columns(entry_column_names(self.layout, stats), rows), self.layout)

    def partitions(self, rows: Ints | None = None) -> list[pa.Array]:
        """The values of each partition field."""
        return [self._column(f"partition.{field.field_id}", rows) for field in self.layout.partition_type.fields]

    def raw(self, name: str) -> Longs:
        """An integer field of all entries."""
        if name not in self._longs:
            column = Longs(np.zeros(len(self), np.int64), np.zeros(len(self), np.bool_))
            for number, part in enumerate(self.parts):
                rows: Rows = slice(None) if len(self.parts) == 1 else np.flatnonzero(self._part_index == number)
                column.values[rows], column.valid[rows] = part.longs(name)
            self._longs[name] = column
        return self._longs[name]

    def inherited(self, name: str) -> Longs:
        return inherit_column(name, self.raw, self.listed, self.manifest_index)

    def gather(self, read: Callable[[Part, Rows, Rows], pa.Array], rows: Ints | None) -> pa.Array:
        """One array over these rows, from `read(part, its own rows, the same rows as numbered here)`."""
        if len(self.parts) == 1:
            chosen: Rows = slice(None) if rows is None else rows
            return read(self.parts[0], chosen, chosen)
        rows = np.arange(len(self)) if rows is None else rows
        owners = self._part_index[rows]
        arrays = []
        for number, part in enumerate(self.parts):
            mine = rows[owners == number]
            arrays.append(read(part, np.flatnonzero(self._part_index == number).searchsorted(mine), mine))
        return pa.concat_arrays(arrays).take(to_arrow(owners.argsort(kind="stable").argsort()))

    def path_of(self, row: int | np.integer) -> str:
        """The manifest that holds an entry."""
        return self.listed[int(self.manifest_index[row])].manifest_path

    def _column(self, name: str, rows: Ints | None) -> pa.Array:
        try:
            return self._read(name, rows)
        except pa.ArrowInvalid as error:
            # Reading again one manifest at a time finds the one to name.
            for index, manifest in enumerate(self.listed):
                try:
                    self._read(name, np.arange(self.starts[index], self.starts[index + 1]))
                except pa.ArrowInvalid:
                    raise FormatError(f"{manifest.manifest_path}: {name} holds a damaged value: {error}") from error
            raise

    def _read(self, name: str, rows: Ints | None) -> pa.Array:
        ours = self.parts[0].wire.ours
        field, _, key = name.partition(".")
        read: Callable[..., pa.Array]
        if node := ours.get(name) or _LATER_FIELDS.get(name):
            read = partial(read_field, name=name, node=node.value)
        elif key.isdecimal() and field in ours and field.endswith(("_counts", "_bounds", "_sizes")):
            read = partial(read_map_value, name=field, node=ours[field].value, key=int(key))
        else:
            raise InvalidArgument(f"manifest entries have no column {name!r}")
        array = self.gather(lambda part, own_rows, _: read(part=part, rows=own_rows), rows)
        if field != "partition":
            return array
        return typed_partition(next(f.type for f in self.layout.partition_type.fields if f.field_id == int(key)), array)

    def _check(self) -> None:
        """A file that is cut at the end of a block still decodes. Only its row in the list shows the loss."""
        status, content = self.raw("status").values, self.raw("content").values
        if (wrong := np.flatnonzero(status.view(np.uint64) > max(EntryStatus))).size:
            raise FormatError(f"{self.path_of(wrong[0])}: an entry has the status {status[wrong[0]]}")
        if (wrong := np.flatnonzero((content.view(np.uint64) > 2) | ((content > 0) != self.layout.content))).size:
            kind = self.layout.content.name.lower()
            raise FormatError(
                f"{self.path_of(wrong[0])}: a {kind} manifest has an entry of content {content[wrong[0]]}"
            )
        cells = 3 * self.manifest_index + status
        files = np.bincount(cells, minlength=3 * len(self.listed))
        rows = np.zeros_like(files)
        np.add.at(rows, cells, self.raw("record_count").values)
        found = zip(files.reshape(-1, 3).tolist(), rows.reshape(-1, 3).tolist(), strict=True)
        for manifest, (file_counts, row_counts) in zip(self.listed, found, strict=True):
            check_counts(manifest, file_counts, row_counts)
