"""Who may ask at all, decided from the headers alone before any body is read."""

import hashlib
import hmac
import re
from collections.abc import Mapping

from icemeta.catalog.rest.http import is_loopback
from icemeta.server.messages import Answer, problem

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


def refuse_stranger(headers: Mapping[str, str], peer: str | None, token: str | None) -> Answer | None:
    # Browsers mark what a page sends with one of these, and pages cannot take them off. "none" is the address bar.
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        return problem(403, "ForbiddenException", "Requests from web pages are refused")
    if token is not None:
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(_digest(offered.strip()), _digest(token)):
            return None
        message = "This catalog needs a bearer token, and none or a wrong one was sent"
        return problem(401, "NotAuthorizedException", message, {"WWW-Authenticate": "Bearer"})
    # A page can point its own host name at 127.0.0.1 (DNS rebinding), but that name still arrives in Host.
    host = _HOST.fullmatch(headers.get("host", ""))
    if not host or not is_loopback(host[1] or host[2]) or (peer is not None and not is_loopback(peer)):
        message = "Without a token, this catalog answers only its own machine, at localhost or a loopback address"
        return problem(403, "ForbiddenException", message)
    return None


def refuse_content(headers: Mapping[str, str]) -> Answer | None:
    """An HTML form can post anything but JSON without the browser asking us first."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return problem(415, "BadRequestException", "The body must be sent with Content-Type: application/json")
    if headers.get("content-encoding", "identity").lower() != "identity":
        return problem(415, "BadRequestException", "The body must not be compressed")
    return None


def _digest(token: str) -> bytes:
    """Digests are of equal length, so that the time a comparison takes does not tell the token's."""
    return hashlib.sha256(token.encode()).digest()
