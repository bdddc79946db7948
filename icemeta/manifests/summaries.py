"""The partition summaries of a manifest list (spec: Manifest Lists).

A reader takes a missing bound to mean that no entry has a value, and prunes. So where we cannot vouch for one field's
bounds, the manifest gets no summaries at all, which every reader takes as "may match".
"""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from icemeta.manifests.entries import PartitionSummary
from icemeta.spec import IcebergType, StructType, UUIDType, from_bytes, order_key, to_bytes
from icemeta.spec.primitives import is_floating

Summaries = tuple[PartitionSummary, ...]


def summarize(partition_type: StructType, partitions: Iterable[Sequence[Any]]) -> Summaries | None:
    """The summaries of these partition tuples."""
    columns = list(zip(*partitions, strict=True)) or [()] * len(partition_type.fields)
    return summarize_columns(partition_type, columns)


def summarize_columns(partition_type: StructType, columns: Iterable[Sequence[Any]]) -> Summaries | None:
    """The summaries from each field's values. Distinct values are enough."""
    found = []
    for field, column in zip(partition_type.fields, columns, strict=True):
        present = [value for value in column if value is not None]
        ordinary = [value for value in present if value == value] if is_floating(field.type) else present
        found.append(_summary(field.type, ordinary, len(present) < len(column), len(ordinary) < len(present)))
    return _complete(found)


def merge_summaries(partition_type: StructType, summaries: Iterable[Summaries | None]) -> Summaries | None:
    """Summaries that cover all these, compared as values of today's types. None if one is missing or unusable."""
    if not partition_type.fields:
        return ()
    usable = []
    for one in set(summaries):
        if one is None or len(one) != len(partition_type.fields):
            return None
        usable.append(one)
    fields = enumerate(partition_type.fields)
    return _complete([_merge(field.type, {one[position] for one in usable}) for position, field in fields])


def _merge(kind: IcebergType, summaries: set[PartitionSummary]) -> PartitionSummary | None:
    values, key = [], order_key(kind)
    for summary in summaries:
        if summary.lower_bound is None or summary.upper_bound is None:
            if summary.lower_bound != summary.upper_bound or not (summary.contains_null or summary.contains_nan):
                return None
            continue
        try:
            lower, upper = from_bytes(kind, summary.lower_bound), from_bytes(kind, summary.upper_bound)
        except ValueError:
            return None
        if lower is None or lower != lower or upper != upper or key(lower) > key(upper):
            return None
        values += [lower, upper]
    nans = {summary.contains_nan for summary in summaries}
    contains_nan = None if True not in nans and None in nans and is_floating(kind) else True in nans
    return _summary(kind, values, any(summary.contains_null for summary in summaries), contains_nan)


def _summary(kind: IcebergType, values: Sequence[Any], null: bool, nan: bool | None) -> PartitionSummary | None:
    if not values:
        return PartitionSummary(null, nan)
    key = order_key(kind)
    lower, upper = min(values, key=key), max(values, key=key)
    if isinstance(kind, UUIDType) and (lower, upper) != (min(values, key=_signed), max(values, key=_signed)):
        # Java orders UUIDs as two signed halves and others by byte: either pair of bounds would hide files from one.
        return None
    return PartitionSummary(null, nan, to_bytes(kind, lower), to_bytes(kind, upper))


def _signed(value: UUID) -> int:
    return value.int ^ (1 << 127 | 1 << 63)


def _complete(found: Sequence[PartitionSummary | None]) -> Summaries | None:
    summaries = tuple(summary for summary in found if summary is not None)
    return summaries if len(summaries) == len(found) else None
