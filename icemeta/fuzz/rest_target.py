"""A REST catalog, spoken to in raw requests: our client's retries and leniency would hide what we look for."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.http import NoReply
from icemeta.catalog.rest.outcomes import Problem
from icemeta.catalog.rest.session import Call, Session
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import FormatError, NotAuthorized
from icemeta.fuzz.messages import NO_REPLY, NOT_OFFERED, Reply, Request
from icemeta.fuzz.targets import Throttle, one_line
from icemeta.runtime import SYSTEM
from icemeta.storage import Storage, open_storage

_DEFAULTS = {"rest.client.socket-timeout-ms": "10000", "header.X-Iceberg-Access-Delegation": ""}
_HANG_UP_AFTER_S = 0.001
_MAX_PAGES = 200
_BUSY_RETRIES = 3
_MAX_BUSY_WAIT_S = 5
_LISTS = {Endpoint.LIST_TABLES: "identifiers", Endpoint.LIST_NAMESPACES: "namespaces"}
# A catalog that advertises nothing often lacks these, and its router then answers 404.
_OFTEN_ABSENT = (
    Endpoint.RENAME_TABLE,
    Endpoint.REGISTER_TABLE,
    Endpoint.COMMIT_TRANSACTION,
    Endpoint.UPDATE_NAMESPACE,
    Endpoint.DROP_TABLE,
    Endpoint.DROP_NAMESPACE,
)


class RestTarget:
    def __init__(self, uri: str, properties: Mapping[str, str], throttle: Throttle) -> None:
        self.throttle = throttle
        self.purges = True
        self._session = Session(uri, {**_DEFAULTS, **properties})
        self._cache: dict[TableName, tuple[str, Any]] = {}
        try:
            self._config = self._session.config
        except BaseException:
            self.close()
            raise

    def send(self, request: Request) -> Reply:
        endpoint, advertised = request.endpoint, self._config.endpoints is not None
        if not self._config.offers(endpoint) or (endpoint.method == "HEAD" and not advertised):
            return Reply(NOT_OFFERED, message="the catalog does not advertise it")
        query = {"purgeRequested": "true"} if request.purge else {}
        if endpoint is Endpoint.LIST_NAMESPACES and request.namespace:
            query["parent"] = self._config.separator.join(request.namespace)
        if request.paged:
            query |= {"pageToken": "", "pageSize": "1"}
        call = Call(endpoint, request.about, request.body or None, query)
        return self._list(request, call) if endpoint in _LISTS else self._once(request, call)

    def new_key(self) -> str | None:
        return self._session.new_key() if self._config.key_lifetime_s else None

    def storage(self, location: str) -> Storage:
        return open_storage(self._config.properties)

    def delete_files(self, token: str) -> None:
        """Only the catalog can, when it is asked to purge."""

    def close(self) -> None:
        self._session.close()

    def _list(self, request: Request, call: Call) -> Reply:
        key = _LISTS[call.endpoint]
        items: list[object] = []
        for _ in range(_MAX_PAGES):
            reply = self._once(request, call)
            if not (reply.ok and isinstance(reply.body, dict) and isinstance(reply.body.get(key) or [], list)):
                return reply
            items += reply.body.get(key) or []
            token = reply.body.get("next-page-token")
            if not token or token == call.query.get("pageToken"):
                return replace(reply, body=None if token else {key: items})
            call = replace(call, query={**call.query, "pageToken": str(token)})
        return Reply(NOT_OFFERED, message=f"the list has more than {_MAX_PAGES} pages")

    def _once(self, request: Request, call: Call) -> Reply:
        etag, cached = self._cache.get(request.table, (None, None)) if request.cached else (None, None)
        patience_s = _HANG_UP_AFTER_S if request.hang_up else None
        path = self._session.url(call).raw_path.decode()
        for attempt in range(_BUSY_RETRIES + 1):
            self.throttle.wait()
            try:
                answer = self._session.send_once(replace(call, etag=etag), key=request.key, read_timeout_s=patience_s)
            except NoReply as silence:
                return Reply(NO_REPLY, None, one_line(self._session.redact(str(silence))), path)
            if answer.status != 429 or attempt == _BUSY_RETRIES:
                break
            time.sleep(min(answer.retry_after_s(SYSTEM.now_ms()) or 1, _MAX_BUSY_WAIT_S))
        if answer.status == 304 and etag:
            return Reply(200, cached, "304 Not Modified, to the ETag of an earlier load", path)
        if not 200 <= answer.status < 300:
            return self._refusal(request, Problem.of(answer), path)
        try:
            body = answer.json()
        except FormatError:
            body = None
        if request.cached and (new_etag := answer.headers.get("ETag", "")) and new_etag.isascii():
            self._cache[request.table] = (new_etag, body)
        return Reply(answer.status, body, path=path)

    def _refusal(self, request: Request, problem: Problem, path: str) -> Reply:
        message = one_line(self._session.redact(": ".join(filter(None, (problem.kind, problem.message)))))
        if problem.status in (401, 419):
            raise NotAuthorized(f"The catalog answered {problem.status} to {request}: {message}")
        unrouted = problem.status == 404 and request.endpoint in _OFTEN_ABSENT and "NoSuch" not in problem.kind
        unsupported = problem.status == 400 and "Unsupported" in problem.kind
        if unsupported or (unrouted and self._config.endpoints is None):
            return Reply(NOT_OFFERED, None, f"{problem.status} {message}", path)
        return Reply(problem.status, None, message, path)
