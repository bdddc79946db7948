"""Finding the entries that a commit marks DELETED, delete files that nothing needs any more included."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from icemeta.commit.operation import Attempt
from icemeta.commit.scopes import Named, Scope, of_content
from icemeta.errors import ValidationFailed
from icemeta.manifests import FileContent, ManifestContent, ManifestEntry, ManifestFile

Removed = dict[ManifestFile, dict[int, ManifestEntry]]
"""For each manifest, the entries to remove by their positions."""


@dataclass(frozen=True, slots=True)
class Removal:
    """`rows` takes every data file in its scope, and each must lie wholly inside."""

    rows: Scope | None = None
    named: Sequence[Named] = ()
    missing_ok: bool = False
    deletes: Scope | None = field(default=None, kw_only=True)

    def find(self, attempt: Attempt, manifests: Sequence[ManifestFile]) -> Removed:
        hits = []
        if self.rows is not None:
            hits += self.rows.live(attempt, of_content(manifests, ManifestContent.DATA))
            pairs = (pair for found in hits for pair in zip(found.entries, found.whole, strict=True))
            if partial := [entry.data_file.file_path for entry, whole in pairs if not whole]:
                raise ValidationFailed(
                    f"{name_some(partial)} may hold both rows that match {self.rows} and rows that do not, and only "
                    "whole files can be removed. Rewrite it, or delete its rows with row_delta()."
                )
        if self.deletes is not None:
            hits += self.deletes.live(attempt, of_content(manifests, ManifestContent.DELETES))
        for named in self.named:
            live = named.live(attempt, manifests)
            if not self.missing_ok and (missing := named.missing(live)):
                raise ValidationFailed(f"{name_some(missing)} cannot be removed: it is not in the branch, or no longer")
            hits += live
        removed: Removed = {}
        for found in hits:
            removed.setdefault(found.manifest, {}).update(zip(found.positions, found.entries, strict=True))
        return removed


def name_some(paths: Sequence[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1} more)"


def removed_entries(removed: Removed) -> list[ManifestEntry]:
    return [entry for entries in removed.values() for entry in entries.values()]


def find_obsolete(
    attempt: Attempt, deletes: Sequence[ManifestFile], data: Iterable[ManifestFile], removed: Removed
) -> Removed:
    """Delete files older than every data file that stays or arrives, and those whose one data file goes.

    `data` includes the new manifests, since files pinned to an old sequence number still need the old deletes.
    """
    gone = [entry.data_file for entry in removed_entries(removed) if entry.data_file.content == FileContent.DATA]
    if not gone or not deletes:
        return {}
    numbers = (each.min_sequence_number for each in data if each.live_files_count != 0)
    floor = min((n for n in numbers if n is not None), default=attempt.metadata.last_sequence_number + 1)
    paths = {file.file_path for file in gone}
    old = [each for each in deletes if (each.min_sequence_number or 0) < floor]
    newer = [each for each in deletes if (each.min_sequence_number or 0) >= floor]
    nearby = Scope(partitions=[(file.spec_id, file.partition) for file in gone if file.spec_id is not None])
    obsolete: Removed = {}
    for found in (*Scope().live(attempt, old), *nearby.live(attempt, newer)):
        for position, entry in zip(found.positions, found.entries, strict=True):
            if 0 < (entry.sequence_number or 0) < floor or entry.data_file.referenced_data_file in paths:
                obsolete.setdefault(found.manifest, {})[position] = entry
    return obsolete
