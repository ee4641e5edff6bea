"""Boundaries measured on a table."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch, check_schema
from beam_quantiles.errors import UsageError
from beam_quantiles.fit.measuring import Measured, Measurement, Meter
from beam_quantiles.transforms import batching, combining, sources, stamps, targets
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.given_boundaries import Cuts, cuts_and_loss, with_loss

_ALL_KEYS = ""
_Keyed = tuple[str, Measured]  # under the text of one key, or `_ALL_KEYS`


class _Meters:
    """The `Meter` of each window's boundaries, kept while the window stays the same."""

    def __init__(self, cuts: Boundaries | None, target: str | None, weight: str | None) -> None:
        self._cuts = cuts
        self._target = target
        self._weight = weight
        self._last: tuple[Any, Meter] | None = None

    def of(self, window: Any, side: Any) -> Meter:
        last = self._last
        if last is None or (side is not None and last[0] != window):
            cuts, loss = cuts_and_loss(self._cuts, side)
            last = window, Meter(cuts._bucketizer(), loss, self._target, self._weight)
            self._last = last
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_last": None}


class _MeasureFn(batching.ReduceFn):
    def __init__(self, meters: _Meters, weight: str | None, keys_apart: bool) -> None:
        """With `keys_apart`, each key's windows merge, fire and are stamped on their own."""
        super().__init__(filter(None, [weight]))
        self._meters = meters
        self._keys_apart = keys_apart

    def new_partial(self, window: Any, side: Any = None) -> Measurement:
        meter = self._meters.of(window, side)
        self._names.needed |= dict.fromkeys(meter.bucketizer.needed)
        self._by = meter.bucketizer.by if self._keys_apart else ()
        return Measurement(meter)

    def add(self, partial: Measurement, batch: Batch, counts: Counter[str]) -> int:
        partial.add(batch, counts)
        return partial.nbytes

    def outputs(self, partial: Measurement, counts: Counter[str]) -> Iterator[_Keyed]:
        if self._keys_apart and partial.meter.bucketizer.by:
            yield from partial.by_key()
        else:
            yield _ALL_KEYS, partial.whole()

    def key_of(self, output: _Keyed) -> str:
        return output[0] or keys.NO_KEY


def _results(
    element: _Keyed, meters: _Meters, event: Any, side: Any, window: Any = beam.DoFn.WindowParam
) -> list[Boundaries]:
    key, measured = element
    meter = meters.of(window, side)
    answers = meter.results(measured, event, key or None)
    whole = Boundaries()._with_table(answers, tuple(meter.bucketizer.by))
    return whole._per_key() or [whole]


class BucketStats(beam.PTransform):
    """Table elements in; for each window and key the same `Boundaries` out, with `buckets` measured
    on this table.

    Each feature's counts and range are then this table's too, and those of the fit are in `fit`.

    Args:
        cuts: As for `Bucketize`. They may have been edited by hand.
        target: A column of numbers or of two classes, for each bucket's mean and evidence.
        weight: The column of row weights.
        event: Which of two classes is the event; by default the one that `cuts` were fitted with,
            or the greater.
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
            raise UsageError(
                "buckets cannot be measured over boundaries that change from pane to pane"
            )
        if event is not None and target is None:
            raise UsageError("event goes with a target")
        self._cuts, self._target, self._weight, self._event = Cuts(cuts), target, weight, event
        self._fanout = combining.check_fanout(fanout)

    def display_data(self) -> dict[str, Any]:
        return display({"target": self._target, "weight": self._weight, "fanout": self._fanout})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        (cuts, panes), schema, loss = self._cuts.expand(table), sources.known_schema(table), None
        weights, known = (
            [*filter(None, [self._weight])],
            None if cuts is None else cuts._bucketizer(),
        )
        if schema is not None and known:
            check_schema(
                schema, [*known.numeric, *weights], [*known.needed, *filter(None, [self._target])]
            )
        if self._target:
            if not combining.is_shardable(table):
                raise UsageError(
                    "with a target, buckets are measured in windows that fire once and do not merge"
                )
            first, table = targets.two_passes(
                table, self._target, [*weights, *(known.needed if known else ())], bool(known)
            )
            with batching.columns_checked():
                chosen = None if self._event is None else "logistic"
                loss = first | "Loss" >> targets.choose_loss(self._target, self._weight, chosen)
        side = with_loss(panes, loss)
        meters = _Meters(cuts, self._target, self._weight)
        keys_apart = not combining.is_shardable(table) or stamps.pick_of(table) is not None
        fn = _MeasureFn(meters, self._weight, keys_apart)
        partials = batching.apply(
            table, "Measure", fn, side, _Keyed, bool(known) and schema is not None
        )
        merged = partials | "Merge" >> combining.Merged(Measured.merged, self._fanout)
        return merged | "Results" >> beam.FlatMap(
            _results, meters, self._event, side
        ).with_output_types(Boundaries)
