"""Finished blocks with the facts about them, and their assembly into a manifest.

A settled block holds only EXISTING entries with every inherited value written out, so no merge changes its bytes. Our
manifests name their settled blocks in the header key `icemeta.settled-blocks`, along with their counts. The next merge
copies those blocks without inflating them, on the strength of the file's checksum. Other readers ignore the key.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from icemeta.avro.container import Block, Container, new_nonce, write_container
from icemeta.errors import FormatError
from icemeta.manifests.entries import EncodedManifest, ManifestFile, PartitionSummary
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.summaries import Summaries, merge_summaries

MIN_COPIED_BYTES = 8 << 10
"""Smaller blocks are regrouped rather than copied: they compress badly, and would pile up."""

_INDEX_KEY = "icemeta.settled-blocks"
_INDEX_VERSION = 1

Counts = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class PathCounts:
    """How many entries took each path: copied still compressed, spliced, or converted through fastavro first."""

    copied: int = 0
    spliced: int = 0
    converted: int = 0

    def __add__(self, other: "PathCounts") -> "PathCounts":
        return PathCounts(self.copied + other.copied, self.spliced + other.spliced, self.converted + other.converted)

    @property
    def total(self) -> int:
        return self.copied + self.spliced + self.converted


@dataclass(frozen=True, slots=True)
class Merged:
    manifest: EncodedManifest
    paths: PathCounts


@dataclass(frozen=True, slots=True)
class Portion:
    """Some of a manifest's blocks. Counts of files and rows are indexed by `EntryStatus`."""

    blocks: list[Block]
    settled: list[bool]
    settled_rows: int
    files: Counts
    rows: Counts
    min_sequence_number: int | None
    live_summaries: list[Summaries | None]
    deleted_summaries: list[Summaries | None]
    paths: PathCounts

    def with_unread(self, indexes: Sequence["SettledIndex"]) -> "Portion":
        """Add the facts about blocks that were copied on the word of their header."""
        files, rows = sum(index.files for index in indexes), sum(index.rows for index in indexes)
        return replace(
            self,
            settled_rows=self.settled_rows + rows,
            files=_total([self.files, (files, 0, 0)]),
            rows=_total([self.rows, (rows, 0, 0)]),
            min_sequence_number=_lowest([self, *indexes]),
            live_summaries=[*self.live_summaries, *(index.summaries for index in indexes)],
            paths=self.paths + PathCounts(copied=files),
        )


class SettledIndex(NamedTuple):
    """`min_sequence_number` and `summaries` cover all live entries of the manifest, which a merge keeps together."""

    blocks: frozenset[int]
    files: int
    rows: int
    min_sequence_number: int | None
    summaries: Summaries | None


def assemble(portions: Sequence[Portion], layout: ManifestLayout) -> Merged:
    blocks = [block for portion in portions for block in portion.blocks]
    flags = [flag for portion in portions for flag in portion.settled]
    live = merge_summaries(layout.partition_type, [each for portion in portions for each in portion.live_summaries])
    lowest = _lowest(portions)
    nonce, header = new_nonce(), dict(layout.header)
    if settled := [index for index, flag in enumerate(flags) if flag]:
        header[_INDEX_KEY] = orjson.dumps(
            {
                "version": _INDEX_VERSION,
                "sync": nonce.hex(),
                "blocks": settled,
                "rows": str(sum(portion.settled_rows for portion in portions)),
                "min-sequence-number": lowest,
                "partitions": live
                and [[s.contains_null, s.contains_nan, _hex(s.lower_bound), _hex(s.upper_bound)] for s in live],
            }
        )
    every = [each for portion in portions for each in (*portion.live_summaries, *portion.deleted_summaries)]
    manifest = EncodedManifest(
        data=write_container(layout.avro_schema_json, layout.codec, header, blocks, nonce),
        partition_spec_id=layout.spec.spec_id,
        content=layout.content,
        files=_total(portion.files for portion in portions),
        rows=_total(portion.rows for portion in portions),
        min_sequence_number=lowest,
        partitions=merge_summaries(layout.partition_type, every),
    )
    return Merged(manifest, sum((portion.paths for portion in portions), PathCounts()))


def read_index(container: Container, listed: ManifestFile, layout: ManifestLayout) -> SettledIndex | None:
    """The blocks that can be copied unread into a manifest of this layout."""
    index_json = container.metadata.get(_INDEX_KEY)
    # A tool that rewrites a manifest may keep its header. It draws a new sync marker, and the index then means nothing.
    if index_json is None or container.nonce is None:
        return None
    if not index_json.startswith(b'{"version":%d,"sync":"%s"' % (_INDEX_VERSION, container.nonce.hex().encode())):
        return None
    if (container.schema_json, container.codec) != (layout.avro_schema_json, layout.codec):
        return None
    try:
        index = orjson.loads(index_json)
        blocks = frozenset(index["blocks"])
        files, rows = sum(container.blocks[number].count for number in blocks), int(index["rows"])
        if index["partitions"] is None:
            return None
        summaries = tuple(
            PartitionSummary(null, nan, _bytes(low), _bytes(high)) for null, nan, low, high in index["partitions"]
        )
        found = SettledIndex(blocks, files, rows, index["min-sequence-number"], summaries)
    except (ValueError, TypeError, LookupError) as error:
        raise FormatError(f"{container.name}: the header key {_INDEX_KEY} is not valid: {error!r}") from error
    # Counts that cannot be right are for the full check to report, in its own words.
    in_file = sum(block.count for block in container.blocks)
    if listed.live_files_count is None or listed.live_files_count + (listed.deleted_files_count or 0) != in_file:
        return None
    return found


def without_settled(container: Container, listed: ManifestFile, index: SettledIndex) -> tuple[Container, ManifestFile]:
    """The manifest, and its row in the list, as if the settled blocks were not there."""
    rest = [block for number, block in enumerate(container.blocks) if number not in index.blocks]
    rows = None if listed.existing_rows_count is None else listed.existing_rows_count - index.rows
    files = (listed.existing_files_count or 0) - index.files
    return replace(container, blocks=rest), replace(listed, existing_files_count=files, existing_rows_count=rows)


def _lowest(parts: Sequence[Portion | SettledIndex]) -> int | None:
    return min((part.min_sequence_number for part in parts if part.min_sequence_number is not None), default=None)


def _total(counts: Iterable[Counts]) -> Counts:
    existing, added, deleted = map(sum, zip((0, 0, 0), *counts, strict=True))
    return existing, added, deleted


def _hex(bound: bytes | None) -> str | None:
    return None if bound is None else bound.hex()


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text)
