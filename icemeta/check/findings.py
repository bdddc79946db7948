"""The rules, and what a check returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

Severity = Literal["fault", "oddity"]
"""A fault can give wrong results or stop an engine. An oddity departs from the spec in a way that engines tolerate."""


class Rule(Enum):
    METADATA_READABLE = "fault", "Table Metadata", "The metadata parses, and its ids, refs and logs agree"
    TABLE_UUID = "oddity", "Table Metadata Fields", "The table's UUID is a UUID"
    LAST_COLUMN_ID = "fault", "Table Metadata Fields", "No column id is above last-column-id"
    LAST_PARTITION_ID = "fault", "Table Metadata Fields", "No partition field id is above last-partition-id"
    SCHEMA_VALID = "fault", "Schemas and Data Types", "The current schema is valid in this format version"
    SOURCE_COLUMN = "fault", "Partitioning", "The default spec and sort order use current columns of a fitting type"
    SNAPSHOT_SCHEMA = "fault", "Snapshots", "A snapshot's schema is in the table"
    SNAPSHOT_OPERATION = "oddity", "Snapshots", "A snapshot's summary names one of the four operations"
    SNAPSHOT_LOG = "oddity", "Table Metadata Fields", "The snapshot log holds retained snapshots, the current one last"
    STATISTICS_SNAPSHOT = "oddity", "Table Statistics", "Statistics belong to a retained snapshot"
    ANCESTRY = "fault", "Snapshots", "No snapshot is its own ancestor"
    SEQUENCE_ORDER = "fault", "Sequence Numbers", "A snapshot's sequence number is above its parent's"
    SEQUENCE_UNIQUE = "oddity", "Sequence Numbers", "No two snapshots share a sequence number"
    NEXT_ROW_ID = "fault", "Snapshot Row IDs", "No row id that was handed out reaches next-row-id"
    FILE_EXISTS = "fault", "File System Operations", "Every file that the metadata names exists"
    FILE_READABLE = "fault", "Manifests", "Every manifest and manifest list decodes"
    AVRO_FIELD_IDS = "fault", "Appendix A: Avro", "Every field of an Avro schema carries its id"
    MANIFEST_LISTED_ONCE = "fault", "Manifest Lists", "A snapshot lists a manifest once"
    MANIFEST_SPEC = "fault", "Manifest Lists", "A manifest's partition spec is in the table"
    MANIFEST_HEADER = "oddity", "Manifests", "A manifest's header names the spec that the list does"
    MANIFEST_SEQUENCE = "fault", "Manifest Lists", "A manifest has the sequence number of the snapshot that added it"
    MANIFEST_LENGTH = "fault", "Manifest Lists", "manifest_length is the size of the file"
    MANIFEST_COUNTS = "fault", "Manifest Lists", "The counts of files and rows are those of the entries"
    MANIFEST_CONTENT = "fault", "Manifests", "A manifest holds data files or delete files, as it is listed"
    MIN_SEQUENCE_NUMBER = "fault", "Manifest Lists", "No live entry is older than min_sequence_number"
    PARTITION_SUMMARY = "fault", "Manifest Lists", "Partition summaries cover every live entry"
    ENTRY_INHERITANCE = "fault", "Sequence Number Inheritance", "Only an ADDED entry leaves its sequence number null"
    ENTRY_SEQUENCE = "fault", "Sequence Number Inheritance", "No entry is newer than its manifest"
    ENTRY_SNAPSHOT = "oddity", "Manifest Entry Fields", "An ADDED or DELETED entry names the snapshot that wrote it"
    DELETE_FILE = "fault", "Data File Fields", "A delete file has the fields that its kind requires"
    FILE_LIVE_ONCE = "fault", "Scan Planning", "A file is live once in a snapshot"
    ONE_DELETION_VECTOR = "fault", "Deletion Vectors", "A data file has at most one deletion vector"
    ROW_IDS = "fault", "Row Lineage", "Every data manifest of a v3 snapshot has a first row id"
    SUMMARY_TOTALS = "oddity", "Optional Snapshot Summary Fields", "A summary's totals are those of the live files"
    REPLACE_KEEPS_ENTRIES = "fault", "Snapshots", "A replace that only rewrote manifests changed no entry"

    def __init__(self, severity: Severity, section: str, statement: str) -> None:
        self.severity, self.section, self.statement = severity, section, statement

    @property
    def code(self) -> str:
        return self.name.lower().replace("_", "-")

    def broken(self, message: str, **witness: Any) -> "Finding":
        return Finding(self, message, witness)


@dataclass(frozen=True, slots=True)
class Finding:
    """`witness` holds the few values that show it, for checking by hand."""

    rule: Rule
    message: str
    witness: Mapping[str, Any]

    @property
    def is_fault(self) -> bool:
        return self.rule.severity == "fault"

    def to_json(self) -> dict[str, Any]:
        rule = self.rule
        about = {"rule": rule.code, "severity": rule.severity, "spec": rule.section}
        return {**about, "message": self.message, "witness": dict(self.witness)}


@dataclass(frozen=True, slots=True)
class CheckReport:
    """`advice` says what maintenance the table would gain from. The counts say how much was read."""

    findings: tuple[Finding, ...] = ()
    advice: tuple[str, ...] = ()
    snapshots: int = 0
    manifests: int = 0
    entries: int = 0

    @property
    def faults(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.is_fault)

    @property
    def ok(self) -> bool:
        return not self.faults

    def to_json(self) -> dict[str, Any]:
        read = {"snapshots": self.snapshots, "manifests": self.manifests, "entries": self.entries}
        return {"ok": self.ok, **read, "findings": [f.to_json() for f in self.findings], "advice": list(self.advice)}
