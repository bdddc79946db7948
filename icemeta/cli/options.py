"""The options that commands share, and opening what they name."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import icemeta
from icemeta.cli import units
from icemeta.errors import InvalidArgument, NamespaceExists, NoSuchNamespace, NoSuchTable

if TYPE_CHECKING:
    from icemeta.api import Catalog, Table
    from icemeta.catalog import CatalogBackend, Namespace

Command = Callable[..., None]

json_option = click.option(
    "--json", "as_json", is_flag=True, envvar="ICEMETA_JSON", help="Print JSON, one object on each line."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
branch_option = click.option(
    "--branch", default="main", show_default=True, metavar="NAME", help="The branch to change."
)


def key_values(pairs: Iterable[str], what: str) -> dict[str, str]:
    parsed = {}
    for number, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not key or not equals:
            # Named by position, since the text may be a secret.
            raise InvalidArgument(f"{what} number {number} is not of the form KEY=VALUE")
        parsed[key] = value
    return parsed


@dataclass(frozen=True, slots=True)
class Connection:
    """What `--catalog`, `--warehouse` and `--property` said. Either field may hold secrets."""

    uri: str | None = field(repr=False)
    properties: Mapping[str, Any] = field(repr=False)

    def catalog(self) -> Catalog:
        """The catalog, which is closed when the command ends."""
        if self.uri is None:
            raise InvalidArgument("this command needs a catalog: pass --catalog URI or set ICEMETA_CATALOG")
        catalog = icemeta.load_catalog(self.uri, **self.properties)
        click.get_current_context().call_on_close(catalog.backend.close)
        return catalog


@dataclass(frozen=True, slots=True)
class Target:
    """The TABLE argument: a name in the connection's catalog, or a path where it has none."""

    name: str
    connection: Connection

    def open(self) -> Table:
        if self.connection.uri is not None:
            return self.connection.catalog().load_table(self.name)
        try:
            return icemeta.open_table(self.name, **self.connection.properties)
        except NoSuchTable as error:
            if "." not in self.name or _is_path(self.name) or os.path.exists(self.name):
                raise
            raise NoSuchTable(f"{error}. For a name in a catalog, pass --catalog URI or set ICEMETA_CATALOG") from error

    def find(self) -> Table | None:
        try:
            return self.open()
        except NoSuchTable:
            return None

    def create(self, schema: Any, **definition: Any) -> Table:
        """Create the table, and its namespace if absent. The keywords are those of `Catalog.create_table`."""
        if self.connection.uri is None:
            return icemeta.create_table(self.name, schema, exist_ok=True, **definition, **self.connection.properties)
        catalog = self.connection.catalog()
        create_namespaces(catalog.backend, tuple(self.name.split(".")[:-1]))
        return catalog.create_table(self.name, schema, exist_ok=True, **definition)


def create_namespaces(backend: CatalogBackend, levels: Namespace) -> None:
    """Looks first, since someone who may use a namespace is often not allowed to create one."""
    for prefix in (levels[:depth] for depth in range(1, len(levels) + 1)):
        try:
            backend.namespace_properties(prefix)
        except NoSuchNamespace:
            with suppress(NamespaceExists):
                backend.create_namespace(prefix, {})


def catalog_options(command: Command) -> Command:
    """Add `--catalog`, `--warehouse` and `--property`, and pass them as `connection`."""

    @click.option(
        "--catalog",
        metavar="URI",
        envvar="ICEMETA_CATALOG",
        help="sqlite:///FILE, postgresql://..., http(s)://..., a warehouse folder, or a name from the config file.",
    )
    @click.option("--warehouse", metavar="LOCATION", envvar="ICEMETA_WAREHOUSE", help="The catalog's warehouse.")
    @click.option("--property", "pairs", metavar="KEY=VALUE", multiple=True, help="A catalog or storage property.")
    @wraps(command)
    def with_connection(catalog: str | None, warehouse: str | None, pairs: tuple[str, ...], **others: Any) -> None:
        try:
            inherited = shlex.split(os.environ.get("ICEMETA_PROPERTY", ""))
        except ValueError as error:
            raise InvalidArgument(f"ICEMETA_PROPERTY cannot be split into KEY=VALUE pairs: {error}") from None
        properties = key_values(inherited, "in ICEMETA_PROPERTY, pair")
        given = key_values(pairs, "--property")
        if warehouse:
            (properties if _from_environment("warehouse") else given)["warehouse"] = warehouse
        command(connection=Connection(catalog, properties | given), **others)

    return with_connection


def table_argument(command: Command) -> Command:
    """Add TABLE and the catalog options, and pass them as `target`."""

    @click.argument("table")
    @catalog_options
    @wraps(command)
    def with_target(table: str, connection: Connection, **others: Any) -> None:
        # A catalog that is set for the whole shell must not stand in the way of opening a path.
        if _from_environment("catalog") and _is_path(table):
            connection = Connection(None, connection.properties)
        command(target=Target(table, connection), **others)

    return with_target


def snapshot_options(command: Command) -> Command:
    """Add `--ref`, `--snapshot` and `--as-of`, and pass them as `at`, the keywords that a scan takes."""

    @click.option("--ref", metavar="NAME", help="Read this branch or tag.")
    @click.option("--snapshot", "snapshot_id", type=int, metavar="ID", help="Read this snapshot.")
    @click.option("--as-of", type=units.time, metavar="TIME", help="Read the table as it was then (UTC by default).")
    @wraps(command)
    def with_choice(ref: str | None, snapshot_id: int | None, as_of: int | None, **others: Any) -> None:
        command(at={"ref": ref, "snapshot_id": snapshot_id, "as_of": as_of}, **others)

    return with_choice


def _is_path(table: str) -> bool:
    return "/" in table or os.sep in table or table.endswith(".metadata.json")


def _from_environment(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) == ParameterSource.ENVIRONMENT
