"""The ASGI application: routes, limits, and the step from the event loop to a worker thread."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import parse_qsl, quote, unquote, unquote_plus

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from icemeta.catalog.protocol import CatalogBackend
from icemeta.catalog.rest.http import check_header
from icemeta.catalog.rest.wire import KEY_MARK, Endpoint
from icemeta.errors import InvalidArgument
from icemeta.runtime import SYSTEM, Runtime
from icemeta.server import guard
from icemeta.server.handlers import Handlers
from icemeta.server.idempotency import LIFETIME_S, Replays
from icemeta.server.messages import Answer, Question, answer_or_problem, ok, problem
from icemeta.server.warehouse import Warehouse

MAX_BODY_BYTES = 16 << 20

_SAFETY_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}


class CatalogApp:
    """Serves a catalog over the REST protocol. The catalog should have `warehouse` as its storage."""

    def __init__(
        self,
        catalog: CatalogBackend,
        warehouse: Warehouse,
        *,
        token: str | None = None,
        client_defaults: Mapping[str, str] | None = None,
        idempotency_keys: bool = True,
        max_body_bytes: int = MAX_BODY_BYTES,
        runtime: Runtime = SYSTEM,
    ) -> None:
        self.catalog = catalog
        self.warehouse = warehouse
        self._token = None if token is None else check_header(token, "The server's token")
        if self._token == "":
            raise InvalidArgument("The server's token is empty")
        self._max_body_bytes = max_body_bytes
        self._replays = Replays(runtime) if idempotency_keys else None
        handlers = Handlers(catalog, warehouse).by_endpoint()
        config = ok(
            {"defaults": dict(client_defaults or {}), "overrides": {}, "endpoints": [e.value for e in handlers]}
            | ({"idempotency-key-lifetime": f"PT{LIFETIME_S}S"} if idempotency_keys else {})
        )
        self._handlers = {**handlers, Endpoint.CONFIG: lambda _: config}
        self._routes = [(compile_path(e.path.replace("/{prefix}", ""))[0], e) for e in self._handlers]

    @property
    def has_token(self) -> bool:
        return self._token is not None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            answer = await self._answer(Request(scope, receive))
        except ClientDisconnect:
            return
        body = b"" if scope["method"] == "HEAD" else answer.body
        media_type = "application/json" if body else None
        headers = {**_SAFETY_HEADERS, **answer.headers, **({KEY_MARK: self._replays.mark()} if self._replays else {})}
        await Response(body, answer.status, headers, media_type)(scope, receive, send)

    async def _answer(self, request: Request) -> Answer:
        headers = dict(request.headers.items())
        if refused := guard.refuse_stranger(headers, request.client and request.client.host, self._token):
            return refused
        # Matched before decoding, since a name may hold an escaped slash.
        path = (request.scope.get("raw_path") or quote(request.scope["path"]).encode()).decode("latin-1")
        matches = {e.method: (e, found) for pattern, e in self._routes if (found := pattern.match(path))}
        if not matches:
            return problem(404, "NotFoundException", f"This catalog has no endpoint at {path}")
        if request.method not in matches:
            message = f"{path} does not take {request.method}"
            return problem(405, "UnsupportedOperationException", message, {"Allow": ", ".join(matches)})
        endpoint, found = matches[request.method]
        # Java's client writes a space in a path as "+". From anyone else, that is a plus.
        decode = unquote_plus if headers.get("x-client-version", "").startswith("Apache Iceberg") else unquote
        try:
            names = {key: decode(text, errors="strict") for key, text in found.groupdict().items()}
            query = dict(parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict"))
        except UnicodeDecodeError:
            return problem(400, "BadRequestException", "The URL's escapes are not UTF-8")
        body = await self._body(request, headers) if request.method == "POST" else b""
        if isinstance(body, Answer):
            return body
        return await run_in_threadpool(self._handle, Question(endpoint, names, query, headers, body))

    async def _body(self, request: Request, headers: Mapping[str, str]) -> bytes | Answer:
        if refused := guard.refuse_content(headers):
            return refused
        declared = headers.get("content-length", "")
        if not (declared.isdecimal() and int(declared) > self._max_body_bytes):
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > self._max_body_bytes:
                    break
            else:
                return bytes(body)
        return problem(413, "BadRequestException", f"The body is longer than the limit of {self._max_body_bytes} bytes")

    def _handle(self, question: Question) -> Answer:
        work = partial(answer_or_problem, question.endpoint, partial(self._handlers[question.endpoint], question))
        if self._replays and question.endpoint.method in ("POST", "DELETE"):
            return self._replays.once(question, work)
        return work()
