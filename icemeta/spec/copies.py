"""The properties that keep a copy of a table away from the original's data files, which its manifests still name."""

from collections.abc import Mapping

from icemeta.errors import InvalidArgument
from icemeta.spec import properties as props
from icemeta.spec.metadata import TableMetadata

COPY_OF = "icemeta.copy-of"
"""The original's UUID. A copy also has `gc.enabled=false`, which is all that other engines heed."""
GC_ONLY_WITHIN = "icemeta.gc.only-within"
"""The copy's folder. icemeta deletes nothing outside it, and so needs no `gc.enabled` to delete inside."""

# Each could send the copy's new files to the original's folders.
_PLACING = (*props.WRITE_PATHS, "write.location-provider.impl", "write.py-location-provider.impl")


def is_copy(metadata: TableMetadata) -> bool:
    return COPY_OF in metadata.properties or GC_ONLY_WITHIN in metadata.properties


def properties_of_copy(original: TableMetadata, location: str) -> dict[str, str]:
    kept = {key: value for key, value in original.properties.items() if key not in _PLACING}
    return kept | {COPY_OF: original.table_uuid or "", GC_ONLY_WITHIN: location, props.GC_ENABLED: "false"}


def check_stays_apart(base: TableMetadata, location: str, properties: Mapping[str, str]) -> None:
    """Refuse a change after which some engine could write or delete the original's files through the copy."""
    if not is_copy(base):
        return
    allowed: dict[str, tuple[str | None, ...]] = {
        COPY_OF: (),
        GC_ONLY_WITHIN: (None, base.location),
        props.GC_ENABLED: ("false",),
        **dict.fromkeys(_PLACING, (None,)),
    }
    changed = [key for key, values in allowed.items() if properties.get(key) not in (*values, base.properties.get(key))]
    if changed or location != base.location:
        raise InvalidArgument(
            f"the table is a copy that names another table's data files, and this change of its "
            f"{changed[0] if changed else 'location'} would put them at risk"
        )
