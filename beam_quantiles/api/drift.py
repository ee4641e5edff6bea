"""`compare`, and the `Drift` that it gives."""

from typing import Any

from beam_quantiles import limits
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import Results, of_sheet
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import pairing
from beam_quantiles.results import as_json, figures
from beam_quantiles.results.as_json import Feature
from beam_quantiles.sketch import rollups
from beam_quantiles.wrapping import inner


class Drift(Results):
    """A `FeatureDrift` for each feature: `drift["latency"].psi`."""

    _FORMAT, _FIELD = "drift", "boundaries"
    _SHOWN = ("only_in", "ks", "ks_bounds", "psi", "psi_bounds")

    def _view(self, key: str, name: str) -> Any:
        return self._inner.group(key)[name]

    def _head(self) -> dict[str, Any]:
        return as_json.head(self._FORMAT)

    def _entry(self, feature: Feature) -> dict[str, Any]:
        return super()._entry(feature) | figures.to_entry(feature)

    def _take_head(self, document: dict[str, Any]) -> None:
        entries = document["features"]
        self._take([figures.from_entry(each, entries[as_json.place_of(each).position]) for each in self.features])


def compare(reference: FeatureSummaries, current: FeatureSummaries, num_buckets: int = 10) -> Drift:
    """How far each feature has moved under each key. A side with finer keys is first rolled up to the other's.

    `ks` is the largest distance between the two distributions of present values, or for categories their total
    variation. `psi` is summed over the reference's `num_buckets` buckets and that of the missing values. The bounds
    of both hold what the rows themselves would give.
    """
    for side in (reference, current):
        if not isinstance(side, FeatureSummaries):
            raise UsageError(f"compare takes two FeatureSummaries, not a {type(side).__name__}")
    if reference.special != current.special and reference and current:
        raise UsageError("cannot compare summaries that differ in their special values")
    by = current.by if set(current.by) <= set(reference.by) else reference.by
    sides = (
        pairing.comparable(rollups.by_fewer_keys(inner(side).sheet(), side.by, by), side.absent)
        for side in (reference, current)
    )
    return of_sheet(Drift(), pairing.drift(next(sides), next(sides), limits.check_buckets(num_buckets)), by)
