"""What is to be summarised."""

import dataclasses
from typing import Any

from beam_quantiles.columns import sparse
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.batch import Names, names_of
from beam_quantiles.errors import UsageError, check_epsilon, check_tails
from beam_quantiles.sketch.entries import NO_TAILS

DEFAULT_EPSILON = 0.001


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `FeatureSummaries`."""

    columns: tuple[str, ...] | None = None
    weight: str | None = None
    by: tuple[str, ...] = ()
    epsilon: float = DEFAULT_EPSILON
    absent: str = "missing"
    categorical: tuple[str, ...] = ()
    special: str = ""
    tails: float = NO_TAILS
    category_epsilon: float = 1.0  # where a fit needs more categories than `epsilon` keeps

    @classmethod
    def checked(
        cls,
        columns: Names,
        weight: str | None,
        by: Names,
        epsilon: float | None,
        absent: str,
        categorical: Names = None,
        special: Any = None,
        tails: float | None = None,
        whole: bool = True,
    ) -> "Options":
        """Summaries that are not `whole` may have fewer columns than their special values name."""
        if not isinstance(weight, str | None):
            raise UsageError(f"weight must be a column name, not {weight!r:.40}")
        epsilon = DEFAULT_EPSILON if epsilon is None else check_epsilon(epsilon)
        columns, by, categorical = (
            names_of(columns, "columns"),
            names_of(by, "by") or (),
            names_of(categorical, "categorical") or (),
        )
        columns = None if columns is None else tuple(dict.fromkeys([*columns, *categorical]))
        newer = categorical, specials.checked(special), check_tails(tails) or NO_TAILS
        own = cls(columns, weight, by, epsilon, sparse.check_absent(absent), *newer)
        for name in (*categorical, *specials.columns(own.special)) if whole else ():
            if name in (weight, *by) if columns is None else name not in columns:
                raise UsageError(
                    f"{'categorical' if name in categorical else 'special'} names {name!r}, which "
                    "is no feature"
                )
        listed = specials.parsed(own.special)
        if absent == "zero" and any(
            0 in each for each in (listed.values() if isinstance(listed, dict) else [listed or ()])
        ):
            raise UsageError("0 cannot be special with absent='zero', where it is not stored")
        return own

    @property
    def named(self) -> list[str]:
        """The columns that must exist."""
        return list(
            dict.fromkeys(
                [
                    *(self.columns or ()),
                    *self.others,
                    *self.categorical,
                    *specials.columns(self.special),
                ]
            )
        )

    @property
    def others(self) -> list[str]:
        """Those that are no features unless `columns` says so."""
        return [*self.by, *filter(None, [self.weight])]

    @property
    def numeric(self) -> list[str]:
        """Those that are known to hold numbers or times."""
        return [
            name
            for name in (*(self.columns or ()), *filter(None, [self.weight]))
            if name not in self.categorical
        ]

    def arguments(self) -> dict[str, Any]:
        """Those of `checked`.

        The last three only if they are used, as version 1 of the stored form has none.
        """
        newer: dict[str, Any] = {
            "categorical": self.categorical,
            "special": specials.parsed(self.special),
        }
        newer["tails"] = self.tails < NO_TAILS and self.tails
        older = {
            name: getattr(self, name) for name in ("columns", "weight", "by", "epsilon", "absent")
        }
        return older | {name: value for name, value in newer.items() if value}

    def promising(self, epsilon: float | None, tails: float | None) -> "Options":
        """For a result.

        A limit that was not given is left to the summaries in it, so it coarsens nothing.
        """
        return self.replace(epsilon=epsilon or 0.0, tails=tails or 0.0)

    def of_part(self, columns: tuple[str, ...]) -> "Options":
        return self.replace(
            columns=columns, categorical=tuple(name for name in self.categorical if name in columns)
        )

    def replace(self, **changes: Any) -> "Options":
        return dataclasses.replace(self, **changes)
