"""Puts the application on a port, in the foreground or on a thread."""

import socket
import threading
from typing import Self

import uvicorn

from icemeta.catalog.rest.http import is_loopback
from icemeta.errors import CatalogError, InvalidArgument
from icemeta.server.app import CatalogApp

# Longer than clients keep an idle connection. Closing one just as a commit sets out would leave it in doubt.
_KEEP_ALIVE_S = 620
_SHUTDOWN_S = 10


def check_address(host: str, has_token: bool) -> None:
    if not has_token and not is_loopback(host):
        raise InvalidArgument(
            f"Other machines can reach the address {host!r}, so serving there needs a token. "
            "Set ICEMETA_SERVE_TOKEN, or serve on 127.0.0.1."
        )


class Server:
    """Listens from the moment it is made; port 0 takes a free one. `run()` it, or use `with` for a thread.

    When it stops, it closes the application's catalog.
    """

    def __init__(self, app: CatalogApp, host: str = "127.0.0.1", port: int = 8181) -> None:
        check_address(host, app.has_token)
        self.app = app
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise CatalogError(f"Cannot listen on {host}, port {port}: {error}") from error
        # Connections inherit this. Without it, a body waits 40 ms for the acknowledgement of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.uri = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_SHUTDOWN_S,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self.run, name="icemeta-server", daemon=True)

    def run(self) -> None:
        """Serve until interrupted, then let the requests in hand finish."""
        try:
            self._server.run([self._socket])
        finally:
            self._socket.close()
            self.app.catalog.close()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()
