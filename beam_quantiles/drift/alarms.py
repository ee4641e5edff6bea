"""When drift is an alarm: a figure is surely above its threshold, and by more than chance."""

import dataclasses
import decimal
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from beam_quantiles import limits
from beam_quantiles.drift import chance
from beam_quantiles.errors import UsageError
from beam_quantiles.results.table import SIDES, DriftTable
from beam_quantiles.sketch.table import SummaryTable

DEFAULT_FALSE_ALARMS = 0.01
_DEFAULT_THRESHOLDS = {"psi": 0.2}
_FIGURES = ("psi", "ks", "missing")
_QUANTILE = re.compile(r"p(\d\d?([._]\d+)?)", re.ASCII)
# A feature may have changed, may be gone from its key, or be gone with its key.
_KINDS_OF_TEST = 3


@dataclasses.dataclass(frozen=True)
class Rules:
    """What a comparison was asked for. `checked` makes these of the user's arguments.

    Attributes:
        num_buckets: How many of the reference's buckets `psi` is summed over.
        thresholds: By the name of a figure.
        false_alarms: The most that the chance of any alarm may be, if nothing has changed.
        named_columns: Those that are compared even if they hold times.
    """

    num_buckets: int
    thresholds: dict[str, float]
    false_alarms: float
    named_columns: tuple[str, ...] = ()

    @classmethod
    def checked(
        cls, num_buckets: int, alarm_above: Mapping[str, float] | None, false_alarms: float
    ) -> Self:
        thresholds = _DEFAULT_THRESHOLDS if alarm_above is None else alarm_above
        if not isinstance(thresholds, Mapping):
            raise UsageError(
                f'alarm_above must be a dict such as {{"psi": 0.2}}, not {thresholds!r}'
            )
        for name, threshold in thresholds.items():
            if name not in _FIGURES and probability_of(name) is None:
                raise UsageError(
                    f"an alarm is for psi, ks, missing or a quantile such as p99, not for {name!r}"
                )
            if not _is_number(threshold) or not 0 <= threshold < math.inf:
                raise UsageError(f"the threshold of {name} must be 0 or more, not {threshold!r}")
            if name in ("ks", "missing") and threshold >= 1:
                raise UsageError(f"{name} is a share, so it is never above {threshold:g}")
        if not _is_number(false_alarms) or not 0 < false_alarms <= 1:
            raise UsageError(f"false_alarms must be above 0 and at most 1, not {false_alarms!r}")
        as_floats = {name: float(threshold) for name, threshold in thresholds.items()}
        return cls(limits.check_buckets(num_buckets), as_floats, float(false_alarms))

    @property
    def quantiles(self) -> dict[str, float]:
        """The probability of each quantile that has a threshold."""
        probabilities = {name: probability_of(name) for name in self.thresholds}
        return {name: each for name, each in probabilities.items() if each is not None}

    def is_beyond_chance(self, p_values: np.ndarray, num_pairs: int) -> np.ndarray:
        """With Bonferroni's correction. Where a p-value is not known, the thresholds decide."""
        if self.false_alarms == 1:
            return np.ones(len(p_values), bool)
        return ~(p_values > self.false_alarms / (_KINDS_OF_TEST * max(num_pairs, 1)))


class Census(NamedTuple):
    """The size of a whole side, of which a worker may see only some keys.

    Of several periods, the current side's has a number for each of the reference's rows.

    Attributes:
        num_rows: Of the input.
        num_pairs: Of a key and a feature.
    """

    num_rows: Any
    num_pairs: Any

    @classmethod
    def of(cls, side: SummaryTable) -> Self:
        return cls(int(rows_by_key(side).sum()), len(side))


def probability_of(name: Any) -> float | None:
    """0.999 for "p99.9" or "p99_9". None if that is no quantile's name."""
    match = _QUANTILE.fullmatch(name) if isinstance(name, str) else None
    return float(decimal.Decimal(match[1].replace("_", ".")) / 100) if match else None


def rows_by_key(side: SummaryTable) -> np.ndarray:
    """Each key's input rows: the fewest that any of its features counted, with a list as one."""
    fewest = np.full(len(side.keys), np.iinfo(np.int64).max)
    np.minimum.at(fewest, side.key_codes, side.num_counted - side.further_items)
    return np.where(np.bincount(side.key_codes, minlength=len(fewest)) > 0, fewest, 0)


def with_reasons(drift: DriftTable, reasons: Mapping[str, np.ndarray]) -> DriftTable:
    """`reasons` has a mask of the rows for each."""
    texts = np.full(len(drift), "", object)
    for reason, rows in reasons.items():
        texts[rows] += np.where(texts[rows] == "", reason, f",{reason}").astype(object)
    return dataclasses.replace(drift, alarm=texts)


def num_tested(drift: DriftTable) -> int:
    """Its rows that the reference has."""
    return int(np.count_nonzero(drift.only_in != SIDES.index("current")))


def as_one_comparison(drift: DriftTable, rules: Rules) -> DriftTable:
    """The drift of several windows, with `false_alarms` for them all and not for each."""
    # A change of type is an alarm whatever its p-value.
    stays = rules.is_beyond_chance(drift.p_value, num_tested(drift)) | (drift.alarm == "type")
    return dataclasses.replace(drift, alarm=np.where(stays, drift.alarm, ""))


def p_values_of_gone(
    num_with: np.ndarray, num_before: Any, num_now: Any, num_pairs_now: Any
) -> np.ndarray:
    """For keys or features that some of the reference's rows had, and no current one has.

    Args:
        num_with: For each, the rows that had it.
        num_before: The reference's rows that could have had it.
        num_now: The current rows that could have it.
        num_pairs_now: The pairs of key and feature that those do have. Any of them might as well
            have been the one that is gone.
    """
    log_p = chance.of_absence(num_with, np.asarray(num_before), np.asarray(num_now))
    return chance.p_values(log_p + np.log1p(num_pairs_now))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
