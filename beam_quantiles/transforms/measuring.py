"""Boundaries measured on a table."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.core.binning import results
from beam_quantiles.core.binning.boundaries import Boundaries, bucketizer_of
from beam_quantiles.core.binning.measuring import Measure
from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.table.batch import Batch, check_schema
from beam_quantiles.core.trees.gathering import Partial
from beam_quantiles.transforms import batching, combining, sources, targets
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.given_boundaries import Cuts, cuts_and_loss, with_loss


class _MeasureFn(batching.ReduceFn):
    def __init__(self, cuts: Boundaries | None, target: str | None, weight: str | None) -> None:
        super().__init__(filter(None, [weight]))
        self._cuts, self._target, self._weight = cuts, target, weight

    def new_partial(self, window: Any, side: Any = None) -> Measure:
        partial = _measure(self._cuts, side)
        self._names.needed |= dict.fromkeys(partial.bucketizer.needed)
        return partial

    def add(self, partial: Measure, batch: Batch, counts: Counter[str]) -> int:
        partial.add(batch, self._target, self._weight, counts)
        return 4 * partial.bins.nbytes

    def outputs(self, partial: Measure, counts: Counter[str]) -> Iterator[tuple[str, Partial]]:
        yield "", partial.partial()


def _measure(known: Boundaries | None, side: Any) -> Measure:
    cuts, loss = cuts_and_loss(known, side)
    return Measure(bucketizer_of(cuts), loss)


def _results(element: Any, known: Boundaries | None, event: Any, side: Any) -> list[Any]:
    (measure := _measure(known, side)).bins.merge(element[1].bins)
    whole = results.of_sheet(Boundaries(), measure.answers(event), tuple(measure.bucketizer.by))
    return results.per_key(whole) or [whole]


class BucketStats(beam.PTransform):
    """Table elements in; for each window and key the same `Boundaries` out, with `buckets` measured on this table.

    Args:
        cuts: As for `Bucketize`. They may have been edited by hand.
        target: A column of numbers or of two classes, for each bucket's mean and evidence.
        weight: The column of row weights.
        event: Which of two classes is the event; by default the one that `cuts` were fitted with, or the greater.
        fanout: The number of shards that the sums are first combined in.
    """

    def __init__(
        self,
        cuts: Any,
        target: str | None = None,
        weight: str | None = None,
        *,
        event: Any = None,
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(cuts, beam.PCollection) and not combining.fires_once(cuts):
            raise UsageError("buckets cannot be measured over boundaries that change from pane to pane")
        if event is not None and target is None:
            raise UsageError("event goes with a target")
        self._cuts, self._target, self._weight, self._event = Cuts(cuts), target, weight, event
        self._fanout = combining.check_fanout(fanout)

    def display_data(self) -> dict[str, Any]:
        return display({"target": self._target, "weight": self._weight, "fanout": self._fanout})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        (cuts, panes), schema, loss = self._cuts.expand(table), sources.known_schema(table), None
        weights, known = [*filter(None, [self._weight])], None if cuts is None else bucketizer_of(cuts)
        if schema is not None and known:
            check_schema(schema, [*known.numeric, *weights], [*known.needed, *filter(None, [self._target])])
        if self._target:
            if not combining.is_shardable(table):
                raise UsageError("with a target, buckets are measured in windows that fire once and do not merge")
            first, table = targets.two_passes(
                table, self._target, [*weights, *(known.needed if known else ())], bool(known)
            )
            with batching.columns_checked():
                chosen = None if self._event is None else "logistic"
                loss = first | "Loss" >> targets.choose_loss(self._target, self._weight, chosen)
        side, fn = with_loss(panes, loss), _MeasureFn(cuts, self._target, self._weight)
        partials = batching.apply(table, "Measure", fn, side, tuple[str, Partial], bool(known) and schema is not None)
        merged = partials | "Merge" >> combining.Merged(Partial.merged, self._fanout)
        return merged | "Results" >> beam.FlatMap(_results, cuts, self._event, side).with_output_types(Boundaries)
