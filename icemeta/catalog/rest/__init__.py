"""A client for the Iceberg REST catalog protocol."""

from icemeta.catalog.rest.client import RestCatalog

__all__ = ["RestCatalog"]
