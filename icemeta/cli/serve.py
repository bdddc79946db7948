"""`icemeta serve`."""

import sys
from contextlib import suppress

import click

from icemeta.cli import units
from icemeta.cli.options import Connection, catalog_options, json_option
from icemeta.cli.output import print_json, say


@click.command()
@catalog_options
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8181, show_default=True, help="0 takes a free one.")
@click.option(
    "--token",
    envvar="ICEMETA_SERVE_TOKEN",
    help="The bearer token that clients must send. ICEMETA_SERVE_TOKEN keeps it off the command line.",
)
@click.option("--max-body", type=units.size, default="16MiB", show_default=True, help="The longest request taken.")
@click.option(
    "--idempotency-keys/--no-idempotency-keys",
    default=True,
    help="Keys are kept in memory, so turn them off when several servers share one address.",
)
@json_option
def serve(
    connection: Connection,
    host: str,
    port: int,
    token: str | None,
    max_body: int,
    idempotency_keys: bool,
    as_json: bool,
) -> None:
    """Run a REST catalog whose tables lie in --warehouse, until interrupted.

    --catalog is a SQLite or PostgreSQL catalog. Without it, the file catalog.db in the warehouse is used, and the
    warehouse is ./warehouse by default.
    """
    from icemeta.server import Server, create_app
    from icemeta.server.listener import check_address

    check_address(host, token is not None)
    app = create_app(
        connection.properties.get("warehouse") or (None if connection.uri else "warehouse"),
        connection.uri,
        connection.properties,
        token=token,
        idempotency_keys=idempotency_keys,
        max_body_bytes=max_body,
    )
    server = Server(app, host, port)
    if as_json:
        print_json({"uri": server.uri, "warehouse": app.warehouse.location})
    else:
        say(f"Serving {app.warehouse.location} at {server.uri}. Press Ctrl-C to stop.")
    sys.stdout.flush()
    with suppress(KeyboardInterrupt):
        server.run()
