"""Verifies any writer's table against the spec. It reads through fastavro, and shares no code with the commit path."""

from icemeta.check.findings import CheckReport, Finding, Rule
from icemeta.check.table import check_table

__all__ = ["CheckReport", "Finding", "Rule", "check_table"]
