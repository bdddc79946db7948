"""New data files given as an Arrow table, which are encoded and counted without a Python object for each."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from icemeta.commit.additions import Additions, Written
from icemeta.commit.merging import target_size
from icemeta.commit.operation import Attempt
from icemeta.commit.summary import Tally
from icemeta.errors import InvalidArgument
from icemeta.manifests import ManifestLayout
from icemeta.manifests.bulk import encode_manifests
from icemeta.manifests.facts import checked_columns
from icemeta.spec import TableMetadata
from icemeta.spec.arrow import to_internal_list

_COUNTED = ("file_path", "record_count", "file_size_in_bytes")


class NewFacts(Additions):
    """The columns are those of `encode_manifests`. Rows without a `spec_id` have the spec that the caller saw."""

    def __init__(self, seen: TableMetadata, facts: Any) -> None:
        super().__init__()
        table = pa.table(facts)
        self._by_spec = {seen.default_spec_id: table} if table.num_rows else {}
        if "spec_id" in table.column_names and pa.types.is_integer(table["spec_id"].type):
            ids = table["spec_id"].fill_null(seen.default_spec_id)
            distinct = ids.unique().to_pylist()
            self._by_spec = {n: table.filter(pc.equal(ids, n)) if len(distinct) > 1 else table for n in distinct}

    def spec_ids(self) -> set[int]:
        return set(self._by_spec)

    def _write(self, attempt: Attempt, snapshot_id: int) -> Written:
        written, metadata = Written(), attempt.metadata
        paths = []
        for spec_id, facts in self._by_spec.items():
            layout = ManifestLayout.for_table(metadata, spec_id)
            encoded = encode_manifests(facts, layout, target_size=target_size(metadata), snapshot_id=snapshot_id)
            written.store(attempt, encoded, snapshot_id)
            names = [name for name in facts.column_names if name in _COUNTED or name.split(".")[0] == "partition"]
            columns = checked_columns(facts.select(names), layout)
            _count(written.tally, columns, layout)
            paths.append(columns["file_path"])
        _refuse_repeats(pa.chunked_array(paths, pa.string()))
        return written


def _count(tally: Tally, columns: dict[str, pa.Array], layout: ManifestLayout) -> None:
    fields = layout.partition_type.fields
    keys = [f"partition.{each.field_id}" for each in fields]
    # Arrow does not group by extension types, such as UUID.
    plain = {key: getattr(columns[key], "storage", columns[key]) for key in keys}
    table = pa.table({**plain, "rows": columns["record_count"], "size": columns["file_size_in_bytes"]})
    groups = table.group_by(keys, use_threads=False).aggregate([([], "count_all"), ("rows", "sum"), ("size", "sum")])
    values = [
        to_internal_list(each.type, groups[key].combine_chunks().cast(columns[key].type))
        for each, key in zip(fields, keys, strict=True)
    ]
    amounts = (groups[name].to_pylist() for name in ("count_all", "rows_sum", "size_sum"))
    for files, rows, size, *partition in zip(*amounts, *values, strict=True):
        tally.count((layout.spec.spec_id, tuple(partition)), {"data-files": files, "records": rows, "files-size": size})


def _refuse_repeats(paths: pa.ChunkedArray) -> None:
    counts = paths.value_counts()
    if len(counts) < len(paths):
        repeated = counts.filter(pc.greater(counts.field("counts"), 1)).field("values")[0].as_py()
        raise InvalidArgument(f"The file facts name {repeated} twice, and its rows would be read twice")
