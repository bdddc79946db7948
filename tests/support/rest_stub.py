"""A REST catalog that says whatever a test scripts, and a clock that only sleeping moves."""

from collections import deque
from random import Random

import httpx

from icemeta.catalog.rest import RestCatalog
from icemeta.runtime import Runtime

URI = "https://catalog.invalid/api"

METADATA = {
    "format-version": 2,
    "table-uuid": "5f1b0c2e-7a44-4d0b-9a53-0c6f3f6f2a11",
    "location": "s3://bucket/db/t",
    "last-sequence-number": 0,
    "last-updated-ms": 1_700_000_000_000,
    "last-column-id": 1,
    "schemas": [
        {"type": "struct", "schema-id": 0, "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    ],
    "current-schema-id": 0,
    "partition-specs": [{"spec-id": 0, "fields": []}],
    "default-spec-id": 0,
    "last-partition-id": 999,
    "sort-orders": [{"order-id": 0, "fields": []}],
    "default-sort-order-id": 0,
}


def table_reply(headers=None, **members):
    body = {"metadata-location": "s3://bucket/db/t/metadata/1.metadata.json", "metadata": METADATA}
    return httpx.Response(200, json=body | {k.replace("_", "-"): v for k, v in members.items()}, headers=headers)


def json_reply(body):
    return httpx.Response(200, json=body)


class Clock:
    START_MS = 1_800_000_000_000

    def __init__(self):
        self.seconds = 0.0
        self.sleeps = []
        self.runtime = Runtime(self.now_ms, lambda: self.seconds, self.sleep, Random(1))

    def now_ms(self):
        return self.START_MS + int(self.seconds * 1000)

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.seconds += seconds


class Stub:
    """Answers the config request with `config`, a token request from `tokens`, and the rest from `script`."""

    def __init__(self, config=None, tokens=()):
        self.config = {"defaults": {}, "overrides": {}, **(config or {})}
        self.tokens = deque(tokens)
        self.clock = Clock()
        self.requests = []
        self._replies = deque()

    def connect(self, properties=None, uri=URI):
        return RestCatalog(uri, properties, runtime=self.clock.runtime, transport=httpx.MockTransport(self._answer))

    def script(self, *replies):
        """Each is a response, or an httpx error class to raise. `requests` starts afresh."""
        self._replies = deque(replies)
        self.requests.clear()

    def _answer(self, request):
        self.requests.append(request)
        if request.url.path.endswith("/v1/config"):
            return json_reply(self.config)
        reply = (self.tokens if b"grant_type" in request.content else self._replies).popleft()
        if isinstance(reply, httpx.Response):
            return reply
        raise reply("scripted")
