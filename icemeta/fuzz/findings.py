"""A finding, with the evidence for it, and the file of those that are known already."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from icemeta.errors import FormatError, InvalidArgument
from icemeta.fuzz.messages import Event
from icemeta.fuzz.vocabulary import Node

# Rule -> whether it concerns the data or only a status, and what it means.
RULES = {
    "accepted": ("data", "The catalog accepted a request that it must refuse"),
    "wrong-result": ("data", "An accepted change did not have the effect that the spec gives it"),
    "refused-but-applied": ("data", "A refused request changed the catalog"),
    "wrong-read": ("data", "A read disagrees with the changes made before it"),
    "wrong-reply": ("data", "The reply to a change disagrees with what was stored"),
    "malformed": ("data", "A reply is not what the protocol describes"),
    "not-idempotent": ("data", "A request resent under its idempotency key was not recognised"),
    "two-winners": ("data", "Two clients won a race that only one may win"),
    "lost-commit": ("data", "An acknowledged commit was lost"),
    "stale-read": ("data", "A load missed a commit that came before it"),
    "refused-but-visible": ("data", "A change that was refused in a race became visible"),
    "torn-transaction": ("data", "A commit to several tables was visible in one and not in another"),
    "not-linearizable": ("data", "No order of the racing requests explains their replies"),
    "refused": ("status", "The catalog refused a valid request"),
    "wrong-status": ("status", "A refusal had the wrong status"),
    "server-error": ("status", "The catalog failed with an internal error"),
    "race-status": ("status", "The loser of a race got the wrong status"),
}


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    subject: str
    explanation: str
    history: Node
    events: tuple[Event, ...]
    culprits: tuple[Event, ...]
    parts: frozenset[str] = frozenset()
    """What a request was made of, where the evidence does not say which part the catalog stumbled over."""
    known: bool = False

    @property
    def id(self) -> str:
        return f"{self.rule}:{self.subject}" + (f"/{'+'.join(sorted(self.parts))}" if self.parts else "")

    @property
    def kind(self) -> str:
        """`data` if something was lost or wrong, and `status` if only the answer was."""
        return RULES[self.rule][0]

    @property
    def title(self) -> str:
        return RULES[self.rule][1]

    def matches(self, pattern: str) -> bool:
        """Whether this is the finding with that id, or that one again in a request with more parts."""
        name, _, parts = pattern.partition("/")
        return fnmatchcase(f"{self.rule}:{self.subject}", name) and set(filter(None, parts.split("+"))) <= self.parts


def read_known(known: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    """Ids as they are, or from a file with one on each line. `*` matches any text, and `#` starts a comment."""
    if not isinstance(known, str | os.PathLike):
        return list(known)
    try:
        lines = Path(known).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InvalidArgument(f"Cannot read the known findings in {known}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FormatError(f"{known} is not UTF-8 text") from None
    patterns = [line.partition("#")[0].strip() for line in lines]
    for number, pattern in enumerate(patterns, 1):
        if pattern and (
            len(pattern.split()) > 1 or not any(fnmatchcase(rule, pattern.split(":")[0]) for rule in RULES)
        ):
            raise FormatError(f"{known}, line {number}: {pattern[:80]!r} is not a finding's id")
    return [pattern for pattern in patterns if pattern]
