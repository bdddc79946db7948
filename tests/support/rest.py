"""Our REST server on a loopback port, and a network that misbehaves on cue."""

import ssl
import threading
import time
from collections import deque
from contextlib import contextmanager

import httpx

from icemeta.catalog.rest import RestCatalog
from icemeta.runtime import Runtime
from icemeta.server import Server, create_app

NO_WAITING = Runtime(sleep=lambda _: None)
# Plain HTTP needs no certificates, and loading them is slow.
NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@contextmanager
def rest_server(folder, *, warehouse=None, properties=None, **options):
    """A running server with its database in `folder`. It has `.uri`. The options are `create_app`'s."""
    app = create_app(str(warehouse or folder / "warehouse"), f"sqlite:///{folder}/catalog.db", properties, **options)
    with Server(app, port=0) as server:
        yield server


@contextmanager
def rest_client(uri, properties=None, *, runtime=NO_WAITING, transport=None):
    catalog = RestCatalog(uri, properties, runtime=runtime, transport=transport)
    try:
        yield catalog
    finally:
        catalog.close()


def is_commit(request):
    parts = request.url.raw_path.split(b"/")
    return request.method == "POST" and parts[-2] in (b"tables", b"transactions") and parts[-1] != b"rename"


class BrokenFault(BaseException):
    """Not an `Exception`: a commit would take that for a lost reply, and the test would pass without its fault."""


class FaultyTransport(httpx.BaseTransport):
    """Records requests, and hands each of the next commits to one fault: `fault(request, deliver) -> Response`."""

    def __init__(self, inner=None, latency_s=0):
        self.requests = []
        self._inner = inner or httpx.HTTPTransport(verify=NO_TRUST)
        self._latency_s = latency_s
        self._faults = deque()
        self._lock = threading.Lock()

    def inject(self, *faults, when=is_commit):
        self._faults.extend((when, fault) for fault in faults)

    @property
    def commits(self):
        return [request for request in self.requests if is_commit(request)]

    @property
    def unused_faults(self):
        return len(self._faults)

    def handle_request(self, request):
        with self._lock:
            self.requests.append(request)
            fault = self._faults.popleft()[1] if self._faults and self._faults[0][0](request) else None
        try:
            return fault(request, self.deliver) if fault else self.deliver(request)
        except httpx.TransportError:
            raise
        except Exception as error:
            raise BrokenFault(error) from error

    def deliver(self, request):
        time.sleep(self._latency_s)
        response = self._inner.handle_request(request)
        response.read()
        return response

    def close(self):
        self._inner.close()


def error_reply(status, kind="InjectedException", message="injected", headers=None):
    return httpx.Response(status, json={"error": {"message": message, "type": kind, "code": status}}, headers=headers)


def _outcome(outcome, headers):
    if isinstance(outcome, int):
        return error_reply(outcome, headers=headers)
    if isinstance(outcome, httpx.Response):
        return outcome
    raise outcome("injected")


def never_arrives(outcome=httpx.ReadTimeout, headers=None):
    """The server sees nothing. The client gets `outcome`: a status, a response or an httpx error class."""
    return lambda request, deliver: _outcome(outcome, headers)


def lands_but(outcome=httpx.ReadTimeout, headers=None, then=lambda: None):
    """The server carries the request out, `then()` runs, and the client gets `outcome` instead of the answer."""

    def fault(request, deliver):
        assert deliver(request).is_success
        then()
        return _outcome(outcome, headers)

    return fault


def after(rival):
    """`rival()` runs first, and then the request arrives as usual."""

    def fault(request, deliver):
        rival()
        return deliver(request)

    return fault


class Delayed:
    """A fault that times out and keeps the request in flight until `land()`."""

    def __call__(self, request, deliver):
        self.land = lambda: deliver(request)
        raise httpx.ReadTimeout("injected")


@contextmanager
def plain_http(uri, **options):
    """An HTTP client that knows nothing of Iceberg. Paths are relative to `/v1/`."""
    with httpx.Client(base_url=f"{uri}/v1/", transport=httpx.HTTPTransport(verify=NO_TRUST), **options) as client:
        yield client
