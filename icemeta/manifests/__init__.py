"""Manifests and manifest lists: bytes to entries and back, with no I/O.

The modules that need NumPy, Arrow or pyroaring (`columns`, `merge`, `cluster`, `bulk`, `puffin`) are imported by name.
"""

from icemeta.manifests.adding import write_added_files
from icemeta.manifests.encoding import conform
from icemeta.manifests.entries import (
    DataFile,
    EncodedManifest,
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestSource,
    PartitionSummary,
)
from icemeta.manifests.json_forms import (
    data_file_from_json,
    data_file_to_json,
    manifest_file_from_json,
    manifest_file_to_json,
)
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.lists import ManifestList, write_manifest_list
from icemeta.manifests.packing import pack_bins, plan_merge
from icemeta.manifests.reading import read_manifest, with_counts
from icemeta.manifests.summaries import merge_summaries, summarize
from icemeta.manifests.writing import added_entries, write_manifest, write_manifests

__all__ = [
    "DataFile",
    "EncodedManifest",
    "EntryStatus",
    "FileContent",
    "ManifestContent",
    "ManifestEntry",
    "ManifestFile",
    "ManifestLayout",
    "ManifestList",
    "ManifestSource",
    "PartitionSummary",
    "added_entries",
    "conform",
    "data_file_from_json",
    "data_file_to_json",
    "manifest_file_from_json",
    "manifest_file_to_json",
    "merge_summaries",
    "pack_bins",
    "plan_merge",
    "read_manifest",
    "summarize",
    "with_counts",
    "write_added_files",
    "write_manifest",
    "write_manifest_list",
    "write_manifests",
]
