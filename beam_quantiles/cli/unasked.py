"""Columns that became features only because no --columns was given.

One of them may turn to text far down, as a log's status does. That must not cost the user the
other columns' results, so the job is run again without it.
"""

import dataclasses
import re

_NEAR_THE_TOP = 100  # lines; a word among them is more likely a fault that the user wants to mend
_MIXED_FIELD = (
    r".*column (?:'(?P<name>[^']*\])'|'(?P<column>[^']*)': its field (?P<path>\[.*\])) "
    r"holds both numbers and text[^;]*"
)
_A_WORD = r"[^\W\d_]{2}"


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

    def leave_out_cause_of(self, message: str) -> str | None:
        """If an error was only for such a column, leaves that out and returns a warning."""
        field = re.search(_MIXED_FIELD, message)
        if field:
            name = field["name"] or field["column"] + field["path"]
            is_new = name not in self.left_out and name not in self.asked
            if is_new and name.partition("[")[0] in self.taken:
                return self._leave_out(name, field[0])
        if len(self.taken) < 2:
            return None
        for name in self.taken - self.asked:
            evidence = _text_in(name, message)
            if evidence:
                return self._leave_out(name, evidence)
        return None

    def _leave_out(self, name: str, evidence: str) -> str:
        self.left_out.add(name)
        self.taken.clear()
        return (
            f"{evidence}, so the job is run again without that column; "
            "--na-values or --bad-rows would keep it"
        )


def _text_in(column: str, message: str) -> str | None:
    """The part of a message that shows text far down in the column, or mixed percentages."""
    quoted_name = re.escape(repr(column))
    of_percentages = re.search(
        f".*column {quoted_name}(: .* is not a percentage| has percentages in [^;]*)", message
    )
    if of_percentages:
        return of_percentages[0]
    between_blocks = re.search(f".*column {quoted_name} holds both numbers and text[^;]*", message)
    if between_blocks:
        return between_blocks[0]
    position = r"(?:line (?P<line>\d+)|byte \d+)"
    cell = re.search(f".*{position}, column {quoted_name}: (?P<cell>.*) is not [^;]*", message)
    if cell is None or not re.search(_A_WORD, cell["cell"]):
        return None
    is_far_down = cell["line"] is None or int(cell["line"]) > _NEAR_THE_TOP
    return cell[0] if is_far_down else None
