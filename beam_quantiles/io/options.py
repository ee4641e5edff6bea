"""What a user can say about input files.

Whatever is left as None is worked out from each file's head.
"""

import codecs
import dataclasses
from collections.abc import Mapping, Sequence

from beam_quantiles.errors import UsageError, check_integer

CHOICES = {
    "format": ("parquet", "arrow", "csv", "jsonl", "libsvm", "tfrecord", "avro"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy"),
    "blank_rows": ("skip", "keep"),
}
COLUMN_TYPES = ("number", "time", "span", "bool", "text", "key")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    skip_after_header: int = 0
    skip_footer: int | None = None
    header: bool = True
    date_order: str | None = None
    blank_rows: str | None = None
    na_values: Sequence[str] = ()
    types: Mapping[str, str] = dataclasses.field(default_factory=dict)
    split_bytes: int = 32 << 20
    # Nested fields that a command needs as numbers or times. JSON Lines reads each as a column.
    fields: Sequence[str] = ()
    # The columns that were given the type "key". Their cells each keep their own type, so they
    # are not among `types`.
    keys: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            given = getattr(self, name)
            if given is not None and given not in choices:
                raise UsageError(f"{name} must be one of {choices}, not {given!r}")
        for name in ("skip_rows", "skip_after_header", "skip_footer", "split_bytes"):
            check_integer(name, getattr(self, name) or 0, 0)
        for column, kind in self.types.items():
            if kind not in COLUMN_TYPES:
                raise UsageError(
                    f"the type of column {column!r} must be one of {COLUMN_TYPES}, not {kind!r}"
                )
        keys = [column for column, kind in self.types.items() if kind == "key"]
        others = {column: kind for column, kind in self.types.items() if kind != "key"}
        object.__setattr__(self, "keys", (*self.keys, *keys))
        object.__setattr__(self, "types", others)

        if self.delimiter is not None and not _can_delimit(self.delimiter):
            raise UsageError(f"delimiter must be one ASCII character, not {self.delimiter!r}")
        if isinstance(self.na_values, str):
            object.__setattr__(self, "na_values", (self.na_values,))
        try:
            codecs.lookup(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")  # which refuses a codec that is not for text
        except LookupError:
            raise UsageError(f"unknown encoding {self.encoding!r}") from None

    def given(self) -> list[str]:
        """The names of those that are not at their defaults."""
        defaults = vars(ReadOptions())
        return [name for name, value in vars(self).items() if value not in (defaults[name], [])]


def _can_delimit(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in '"\r\n\0'
