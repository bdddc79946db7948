"""Who the client is: a bearer token, OAuth2 client credentials, an AWS signature."""

import base64
import hashlib
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import httpx
import orjson

from icemeta.catalog.rest.http import Reply, check_header, parse_url
from icemeta.catalog.rest.wire import member
from icemeta.errors import CatalogError, FormatError, InvalidArgument, NotAuthorized, import_extra
from icemeta.runtime import Runtime

_MAX_HEAD_START_S = 300


class Tokens:
    """The bearer token: the one given, or one fetched with `credential` and replaced shortly before it expires.

    Only the user's own properties count here. A catalog that could name the token endpoint would get the secret.
    """

    def __init__(
        self,
        uri: str,
        properties: Mapping[str, str],
        post: Callable[[httpx.URL, dict[str, str]], Reply],
        runtime: Runtime,
    ) -> None:
        self._post = post
        self._runtime = runtime
        self._token = check_header(properties.get("token", ""), "The property 'token'")
        self._renew_at = math.inf
        self._lock = threading.Lock()
        self._form: dict[str, str] = {}
        if credential := properties.get("credential", "").strip():
            client_id, secret = credential.split(":", 1) if ":" in credential else ("", credential)
            form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
            form["scope"] = properties.get("scope", "catalog")
            form |= {key: properties.get(key, "") for key in ("audience", "resource")}
            self._form = {key: value for key, value in form.items() if value}
            endpoint = properties.get("oauth2-server-uri") or f"{uri}/v1/oauth/tokens"
            self._url = parse_url(endpoint, "The property 'oauth2-server-uri'")

    def current(self) -> str:
        with self._lock:
            if self._form and not self._token:
                self._fetch()
            elif self._runtime.monotonic() >= self._renew_at:
                try:
                    self._fetch()
                except CatalogError:
                    # Renewal starts early, so the old token may outlast a short outage of the token endpoint.
                    if self._runtime.monotonic() >= self._expires_at:
                        raise
            return self._token

    def discard(self, refused: str) -> bool:
        """Forget a token that the catalog refused, and say whether another can be had."""
        with self._lock:
            if self._form and self._token == refused:
                self._token = ""
        return bool(self._form)

    def secrets(self) -> list[str]:
        return [self._token, self._form.get("client_secret", "")]

    def _fetch(self) -> None:
        asked_at = self._runtime.monotonic()
        reply = self._post(self._url, self._form)
        where = f"The token endpoint {self._url.copy_with(query=None)}"
        if reply.status != 200:
            error = NotAuthorized if reply.status in (400, 401, 403) else CatalogError
            raise error(
                f"{where} answered {reply.status}{_oauth_error(reply)}. "
                "Check the properties 'credential', 'scope' and 'oauth2-server-uri'."
            )
        try:
            body = reply.json()
            self._token = check_header(member(body, "access_token", str), "'access_token'")
        except (FormatError, InvalidArgument) as error:
            raise CatalogError(f"{where} sent an unusable reply: {error}") from None
        life_s = _life_s(self._token, body.get("expires_in"), self._runtime.now_ms())
        self._expires_at: float = asked_at + life_s
        self._renew_at = self._expires_at - min(life_s / 10, _MAX_HEAD_START_S)


def _oauth_error(reply: Reply) -> str:
    """Only the error's code (RFC 6749, 5.2): a description may quote the credentials."""
    known = ("invalid_request", "invalid_client", "invalid_grant", "invalid_scope", "unauthorized_client")
    return next((f" ({code})" for code in known if code.encode() in reply.body), "")


def _life_s(token: str, expires_in: Any, now_ms: int) -> float:
    """`expires_in` comes first, as it needs no agreement between clocks. With no expiry, a 401 prompts renewal."""
    try:
        if expires_in is not None:
            return float(expires_in)
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - now_ms / 1000
    except (ValueError, LookupError, TypeError):
        return math.inf


class SigV4:
    """Signs requests for AWS Glue, S3 Tables and API Gateway, with the given keys or else AWS's default chain."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self._auth = import_extra("botocore.auth", "s3").SigV4Auth
        self._request = import_extra("botocore.awsrequest", "s3").AWSRequest
        self._failures = import_extra("botocore.exceptions", "s3")

        def given(name: str) -> str | None:
            return properties.get(f"rest.{name}") or properties.get(f"client.{name}")

        self._session = import_extra("botocore.session", "s3").Session(profile=given("profile-name"))
        if key := given("access-key-id"):
            if not (secret := given("secret-access-key")):
                raise InvalidArgument("rest.access-key-id is set, but rest.secret-access-key is not")
            self._session.set_credentials(key, secret, given("session-token"))
        self._service = properties.get("rest.signing-name", "execute-api")
        self._region = properties.get("rest.signing-region") or properties.get("client.region")

    def sign(self, request: httpx.Request) -> None:
        try:
            region = self._region or self._session.get_config_variable("region")
            credentials = self._session.get_credentials()
            frozen = credentials and credentials.get_frozen_credentials()
        except (self._failures.BotoCoreError, self._failures.ClientError) as error:
            raise NotAuthorized(f"Cannot get AWS credentials to sign with: {error}") from error
        if not region:
            raise InvalidArgument("rest.sigv4-enabled needs a region: set rest.signing-region")
        if not frozen:
            raise NotAuthorized("No AWS credentials to sign with: set rest.access-key-id and rest.secret-access-key")
        # The signature takes the Authorization header, so a bearer token moves to where Java's client puts it.
        if bearer := request.headers.pop("Authorization", None):
            request.headers["Original-Authorization"] = bearer
        request.headers["X-Amz-Content-SHA256"] = hashlib.sha256(request.content).hexdigest()
        signed = self._request(request.method, str(request.url), dict(request.headers), request.content)
        self._auth(frozen, self._service, region).add_auth(signed)
        request.headers.update(dict(signed.headers.items()))
