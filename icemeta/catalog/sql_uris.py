"""Database URIs as SQLAlchemy, JDBC and libpq spell them. No message here quotes one, since it may hold a password."""

import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

from icemeta.errors import InvalidArgument

_POSTGRES = re.compile(
    # Without the look-ahead, an @ in an option would make a password of all that comes before it.
    r"//(?:(?P<user>[^:/\[]*)(?::(?![0-9]+/[^@?]*\?)(?P<password>[^@]*))?@)?"
    r"(?P<place>[^?]*)(?:\?(?P<options>.*))?",
    re.DOTALL,
)
_JDBC_NAMES = {"ApplicationName": "application_name", "connectTimeout": "connect_timeout"}
# We keep a connection to one thread at a time ourselves.
_HARMLESS_IN_SQLITE = ("check_same_thread",)


def sqlite_path(after_scheme: str) -> tuple[str, dict[str, str]]:
    """The file, and the properties that the URI's options stand for."""
    if not (after_scheme + "/").startswith("///"):
        raise InvalidArgument("A SQLite URI has three slashes before a relative path, and four before an absolute")
    path, _, query = after_scheme[3:].partition("?")
    options = {key: value for key, value in parse_qsl(query, keep_blank_values=True) if key not in _HARMLESS_IN_SQLITE}
    if options.keys() - {"timeout"}:
        raise InvalidArgument("A SQLite URI takes only the options timeout and check_same_thread after '?'")
    return path, {"sql.timeout": options["timeout"]} if options else {}


def libpq_uri(after_scheme: str) -> str:
    """SQLAlchemy allows any character but @ in a password, an @ in a user name, and + for a space in an option."""
    match = _POSTGRES.fullmatch(after_scheme)
    if match is None:
        raise bad_postgres_uri()
    login = ":".join(quote(unquote(part), safe="") for part in match.group("user", "password") if part is not None)
    options: dict[str, str] = {}
    for pair in filter(None, (match["options"] or "").split("&")):
        key, _, value = pair.partition("=")
        # libpq keeps a plus, and a password is likelier to hold one than a space.
        value = unquote(value if key.endswith("password") else value.replace("+", " "))
        if key == "currentSchema":
            key, value = "options", f"-csearch_path={value}"
        elif (key, value) == ("ssl", "true"):
            options.setdefault("sslmode", "verify-full")  # what it means to JDBC
            continue
        options[_JDBC_NAMES.get(key, key)] = value
    return f"postgresql://{login and f'{login}@'}{match['place']}?{urlencode(options, quote_via=quote)}".removesuffix(
        "?"
    )


def bad_postgres_uri() -> InvalidArgument:
    return InvalidArgument(
        "The catalog's URI should look like postgresql://user:password@host:5432/database, with any @ in the password "
        "written as %40, and only libpq's options after '?'"
    )
