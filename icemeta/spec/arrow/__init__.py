"""Schemas, values, bounds and transforms in Arrow. Importing this loads pyarrow and NumPy."""

from icemeta.spec.arrow.bounds import arrow_to_bounds, bounds_to_arrow
from icemeta.spec.arrow.schemas import FIELD_ID_KEY, field_to_arrow, schema_from_arrow, schema_to_arrow, type_to_arrow
from icemeta.spec.arrow.transforms import transform_array
from icemeta.spec.arrow.values import from_internal_list, to_internal_list

__all__ = [
    "FIELD_ID_KEY",
    "arrow_to_bounds",
    "bounds_to_arrow",
    "field_to_arrow",
    "from_internal_list",
    "schema_from_arrow",
    "schema_to_arrow",
    "to_internal_list",
    "transform_array",
    "type_to_arrow",
]
