"""Named catalogs in a TOML file, which keeps secrets off the command line. No error here quotes a value."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from icemeta.errors import InvalidArgument

CONFIG_VERSION = 1


def config_path() -> Path:
    if given := os.environ.get("ICEMETA_CONFIG"):
        return Path(given)
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "icemeta", "config.toml")


def named_catalogs() -> dict[str, dict[str, str]]:
    """Each `[catalog.NAME]` table's properties, `uri` among them."""
    path = config_path()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidArgument(f"{path} is not valid TOML: {error}") from None
    if document.pop("version", CONFIG_VERSION) != CONFIG_VERSION:
        raise InvalidArgument(f"{path} has a version that this icemeta does not know: it reads {CONFIG_VERSION}")
    catalogs = document.pop("catalog", {})
    if document or not isinstance(catalogs, dict):
        key = next(iter(document), "catalog")
        raise InvalidArgument(f"{path}: unexpected {key!r}. Each catalog goes under a heading [catalog.NAME]")
    named = {}
    for name, table in catalogs.items():
        if not isinstance(table, dict) or not isinstance(table.get("uri"), str):
            raise InvalidArgument(f"{path}: [catalog.{name}] needs a uri")
        named[name] = dict(_flatten(table, "", f"{path}: [catalog.{name}]"))
    return named


def _flatten(table: Mapping[str, object], prefix: str, where: str) -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `s3.endpoint` as a nested table, which has to mean the same as the quoted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.", where)
        elif isinstance(value, str | int | float):
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)
        else:
            raise InvalidArgument(f"{where} {prefix}{key} must be text, a number, true or false")
