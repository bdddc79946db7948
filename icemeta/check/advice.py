"""Says when a table would gain from maintenance."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from icemeta.errors import IcemetaError
from icemeta.manifests import ManifestContent, ManifestFile
from icemeta.manifests.packing import plan_merge
from icemeta.spec import TableMetadata
from icemeta.spec import properties as props

_WORTH_SAYING = 10


def advise(table: TableMetadata, current: Sequence[ManifestFile], now_ms: int) -> Iterator[str]:
    with suppress(IcemetaError):  # with a malformed property the command would refuse to run, and say why
        target = props.int_property(
            table.properties, props.MANIFEST_TARGET_SIZE_BYTES, props.MANIFEST_TARGET_SIZE_BYTES_DEFAULT
        )
        data = [row for row in current if row.content == ManifestContent.DATA]
        fewer = len(plan_merge(data, target, min_count=0))
        if len(data) - fewer >= _WORTH_SAYING:
            yield f"rewrite-manifests would merge {len(data)} data manifests into {fewer}."
    with suppress(IcemetaError):
        age = props.int_property(table.properties, props.MAX_SNAPSHOT_AGE_MS, props.MAX_SNAPSHOT_AGE_MS_DEFAULT)
        heads = {ref.snapshot_id for ref in table.refs.values()}
        old = sum(s.timestamp_ms < now_ms - age and s.snapshot_id not in heads for s in table.snapshots)
        if old >= _WORTH_SAYING and props.bool_property(table.properties, props.GC_ENABLED, props.GC_ENABLED_DEFAULT):
            yield f"expire would remove up to {old} snapshots, which are older than {age / 86_400_000:g} days."
