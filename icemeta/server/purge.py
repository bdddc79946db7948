"""Dropping a table together with its files."""

from collections.abc import Iterator

from icemeta.catalog.protocol import CatalogBackend, LoadedTable, TableName
from icemeta.errors import IcemetaError
from icemeta.maintenance.reachable import Workers, live_paths, manifests_of
from icemeta.maintenance.sweep import require_collectable, statistics_paths
from icemeta.server.messages import log
from icemeta.server.warehouse import Warehouse
from icemeta.storage import is_within, real_location


def purge(catalog: CatalogBackend, name: TableName, warehouse: Warehouse) -> None:
    """Delete the files that the table reaches and that lie in its own folder. Metadata can name any file at all."""
    table = catalog.load(name)
    catalog.drop(name)
    # The drop has happened, so from here on no failure may look like a refusal.
    try:
        require_collectable(table)
        folder = real_location(table.metadata.location)
        if any(is_within(other, folder) or is_within(folder, other) for other in _folders(catalog, ())):
            log.warning("%r was dropped, and its files kept: another table shares its folder", str(name))
            return
        # All are found before any is deleted, so that a damaged table keeps its files.
        for location in dict.fromkeys(_reachable(table)):
            if warehouse.holds(location) and is_within(real_location(location), folder):
                warehouse.delete(location)
    except IcemetaError as error:
        log.warning("%r was dropped, and some or all of its files kept: %r", str(name), str(error))


def _folders(catalog: CatalogBackend, parent: tuple[str, ...]) -> Iterator[str]:
    for namespace in catalog.list_namespaces(parent):
        for name in catalog.list_tables(namespace):
            yield real_location(catalog.load(name).metadata.location)
        yield from _folders(catalog, namespace)


def _reachable(table: LoadedTable) -> Iterator[str]:
    metadata, storage = table.metadata, table.storage
    manifests = manifests_of(metadata, storage, metadata.snapshots, Workers())
    for _, paths in live_paths(metadata, storage, manifests, Workers()):
        yield from paths
    yield from (manifest.manifest_path for manifest in manifests)
    yield from (snapshot.manifest_list for snapshot in metadata.snapshots if snapshot.manifest_list)
    yield from (path for _, path in statistics_paths(metadata))
    yield from (entry.metadata_file for entry in metadata.metadata_log)
    yield table.metadata_location or ""
