"""What one bundle tells `column_checks` of its rows' columns."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.columns.batch import Batch

NAMES_TAG = "names"
_MOST_SUGGESTIONS = 200  # names that are not needed, kept to suggest one in the message


class SeenColumns:
    """The columns that one bundle needs, and those that its rows had."""

    def __init__(self, needed: Iterable[str]) -> None:
        self._needed = dict.fromkeys(needed)
        self._seen: dict[str, None] = {}

    def need(self, names: Iterable[str]) -> None:
        self._needed |= dict.fromkeys(names)

    def see(self, names: Iterable[Any]) -> None:
        if not self._needed:
            return
        has_room = len(self._seen) < _MOST_SUGGESTIONS
        self._seen |= {name: None for name in names if has_room or name in self._needed}

    def see_batch(self, batch: Batch) -> None:
        self.see(batch.names)
        unseen = [name for name in self._needed if name not in self._seen]
        self.see(batch.shown_fields(unseen))

    def see_row(self, row: dict[str, Any]) -> bool:
        """Returns whether some needed column is still unseen."""
        if not self._seen.keys() >= row.keys():
            self.see(row)
        unseen = [name for name in self._needed if name not in self._seen]
        if any(name.endswith("]") for name in unseen):
            self.see(Batch([row]).shown_fields(unseen))
        return bool(unseen)

    def reports(self) -> Iterator[beam.pvalue.TaggedOutput]:
        if self._seen:
            report = list(self._needed), [str(name) for name in self._seen]
            windowed = beam.window.GlobalWindows.windowed_value(("", report))
            yield beam.pvalue.TaggedOutput(NAMES_TAG, windowed)
