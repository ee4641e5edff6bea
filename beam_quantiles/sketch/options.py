"""What is to be summarised."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from beam_quantiles.columns import sparse
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.names import Names, names_of
from beam_quantiles.columns.special import Special
from beam_quantiles.errors import UsageError, check_epsilon, check_tails
from beam_quantiles.sketch.entries import NO_TAILS
from beam_quantiles.sketch.meaning import UNNAMED, UNWEIGHTED, Meaning
from beam_quantiles.tables.feature_table import FeatureTable

DEFAULT_EPSILON = 0.001
Categorical = Names | bool  # some columns, or True for all that hold text


class _Default(str):
    """An argument's default, which can be told from the same text given by a user."""


ABSENT_BY_DEFAULT: str = _Default("missing")


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `FeatureSummaries`."""

    columns: tuple[str, ...] | None = None
    weight: str | None = None
    by: tuple[str, ...] = ()
    epsilon: float = DEFAULT_EPSILON
    absent: str = ABSENT_BY_DEFAULT
    categorical: tuple[str, ...] = ()
    special: str = ""  # as JSON; see `columns.special`
    tails: float = NO_TAILS
    target: str | None = None  # of a supervised fit
    category_epsilon: float = 1.0  # where a fit needs more categories than `epsilon` keeps
    text_is_categorical: bool = False  # whether every feature of text is, named or not

    @classmethod
    def checked(
        cls,
        columns: Names,
        weight: str | None,
        by: Names,
        epsilon: float | None,
        absent: str,
        categorical: Categorical = None,
        special: Special = None,
        tails: float | None = None,
        whole: bool = True,
    ) -> "Options":
        """Summaries that are not `whole` may have fewer columns than their special values name."""
        if not isinstance(weight, str | None):
            raise UsageError(f"weight must be a column name, not {weight!r:.40}")
        epsilon = DEFAULT_EPSILON if epsilon is None else check_epsilon(epsilon)
        columns = names_of(columns, "columns")
        by = names_of(by, "by") or ()
        text_is_categorical = categorical is True
        categorical = None if isinstance(categorical, bool) else categorical
        categorical = names_of(categorical, "categorical") or ()
        if columns is not None:
            columns = tuple(dict.fromkeys([*columns, *categorical]))
        options = cls(
            columns=columns,
            weight=weight,
            by=by,
            epsilon=epsilon,
            categorical=categorical,
            text_is_categorical=text_is_categorical,
            special=specials.checked(special),
            tails=check_tails(tails) or NO_TAILS,
            absent=sparse.check_absent(absent),
        )
        if whole:
            options._check_are_features("categorical", categorical)
            options._check_are_features("special", specials.columns(options.special))
        if absent == "zero" and 0 in specials.all_values(options.special):
            raise UsageError("0 cannot be special with absent='zero', where it is not stored")
        return options

    def _check_are_features(self, argument: str, names: Iterable[str]) -> None:
        for name in names:
            if not self.is_feature(name):
                raise UsageError(f"{argument} names {name!r}, which is no feature")

    def is_feature(self, name: str) -> bool:
        """Whether a column of this name is summarised, if it can be."""
        return name not in self.others if self.columns is None else name in self.columns

    @property
    def named(self) -> list[str]:
        """The columns that must exist."""
        with_special = specials.columns(self.special)
        names = [*(self.columns or ()), *self.others, *self.categorical, *with_special]
        return list(dict.fromkeys(names))

    @functools.cached_property
    def named_fields(self) -> list[str]:
        """Those of the `named` that may be fields of nested columns."""
        return [name for name in self.named if name.endswith("]")]

    @property
    def others(self) -> list[str]:
        """The columns that are no features unless `columns` says so."""
        return [*self.by, *filter(None, [self.weight, self.target])]

    @property
    def labels(self) -> list[str]:
        """The columns whose values are names and not amounts: the keys and the categorical ones."""
        return [*self.by, *self.categorical]

    @property
    def has_categories(self) -> bool:
        """Whether some feature may be categorical."""
        return bool(self.categorical) or self.text_is_categorical

    @property
    def numeric(self) -> list[str]:
        """The columns that are known to hold numbers or times."""
        features = () if self.text_is_categorical else self.columns or ()
        names = [*features, *filter(None, [self.weight])]
        return [name for name in names if name not in self.categorical]

    def arguments(self) -> dict[str, Any]:
        """The arguments of `checked` that give these options."""
        return {
            "columns": self.columns,
            "weight": self.weight,
            "by": self.by,
            "epsilon": self.epsilon,
            "absent": self.absent,
            "categorical": self.text_is_categorical or self.categorical,
            "special": specials.parsed(self.special),
            "tails": self.tails if 0 < self.tails < NO_TAILS else None,
        }

    @property
    def stated(self) -> Meaning:
        """What the user has asked for. Summaries may bring the rest."""
        absent = None if isinstance(self.absent, _Default) else self.absent
        return Meaning(self.weight, self.special or None, absent)

    @property
    def meaning_of_sparse(self) -> Meaning:
        """Of a table with sparse features, for which all of it matters."""
        return Meaning(self.weight or UNWEIGHTED, self.special, str(self.absent))

    def meaning(self, table: FeatureTable) -> Meaning:
        """Of a table that these options have made of rows."""
        meaning = self.meaning_of_sparse
        return meaning if table.is_sparse.any() else meaning._replace(absent=None)

    def following(self, meaning: Meaning) -> "Options":
        """These options, with what some summaries have brought."""
        weight = self.weight if meaning.weight in (None, UNNAMED) else meaning.weight
        return self.replace(
            weight=self.weight or weight or None,
            special=self.special or meaning.special or "",
            absent=self.stated.absent or meaning.absent or self.absent,
        )

    def completed_by(self, other: "Options") -> "Options":
        """These options, with the other's in the place of those that were left out."""
        wanted = [name for name in other.categorical if not self.columns or name in self.columns]
        other = other.replace(special=specials.for_columns(other.special, self.columns))
        return self.following(other.stated).with_categorical(wanted)

    def special_taken_from(self, theirs: str) -> str:
        """The special values that some summaries have, once only these `columns` are kept."""
        kept = specials.for_columns(theirs, self.columns)
        are_ours = kept == specials.for_columns(self.special, self.columns)
        return self.special if are_ours else kept

    def with_categorical(self, names: Iterable[str]) -> "Options":
        """These options, with some more categorical columns."""
        return self.replace(categorical=tuple(dict.fromkeys([*self.categorical, *names])))

    def promising(self, epsilon: float | None, tails: float | None) -> "Options":
        """These options with the error limits that a result really keeps.

        A limit that was not given is left to the summaries in it, so it coarsens nothing.
        """
        return self.replace(epsilon=epsilon or 0.0, tails=tails or 0.0)

    def of_part(self, columns: tuple[str, ...]) -> "Options":
        """These options for only some of the features."""
        categorical = tuple(name for name in self.categorical if name in columns)
        return self.replace(columns=columns, categorical=categorical)

    def replace(self, **changes: Any) -> "Options":
        return dataclasses.replace(self, **changes)
