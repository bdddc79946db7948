"""From a snapshot to its manifests, and from manifests to their bytes."""

from collections.abc import Iterable, Iterator, Sequence

from icemeta.avro.container import read_container
from icemeta.errors import FormatError, Unsupported
from icemeta.manifests import ManifestFile, ManifestList, ManifestSource
from icemeta.spec import Snapshot
from icemeta.storage import Storage


def snapshot_manifests(storage: Storage, snapshot: Snapshot | None) -> Sequence[ManifestFile]:
    """The snapshot's manifests: a lazy `ManifestList`, unless a v1 snapshot names them itself."""
    if snapshot is None:
        return ()
    if snapshot.manifest_list:
        data = storage.read(snapshot.manifest_list)
        if snapshot.key_id is not None and not data.startswith(b"Obj\x01"):
            raise Unsupported(f"{snapshot.manifest_list} is encrypted, and icemeta does not support encryption")
        return ManifestList(data, snapshot.manifest_list)
    paths = snapshot.manifests or ()
    return [_inline(path, data, snapshot) for path, data in zip(paths, storage.read_many(paths), strict=True)]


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
