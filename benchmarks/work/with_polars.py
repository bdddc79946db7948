"""Polars, with its native planner."""

import os
import re

import polars as pl

from benchmarks.tables import metadata_file

os.environ["POLARS_ICEBERG_PLANNER"] = "plugin"


def plan(clock, table, wanted, earlier=None):
    """Polars has no call that only plans. `explain` plans, names the first file and counts the others."""
    metadata = metadata_file(table)
    held = None if earlier is None else pl.scan_iceberg(metadata)
    if held is not None:
        held.filter(pl.col("id") == earlier).explain()
    with clock:
        explained = (pl.scan_iceberg(metadata) if held is None else held).filter(pl.col("id") == wanted).explain()
    return re.search(r"SCAN \[(.*)\]", explained)[1].split(", ")
