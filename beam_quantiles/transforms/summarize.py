"""Summaries, quantiles and boundaries of a table's named columns."""

import functools
import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_quantiles.core.binning.results import Results
from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.summary.blocks import Blocks
from beam_quantiles.core.summary.features import FeatureSummaries, Query
from beam_quantiles.core.summary.single import check_probabilities, epsilon_for
from beam_quantiles.core.table.batch import Batch, Gatherer, Names, check_schema
from beam_quantiles.transforms import batching, combining, exact, noting
from beam_quantiles.transforms.display import display


class _SummarizeFn(batching.ReduceFn):
    def __init__(self, options: dict[str, Any], blocks: Blocks, needs_rows: bool) -> None:
        super().__init__(FeatureSummaries(**options)._named())
        self._options, self._blocks, self._needs_rows = options, blocks, needs_rows

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options["by"])

    def new_partial(self, window: Any, side: Any = None) -> FeatureSummaries:
        return FeatureSummaries(**self._options)

    def process(
        self,
        element: Any,
        side: Any = None,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
    ) -> Iterable[Any] | None:
        if type(element) is not FeatureSummaries:
            return super().process(element, side, window, timestamp)
        if self._needs_rows:
            raise UsageError("exact results need the rows themselves, and not saved summaries")
        copy = self.new_partial(window)
        self._names.see([*element._source_columns(), *element.by, element.weight])
        with self._noting() as counts:
            copy._merge_saved(element)
            return list(self.outputs(copy, counts))

    def add(self, partial: FeatureSummaries, batch: Batch, counts: Counter[str]) -> int:
        partial._add(batch)
        used = batch.num_rows
        if partial.weight:
            weights = batch.floats(partial.weight)
            used, zero = int(np.count_nonzero(weights > 0)), int(np.count_nonzero(weights == 0))
            counts.update(zero_weight_rows=zero, invalid_weight_rows=len(weights) - used - zero)
        counts["rows_used"] += used
        return partial._nbytes()

    def outputs(self, partial: FeatureSummaries, counts: Counter[str]) -> Iterator[tuple[tuple[str, int], bytes]]:
        for address, part in self._blocks.split(partial):
            records = part._groups[address[0]].values()
            used, missing = sum(r.summary.count for r in records), sum(r.summary.missing for r in records)
            counts.update(values_used=used, values_missing=missing)
            yield address, pickle.dumps(part)


class _OverColumns(beam.PTransform):
    """What the transforms below share: their arguments, and the combine by (key, block of columns)."""

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = "missing",
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        self._options = FeatureSummaries(
            columns=columns, weight=weight, by=by, epsilon=epsilon, absent=absent
        )._options()
        self._fanout, self._exact = combining.check_fanout(fanout), False

    def display_data(self) -> dict[str, Any]:
        return display(self._options | {"fanout": self._fanout, "exact": self._exact or None})

    def _blocks(self, pcoll: beam.PCollection) -> Blocks:
        columns, weight, by = (self._options[name] for name in ("columns", "weight", "by"))
        if (schema := batching.known_schema(pcoll)) is not None:
            check_schema(schema, [*(columns or ()), *filter(None, [weight])], by)
            return Blocks(columns or schema.names, spread=any(map(pa.types.is_map, schema.types)))
        # The panes of different blocks fire apart, so a triggered window is split only if it is known to be wide.
        return Blocks(columns or (), spread=combining.fires_once(pcoll))

    def _summaries(self, pcoll: beam.PCollection, blocks: Blocks) -> beam.PCollection:
        fn = _SummarizeFn(self._options, blocks, self._exact)
        checked = batching.known_schema(pcoll) is not None
        partials = batching.apply(pcoll, "Summarize", fn, output=tuple[tuple[str, int], bytes], checked=checked)
        return combining.per_key(partials, combining.PackedFn(), self._fanout)

    def _results(self, pcoll: beam.PCollection, query: Query) -> beam.PCollection:
        blocks = self._blocks(pcoll)
        found = self._summaries(pcoll, blocks)
        if self._exact:
            exact.check(pcoll)
            found = exact.refined(pcoll, found, query, self._options, self._fanout)
        [parts] = noting.apply(found, "Query", _QueryFn(query), output=tuple[str, Any])
        return self._gather(parts, blocks, query)

    def _gather(self, parts: beam.PCollection, blocks: Blocks, query: Query) -> Any:
        """From (key, (block, pane, pickled result)) to one result for each window and key."""
        if blocks.single:
            return parts | "Results" >> beam.Map(lambda element: pickle.loads(element[1][2]))
        nothing = FeatureSummaries(**self._options)
        nothing._add(Batch(pa.table({})))
        fn = _GatherFn(combining.accumulates(parts), functools.partial(query, nothing))
        if self._options["by"]:
            gathered = parts | "Gather" >> beam.CombinePerKey(fn) | beam.Values()
        else:
            gathered = parts | beam.Values() | "Gather" >> combining.globally(parts, fn)
        return gathered | "Results" >> beam.FlatMap(lambda results: map(pickle.loads, results))


class _QueryFn(noting.NotingFn):
    def __init__(self, query: Query) -> None:
        self._query = query

    def process(self, element: tuple[tuple[str, int], bytes], pane: Any = beam.DoFn.PaneInfoParam) -> Iterator[Any]:
        (key, block), found = element[0], pickle.loads(element[1])
        with self._noting():
            result = self._query(found) if isinstance(found, FeatureSummaries) else found.result()
        yield key, (block, pane.index, pickle.dumps(result))


class _GatherFn(beam.CombineFn):
    """Joins the blocks' results. An accumulating window keeps only each block's latest pane."""

    def __init__(self, accumulating: bool, empty: Callable[[], Results]) -> None:
        self._accumulating, self._empty = accumulating, empty

    def create_accumulator(self) -> dict[Any, Any]:
        return {}

    def add_input(self, accumulator: dict[Any, Any], element: tuple[int, int, bytes]) -> dict[Any, Any]:
        block, pane, _ = element
        slot = (0 if self._accumulating else pane, block)
        if slot not in accumulator or accumulator[slot][1] <= pane:
            accumulator[slot] = element
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
        elements = (element for accumulator in accumulators for element in accumulator.values())
        return functools.reduce(self.add_input, elements, self.create_accumulator())

    def extract_output(self, accumulator: dict[Any, Any]) -> Any:
        results = []
        for _, slots in itertools.groupby(sorted(accumulator), key=lambda slot: slot[0]):
            packed = [accumulator[slot][2] for slot in slots]
            if len(packed) > 1:
                first, *others = map(pickle.loads, packed)
                packed = [pickle.dumps(first._joined(others))]
            results += packed
        return results or [pickle.dumps(self._empty())]


def _unpack(element: tuple[Any, bytes]) -> Iterator[FeatureSummaries]:
    if summaries := pickle.loads(element[1]):
        yield summaries


class Summarize(_OverColumns):
    """Table elements in; a `FeatureSummaries` out for each window, key and block of columns.

    Table elements are dicts, `beam.Row`s, named tuples, Arrow tables or record batches; `FeatureSummaries` among
    them are merged in. The arguments are those of `FeatureSummaries`, and `fanout`: the number of shards that
    each key is first combined in.
    """

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        return self._summaries(pcoll, self._blocks(pcoll)) | "Unpack" >> beam.FlatMap(_unpack)


class QuantilesAt(_OverColumns):
    """Table elements in; one `FeatureQuantiles` out for each window and key. See `Summarize` for the arguments."""

    def __init__(
        self,
        probabilities: Any,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        exact: bool = False,
        absent: str = "missing",
        fanout: int | None = None,
    ) -> None:
        super().__init__(columns=columns, weight=weight, by=by, epsilon=epsilon, absent=absent, fanout=fanout)
        self._exact = bool(exact)
        self._at = tuple(check_probabilities(probabilities).reshape(-1).tolist())

    def display_data(self) -> dict[str, Any]:
        return super().display_data() | display({"probabilities": self._at})

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        return self._results(pcoll, Query(at=self._at))


class BucketBoundaries(_OverColumns):
    """Table elements in; one `Boundaries` out for each window and key. See `Summarize` for the arguments.

    The boundaries are distinct and leave no bucket empty. The default epsilon is min(0.001, 0.1 / num_buckets).
    With `exact`, two more passes over the table remove the error.
    """

    def __init__(
        self,
        num_buckets: int,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        exact: bool = False,
        absent: str = "missing",
        fanout: int | None = None,
    ) -> None:
        # A coarser summary would keep too few values to cut at.
        epsilon = min(epsilon_for(num_buckets, epsilon), 0.5 / num_buckets)
        super().__init__(columns=columns, weight=weight, by=by, epsilon=epsilon, absent=absent, fanout=fanout)
        self._num_buckets, self._exact = int(num_buckets), bool(exact)

    def display_data(self) -> dict[str, Any]:
        return super().display_data() | {"num_buckets": self._num_buckets}

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        return self._results(pcoll, Query(self._num_buckets))
