"""The two further passes that make results exact. `core.summary.exact` has the method."""

import pickle
from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.summary.exact import Pass, Refinement
from beam_quantiles.core.summary.features import Query
from beam_quantiles.core.table.batch import Batch, Gatherer
from beam_quantiles.transforms import batching, combining

_Packed = tuple[tuple[str, int], bytes]


class _PassFn(batching.ReduceFn):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(())
        self._options = options

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options["by"])

    def new_partial(self, window: Any, side: Any = None) -> Pass:
        return Pass(
            ((address, pickle.loads(packed)) for address, packed in side), self._options["by"], self._options["weight"]
        )

    def add(self, partial: Pass, batch: Batch, counts: Counter[str]) -> int:
        partial.add(batch)
        return partial.nbytes

    def outputs(self, partial: Pass, counts: Counter[str]) -> Iterator[_Packed]:
        return ((address, pickle.dumps(part)) for address, part in partial.partials())


def check(table: beam.PCollection) -> None:
    if not combining.fires_once(table) or table.windowing.windowfn.is_merging():
        raise UsageError("exact results need windows that fire once and do not merge")


def refined(
    table: beam.PCollection, summaries: beam.PCollection, query: Query, options: dict[str, Any], fanout: int | None
) -> Any:
    """From the table and its packed summaries to a packed `Refinement` that is done, for each key and block."""
    state = summaries | "Bracket" >> beam.Map(_start, query)
    for label in ("Tally", "Select"):
        rows = batching.again(table, f"ReadFor{label}")
        partials = batching.apply(rows, label, _PassFn(options), beam.pvalue.AsIter(state), _Packed, checked=True)
        merged = partials | f"{label}Merge" >> beam.ptransform_fn(combining.per_key)(combining.PackedFn(), fanout)
        found = beam.pvalue.AsMultiMap(merged | f"{label}Typed" >> beam.Map(_typed))
        state = state | f"After{label}" >> beam.Map(_advance, found, narrow=label == "Tally")
    return state


def _start(element: _Packed, query: Query) -> _Packed:
    return element[0], pickle.dumps(Refinement.of(pickle.loads(element[1]), query))


def _typed(element: Any) -> _Packed:
    """A lookup by key needs to know the key's coder."""
    return element[0], element[1]


def _advance(element: _Packed, found: Any, narrow: bool) -> _Packed:
    refinement = pickle.loads(element[1])
    for packed in found[element[0]] if refinement.searches else ():
        refinement.merge(pickle.loads(packed))
    if narrow:
        refinement.narrow()
    return element[0], pickle.dumps(refinement)
