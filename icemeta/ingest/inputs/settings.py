"""What a caller says about input files."""

from collections.abc import Sequence
from dataclasses import dataclass

from icemeta.errors import InvalidArgument


@dataclass(frozen=True, slots=True, kw_only=True)
class InputSettings:
    """`needed` columns must be in every file. The text of `verbatim` columns is never reinterpreted.

    A `format` of None goes by each file's name, and a `delimiter` of None is the one that reveals the needed columns.
    """

    needed: Sequence[str] = ()
    verbatim: Sequence[str] = ()
    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal_mark: str | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, "parquet", "csv", "jsonl"):
            raise InvalidArgument(f"The format is parquet, csv or jsonl, not {self.format!r}.")
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise InvalidArgument(f"The delimiter is one ASCII character other than a quote, not {delimiter!r}.")
        if self.decimal_mark not in (None, ".", ","):
            raise InvalidArgument(f"The decimal mark is '.' or ',', not {self.decimal_mark!r}.")
