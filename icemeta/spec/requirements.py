"""What a commit assumes about the table, as values with the REST spec's JSON (`TableRequirement`)."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, get_args

from icemeta.errors import CommitConflict, FormatError
from icemeta.spec import updates as u
from icemeta.spec.jsonio import Fields, shown
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.snapshots import MAIN_BRANCH


class _Assertion(u.Message):
    """Most requirements hold one value against one attribute of the table."""

    tag_key = "type"
    attribute: ClassVar[str]

    def check(self, table: TableMetadata | None) -> None:
        """Raise CommitConflict unless the requirement holds."""
        if table is None:
            raise CommitConflict(f"{self.tag} failed: the table does not exist")
        self._check(table)

    def _check(self, table: TableMetadata) -> None:
        (expected,), found = astuple(self), getattr(table, self.attribute)
        if str(expected).lower() != str(found).lower():  # a UUID may come in either case
            raise CommitConflict(f"{self.tag} failed: expected {shown(expected)}, but the table has {shown(found)}")


@dataclass(frozen=True)
class AssertCreate(_Assertion):
    tag, readers = "assert-create", ()

    def check(self, table: TableMetadata | None) -> None:
        if table is not None:
            raise CommitConflict(f"{self.tag} failed: the table already exists")


@dataclass(frozen=True)
class AssertTableUUID(_Assertion):
    uuid: str
    tag, readers, attribute = "assert-table-uuid", (Fields.text,), "table_uuid"


@dataclass(frozen=True)
class AssertRefSnapshotId(_Assertion):
    """With None as the id, the ref must not exist."""

    ref: str
    snapshot_id: int | None
    tag, readers = "assert-ref-snapshot-id", (Fields.text, u.nullable(Fields.int64))

    def _check(self, table: TableMetadata) -> None:
        if (found := _head(table, self.ref)) != self.snapshot_id:
            expected, actual = ("absent" if at is None else f"at snapshot {at}" for at in (self.snapshot_id, found))
            raise CommitConflict(f"{self.tag} failed: expected {shown(self.ref)} to be {expected}, but it is {actual}")


@dataclass(frozen=True)
class AssertLastAssignedFieldId(_Assertion):
    last_assigned_field_id: int
    tag, readers, attribute = "assert-last-assigned-field-id", (Fields.int32,), "last_column_id"


@dataclass(frozen=True)
class AssertCurrentSchemaId(_Assertion):
    current_schema_id: int
    tag, readers, attribute = "assert-current-schema-id", (Fields.int32,), "current_schema_id"


@dataclass(frozen=True)
class AssertLastAssignedPartitionId(_Assertion):
    last_assigned_partition_id: int
    tag, readers, attribute = "assert-last-assigned-partition-id", (Fields.int32,), "last_partition_id"


@dataclass(frozen=True)
class AssertDefaultSpecId(_Assertion):
    default_spec_id: int
    tag, readers, attribute = "assert-default-spec-id", (Fields.int32,), "default_spec_id"


@dataclass(frozen=True)
class AssertDefaultSortOrderId(_Assertion):
    default_sort_order_id: int
    tag, readers, attribute = "assert-default-sort-order-id", (Fields.int32,), "default_sort_order_id"


Requirement = (
    AssertCreate | AssertTableUUID | AssertRefSnapshotId | AssertLastAssignedFieldId | AssertCurrentSchemaId
    | AssertLastAssignedPartitionId | AssertDefaultSpecId | AssertDefaultSortOrderId
)  # fmt: skip

_BY_TYPE: dict[str, type[Requirement]] = {kind.tag: kind for kind in get_args(Requirement)}


def requirement_from_json(obj: Any) -> Requirement:
    tag = Fields(obj, "requirement").text("type")
    if tag not in _BY_TYPE:
        raise FormatError(f"requirement: the 'type' {shown(tag)} is not one that applies to tables")
    return _BY_TYPE[tag].from_json(obj)


def _head(table: TableMetadata, name: str) -> int | None:
    return table.refs[name].snapshot_id if name in table.refs else None


def requirements_for(base: TableMetadata | None, updates: Iterable[u.Update]) -> list[Requirement]:
    """What must still be true of `base` for these updates to mean what they meant when they were made.

    Stricter than Java where it can lose something: a ref is asserted before it is removed, and `main` counts among
    the branches whose new snapshots could use a schema or spec that is being removed.
    """
    if base is None:
        return [AssertCreate()]
    requires: list[Requirement] = [AssertTableUUID(base.table_uuid)] if base.table_uuid else []
    for update in updates:
        match update:
            case u.SetSnapshotRef(name) | u.RemoveSnapshotRef(name):
                requires.append(AssertRefSnapshotId(name, _head(base, name)))
            case u.AddSchema():
                requires.append(AssertLastAssignedFieldId(base.last_column_id))
            case u.AddPartitionSpec():
                requires.append(AssertLastAssignedPartitionId(base.last_partition_id))
            case u.SetCurrentSchema() | u.RemoveSchemas():
                requires.append(AssertCurrentSchemaId(base.current_schema_id))
            case u.SetDefaultSpec() | u.RemovePartitionSpecs():
                requires.append(AssertDefaultSpecId(base.default_spec_id))
            case u.SetDefaultSortOrder():
                requires.append(AssertDefaultSortOrderId(base.default_sort_order_id))
        if isinstance(update, u.RemoveSchemas | u.RemovePartitionSpecs):
            branches = [MAIN_BRANCH, *(name for name, ref in base.refs.items() if ref.is_branch)]
            requires += [AssertRefSnapshotId(name, _head(base, name)) for name in branches]
    return list(dict.fromkeys(requires))
