"""Reading Parquet, CSV and JSON Lines files as Arrow tables, typed by a table's schema."""

from icemeta.ingest.inputs.files import read_inputs
from icemeta.ingest.inputs.settings import InputSettings

__all__ = ["InputSettings", "read_inputs"]
