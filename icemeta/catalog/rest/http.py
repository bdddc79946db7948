"""One HTTP exchange: TLS, timeouts, a bound on the reply, and what a failure proves about the request's fate."""

import os
import ssl
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import Any

import httpx
import orjson

from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec.properties import int_property

MAX_REPLY_BYTES = 1 << 30

# These arise before the first byte of the request leaves. Any other failure may have come after the last one.
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


class NoReply(Exception):
    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        self.sent = sent


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: httpx.Headers = field(repr=False)
    body: bytes = field(repr=False)

    def json(self) -> Any:
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError as error:
            # The decoder's error carries the whole document, which may hold credentials.
            raise FormatError(f"it is not JSON ({error.msg})") from None

    def expect_no_page(self) -> None:
        """A proxy's sign-in page comes with a 200 too, and says nothing of what the catalog did."""
        if self.body.strip():
            self.json()

    def retry_after_s(self, now_ms: int) -> float | None:
        text = self.headers.get("Retry-After", "").strip()
        if text.isdecimal():
            return float(text)
        try:
            return max(0.0, parsedate_to_datetime(text).timestamp() - now_ms / 1000)
        except (ValueError, OverflowError):
            return None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_url(text: str, what: str) -> httpx.URL:
    """No message repeats the text: a mistyped address may hold a password."""
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        raise InvalidArgument(f"{what} is not a valid URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidArgument(f"{what} must be a URL like https://host:port/path")
    if url.userinfo:
        raise InvalidArgument(f"{what} holds a user name or password. Use the property 'token' or 'credential'.")
    return url


def check_header(text: str, what: str) -> str:
    """Refuse here what the HTTP library would refuse with the secret in its message."""
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise InvalidArgument(f"{what} holds a character that cannot go in an HTTP header")
    return text


class Http:
    """Connections, opened on demand. Redirects are never followed, so credentials go only where they were sent."""

    def __init__(self, properties: Mapping[str, str], transport: httpx.BaseTransport | None) -> None:
        self._properties = properties
        self._transport = transport
        self._timeout = httpx.Timeout(
            _seconds(properties, "rest.client.socket-timeout-ms", 60_000),
            connect=_seconds(properties, "rest.client.connection-timeout-ms", 10_000),
        )
        self._clients: dict[tuple[int, str, str], httpx.Client] = {}
        self._lock = threading.Lock()

    def exchange(self, request: httpx.Request) -> Reply:
        request.extensions["timeout"] = self._timeout.as_dict() | request.extensions.get("timeout", {})
        try:
            response = self._client(request.url).send(request, stream=True)
            try:
                return Reply(response.status_code, response.headers, _read_bounded(response))
            finally:
                response.close()
        except (httpx.RequestError, OSError) as error:
            # Not chained: httpx's errors hold the request, and h11's may quote a header.
            detail = "" if isinstance(error, httpx.LocalProtocolError) else f": {error}"
            raise NoReply(f"{type(error).__name__}{detail}", sent=not isinstance(error, _NEVER_SENT)) from None

    def close(self) -> None:
        with self._lock:
            clients, self._clients = self._clients, {}
        for client in clients.values():
            client.close()

    def _client(self, url: httpx.URL) -> httpx.Client:
        # A forked child that kept its parent's sockets would read the parent's replies as its own.
        key = (os.getpid(), url.scheme, url.host)
        with self._lock:
            if key not in self._clients:
                self._clients[key] = httpx.Client(
                    transport=self._transport,
                    # Loading certificates takes longer than a commit, and plain HTTP has no use for them.
                    verify=self._tls() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    trust_env=not is_loopback(url.host),  # a proxy's loopback is not ours
                )
            return self._clients[key]

    def _tls(self) -> ssl.SSLContext:
        key = "ssl.cabundle"
        try:
            if not (bundle := self._properties.get(key)):
                context = httpx.create_ssl_context()
            elif os.path.isdir(bundle):
                context = ssl.create_default_context(capath=bundle)
            else:
                context = ssl.create_default_context(cafile=bundle)
            key = "ssl.client.cert"
            if certificate := self._properties.get(key):
                context.load_cert_chain(certificate, self._properties.get("ssl.client.key"))
        except OSError as error:
            raise InvalidArgument(f"{key}: cannot load {self._properties.get(key)}: {error}") from error
        return context


def _seconds(properties: Mapping[str, str], key: str, default_ms: int) -> float:
    milliseconds = int_property(properties, key, default_ms)
    if milliseconds <= 0:
        raise InvalidArgument(f"{key} must be above 0, not {milliseconds}")
    return milliseconds / 1000


def _read_bounded(response: httpx.Response) -> bytes:
    chunks, size = [], 0
    for chunk in response.iter_bytes():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise NoReply(f"the reply is longer than the limit of {MAX_REPLY_BYTES} bytes", sent=True)
        chunks.append(chunk)
    return b"".join(chunks)
