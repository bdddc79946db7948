"""A fuzzer for Iceberg catalogs. It needs the `fuzz` extra."""

from icemeta.errors import import_extra

import_extra("hypothesis", "fuzz")
import_extra("jinja2", "fuzz")

from icemeta.fuzz.findings import Finding  # noqa: E402
from icemeta.fuzz.replays import write_replay  # noqa: E402
from icemeta.fuzz.report import FuzzReport  # noqa: E402
from icemeta.fuzz.runner import assert_no_findings, fuzz_catalog, replay  # noqa: E402

__all__ = ["Finding", "FuzzReport", "assert_no_findings", "fuzz_catalog", "replay", "write_replay"]
