"""From a snapshot to its manifests, and from manifests to their bytes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from icemeta.avro.container import MAGIC, read_container
from icemeta.errors import FormatError, Unsupported
from icemeta.manifests import ManifestContent, ManifestFile, ManifestList, ManifestSource
from icemeta.spec import Snapshot
from icemeta.storage import Storage

TOTALS = {ManifestContent.DATA: "total-data-files", ManifestContent.DELETES: "total-delete-files"}

# Keyed by their bytes, so a list is still read each time and only decoded once. One of this size has about 20,000 rows.
_recent_list = lru_cache(maxsize=4)(ManifestList)
_LARGEST_KEPT_LIST = 1 << 20


def snapshot_manifests(storage: Storage, snapshot: Snapshot | None, *, whole: bool = True) -> Sequence[ManifestFile]:
    """The snapshot's manifests: a lazy `ManifestList`, unless a v1 snapshot names them itself.

    Without `whole`, a list that is cut between two blocks gives the rows that it still has.
    """
    if snapshot is None:
        return ()
    if snapshot.manifest_list:
        return open_list(storage.read(snapshot.manifest_list), snapshot, whole=whole)
    paths = snapshot.manifests or ()
    return [_inline(path, data, snapshot) for path, data in zip(paths, storage.read_many(paths), strict=True)]


def written_manifests(storage: Storage, lineage: Sequence[Snapshot]) -> Iterator[list[ManifestFile]]:
    """For each snapshot, the manifests that it may have written. Each must be an ancestor of the next.

    Where a list repeats the one before it, only the rows in front are decoded, or a long history would be quadratic.
    """
    contents = storage.read_many(snapshot.manifest_list for snapshot in lineage if snapshot.manifest_list)
    previous: Sequence[ManifestFile] = ()
    for snapshot in lineage:
        rows: Sequence[ManifestFile]
        if snapshot.manifest_list:
            listed = open_list(next(contents), snapshot, whole=False)
            rows, _ = list_change(snapshot, listed, previous)
            previous = listed
        else:
            rows = snapshot_manifests(storage, snapshot)
        yield written_by(snapshot, rows)


def list_change(
    snapshot: Snapshot, listed: Sequence[ManifestFile], previous: Sequence[ManifestFile], *, whole: bool = True
) -> tuple[list[ManifestFile], bool]:
    """The rows in front of `previous` and True, if the snapshot's list ends with exactly those. Else all, and False.

    The list is opened without `whole` and tested here, since one that ends with all of a whole list needs no test.
    """
    if isinstance(listed, ManifestList):
        if previous and isinstance(previous, ManifestList) and (added := listed.added_to(previous)) is not None:
            return added, True
        if whole:
            _require_whole(listed, snapshot)
    return list(listed), False


def written_by(snapshot: Snapshot, manifests: Iterable[ManifestFile]) -> list[ManifestFile]:
    """A v1 list need not say which snapshot wrote a manifest, and then it may be this one."""
    return [manifest for manifest in manifests if manifest.added_snapshot_id in (snapshot.snapshot_id, None)]


def open_list(data: bytes, snapshot: Snapshot, *, whole: bool = True) -> ManifestList:
    location = str(snapshot.manifest_list)
    if snapshot.key_id is not None and not data.startswith(MAGIC):
        raise Unsupported(f"{location} is encrypted, and icemeta does not support encryption")
    listed = _recent_list(data, location) if len(data) <= _LARGEST_KEPT_LIST else ManifestList(data, location)
    if whole:
        _require_whole(listed, snapshot)
    return listed


def _require_whole(listed: ManifestList, snapshot: Snapshot) -> None:
    """A list that is cut between two blocks still decodes, and the next commit would make the loss final.

    Sound tables can have totals that are too high, so missing files count only where the list also ends as a cut would.
    This decodes another writer's list.
    """
    for content, key in TOTALS.items():
        if listed.is_cut(content, total := snapshot.summary_count(key) or 0):
            raise FormatError(f"{listed.location} is truncated: it holds fewer files than its snapshot's {key}={total}")


def _inline(path: str, data: bytes, snapshot: Snapshot) -> ManifestFile:
    spec_id = read_container(data, path).metadata.get("partition-spec-id", b"0")
    if not spec_id.isdigit() or len(spec_id) > 10:
        raise FormatError(f"{path}: its partition-spec-id is {spec_id[:20]!r}, not a number")
    return ManifestFile(
        manifest_path=path,
        manifest_length=len(data),
        partition_spec_id=int(spec_id),
        sequence_number=0,
        min_sequence_number=0,
        added_snapshot_id=snapshot.snapshot_id,
    )


def load_sources(storage: Storage, manifests: Iterable[ManifestFile]) -> Iterator[ManifestSource]:
    """Each manifest with its bytes, in order, read a bounded way ahead."""
    listed = list(manifests)
    return map(ManifestSource, listed, storage.read_many(manifest.manifest_path for manifest in listed))
