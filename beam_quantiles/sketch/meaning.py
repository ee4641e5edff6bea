"""`Meaning`: the options that decide what a summary is a summary of. They travel with it."""

from typing import NamedTuple

from beam_quantiles.errors import UsageError

UNWEIGHTED = ""
UNNAMED = "\0"  # a weight whose column is not known
HOW_TO_GIVE = (
    "a table of summaries that 0.2.0 wrote does not say, so pass {0}=... to AsSummaries or "
    "Compare, or --{0} to the command"
)


class Meaning(NamedTuple):
    """Each field is None where it is not known, or does not matter.

    Attributes:
        weight: The column of weights, `UNWEIGHTED` or `UNNAMED`.
        special: The special values, as `special.checked` gives them.
        absent: What a left-out entry of a sparse column means.
    """

    weight: str | None = None
    special: str | None = None
    absent: str | None = None

    def agreed_with(self, other: "Meaning") -> "Meaning":
        """What both say together. Summaries that disagree can be neither merged nor compared."""
        if self == other:
            return self
        weights = {self.weight, other.weight} - {None}
        if UNWEIGHTED in weights and len(weights) > 1:
            [weight] = weights - {UNWEIGHTED}
            advice = f"only one side has weight={weight!r}"
            if weight == UNNAMED:
                advice = HOW_TO_GIVE.format("weight")
            raise UsageError(
                f"weighted summaries cannot meet unweighted rows or summaries: {advice}"
            )
        for option in ("special", "absent"):
            ours = getattr(self, option)
            theirs = getattr(other, option)
            if None not in (ours, theirs) and ours != theirs:
                raise UsageError(
                    f"summaries with {option}={ours or None} cannot meet rows or summaries with "
                    f"{option}={theirs or None}"
                )
        # Two columns of weights may have different names. Any name is above `UNNAMED`.
        return Meaning(
            weight=max((weight for weight in weights if weight is not None), default=None),
            special=other.special if self.special is None else self.special,
            absent=self.absent or other.absent,
        )


NOT_KNOWN = Meaning()
