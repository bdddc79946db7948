"""Replay files. Only `history` is ever run: the explanation and the requests are there for people to read."""

import os
import re
from pathlib import Path
from typing import Any

import orjson

from icemeta.errors import FormatError, InvalidArgument, LimitExceeded, Unsupported
from icemeta.fuzz.findings import Finding
from icemeta.fuzz.vocabulary import Node, validate

FORMAT = "icemeta-fuzz-replay"
VERSION = 1
MAX_BYTES = 16 << 20

_MAX_FILE_NAME = 150


def requests_json(finding: Finding) -> list[dict[str, Any]]:
    """No header and no reply body is kept, since that is where credentials travel."""
    began = finding.events[0].start
    return [
        {
            "number": number,
            "client": event.client,
            "what": str(event.request),
            "method": event.request.endpoint.method,
            "path": event.reply.path,
            **({"body": event.request.body} if event.request.body else {}),
            "status": event.reply.status or None,
            **({"message": event.reply.message} if event.reply.message else {}),
            **({"note": event.note} if event.note else {}),
            **({"culprit": True} if event in finding.culprits else {}),
            "ms": [round((at - began) * 1000, 2) for at in (event.start, event.end)],
        }
        for number, event in enumerate(finding.events, 1)
    ]


def replay_json(finding: Finding) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "id": finding.id,
        "kind": finding.kind,
        "title": finding.title,
        "explanation": finding.explanation,
        "history": finding.history,
        "requests": requests_json(finding),
    }


def write_replay(finding: Finding, folder: str | os.PathLike[str]) -> Path:
    """Write the finding to a file in the folder that is named after its id."""
    path = Path(folder, re.sub(r"[^A-Za-z0-9+-]", "_", finding.id)[:_MAX_FILE_NAME] + ".json")
    document = replay_json(finding)
    # One request on each line keeps the file short enough to read.
    document["requests"] = [orjson.Fragment(orjson.dumps(request)) for request in document["requests"]]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    return path


def read_replay(file: str | os.PathLike[str]) -> tuple[str, Node]:
    """The id of the finding that the file was written for, and its history."""
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"Cannot read the replay file {file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"{file} is larger than the {MAX_BYTES} bytes that a replay file may have")
    try:
        document = orjson.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise FormatError(f"{file} is not JSON in UTF-8: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f"{file} is not a replay file: its 'format' is not '{FORMAT}'")
    if document.get("version") != VERSION:
        raise Unsupported(f"{file} has the replay version {document.get('version')!r:.20}, and this release reads 1")
    validate(document.get("history"), f"{file}: history")
    return str(document.get("id")), document["history"]
