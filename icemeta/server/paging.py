"""Pages of a listing. A token is the last name seen, so names that come and go between pages shift nothing."""

import base64
from bisect import bisect_right
from collections.abc import Iterable, Mapping

from icemeta.errors import InvalidArgument

_DEFAULT_SIZE = 1000


def page(names: Iterable[str], query: Mapping[str, str]) -> tuple[list[str], str | None]:
    """The names that the query asks for, and the token of the next page. With no `pageToken`, all of them."""
    ordered = sorted(names)
    size = query.get("pageSize", str(_DEFAULT_SIZE))
    if not size.isdecimal() or len(size) > 18 or int(size) < 1:
        raise InvalidArgument(f"pageSize must be a whole number above 0, not {size!r}")
    if "pageToken" not in query:
        return ordered, None
    try:
        after = base64.b16decode(query["pageToken"]).decode()
    except ValueError:
        raise InvalidArgument("pageToken is not one that this catalog gave out") from None
    start = bisect_right(ordered, after)
    chosen = ordered[start : start + int(size)]
    more = start + len(chosen) < len(ordered)
    return chosen, base64.b16encode(chosen[-1].encode()).decode() if more else None
