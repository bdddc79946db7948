"""Reading the properties of storages and catalogs."""

import math
from collections.abc import Mapping

from icemeta.errors import InvalidArgument


def seconds(properties: Mapping[str, str], key: str, default: float) -> float:
    try:
        value = float(properties.get(key, default))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InvalidArgument(f"The property {key} must be a positive number of seconds, not {properties[key]!r}")
    return value


def storage_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Only what a store reads. A storage is pickled for workers, and the catalog's own secrets need not go along."""
    prefixes = ("local.", "s3.", "client.", "gcs.", "adls.", "fsspec.")
    return {key: value for key, value in properties.items() if key.startswith(prefixes)}
