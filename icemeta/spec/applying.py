"""The one function that turns a table and a commit into the next table: for transactions, catalogs and the server."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from icemeta.errors import FormatError, InvalidArgument, InvalidUpdate
from icemeta.spec import properties as props
from icemeta.spec import updates as u
from icemeta.spec.draft import Draft
from icemeta.spec.jsonio import dumps, loads
from icemeta.spec.metadata import FORMAT_VERSIONS, TableMetadata
from icemeta.spec.records import Records
from icemeta.spec.requirements import Requirement
from icemeta.spec.snapshots import MetadataLogEntry

# Each is compared with all that the table has, so their number in one commit is bounded.
MAX_LAYOUTS_PER_COMMIT = 1000


def apply(
    base: TableMetadata | None,
    requires: Iterable[Requirement],
    updates: Iterable[u.Update],
    *,
    now_ms: int,
    base_location: str | None = None,
) -> TableMetadata:
    """Check the requirements and apply the updates. With no `base` they create a table.

    Returns `base` itself if nothing changed. `base_location`, the file that holds `base`, goes into the metadata log.
    CommitConflict means that another commit came first, and InvalidUpdate that the result would break the spec.
    """
    for requirement in requires:
        requirement.check(base)
    step = ""
    try:
        checked = []
        for update in updates:
            step = f"{update.tag}: "
            # An update built in Python gets the checks of one that arrived as JSON, and we get a copy of our own.
            checked.append(update.from_json(loads(dumps(update.to_json(), "it"), "it")))
        step = ""
        if (
            sum(isinstance(c, u.AddSchema | u.AddPartitionSpec | u.AddSortOrder) for c in checked)
            > MAX_LAYOUTS_PER_COMMIT
        ):
            raise InvalidArgument(f"a commit may add at most {MAX_LAYOUTS_PER_COMMIT} schemas, specs and sort orders")
        draft = Draft(base or _blank(checked, now_ms), max(now_ms, base.last_updated_ms if base else 0))
        for update in checked:
            step = f"{update.tag}: "
            draft.apply(update)
        step = ""
        table = draft.finish()
        return (
            base
            if base is not None and _unchanged(base, table)
            else _stamped(table, now_ms, base_location if base else None)
        )
    except (InvalidArgument, FormatError) as error:
        raise InvalidUpdate(step + str(error).removeprefix(step)) from None


def _blank(updates: Sequence[u.Update], now_ms: int) -> TableMetadata:
    """What a new table starts from. Its first format version is a choice, not an upgrade."""
    asked = (
        update.format_version
        if isinstance(update, u.UpgradeFormatVersion)
        else props.int_property(update.updates, props.FORMAT_VERSION, 0)
        for update in updates
        if isinstance(update, u.UpgradeFormatVersion | u.SetProperties)
    )
    return TableMetadata(
        format_version=next((version for version in asked if version in FORMAT_VERSIONS), props.DEFAULT_FORMAT_VERSION),
        table_uuid=None,
        location="",
        last_updated_ms=now_ms,
        last_column_id=0,
        schemas=(),
        current_schema_id=-1,
        partition_specs=(),
        default_spec_id=-1,
        sort_orders=(),
        default_sort_order_id=-1,
    )


def _unchanged(base: TableMetadata, table: TableMetadata) -> bool:
    return table.snapshots is base.snapshots and table == base


def _stamped(table: TableMetadata, now_ms: int, base_location: str | None) -> TableMetadata:
    log = Records.of(MetadataLogEntry, table.metadata_log)
    # Java cannot load a table whose times run backwards, so a slow clock here must not show.
    time = max(
        [now_ms, table.last_updated_ms, *(entries[-1].timestamp_ms for entries in (log, table.snapshot_log) if entries)]
    )
    if base_location:
        keep = props.int_property(
            table.properties, props.METADATA_PREVIOUS_VERSIONS_MAX, props.METADATA_PREVIOUS_VERSIONS_MAX_DEFAULT
        )
        log = log.appended([MetadataLogEntry(base_location, table.last_updated_ms)])[-max(1, keep) :]
    return replace(table, last_updated_ms=time, metadata_log=log)
