"""Turning Arrow arrays into a table's types, by field id and at any depth.

A converter is built once from the two schemas, which is when a mismatch is refused, and then runs on whole arrays.
Reading files and conforming users' data share it: they differ only in how sources got their ids and in `Rules`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.columns import walk
from icemeta.data.sources import Source, is_list, plain_type
from icemeta.errors import InvalidArgument, Unsupported
from icemeta.spec import IcebergType, ListType, MapType, NestedField, StructType, UnknownType, VariantType, children
from icemeta.spec.arrow import from_internal_list, type_to_arrow

Convert = Callable[[pa.Array], pa.Array]
Pick = Callable[[Sequence[pa.Array], int], pa.Array]
"""Makes one field's values from the sibling arrays of the input and their length."""


@dataclass(frozen=True, slots=True)
class Rules:
    """`reading` takes initial defaults, not write defaults, and forgives annotations that old writers left out.

    `constants` are values, by field id, for fields that the input lacks.
    """

    reading: bool
    constants: Mapping[int, Any] = field(default_factory=dict)


def picker(sources: Sequence[Source], target: NestedField, rules: Rules, parent: str = "") -> Pick:
    """How to make `target` from arrays described by `sources`. The caller checks the result with `require`."""
    return pickers(sources, [target], rules, parent)[0]


def pickers(sources: Sequence[Source], targets: Sequence[NestedField], rules: Rules, parent: str = "") -> list[Pick]:
    """A `picker` for each target."""
    places = {source.field_id: place for place, source in reversed(list(enumerate(sources)))}

    def picker_of(target: NestedField) -> Pick:
        name, place = parent + target.name, places.get(target.field_id)
        if place is None:
            return _filler(target, rules, name)
        convert = _converter(sources[place], target.type, rules, name)
        return lambda arrays, _: convert(arrays[place])

    return list(map(picker_of, targets))


def require(array: pa.Array, target: NestedField, name: str, under_null_parents: int = 0) -> pa.Array:
    """Refuse nulls in a required field."""
    if not target.required or array.null_count == 0:
        return array
    if array.null_count > under_null_parents:
        raise InvalidArgument(f"Column {name!r} is required, but holds nulls.")
    return _without_validity(array)


def _without_validity(array: pa.Array) -> pa.Array:
    # Parquet writers refuse a null in a required field even where the null is only its parent's.
    if isinstance(array, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(array.type, _without_validity(array.storage))
    if pa.types.is_struct(array.type):
        return pa.StructArray.from_arrays([array.field(i) for i in range(array.type.num_fields)], type=array.type)
    inner = [array.values] if pa.types.is_nested(array.type) else None
    buffers = [None, *array.buffers()[1 : array.type.num_buffers]]
    return pa.Array.from_buffers(array.type, len(array), buffers, 0, array.offset, inner)


def _filler(target: NestedField, rules: Rules, name: str) -> Pick:
    arrow_type = type_to_arrow(target.type)
    default = target.initial_default if rules.reading else target.write_default
    value = rules.constants.get(target.field_id, default)
    if isinstance(target.type, StructType):
        if value is not None or any(rules.constants.get(inner.field_id) is not None for inner in walk([target])):
            picks = [_filler(inner, rules, f"{name}.{inner.name}") for inner in target.type.fields]
            return lambda _, rows: pa.StructArray.from_arrays([pick((), rows) for pick in picks], type=arrow_type)
    elif value is not None:
        one = from_internal_list(target.type, [value])
        return lambda _, rows: one.take(np.zeros(rows, np.int8))
    if target.required:
        raise InvalidArgument(f"Column {name!r} is required, but is missing and has no default.")
    return lambda _, rows: _nulls(target.type, rows)


def _nulls(type_: IcebergType, rows: int) -> pa.Array:
    arrow_type = type_to_arrow(type_)
    if not isinstance(type_, StructType) or not type_.fields:
        return pa.nulls(rows, arrow_type)
    inner = [require(_nulls(child.type, rows), child, child.name, rows) for child in type_.fields]
    return pa.StructArray.from_arrays(inner, type=arrow_type, mask=pa.repeat(True, rows))


def plain(array: pa.Array) -> pa.Array:
    """The values, without the encoding or extension that wraps them."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        values = plain(array.dictionary)
        if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
            values = values.cast(pa.string() if pa.types.is_string_view(values.type) else pa.binary())
        return values.take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(array))
    return array


def _converter(source: Source, target: IcebergType, rules: Rules, name: str) -> Convert:
    if pa.types.is_null(source.type) or (rules.reading and isinstance(target, UnknownType)):
        return lambda array: _nulls(target, len(array))
    match target:
        case StructType() if pa.types.is_struct(source.type):
            return _struct_converter(source, target, rules, name)
        case ListType() if is_list(source.type):
            return _repeated_converter(source, target, rules, name)
        case MapType() if pa.types.is_map(source.type):
            return _repeated_converter(source, target, rules, name)
        case VariantType() if pa.types.is_struct(source.type):
            return _variant_converter(source, name)
    arrow_type = type_to_arrow(target)
    stored_as = plain_type(arrow_type)
    if not (is_readable_as(source, target) if rules.reading else widens(source.type, stored_as)):
        raise InvalidArgument(
            f"Column {name!r} is {source.type} in the data and {target} in the table. "
            "Types are widened but never narrowed: cast the data, or change the column."
        )

    def convert(array: pa.Array) -> pa.Array:
        if array.type == arrow_type:
            return array
        try:
            values = _from_offset_zero(plain(array)).cast(stored_as, safe=True)
        except pa.ArrowInvalid as error:
            raise InvalidArgument(f"Column {name!r} holds a value that {target} cannot: {error}") from error
        return values if stored_as == arrow_type else pa.ExtensionArray.from_storage(arrow_type, values)

    return convert


def _from_offset_zero(array: pa.Array) -> pa.Array:
    """Arrow will not narrow the offsets of even a short slice that lies past the first 2 GiB of a large array."""
    is_far = array.type in (pa.large_string(), pa.large_binary()) and array.get_total_buffer_size() >> 31
    return pa.concat_arrays([array]) if is_far else array


def _null_mask(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def _struct_converter(source: Source, target: StructType, rules: Rules, name: str) -> Convert:
    arrow_type = type_to_arrow(target)
    picks = list(zip(pickers(source.children, target.fields, rules, f"{name}."), target.fields, strict=True))

    def convert(array: pa.Array) -> pa.Array:
        array = plain(array)
        if not picks:
            return pa.Array.from_buffers(arrow_type, len(array), array.buffers()[:1], offset=array.offset, children=[])
        # Flattening hides whatever lies under a null struct, which might not convert.
        arrays = array.flatten()
        inside = [
            require(pick(arrays, len(array)), inner, f"{name}.{inner.name}", array.null_count) for pick, inner in picks
        ]
        return pa.StructArray.from_arrays(inside, type=arrow_type, mask=_null_mask(array))

    return convert


def entries(array: pa.Array) -> tuple[np.ndarray, list[pa.Array]]:
    """The length of each list or map, and its elements, or its keys and values, end to end. A null has none."""
    is_map = pa.types.is_map(array.type)
    if is_map:
        pairs = pa.list_(array.values.type)
        array = pa.Array.from_buffers(pairs, len(array), array.buffers()[:2], -1, array.offset, [array.values])
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    values = array.flatten()
    return lengths, values.flatten() if is_map else [values]


def _repeated_converter(source: Source, target: ListType | MapType, rules: Rules, name: str) -> Convert:
    arrow_type = type_to_arrow(target)
    parts = [
        (_converter(inner, part.type, rules, f"{name}.{part.name}"), part)
        for inner, part in zip(source.children, children(target), strict=True)
    ]
    kind = pa.MapArray if isinstance(target, MapType) else pa.ListArray

    def convert(array: pa.Array) -> pa.Array:
        array = plain(array)
        lengths, arrays = entries(array)
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))
        inside = [
            require(inner(values), part, f"{name}.{part.name}")
            for (inner, part), values in zip(parts, arrays, strict=True)
        ]
        return kind.from_arrays(offsets, *inside, type=arrow_type, mask=_null_mask(array))

    return convert


def _variant_converter(source: Source, name: str) -> Convert:
    arrow_type = type_to_arrow(VariantType())
    if sorted(inner.name for inner in source.children) != ["metadata", "value"]:
        raise Unsupported(f"Column {name!r} is a shredded variant, which icemeta cannot put together. Leave it out.")

    def convert(array: pa.Array) -> pa.Array:
        array = plain(array)
        parts = [array.field(part.name).cast(part.type) for part in arrow_type]
        return pa.StructArray.from_arrays(parts, type=arrow_type, mask=_null_mask(array))

    return convert


def _is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def _is_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view())


def widens(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether `target` can take over from `source`.

    Iceberg has no unsigned 64-bit integer, and nanoseconds are often just a library's habit. Those pass here, and the
    cast refuses any value that would change.
    """
    is_ = pa.types
    if source == target:
        return True
    if is_.is_integer(source) and is_.is_integer(target):
        return bool(target.bit_width == 64 or source.bit_width < 32)
    if source == pa.uint64() and is_.is_decimal(target):
        return bool(target.precision - target.scale >= 20)
    if is_.is_floating(source) and is_.is_floating(target):
        return bool(source.bit_width <= target.bit_width)
    if is_.is_decimal(source) and is_.is_decimal(target):
        whole_digits = source.precision - source.scale <= target.precision - target.scale
        return bool(whole_digits and source.scale <= target.scale)
    if is_.is_timestamp(target):
        if is_.is_timestamp(source):
            return (source.tz is None) == (target.tz is None)
        return bool(is_.is_date(source) and target.tz is None)
    if _is_bytes(target):
        return bool(_is_bytes(source) or is_.is_fixed_size_binary(source))
    return any(kind(source) and kind(target) for kind in (_is_text, is_.is_date, is_.is_time))


def is_readable_as(source: Source, target: IcebergType) -> bool:
    """Whether a file's primitive column can be read as the type."""
    stored_as = plain_type(type_to_arrow(target))
    return widens(source.type, stored_as) or _is_unannotated(source.type, stored_as)


def _is_unannotated(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether a file differs from the table only in how it labels the same stored values."""
    is_ = pa.types
    if is_.is_timestamp(source) and is_.is_timestamp(target):
        return True
    if is_.is_fixed_size_binary(target):
        return _is_bytes(source)
    return (_is_bytes(source) and _is_text(target)) or (_is_text(source) and _is_bytes(target))


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Those rows of an array or a batch, without a copy if they lie in one run."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return values.slice(int(rows[0]), len(rows))
    return values.take(rows)


def inner_values(array: pa.Array, top: NestedField, field_id: int) -> pa.Array:
    """The values of a field inside its `lone_column`: null wherever a struct above them is."""
    while top.field_id != field_id:
        if not isinstance(top.type, StructType):
            raise InvalidArgument(f"Field {field_id} lies inside the list or map {top.name!r}, so it has no one value.")
        array, top = array.flatten()[0], top.type.fields[0]
    return array


def struct_leaves(fields: Sequence[NestedField], arrays: Sequence[pa.Array]) -> dict[int, pa.Array]:
    """By field id, the values of each column that is not a struct and lies in no list or map."""
    leaves = {}
    for inner, array in zip(fields, arrays, strict=True):
        if isinstance(inner.type, StructType):
            leaves.update(struct_leaves(inner.type.fields, array.flatten()))
        else:
            leaves[inner.field_id] = array
    return leaves
