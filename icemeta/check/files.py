"""Rules about a file as such: that it is there, that it decodes, and that its Avro schema has ids."""

from collections.abc import Iterator

from icemeta.avro.container import Container
from icemeta.avro.schema import Node, parse_schema
from icemeta.check.findings import Finding, Rule
from icemeta.errors import FileMissing, FormatError


def unreadable(path: str, error: FileMissing | FormatError) -> Finding:
    """Other storage errors end the check instead: a store that cannot be reached says nothing about the table."""
    return missing(path) if isinstance(error, FileMissing) else Rule.FILE_READABLE.broken(str(error), path=path)


def missing(path: str) -> Finding:
    return Rule.FILE_EXISTS.broken(f"{path} does not exist", path=path)


def check_field_ids(container: Container) -> Iterator[Finding]:
    if names := list(_without_ids(parse_schema(container.schema_json, container.name))):
        yield Rule.AVRO_FIELD_IDS.broken(
            f"{container.name}: {len(names)} Avro fields have no field-id, such as {names[0]}",
            path=container.name,
            field=names[0],
        )


def _without_ids(node: Node) -> Iterator[str]:
    yield from (name for name, field_id in node.fields if field_id is None)
    for child in node.children:
        yield from _without_ids(child)
