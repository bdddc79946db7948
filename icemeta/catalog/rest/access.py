"""What a catalog grants for one table: settings, a token, and storage credentials that are renewed as they age."""

import math
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest import wire
from icemeta.catalog.rest.http import Reply, check_header
from icemeta.catalog.rest.session import Call, Session
from icemeta.catalog.rest.wire import Endpoint, member
from icemeta.errors import IcemetaError, StorageError
from icemeta.storage import is_local, normalize_location
from icemeta.storage.settings import storage_properties

_MAX_HEAD_START_MS = 300_000
_MIN_INTERVAL_MS = 1000

Settings = dict[str, str]


class TableAccess:
    """A storage's credential provider. Every load of the table updates it, so older `Table` objects gain too."""

    def __init__(self, session: Session, name: TableName, body: wire.Json) -> None:
        self._session = session
        self._name = name
        self._renewing = threading.Lock()
        self.update(body)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._expires_at_ms == math.inf:
            # Nothing will need renewing, so workers get no credentials for the catalog.
            return partial, (_choose, [(prefix, storage_properties(settings)) for prefix, settings in self._choices])
        return TableAccess, (self._session, self._name, self._body)

    def update(self, body: wire.Json) -> None:
        """Take the `config` and `storage-credentials` of a reply."""
        config = wire.settings(body, "config")
        credentials = member(body, "storage-credentials", list, [])
        vended = [(_spelling(member(one, "prefix", str)), wire.settings(one, "config")) for one in credentials]
        vended.sort(key=lambda pair: -len(pair[0]))
        choices = [(prefix, _overlay(config, settings)) for prefix, settings in [*vended, ("", {})]]
        self.token = check_header(config.get("token", ""), "'token'") or None
        # A 304 brings no new credentials, which is only safe if we can tell when these run out.
        self.outlasts_not_modified = all(
            _expiry_ms(settings) < math.inf or not settings.get("s3.session-token") for _, settings in choices
        )
        self._body = {"config": config, "storage-credentials": credentials}
        self._choices = choices
        self._plan_renewal(min(_expiry_ms(settings) for settings in [pair[1] for pair in vended] or [config]))

    def __call__(self, location: str) -> Mapping[str, str]:
        now_ms = self._session.runtime.now_ms
        if now_ms() >= self._renew_at_ms:
            with self._renewing:
                if now_ms() >= self._renew_at_ms:
                    self._renew()
        return _choose(self._choices, location)

    def _plan_renewal(self, expires_at_ms: float) -> None:
        now_ms = self._session.runtime.now_ms()
        head_start = min((expires_at_ms - now_ms) / 2, _MAX_HEAD_START_MS)
        self._expires_at_ms = expires_at_ms
        self._renew_at_ms = max(expires_at_ms - head_start, now_ms + _MIN_INTERVAL_MS)

    def _renew(self) -> None:
        def keep_config(reply: Reply) -> None:
            self.update({**self._body, "storage-credentials": member(reply.json(), "storage-credentials", list)})

        try:
            if self._session.config.offers(Endpoint.LOAD_CREDENTIALS):
                self._session.call(Call(Endpoint.LOAD_CREDENTIALS, self._name, token=self.token), keep_config)
            else:
                call = Call(Endpoint.LOAD_TABLE, self._name, query={"snapshots": "refs"})
                self._session.call(call, lambda reply: self.update(reply.json()))
        except IcemetaError as error:
            if self._session.runtime.now_ms() >= self._expires_at_ms:
                raise StorageError(f"The storage credentials for {self._name} have expired: {error}") from error
            self._plan_renewal(self._expires_at_ms)


def _choose(choices: list[tuple[str, Settings]], location: str) -> Settings:
    spelled = _spelling(location)
    return next(settings for prefix, settings in choices if spelled.startswith(prefix))


def _spelling(location: str) -> str:
    """`s3a` as `s3`. A prefix may be as short as `s3`, and its final slash counts."""
    if is_local(location):
        return location
    return normalize_location(location) + location[len(location.rstrip("/")) :]


def _overlay(config: Settings, credentials: Settings) -> Settings:
    """A vended key must not be paired with the session token of another key."""
    if "s3.access-key-id" in credentials:
        config = {key: value for key, value in config.items() if not key.startswith("s3.session-token")}
    return config | credentials


def _expiry_ms(settings: Settings) -> float:
    """From `s3.session-token-expires-at-ms`, or its like for other stores."""
    stamps = (value for key, value in settings.items() if "token-expires-at" in key)
    return min((float(stamp) for stamp in stamps if stamp.isdecimal()), default=math.inf)
