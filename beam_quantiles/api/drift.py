"""`compare`, and the `Drift` that it gives."""

import dataclasses
from collections.abc import Mapping
from typing import cast

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import Results
from beam_quantiles.drift import pairing
from beam_quantiles.drift.alarms import DEFAULT_FALSE_ALARMS, Rules
from beam_quantiles.errors import UsageError
from beam_quantiles.results.feature import FeatureDrift
from beam_quantiles.sketch import rollups
from beam_quantiles.sketch.meaning import HOW_TO_GIVE
from beam_quantiles.sketch.table import SummaryTable


class Drift(Results[FeatureDrift]):
    """A `FeatureDrift` for each feature. `compare` and `Compare` make these.

    Example:
        >>> summaries = bq.FeatureSummaries()
        >>> summaries.add([{"latency": 10}, {"latency": 20}])
        >>> bq.compare(summaries, summaries)["latency"].psi
        0.0
    """

    _FORMAT = "drift"
    _VALUES_NAME = "boundaries"
    _SHOWN = ("alarm", "p_value", "only_in", "ks", "ks_bounds", "psi", "psi_bounds")

    def _view(self, key: str, name: str) -> FeatureDrift:
        return cast(FeatureDrift, self._features_by_name[name])


def compare(
    reference: FeatureSummaries,
    current: FeatureSummaries,
    num_buckets: int = 10,
    *,
    alarm_above: Mapping[str, float] | None = None,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
) -> Drift:
    """How far each feature has moved under each key.

    A side with finer keys is first rolled up to the other's. The bounds of `ks` and `psi` hold what
    the rows themselves would give. Times are compared only if a side's `columns` names them.

    Args:
        reference: Summaries of how the data was.
        current: Summaries of how it is now.
        num_buckets: How many of the reference's buckets `psi` is summed over, beside those of the
            special and the missing values.
        alarm_above: Thresholds for "psi", "ks", "missing", and the relative change of a quantile
            such as "p99". By default {"psi": 0.2}.
        false_alarms: The most that the chance of any alarm may be if nothing has changed, over all
            keys and features together. With 1, the thresholds alone decide.

    Example:
        >>> last_week, today = bq.FeatureSummaries(), bq.FeatureSummaries()
        >>> last_week.add([{"ms": ms} for ms in range(100)])
        >>> today.add([{"ms": ms + 25} for ms in range(100)])
        >>> round(bq.compare(last_week, today)["ms"].ks, 2)
        0.25
    """
    rules = Rules.checked(num_buckets, alarm_above, false_alarms)
    for side in (reference, current):
        if not isinstance(side, FeatureSummaries):
            raise UsageError(f"compare takes two FeatureSummaries, not a {type(side).__name__}")
    if reference.special != current.special and reference and current:
        does_not_say = any(side._table.meaning.special is None for side in (reference, current))
        advice = f"; {HOW_TO_GIVE.format('special')}" if does_not_say else ""
        raise UsageError(f"cannot compare summaries that differ in their special values{advice}")

    by = current.by if set(current.by) <= set(reference.by) else reference.by
    before = _comparable(reference, by)
    now = _comparable(current, by)
    named_columns = (*(reference.columns or ()), *(current.columns or ()))
    rules = dataclasses.replace(rules, named_columns=named_columns)
    return Drift()._with_table(pairing.drift(before, now, rules), by)


def _comparable(side: FeatureSummaries, by: tuple[str, ...]) -> SummaryTable:
    return pairing.comparable(rollups.by_fewer_keys(side._table, side.by, by), side.absent)
