"""Scan planning: finding files in manifests, matching deletes to them, and the metadata tables."""

from icemeta.scan.listing import load_sources, snapshot_manifests

__all__ = ["load_sources", "snapshot_manifests"]
