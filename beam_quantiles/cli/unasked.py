"""Columns that became features only because no --columns was given.

One of them may turn to text far down, as a log's status does. That must not cost the user the
other columns' results, so the job is run again without it.
"""

import dataclasses

from beam_quantiles.errors import MIXED_COLUMN, Cause


@dataclasses.dataclass
class Unasked:
    """What the runs of one command have learnt of its columns.

    Attributes:
        asked: The columns that a flag names.
        taken: Those that were found to be features, in the last run.
        left_out: Those that have turned to text.
    """

    asked: set[str] = dataclasses.field(default_factory=set)
    taken: set[str] = dataclasses.field(default_factory=set)
    left_out: set[str] = dataclasses.field(default_factory=set)

    def can_do_without(self, cause: Cause) -> bool:
        """Whether an error is only about such a column, or a field of one, and not the last."""
        name = cause.column or ""
        if cause.kind != MIXED_COLUMN or name in self.asked or name in self.left_out:
            return False
        if name in self.taken:
            return len(self.taken) > 1
        outer_column, _, _ = name.partition("[")
        return outer_column in self.taken

    def leave_out(self, cause: Cause) -> str:
        """Returns a warning that says so."""
        self.left_out.add(cause.column or "")
        self.taken.clear()
        return (
            f"{cause.finding}, so the job is run again without that column; "
            "--na-values or --bad-rows would keep it"
        )
