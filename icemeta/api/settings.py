"""Changes to a table's layout, properties and attached files."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from icemeta.api.arguments import Location, as_properties, new_location
from icemeta.api.editor import Editor
from icemeta.commit import CommitOptions, CommitResult, UpdateMetadata
from icemeta.errors import InvalidArgument
from icemeta.spec import (
    PartitionStatisticsFile,
    RemovePartitionStatistics,
    RemoveProperties,
    RemoveStatistics,
    SetLocation,
    SetPartitionStatistics,
    SetProperties,
    SetStatistics,
    StatisticsFile,
    Update,
    UpgradeFormatVersion,
)
from icemeta.spec.properties import FORMAT_VERSION, RESERVED, check_properties, int_property

if TYPE_CHECKING:
    from icemeta.api.evolution import UpdateSchema, UpdateSortOrder, UpdateSpec


class SettingChanges(Editor):
    def update_schema(self, **settings: Any) -> "UpdateSchema":
        """Use it in a `with` block, or end its chain of calls with `commit()`. `settings` are `SchemaUpdate`'s."""
        from icemeta.api.evolution import UpdateSchema

        return UpdateSchema(self._run_plain, self.metadata, **settings)

    def update_spec(self, **settings: Any) -> "UpdateSpec":
        from icemeta.api.evolution import UpdateSpec

        return UpdateSpec(self._run_plain, self.metadata, **settings)

    def update_sort_order(self, **settings: Any) -> "UpdateSortOrder":
        from icemeta.api.evolution import UpdateSortOrder

        return UpdateSortOrder(self._run_plain, self.metadata, **settings)

    def set_properties(self, properties: Mapping[str, Any], **options: Unpack[CommitOptions]) -> CommitResult:
        """As in other engines, setting `format-version` upgrades the table."""
        values = as_properties(properties)
        updates: list[Update] = []
        if FORMAT_VERSION in values:
            updates.append(UpgradeFormatVersion(int_property(values, FORMAT_VERSION, 0)))
            del values[FORMAT_VERSION]
        if reserved := RESERVED.intersection(values):
            raise InvalidArgument(f"The property {min(reserved)!r} is reserved, and cannot be set")
        check_properties(values)
        return self._update(options, *updates, SetProperties(values))

    def remove_properties(self, *keys: str, **options: Unpack[CommitOptions]) -> CommitResult:
        """A key that is not set is no error."""
        names = tuple(name for key in keys for name in ([key] if isinstance(key, str) else key))
        return self._update(options, RemoveProperties(names))

    def upgrade_format_version(self, format_version: int, **options: Unpack[CommitOptions]) -> CommitResult:
        """There is no way back, so first make sure that every reader of the table knows the new version."""
        return self._update(options, UpgradeFormatVersion(format_version))

    def set_location(self, location: Location, **options: Unpack[CommitOptions]) -> CommitResult:
        """Where new files go. Existing ones stay where they are."""
        return self._update(options, SetLocation(new_location(location)))

    def set_statistics(
        self, file: StatisticsFile | PartitionStatisticsFile, **options: Unpack[CommitOptions]
    ) -> CommitResult:
        """Attach a statistics file to the snapshot that it names, in place of any other of its kind."""
        update = SetStatistics(file) if isinstance(file, StatisticsFile) else SetPartitionStatistics(file)
        return self._update(options, update)

    def remove_statistics(self, snapshot_id: int, **options: Unpack[CommitOptions]) -> CommitResult:
        return self._update(options, RemoveStatistics(snapshot_id))

    def remove_partition_statistics(self, snapshot_id: int, **options: Unpack[CommitOptions]) -> CommitResult:
        return self._update(options, RemovePartitionStatistics(snapshot_id))

    def _update(self, options: CommitOptions, *updates: Update) -> CommitResult:
        return self._run_plain(UpdateMetadata(lambda _: updates), options)
