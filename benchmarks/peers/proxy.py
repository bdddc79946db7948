"""A loopback proxy that makes a local store as slow as a remote one, and counts its requests."""

import re
import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

COUNT_PATH = "/.requests"
# A client waits for each reply before it sends again, so a request starts a chunk.
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.[01]\r\n")


@contextmanager
def slow_proxy(endpoint: str, delay_s: float) -> Iterator[str]:
    """Yields the endpoint to use instead. A GET of `COUNT_PATH` on it answers with the number of requests so far."""
    upstream = urlsplit(endpoint)
    requests: list[bytes] = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            client = self.request
            with suppress(ConnectionError), socket.create_connection((upstream.hostname, upstream.port)) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    if not (chunk := source.recv(1 << 20)):
                        return
                    if source is client and (request := _REQUEST.match(chunk)):
                        if request[2] == COUNT_PATH.encode():
                            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % len(requests))
                            return
                        requests.append(request[1])
                        time.sleep(delay_s)
                    (server if source is client else client).sendall(chunk)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


def requests_so_far(endpoint: str) -> int:
    address = urlsplit(endpoint)
    with socket.create_connection((address.hostname, address.port), timeout=10) as connection:
        connection.sendall(f"GET {COUNT_PATH} HTTP/1.0\r\n\r\n".encode())
        return int(connection.makefile("rb").read().rpartition(b"\n")[2])
