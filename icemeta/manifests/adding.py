"""Manifests of new files, by whichever writer is the quicker for their number."""

from collections.abc import Iterator, Sequence

from icemeta.manifests.entries import DataFile, EncodedManifest
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.writing import added_entries, write_manifests

BULK_FILES = 2000
"""From this many files, the bulk writer makes up for loading Arrow."""


def write_added_files(
    files: Sequence[DataFile],
    layout: ManifestLayout,
    target_size: int,
    snapshot_id: int | None = None,
    sequence_number: int | None = None,
) -> Iterator[EncodedManifest]:
    """What `write_manifests` makes of the files' `added_entries`."""
    if len(files) >= BULK_FILES:
        from icemeta.manifests.bulk import encode_manifests
        from icemeta.manifests.facts import facts_of

        if (facts := facts_of(files, layout)) is not None:
            return encode_manifests(
                facts, layout, target_size=target_size, snapshot_id=snapshot_id, sequence_number=sequence_number
            )
    return write_manifests(added_entries(files, snapshot_id, sequence_number), layout, target_size)
