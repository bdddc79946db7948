"""Bin packing that keeps order, as Java's manifest merging does it."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TypeVar

from icemeta.manifests.entries import ManifestContent, ManifestFile

T = TypeVar("T")


def pack_stream(items: Iterable[T], target: int, weight: Callable[[T], int]) -> Iterator[list[T]]:
    """Runs of consecutive items that weigh at most `target`, filled from the start. A heavier item stands alone."""
    members: list[T] = []
    total = 0
    for item in items:
        size = weight(item)
        if members and total + size > target:
            yield members
            members, total = [], 0
        members.append(item)
        total += size
    if members:
        yield members


def pack_bins(items: Iterable[T], target: int, weight: Callable[[T], int]) -> list[list[T]]:
    """As `pack_stream`, but filled from the end.

    Manifests are listed newest first, so the bin with room left is the one that the next commit adds to.
    """
    return [members[::-1] for members in pack_stream(list(items)[::-1], target, weight)][::-1]


def plan_merge(manifests: Iterable[ManifestFile], target: int, min_count: int) -> list[list[ManifestFile]]:
    """The next list, as groups: one of several manifests is to be merged, and one of a single manifest is kept.

    Data comes before deletes, and newer specs before older ones. The bin with the first manifest of its content is
    left unmerged while it has fewer than `min_count` members.
    """
    groups: dict[tuple[ManifestContent, int], list[ManifestFile]] = {}
    first: dict[ManifestContent, ManifestFile] = {}
    for manifest in manifests:
        groups.setdefault((manifest.content, -manifest.partition_spec_id), []).append(manifest)
        first.setdefault(manifest.content, manifest)
    plan: list[list[ManifestFile]] = []
    for (content, _), group in sorted(groups.items()):
        for members in pack_bins(group, target, attrgetter("manifest_length")):
            if members[0] is first[content] and len(members) < min_count:
                plan += [[manifest] for manifest in members]
            else:
                plan.append(members)
    return plan
