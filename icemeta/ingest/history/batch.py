"""The incoming rows of one ingestion, checked and aligned to the table's schema."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.conform import conform, record_batches
from icemeta.data.convert import plain, take_rows
from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.ingest.history.compare import same_rows
from icemeta.ingest.history.identities import Identities
from icemeta.ingest.history.policy import Binding, HistoryPolicy
from icemeta.ingest.history.results import IngestResult, PayloadConflict
from icemeta.spec import Schema, to_python
from icemeta.spec.arrow import schema_to_arrow, to_internal_list
from icemeta.spec.arrow.buffers import one_array

_EXAMPLES = 3


@dataclass(frozen=True, slots=True)
class Part:
    """Rows of one Arrow schema, and what errors call them."""

    name: str
    rows: pa.Table


def collect(data: Any, policy: HistoryPolicy) -> list[Part]:
    """Hold the data in memory, checking each piece for the needed columns before a gap could be filled with nulls."""
    if isinstance(data, Mapping):
        named = [(str(name), rows) for name, rows in data.items()]
    elif isinstance(data, list | tuple):
        named = [(f"Part {number} of the batch", rows) for number, rows in enumerate(data, 1)]
    else:
        named = [("The batch", data)]
    parts = []
    for name, rows in named:
        runs: list[list[pa.RecordBatch]] = []
        for batch in record_batches(rows):
            if not runs or not batch.schema.equals(runs[-1][0].schema):
                runs.append([])
            runs[-1].append(batch)
        parts += [Part(name, pa.Table.from_batches(run)) for run in runs]
    for part in parts:
        if missing := [name for name in policy.columns if name not in part.rows.column_names]:
            known = ", ".join(part.rows.column_names)
            raise InvalidArgument(f"{part.name} has no column {missing[0]!r}, which the policy needs. It has: {known}.")
    return parts


@contextmanager
def about(part: Part) -> Iterator[None]:
    try:
        yield
    except InvalidArgument as error:
        raise type(error)(f"{part.name}: {error}") from error


def key_fault(values: pa.Array) -> tuple[str, int] | None:
    """What is wrong, and in which row, if an identity or a hash is null, blank or not finite."""
    values = plain(values)
    faults = {"no value": values.is_null()}
    if pa.types.is_floating(values.type):
        faults["a value that is not finite"] = pc.invert(pc.is_finite(values))
    elif values.type in (pa.string(), pa.large_string()):
        faults["a blank value"] = pc.or_(pc.equal(pc.binary_length(values), 0), pc.utf8_is_space(values))
    elif values.type in (pa.binary(), pa.large_binary()):
        faults["a blank value"] = pc.equal(pc.binary_length(values), 0)
    return next(((fault, pc.index(rows, True).as_py()) for fault, rows in faults.items() if pc.any(rows).as_py()), None)


def show_pairs(binding: Binding, entities: pa.Array, versions: pa.Array) -> list[tuple[Any, Any]]:
    shown = [
        [to_python(field.type, value) for value in to_internal_list(field.type, values[:_EXAMPLES])]
        for field, values in ((binding.entity, entities), (binding.version, versions))
    ]
    return list(zip(*shown, strict=True))


def list_pairs(binding: Binding, pairs: Sequence[tuple[Any, Any]]) -> str:
    def text(value: Any) -> str:
        return repr(value) if isinstance(value, str) else str(value)

    return "; ".join(f"{binding.entity.name}={text(one)}, {binding.version.name}={text(two)}" for one, two in pairs)


class Batch:
    """All rows, aligned to a schema. Arrays "by version" follow the numbering of `identities`."""

    def __init__(self, parts: Sequence[Part], schema: Schema, binding: Binding) -> None:
        self.binding = binding
        aligned = []
        for part in parts:
            with about(part), _within_arrow_limits():
                aligned.append(conform(part.rows, schema))
                for name in binding.policy.keys:
                    if fault := key_fault(one_array(aligned[-1][name])):
                        raise InvalidArgument(f"Column {name!r} has {fault[0]} in record {fault[1] + 1}.")
        with _within_arrow_limits():
            table = pa.concat_tables(aligned or [schema_to_arrow(schema).empty_table()])
            rows = pa.RecordBatch.from_arrays([one_array(column) for column in table.columns], schema=table.schema)
        self.rows = rows
        self.identities = found = Identities(binding, rows[binding.entity.name], rows[binding.version.name])
        self.at_odds = np.zeros(len(found), bool)
        """By version: whether its rows disagree among themselves."""
        if len(found) < rows.num_rows:
            repeats = np.flatnonzero(found.first_rows[found.of_row] != np.arange(rows.num_rows))
            versions, payloads = found.of_row[repeats], rows.select(binding.policy.compared).take(repeats).columns
            self.at_odds[versions[~self.agrees(versions, payloads)]] = True

    def first_rows(self, wanted: np.ndarray) -> pa.RecordBatch:
        """One row for each version that the mask chooses, by entity and then version."""
        return take_rows(self.rows, self.identities.first_rows[wanted])

    def agrees(self, versions: np.ndarray, payloads: Sequence[pa.Array]) -> np.ndarray:
        """Which rows of the compared columns have the payload of their version in this batch."""
        ours = take_rows(self.rows.select(self.binding.policy.compared), self.identities.first_rows[versions])
        return same_rows(ours.columns, payloads, len(versions))

    def refuse_conflicts(self, stored: np.ndarray, differs: np.ndarray, attempts: int = 1) -> None:
        """Raise if any version has two payloads, given by version whether it is stored, and stored differently."""
        conflicts = self.at_odds | differs
        if not conflicts.any():
            return
        conflicting = int(conflicts[self.identities.of_row].sum())
        new = int((~stored & ~conflicts).sum())
        result = IngestResult(
            inserted=0, skipped=len(self.rows) - conflicting - new, conflicting=conflicting, attempts=attempts
        )
        culprits = self.first_rows(conflicts)
        pairs = show_pairs(self.binding, culprits[self.binding.entity.name], culprits[self.binding.version.name])
        causes = {"from the stored row": differs, "within the batch": self.at_odds}
        raise PayloadConflict(
            f"The batch was rejected and nothing was stored: {conflicting} of its {len(self.rows)} rows have a "
            f"payload that differs {' or '.join(cause for cause, found in causes.items() if found.any())} "
            f"({list_pairs(self.binding, pairs)}). A changed payload needs a new version.",
            result,
            pairs,
        )


@contextmanager
def _within_arrow_limits() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowCapacityError, pa.ArrowInvalid) as error:
        if "overflow" not in str(error) and not isinstance(error, pa.ArrowCapacityError):
            raise
        raise LimitExceeded("A column of one batch may hold 2 GiB. Ingest the rows in several batches.") from error
