"""Deciding from fresh metadata what became of a request.

A snapshot is evidence of its own commit, but its absence is not evidence of the opposite: it can land and be expired,
and a request can land late. A change without a snapshot leaves only the state that it set, which is compared.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from enum import Enum, auto
from typing import Any

import orjson

from icemeta.catalog.protocol import LoadedTable
from icemeta.errors import InvalidArgument
from icemeta.scan.listing import load_sources, snapshot_manifests
from icemeta.spec import AddSnapshot, SetSnapshotRef, Snapshot, TableMetadata, Update, apply

_TOKEN_VERSION = 1
_NUMBERED = ("schema", "spec", "sort-order")


class Verdict(Enum):
    LANDED = auto()
    LOST = auto()
    """It did not land, and no longer can."""
    PENDING = auto()
    """It has not landed yet. Of it and another attempt with the same snapshot, at most one can."""
    UNDECIDED = auto()


@dataclass(frozen=True, slots=True)
class Claim:
    """A snapshot that a request adds, with the branch that it moves and the head that it asserts there."""

    snapshot_id: int
    manifest_list: str
    parent_id: int | None
    sequence_number: int
    branch: str | None
    head: int | None


@dataclass(frozen=True, slots=True)
class Evidence:
    """The marks that a request leaves on one table if it lands."""

    table_uuid: str | None
    creates: bool
    claims: tuple[Claim, ...]
    state: dict[str, str | None]

    @classmethod
    def of(cls, base: TableMetadata, updates: Sequence[Update], *, creates: bool = False) -> "Evidence":
        branches = {
            each.ref.snapshot_id: each.ref_name for each in reversed(updates) if isinstance(each, SetSnapshotRef)
        }
        claims = tuple(
            _claim(base, each.snapshot, branches.get(each.snapshot.snapshot_id))
            for each in updates
            if isinstance(each, AddSnapshot)
        )
        state = {} if claims or creates else _changed_state(base, apply(base, [], updates, now_ms=base.last_updated_ms))
        return cls(base.table_uuid, creates, claims, state)

    def is_stored(self, metadata: TableMetadata) -> bool:
        """Whether the table still has a snapshot of this very request, and so lists exactly its files."""
        found = ((claim, metadata.snapshot_by_id(claim.snapshot_id)) for claim in self.claims)
        return any(snapshot and snapshot.manifest_list == claim.manifest_list for claim, snapshot in found)

    def is_swept(self, table: LoadedTable) -> bool:
        return not all(table.storage.exists(claim.manifest_list) for claim in self.claims)

    def judge(self, table: LoadedTable) -> Verdict:
        if self.creates:
            if table.metadata_location is None:
                return Verdict.PENDING
            return Verdict.LANDED if table.metadata.table_uuid == self.table_uuid else Verdict.LOST
        if self.claims:
            return strongest(_judge_claim(claim, table) for claim in self.claims)
        return _judge_state(self.state, table.metadata)


def strongest(verdicts: Iterable[Verdict]) -> Verdict:
    """A request is atomic, so the best evidence about any of its parts decides for all."""
    return min(verdicts, key=lambda verdict: verdict.value)


def _claim(base: TableMetadata, snapshot: Snapshot, branch: str | None) -> Claim:
    ref = base.refs.get(branch) if branch else None
    return Claim(
        snapshot.snapshot_id,
        snapshot.manifest_list or "",
        snapshot.parent_snapshot_id,
        snapshot.sequence_number,
        branch,
        ref.snapshot_id if ref else None,
    )


def _judge_claim(claim: Claim, table: LoadedTable) -> Verdict:
    metadata = table.metadata
    if found := metadata.snapshot_by_id(claim.snapshot_id):
        return Verdict.LANDED if found.manifest_list == claim.manifest_list else Verdict.LOST
    if claim.branch is None:
        return _judge_staged(claim, metadata)
    if metadata.last_sequence_number < claim.sequence_number:
        return Verdict.PENDING
    verdict = _judge_by_branch(claim, claim.branch, table)
    # A rollback and an expiry leave the branch as if the snapshot had never been, and delete what a retry would reuse.
    return Verdict.UNDECIDED if verdict is not Verdict.LANDED and _may_be_expired(claim, table) else verdict


def _may_be_expired(claim: Claim, table: LoadedTable) -> bool:
    if claim.sequence_number:
        return all(each.sequence_number != claim.sequence_number for each in reversed(table.metadata.snapshots))
    return not table.storage.exists(claim.manifest_list)


def _judge_by_branch(claim: Claim, branch: str, table: LoadedTable) -> Verdict:
    metadata = table.metadata
    head = metadata.snapshot_by_ref(branch)
    if (head.snapshot_id if head else None) == claim.head:
        return Verdict.PENDING
    if head is None:
        return Verdict.UNDECIDED
    base = claim.parent_id if claim.head is None else claim.head
    for ancestor in metadata.ancestors(head.snapshot_id):
        if ancestor.parent_snapshot_id == claim.snapshot_id:
            return Verdict.LANDED
        if ancestor.parent_snapshot_id == base and (base is not None or starts_from_nothing(ancestor)):
            return Verdict.LOST
    if _holds_files_of(claim.snapshot_id, head, table):
        return Verdict.LANDED
    return Verdict.LOST if _number_went_to_another(claim, metadata) else Verdict.UNDECIDED


def starts_from_nothing(root: Snapshot) -> bool:
    """Some expiries erase the link to a removed parent. The totals then still show files that came before."""
    total = root.summary.get("total-data-files")
    return total is None or total == root.summary.get("added-data-files", "0")


def _judge_staged(claim: Claim, metadata: TableMetadata) -> Verdict:
    if _number_went_to_another(claim, metadata):
        return Verdict.LOST
    if metadata.last_sequence_number < claim.sequence_number:
        return Verdict.PENDING
    return Verdict.UNDECIDED


def _number_went_to_another(claim: Claim, metadata: TableMetadata) -> bool:
    # Catalogs refuse a used sequence number only in a snapshot that has a parent, and v1 has no such numbers.
    if claim.parent_id is None or not 0 < claim.sequence_number <= metadata.last_sequence_number:
        return False
    return any(
        snapshot.sequence_number == claim.sequence_number and snapshot.parent_snapshot_id is not None
        for snapshot in reversed(metadata.snapshots)
    )


def _holds_files_of(snapshot_id: int, head: Snapshot, table: LoadedTable) -> bool:
    """Entries keep the id of the snapshot that added them long after it is expired."""
    from icemeta.manifests import ManifestLayout
    from icemeta.manifests.columns import LocatedEntries, batches

    manifests = snapshot_manifests(table.storage, head)
    if any(manifest.added_snapshot_id == snapshot_id for manifest in manifests):
        return True
    for batch in batches([manifest for manifest in manifests if manifest.existing_files_count != 0]):
        layout = ManifestLayout.for_table(table.metadata, batch[0].partition_spec_id, batch[0].content)
        entries = LocatedEntries(list(load_sources(table.storage, batch)), layout)
        if snapshot_id in entries.columns(["snapshot_id"])["snapshot_id"].unique().to_pylist():
            return True
    return False


def _state(metadata: TableMetadata) -> dict[str, str]:
    """Digests of all that an update can set. A token holds them, and so gives away no property's value."""
    parts: dict[str, Any] = {
        "format-version": metadata.format_version,
        "location": metadata.location,
        "current:schema": metadata.current_schema_id,
        "current:spec": metadata.default_spec_id,
        "current:sort-order": metadata.default_sort_order_id,
        **{f"schema:{each.schema_id}": each.to_json() for each in metadata.schemas},
        **{f"spec:{each.spec_id}": each.to_json() for each in metadata.partition_specs},
        **{f"sort-order:{each.order_id}": each.to_json() for each in metadata.sort_orders},
        **{f"property:{key}": value for key, value in metadata.properties.items()},
        **{f"ref:{name}": ref.to_json() for name, ref in metadata.refs.items()},
        **{f"snapshot:{each.snapshot_id}": True for each in metadata.snapshots},
        **{f"statistics:{each.snapshot_id}": each.statistics_path for each in metadata.statistics},
        **{f"partition-statistics:{each.snapshot_id}": each.statistics_path for each in metadata.partition_statistics},
        "encryption-keys": repr(metadata.encryption_keys),
    }
    return {
        key: hashlib.blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=12).hexdigest()
        for key, value in parts.items()
    }


def _changed_state(base: TableMetadata, changed: TableMetadata) -> dict[str, str | None]:
    before, after = _state(base), _state(changed)
    state = {key: after.get(key) for key in sorted(before.keys() | after.keys()) if before.get(key) != after.get(key)}
    # A new schema stays in the table when a later commit selects another, so it is the better evidence.
    for kind in {key.partition(":")[0] for key in after.keys() - before.keys()}.intersection(_NUMBERED):
        state.pop(f"current:{kind}", None)
    return state


def _judge_state(expected: dict[str, str | None], metadata: TableMetadata) -> Verdict:
    found = _state(metadata)
    differing = [key for key, digest in expected.items() if found.get(key) != digest]
    if expected and not differing:
        return Verdict.LANDED
    # A rival's schema has the id that ours would have had, and selecting it broke our assertion for good.
    if any(key.partition(":")[0] in _NUMBERED and expected[key] and key in found for key in differing):
        return Verdict.LOST
    return Verdict.UNDECIDED


def encode_token(evidence: Iterable[Evidence]) -> str:
    document = {"version": _TOKEN_VERSION, "requests": [asdict(each) for each in evidence]}
    return base64.urlsafe_b64encode(orjson.dumps(document)).decode()


def decode_token(token: str) -> list[Evidence]:
    try:
        document = orjson.loads(base64.urlsafe_b64decode(token))
        if document["version"] != _TOKEN_VERSION:
            raise ValueError(f"it has version {document['version']}, which needs a newer icemeta")
        return [
            Evidence(each["table_uuid"], each["creates"], tuple(Claim(**c) for c in each["claims"]), each["state"])
            for each in document["requests"]
        ]
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidArgument(f"This is not the token of a CommitUnknown error: {error}") from error
