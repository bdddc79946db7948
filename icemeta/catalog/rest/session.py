"""A conversation with one catalog: its configuration, and requests that are resent only where that is safe.

A request is resent if it only reads, if it provably did nothing (never sent, 401, 429), or under an idempotency
key. Once one send of a change has met an unknown fate, only a success settles it: a refusal of the resend may be
a refusal of our own first send's effect.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode
from uuid import UUID

import httpx
import orjson

from icemeta.catalog.protocol import Namespace, TableName
from icemeta.catalog.rest import wire
from icemeta.catalog.rest.auth import SigV4, Tokens
from icemeta.catalog.rest.http import Http, NoReply, Reply, check_header, parse_url
from icemeta.catalog.rest.outcomes import Problem, refusal
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import CatalogError, CommitUnknown, FormatError, IcemetaError, InvalidArgument, Unsupported
from icemeta.runtime import SYSTEM, Runtime
from icemeta.spec.properties import bool_property, int_property

T = TypeVar("T")

_FIRST_WAIT_S = 0.05
_MAX_WAIT_S = 10
_MAX_MESSAGE = 1000
# Not 500: there the catalog itself lost track, and the spec has it forget the key, so a resend would run again.
_GATEWAY_FAULTS = (408, 502, 503, 504)
_DURATION = re.compile(r"P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?", re.IGNORECASE)
_SECRET_KEY = re.compile(r"token$|secret|password|credential$|^header\.", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Config:
    """The client's properties merged with the catalog's, and what the catalog says it can do."""

    uri: str
    properties: Mapping[str, str] = field(repr=False)
    endpoints: frozenset[str] | None = None
    key_lifetime_s: float = 0

    @property
    def separator(self) -> str:
        return unquote(self.properties.get("namespace-separator") or wire.SEPARATOR)

    def offers(self, endpoint: Endpoint) -> bool:
        if self.endpoints is None:
            return endpoint is not Endpoint.LOAD_CREDENTIALS  # the only one we use outside the spec's default set
        return endpoint.value in self.endpoints or endpoint.value.replace("/{prefix}", "") in self.endpoints


@dataclass(frozen=True, slots=True)
class Call:
    endpoint: Endpoint
    about: TableName | Namespace = ()
    body: wire.Json | None = field(default=None, repr=False)
    query: Mapping[str, str] = field(default_factory=dict)
    etag: str | None = None
    # A token that the catalog issued for this one table.
    token: str | None = field(default=None, repr=False)

    @property
    def changes(self) -> bool:
        return self.endpoint.method != "GET" and not (self.body and self.body.get("stage-create"))

    def __str__(self) -> str:
        subject = self.about if isinstance(self.about, TableName) else ".".join(self.about)
        return f"{self.endpoint.name.lower().replace('_', ' ')} {subject}".strip()


class Session:
    def __init__(
        self,
        uri: str,
        properties: Mapping[str, str],
        runtime: Runtime = SYSTEM,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._given = Config(_base(uri, "The catalog's address"), dict(properties))
        self.runtime = runtime
        self._http = Http(self._given.properties, transport)
        self._tokens = Tokens(self._given.uri, properties, self._post_form, runtime)
        self._signer = SigV4(properties) if bool_property(properties, "rest.sigv4-enabled", False) else None
        self._key_mark = ""
        self._retries = int_property(properties, "rest.client.max-retries", 5)
        self._patience_s = int_property(properties, "rest.client.retry-timeout-ms", 120_000) / 1000

    def __reduce__(self) -> tuple[Any, ...]:
        """Storage that renews vended credentials takes its session to other processes, where it connects anew."""
        return Session, (self._given.uri, self._given.properties)

    @cached_property
    def config(self) -> Config:
        warehouse = self._given.properties.get("warehouse")
        call = Call(Endpoint.CONFIG, query={"warehouse": warehouse} if warehouse else {})
        return self._run(self._given, call, self._read_config)

    def call(self, call: Call, read: Callable[[Reply], T]) -> T:
        """Make the request, and give its successful reply to `read`."""
        if not self.config.offers(call.endpoint):
            raise Unsupported(f"Cannot {call}: the catalog at {self.config.uri} does not offer {call.endpoint.value}")
        return self._run(self.config, call, read)

    def url(self, call: Call) -> httpx.URL:
        return _url(self.config, call)

    def send_once(self, call: Call, *, key: str | None = None, read_timeout_s: float | None = None) -> Reply:
        """The reply whatever its status, or `NoReply`. For testing a catalog, where a resend would hide a fault."""
        headers = _headers(self.config, call)
        if key:
            headers[wire.IDEMPOTENCY_KEY] = key
        request = httpx.Request(call.endpoint.method, self.url(call), headers=headers, content=_encode(call))
        if read_timeout_s:
            request.extensions["timeout"] = {"read": read_timeout_s}
        return self._exchange(request, self._tokens.current())

    def redact(self, text: str) -> str:
        return self._without_secrets(self.config, text)

    def close(self) -> None:
        self._http.close()

    def _run(self, config: Config, call: Call, read: Callable[[Reply], T]) -> T:
        reply = self._send(config, call)
        try:
            return read(reply)
        except (IcemetaError, ValueError, TypeError, RecursionError) as error:
            text = self._describe(config, call, f"answered {reply.status}, but the reply is unusable: {error}")
            if call.changes:
                raise _unknown(text, None) from None
            raise (Unsupported if isinstance(error, Unsupported) else CatalogError)(text) from None

    def _send(self, config: Config, call: Call) -> Reply:
        url, headers, body = _url(config, call), _headers(config, call), _encode(call)
        keyed = call.changes and config.key_lifetime_s > 0
        if keyed:
            headers[wire.IDEMPOTENCY_KEY] = self.new_key()
        # Half the lifetime, so that the key is still remembered when a slow resend arrives.
        patience_s = min(self._patience_s, config.key_lifetime_s / 2) if keyed else self._patience_s
        started = self.runtime.monotonic()
        table_token, may_renew, mark = call.token, True, self._key_mark
        doubt = ""  # what became of the first send that may have changed something
        failures = 0
        while True:
            problem, retry_after_s = None, None
            if doubt and mark:
                headers[wire.KEY_MARK] = mark
            try:
                token = table_token or self._tokens.current()
                reply = self._exchange(httpx.Request(call.endpoint.method, url, headers=headers, content=body), token)
            except NoReply as silence:
                what = f"{'did not answer' if silence.sent else 'cannot be reached'} ({silence})"
                definite, transient = not silence.sent, "CERTIFICATE_VERIFY_FAILED" not in what
            except IcemetaError as error:
                if doubt:
                    raise _unknown(self._describe(config, call, doubt), None) from error
                raise
            else:
                if 200 <= reply.status < 300 or (reply.status == 304 and call.etag):
                    return reply
                if reply.status in (401, 419) and table_token:
                    table_token = None
                    continue
                if reply.status in (401, 419) and may_renew and self._tokens.discard(token):
                    may_renew = False
                    continue
                problem, retry_after_s = Problem.of(reply), reply.retry_after_s(self.runtime.now_ms())
                what, definite = f"answered {problem}".replace(token or "\0", "***"), problem.definite
                transient = reply.status in (429, *_GATEWAY_FAULTS) or (reply.status == 500 and not call.changes)

            if call.changes and not definite:
                doubt = doubt or what
            wait_s = max(retry_after_s or 0, self._backoff_s(failures))
            failures += 1
            in_time = self.runtime.monotonic() + wait_s - started <= patience_s
            if transient and (keyed or not doubt) and failures <= self._retries and in_time:
                self.runtime.sleep(wait_s)
            elif doubt:
                story = doubt if doubt == what else f"{doubt}, and to a resend it {what}"
                raise _unknown(self._describe(config, call, story), retry_after_s)
            elif problem:
                raise refusal(call.endpoint, problem, self._describe(config, call, what), retry_after_s)
            else:
                raise CatalogError(self._describe(config, call, what))

    def _exchange(self, request: httpx.Request, token: str) -> Reply:
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        if self._signer:
            self._signer.sign(request)
        reply = self._http.exchange(request)
        if (mark := reply.headers.get(wire.KEY_MARK)) and mark.isascii():
            self._key_mark = mark
        return reply

    def _post_form(self, url: httpx.URL, form: dict[str, str]) -> Reply:
        # Custom headers are meant for the catalog, and stay away from another host's token endpoint.
        at_catalog = str(url).startswith(self._given.uri + "/")
        headers = _custom_headers(self._given.properties) if at_catalog else {}
        request = httpx.Request("POST", url, data=form, headers={"Accept": "application/json", **headers})
        try:
            return self._exchange(request, "") if at_catalog else self._http.exchange(request)
        except NoReply as silence:
            raise CatalogError(f"The token endpoint {url.copy_with(query=None)} did not answer ({silence})") from None

    def _backoff_s(self, failures: int) -> float:
        return min(_FIRST_WAIT_S * 2.0 ** min(failures, 16), _MAX_WAIT_S) * self.runtime.random.uniform(0.5, 1)

    def new_key(self) -> str:
        """A version 7 UUID (RFC 9562): the time, the version, the variant, and 74 random bits."""
        bits = self.runtime.random.getrandbits
        return str(UUID(int=self.runtime.now_ms() % (1 << 48) << 80 | 7 << 76 | bits(12) << 64 | 2 << 62 | bits(62)))

    def _without_secrets(self, config: Config, what: str) -> str:
        secrets = [value.strip() for key, value in config.properties.items() if _SECRET_KEY.search(key)]
        for secret in sorted([*secrets, *self._tokens.secrets()], key=len, reverse=True):
            if len(secret) > 3:
                what = what.replace(secret, "***")
        return what

    def _describe(self, config: Config, call: Call, what: str) -> str:
        """A catalog's words may echo our secrets, or carry escape sequences for the terminal."""
        what = self._without_secrets(config, what)
        printable = "".join(letter if letter.isprintable() else " " for letter in what[:_MAX_MESSAGE])
        return f"{call}: the catalog at {config.uri} {printable}"

    def _read_config(self, reply: Reply) -> Config:
        body = reply.json()
        overrides = wire.settings(body, "overrides")
        properties = {**wire.settings(body, "defaults"), **self._given.properties, **overrides}
        uri = _base(overrides.get("uri") or self._given.uri, "the 'uri' that it names")
        if self._given.uri.startswith("https:") and not uri.startswith("https:"):
            raise FormatError(f"it moves the client from HTTPS to {uri}")
        endpoints = frozenset(wire.strings(wire.member(body, "endpoints", list, []), "endpoints"))
        lifetime = _DURATION.fullmatch(str(body.get("idempotency-key-lifetime")))
        parts = zip(lifetime.groups("0"), (86400, 3600, 60, 1), strict=True) if lifetime else ()
        return Config(uri, properties, endpoints or None, sum(float(count) * unit for count, unit in parts))


def _unknown(text: str, retry_after_s: float | None) -> CommitUnknown:
    return CommitUnknown(f"{text.rstrip('.')}. The change may or may not have been made.", retry_after_s=retry_after_s)


def _base(uri: str, what: str) -> str:
    url = parse_url(uri, what)
    if url.query or url.fragment:
        raise InvalidArgument(f"{what} cannot have a query or a fragment. Pass settings as properties.")
    return str(url).rstrip("/")


def _escape(text: str) -> str:
    # URL libraries and proxies would resolve "." and ".." as steps in the path.
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


def _url(config: Config, call: Call) -> httpx.URL:
    prefix = config.properties.get("prefix", "").strip("/")  # it arrives escaped
    parts = {"prefix": prefix}
    path = call.endpoint.path if prefix else call.endpoint.path.replace("/{prefix}", "")
    namespace = wire.check_name(call.about).namespace if isinstance(call.about, TableName) else call.about
    try:
        if "{namespace}" in path:
            parts["namespace"] = _escape(config.separator.join(wire.check_namespace(namespace, config.separator)))
        if isinstance(call.about, TableName):
            parts["table"] = _escape(call.about.name)
        query = f"?{urlencode(call.query, quote_via=quote)}" if call.query else ""
        return httpx.URL(config.uri + path.format_map(parts) + query)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise InvalidArgument(f"{str(call)[:_MAX_MESSAGE]!r} cannot be put in a URL: {error}") from None


def _custom_headers(properties: Mapping[str, str]) -> dict[str, str]:
    return {
        check_header(key.removeprefix("header."), f"The name {key!r}"): check_header(value, f"The property {key!r}")
        for key, value in properties.items()
        if key.startswith("header.")
    }


def _headers(config: Config, call: Call) -> httpx.Headers:
    headers = httpx.Headers({"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "icemeta"})
    headers["X-Iceberg-Access-Delegation"] = "vended-credentials"
    headers.update(_custom_headers(config.properties))
    if not headers["X-Iceberg-Access-Delegation"]:
        del headers["X-Iceberg-Access-Delegation"]
    if call.body is not None:
        headers["Content-Type"] = "application/json"
    if call.etag:
        headers["If-None-Match"] = call.etag
    return headers


def _encode(call: Call) -> bytes | None:
    try:
        return None if call.body is None else orjson.dumps(call.body)
    except orjson.JSONEncodeError as error:
        raise InvalidArgument(f"{str(call)!r} holds a value that JSON cannot carry: {error}") from None
