"""Commands on a catalog's namespaces and tables."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
import orjson

from icemeta.cli.options import Connection, catalog_options, create_namespaces, json_option, key_values
from icemeta.cli.output import print_outcome, warn
from icemeta.errors import FormatError, IcemetaError, InvalidArgument, NoSuchNamespace

if TYPE_CHECKING:
    from icemeta.catalog import CatalogBackend, Namespace, TableName
    from icemeta.storage import Storage

set_option = click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="A property to give it.")


@click.command()
@click.argument("name")
@click.argument("metadata_json")
@catalog_options
@json_option
def register(name: str, metadata_json: str, connection: Connection, as_json: bool) -> None:
    """Add the table in METADATA_JSON to the catalog as NAME, and make its namespace if absent.

    No file is copied. Commit to a table through one catalog only, or its histories part.
    """
    from icemeta.storage import absolute_location

    if os.path.isdir(metadata_json):
        raise click.UsageError(f"{metadata_json} is a folder. Name the table's current *.metadata.json file.")
    backend, table_name = connection.catalog().backend, _table_name(name)
    location = absolute_location(metadata_json)
    try:
        loaded = backend.register(table_name, location)
    except NoSuchNamespace:
        create_namespaces(backend, table_name.namespace)
        loaded = backend.register(table_name, location)
    facts = {"table": name, "metadata_location": loaded.metadata_location, "read_only": loaded.read_only}
    print_outcome(as_json, f"Registered {name}.", facts)
    if loaded.read_only:
        warn(f"warning: {loaded.read_only}")


@click.group()
def namespace() -> None:
    """List, create or drop namespaces."""


@namespace.command("list")
@click.argument("parent", required=False)
@catalog_options
@json_option
def list_namespaces(parent: str | None, connection: Connection, as_json: bool) -> None:
    """List the namespaces at the top, or those in PARENT."""
    for levels in connection.catalog().backend.list_namespaces(_levels(parent)):
        print_outcome(as_json, ".".join(levels), {"namespace": levels})


@namespace.command("create")
@click.argument("name")
@set_option
@catalog_options
@json_option
def create_namespace(name: str, settings: tuple[str, ...], connection: Connection, as_json: bool) -> None:
    """Create a namespace, and its parents if absent."""
    backend, levels, properties = connection.catalog().backend, _levels(name), key_values(settings, "--set")
    create_namespaces(backend, levels[:-1])
    backend.create_namespace(levels, properties)
    print_outcome(as_json, f"Created the namespace {name}.", {"namespace": levels})


@namespace.command("drop")
@click.argument("name")
@catalog_options
@json_option
def drop_namespace(name: str, connection: Connection, as_json: bool) -> None:
    """Drop an empty namespace."""
    connection.catalog().backend.drop_namespace(_levels(name))
    print_outcome(as_json, f"Dropped the namespace {name}.", {"namespace": _levels(name)})


@click.group()
def table() -> None:
    """List, create, rename or drop tables."""


@table.command("list")
@click.argument("parent", metavar="[NAMESPACE]", required=False)
@catalog_options
@json_option
def list_tables(parent: str | None, connection: Connection, as_json: bool) -> None:
    """List the tables in NAMESPACE, or in all namespaces."""
    backend = connection.catalog().backend
    for levels in [_levels(parent)] if parent else _all_namespaces(backend, ()):
        for name in backend.list_tables(levels):
            print_outcome(as_json, str(name), {"table": str(name), "namespace": name.namespace, "name": name.name})


@table.command("create")
@click.argument("name")
@click.option("--column", "columns", metavar="NAME:TYPE", multiple=True, help="An optional column, such as id:long.")
@click.option("--schema", "schema_file", metavar="FILE", help="A schema in Iceberg's JSON form, or a Parquet file.")
@click.option("--partition-by", metavar="FIELD", multiple=True, help="Such as region, day(ts) or 'bucket(16, id)'.")
@click.option("--sort-by", metavar="FIELD", multiple=True, help="Such as 'id desc'.")
@click.option("--location", help="The table's folder. By default the catalog chooses one.")
@set_option
@catalog_options
@json_option
def create_table(
    name: str,
    columns: tuple[str, ...],
    schema_file: str | None,
    partition_by: tuple[str, ...],
    sort_by: tuple[str, ...],
    location: str | None,
    settings: tuple[str, ...],
    connection: Connection,
    as_json: bool,
) -> None:
    """Create an empty table, and its namespace if absent."""
    from icemeta.catalog import TableDefinition
    from icemeta.spec import PartitionSpec, SortOrder
    from icemeta.storage import open_storage

    if bool(columns) == bool(schema_file):
        raise click.UsageError("give the columns with either --column or --schema")
    table_name = _table_name(name)
    schema = _read_schema(open_storage(connection.properties), schema_file) if schema_file else _schema_of(columns)
    definition = TableDefinition(
        schema,
        PartitionSpec.of(schema, *partition_by),
        SortOrder.of(schema, *sort_by),
        location,
        key_values(settings, "--set"),
    )
    backend = connection.catalog().backend
    create_namespaces(backend, table_name.namespace)
    created = backend.create(table_name, definition)
    facts = {"table": name, "location": created.metadata.location, "metadata_location": created.metadata_location}
    print_outcome(as_json, f"Created {name} at {created.metadata.location}", facts)


@table.command("rename")
@click.argument("name")
@click.argument("new_name")
@catalog_options
@json_option
def rename_table(name: str, new_name: str, connection: Connection, as_json: bool) -> None:
    """Give a table another name, in any namespace. Its files stay where they are."""
    connection.catalog().backend.rename(_table_name(name), _table_name(new_name))
    print_outcome(as_json, f"Renamed {name} to {new_name}.", {"table": new_name, "previous": name})


@table.command("drop")
@click.argument("name")
@catalog_options
@json_option
def drop_table(name: str, connection: Connection, as_json: bool) -> None:
    """Take a table out of the catalog. No file is deleted."""
    backend, table_name = connection.catalog().backend, _table_name(name)
    location = None
    # A table whose metadata is lost or damaged can still be dropped.
    with suppress(IcemetaError):
        location = backend.load(table_name).metadata_location
    backend.drop(table_name)
    last = f" Its last metadata file is {location}" if location else ""
    print_outcome(as_json, f"Dropped {name}, and kept its files.{last}", {"table": name, "metadata_location": location})


def _levels(name: str | None) -> Namespace:
    levels = () if name is None else tuple(name.split("."))
    if not all(levels):
        raise InvalidArgument(f"{name!r} is not a namespace: a level is empty")
    return levels


def _table_name(name: str) -> TableName:
    from icemeta.catalog import TableName

    parsed = TableName.parse(name)
    if not parsed.namespace:
        raise InvalidArgument(f"{name!r} has no namespace: expected namespace.table")
    return parsed


def _all_namespaces(backend: CatalogBackend, parent: Namespace) -> Iterable[Namespace]:
    for child in backend.list_namespaces(parent):
        # A server without nested namespaces may ignore the parent, and answer with the top level for ever.
        if child[:-1] == parent:
            yield child
            yield from _all_namespaces(backend, child)


def _schema_of(columns: Iterable[str]) -> Any:
    from icemeta.spec import NestedField, Schema, type_from_json

    fields = []
    for field_id, column in enumerate(columns, 1):
        name, _, kind = column.partition(":")
        if not name or not kind:
            raise InvalidArgument(f"--column {column!r} is not of the form NAME:TYPE")
        fields.append(NestedField(field_id, name, type_from_json(kind.strip().lower())))
    return Schema(tuple(fields))


def _read_schema(storage: Storage, location: str) -> Any:
    from icemeta.spec import Schema

    if storage.read_range(location, 0, 4) == b"PAR1":
        from icemeta.data.footers import schema_of_parquet

        return schema_of_parquet(storage, location)
    try:
        return Schema.from_json(orjson.loads(storage.read(location).decode("utf-8-sig")))
    except ValueError as error:
        raise FormatError(f"{location} is neither Parquet nor a schema in UTF-8 JSON: {error}") from None
