"""`BucketStats`: boundaries measured on a table."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.errors import UsageError
from beam_quantiles.scorecards.measuring import (
    Measured,
    Measurement,
    Meter,
    fitted_event,
    loss_to_measure,
)
from beam_quantiles.steps import combining, targets, timestamps, upstream
from beam_quantiles.steps.aggregate import Aggregate
from beam_quantiles.steps.aggregation import Aggregation
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.display import display
from beam_quantiles.steps.given_boundaries import (
    Cuts,
    GivenBoundaries,
    PerWindow,
    demands_of_boundaries,
    lent,
    side_input_with_loss,
)
from beam_quantiles.trees.losses import Target

_ALL_KEYS = ""
_Keyed = tuple[str, Measured]  # under the text of one key, or `_ALL_KEYS`


class BucketStats(TakesRows):
    """Rows or tables in; for each window and key the same `Boundaries` out, measured on them.

    Each feature's `buckets`, counts and range are then this table's. Those of the fit are in `fit`.

    Args:
        cuts: As for `Bucketize`. Their JSON may have been edited by hand.
        target: A column of numbers or of two classes, for each bucket's mean and evidence.
        weight: The column of row weights.
        event: Which of two classes is the event; by default the one that `cuts` were fitted with,
            or the greater.
        fanout: The number of shards that the sums are first combined in.

    Example:
        this_month | bq.BucketStats("card.json", target="defaulted") | bq.Save("measured.json")
    """

    def __init__(
        self,
        cuts: Cuts,
        target: str | None = None,
        weight: str | None = None,
        *,
        event: Any = None,
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(cuts, beam.PCollection) and not combining.fires_once(cuts):
            raise UsageError(
                "buckets cannot be measured over boundaries that change from pane to pane"
            )
        if event is not None and target is None:
            raise UsageError("event goes with a target")
        self._cuts = GivenBoundaries(cuts)
        self._target = target
        self._weight = weight
        self._event = event
        self._fanout = combining.check_fanout(fanout)

    def display_data(self) -> dict[str, Any]:
        return display({"target": self._target, "weight": self._weight, "fanout": self._fanout})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return self._measured(table) | "PerKey" >> beam.FlatMap(_per_key).with_output_types(
            Boundaries
        )

    def _in_bulk(self) -> beam.PTransform:
        """The same transform, with many keys in each result."""
        return self.label >> beam.ptransform_fn(self._measured)()

    def _measured(self, table: beam.PCollection) -> beam.PCollection:
        known, boundary_panes = self._cuts.resolve(table)
        weight_columns = [self._weight] if self._weight else []
        needed = weight_columns
        columns_checked = False
        if known is not None:
            bucketizer = known._bucketizer()
            needed = [*weight_columns, *bucketizer.needed]
            schema = upstream.known_schema(table)
            if schema is not None:
                others = [*needed, self._target] if self._target else needed
                check_schema(schema, [*bucketizer.numeric, *weight_columns], others)
                columns_checked = True

        profile = None
        if self._target:
            if not combining.is_shardable(table):
                raise UsageError(
                    "with a target, buckets are measured in windows that fire once and do not merge"
                )
            first, table = targets.two_passes(table, self._target, needed, known is not None)
            profile = targets.profiled(first, self._target, self._weight)

        side = side_input_with_loss(boundary_panes, profile)
        meters = PerWindow(
            lent(known, table), functools.partial(_meter, self._target, self._weight, self._event)
        )
        keys_apart = not combining.is_shardable(table) or timestamps.pick_of(table) is not None
        measured = table | "Measure" >> Aggregate(
            _Measuring(meters, weight_columns, keys_apart),
            fanout=self._fanout,
            side=side,
            columns_checked=columns_checked,
        )
        to_results = beam.Map(_results, meters, self._event, side)
        return measured | "Results" >> to_results.with_output_types(Boundaries)

    def _screen(self, rows: beam.PCollection) -> Screen:
        known, boundary_panes = self._cuts.resolve(rows, "ScreenPanes")
        demands = PerWindow(
            lent(known, rows), functools.partial(_demands, self._target, self._weight, self._event)
        )
        side = side_input_with_loss(boundary_panes, None, "ScreenPair")
        return Screen(
            demands.get,
            side,
            merges=True,
            has_named_columns=not self._target,
            counts_classes=bool(self._target and targets.may_hold_text(rows, self._target)),
        )


class _Measuring(Aggregation[Measurement, _Keyed]):
    output_type = _Keyed
    merge = staticmethod(Measured.merged)

    def __init__(self, meters: PerWindow[Meter], needed: Sequence[str], keys_apart: bool) -> None:
        """With `keys_apart`, each key's windows merge, fire and are stamped on their own."""
        self.needed = needed
        self._meters = meters
        self._keys_apart = keys_apart

    def create(self, window: BoundedWindow, side: Any) -> Measurement:
        return Measurement(self._meters.get(window, side))

    def add(self, accumulator: Measurement, batch: Batch, counts: Counter[str]) -> int:
        accumulator.add(batch, counts)
        return accumulator.nbytes

    def outputs(self, accumulator: Measurement) -> Iterator[_Keyed]:
        if self.key_columns(accumulator):
            yield from accumulator.by_key()
        else:
            yield _ALL_KEYS, accumulator.whole()

    def also_needed(self, accumulator: Measurement) -> Iterable[str]:
        return accumulator.meter.bucketizer.needed

    def key_columns(self, accumulator: Measurement) -> Sequence[str]:
        return accumulator.meter.bucketizer.by if self._keys_apart else ()

    def key_of(self, output: _Keyed) -> str | None:
        key, _ = output
        return key or None


def _meter(
    target: str | None, weight: str | None, event: Any, cuts: Boundaries, profile: Target | None
) -> Meter:
    loss = None if profile is None else loss_to_measure(cuts._table, profile, event)
    return Meter(cuts._bucketizer(), loss, target, weight)


def _demands(
    target: str | None, weight: str | None, event: Any, cuts: Boundaries, _: None
) -> Demands:
    meter = _meter(None, weight, None, cuts, None)

    def trial(batch: Batch) -> None:
        Measurement(meter).add(batch, Counter())
        if target:
            targets.try_target(batch, target, weight)

    demands = demands_of_boundaries(meter.bucketizer, trial, [weight], [target])
    if event is None:
        event = fitted_event(cuts._table)
    return dataclasses.replace(demands, weight=weight, target=target, event=event)


def _results(
    element: _Keyed,
    meters: PerWindow,  # of a `Meter`; Beam's type check fails on the subscript
    event: Any,
    side: Any,
    window: Any = beam.DoFn.WindowParam,
) -> Boundaries:
    key, measured = element
    meter = meters.get(window, side)
    table = meter.results(measured, event, only_key=key or None)
    return Boundaries()._with_table(table, meter.bucketizer.by)


def _per_key(whole: Boundaries) -> list[Boundaries]:
    return whole._per_key() or [whole]
