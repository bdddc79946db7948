"""s3fs clients, shared by all storages with the same settings."""

import os
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from icemeta.errors import InvalidArgument, Unsupported, import_extra
from icemeta.spec.properties import bool_property
from icemeta.storage.locations import refuse_password
from icemeta.storage.settings import seconds

REQUESTS_IN_FLIGHT = 32

_SETTING_PREFIXES = ("s3.", "client.")
_opening = threading.Lock()


class S3Client:
    """s3fs sets up the session. Requests bypass its paths, which alter some keys and add a HEAD to each read."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        def setting(name: str) -> str | None:
            return properties.get(f"s3.{name}") or properties.get(f"client.{name}") or None

        self.endpoint = properties.get("s3.endpoint") or None
        if self.endpoint is not None and not self.endpoint.startswith(("http://", "https://")):
            raise InvalidArgument("The property s3.endpoint must start with https:// or http://")
        refuse_password(self.endpoint or "", "The property s3.endpoint")
        if setting("role-arn") or bool_property(properties, "s3.remote-signing-enabled", False):
            raise Unsupported(
                "s3.role-arn and remote signing are not supported. Use vended credentials, or a profile that "
                "assumes the role (s3.profile-name)."
            )
        key, secret = setting("access-key-id"), setting("secret-access-key")
        if (key is None) != (secret is None):
            raise InvalidArgument("The properties s3.access-key-id and s3.secret-access-key go together")
        self.secrets = [value for value in (secret, setting("session-token")) if value]
        config = {
            "connect_timeout": seconds(properties, "s3.connect-timeout", 10),
            "read_timeout": seconds(properties, "s3.request-timeout", 60),
            "retries": {"mode": "standard", "total_max_attempts": 4},
            "max_pool_connections": 2 * REQUESTS_IN_FLIGHT,
            "s3": {"addressing_style": _addressing_style(properties)},
            # Many stores that imitate S3 refuse the trailing checksums that botocore sends by default.
            "request_checksum_calculation": "when_required",
        }
        if proxy := properties.get("s3.proxy-uri"):
            config["proxies"] = {"http": proxy, "https": proxy}
        s3fs = import_extra("s3fs", "s3")
        self._filesystem = s3fs.S3FileSystem(
            anon=bool_property(properties, "s3.anonymous", False),
            key=key,
            secret=secret,
            token=setting("session-token"),
            profile=setting("profile-name"),
            endpoint_url=self.endpoint,
            client_kwargs={"region_name": setting("region"), "verify": properties.get("s3.ca-bundle")},
            config_kwargs=config,
            skip_instance_cache=True,
            use_listings_cache=False,
        )
        self.loop = self._filesystem.loop
        self.encryption = _encryption(properties)
        self.buckets_with_conditional_put: set[str] = set()

    async def request(self, operation: str, **parameters: Any) -> Any:
        return await getattr(await self._filesystem.set_session(), operation)(**parameters)


def client_for(properties: Mapping[str, str]) -> S3Client:
    settings = frozenset((key, value) for key, value in properties.items() if key.startswith(_SETTING_PREFIXES))
    with _opening:
        return _open(os.getpid(), settings)


@lru_cache(maxsize=32)
def _open(pid: int, settings: frozenset[tuple[str, str]]) -> S3Client:
    """`pid` keeps a forked process off its parent's connections."""
    return S3Client(dict(settings))


def _addressing_style(properties: Mapping[str, str]) -> str:
    """PyIceberg's property and Java's. With neither, a custom endpoint gets path style."""
    if bool_property(properties, "s3.force-virtual-addressing", False):
        return "virtual"
    if "s3.path-style-access" in properties:
        return "path" if bool_property(properties, "s3.path-style-access", False) else "virtual"
    return "auto"


def _encryption(properties: Mapping[str, str]) -> dict[str, str]:
    kind = properties.get("s3.sse.type", "none").lower()
    if kind == "none":
        return {}
    algorithms = {"s3": "AES256", "kms": "aws:kms", "dsse-kms": "aws:kms:dsse"}
    if kind not in algorithms:
        raise Unsupported(f"s3.sse.type must be none, s3, kms or dsse-kms, not {kind!r}")
    key = properties.get("s3.sse.key")
    return {"ServerSideEncryption": algorithms[kind], **({"SSEKMSKeyId": key} if key and kind != "s3" else {})}
