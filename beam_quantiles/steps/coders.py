"""The coders of what our steps give.

Beam samples the size of elements even between fused steps, and by default pickles them whole to do
so. These estimate.
"""

import pickle
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.drift import Drift
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.gradient_stats import GradientStats, SparseStats
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.api.results import FeatureQuantiles
from beam_quantiles.fit.exact import PivotTable
from beam_quantiles.results.table import DriftTable, ResultTable
from beam_quantiles.scorecards.measuring import Measured
from beam_quantiles.sketch.parts import Cut, Loose
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.tables.wire import Packable
from beam_quantiles.trees.gathering import Partial
from beam_quantiles.trees.node_stats import NodeStats
from beam_quantiles.trees.splits import Split

_WORTH_A_TABLE = 1 << 15  # bytes of summaries, which are then compressed


class _StandIn(type):
    """A type to declare in the place of its base, so that only our own elements get our coder."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.__bases__)


class Table(pa.Table, metaclass=_StandIn):
    pass


class Array(np.ndarray, metaclass=_StandIn):
    pass


_SIZES: dict[type, Callable[[Any], int]] = {
    FeatureTable: lambda table: table.nbytes,
    SummaryTable: lambda table: table.nbytes,
    ResultTable: lambda table: table.nbytes,
    DriftTable: lambda table: table.nbytes,
    PivotTable: lambda table: table.nbytes,
    Measured: lambda measured: measured.nbytes,
    Partial: lambda partial: partial.nbytes,
    Table: lambda table: table.get_total_buffer_size(),
    Array: lambda array: array.nbytes,
    Boundaries: lambda result: result._nbytes,
    FeatureQuantiles: lambda result: result._nbytes,
    Drift: lambda result: result._nbytes,
    QuantileSummary: lambda summary: summary._sketch.nbytes,
    FeatureSummaries: lambda summaries: summaries._nbytes,
    GradientStats: lambda stats: stats._histogram.nbytes,
    SparseStats: lambda stats: stats._histogram.nbytes,
    NodeStats: lambda stats: stats._block.partial.nbytes,
    Split: lambda split: 400,
}


class Coder(beam.coders.Coder):
    """What our own steps hand each other is packed.

    The rest is pickled, as Beam would, so subclasses survive.
    """

    def __init__(self, kind: Any) -> None:
        self.kind = kind

    @classmethod
    def from_type_hint(cls, kind: Any, _: Any) -> "Coder":
        return cls(kind)

    def to_type_hint(self) -> Any:
        return self.kind

    def encode(self, value: Any) -> bytes:
        return bytes(value.pack()) if issubclass(self.kind, Packable) else pickle.dumps(value)

    def decode(self, encoded: bytes) -> Any:
        return (
            self.kind.unpack(encoded) if issubclass(self.kind, Packable) else pickle.loads(encoded)
        )

    def estimate_size(self, value: Any) -> int:
        if isinstance(value, self.kind):  # Beam infers a user's types, and may be wrong
            return int(_SIZES[self.kind](value))
        return len(self.encode(value))


for _kind in _SIZES:
    beam.coders.registry.register_coder(_kind, Coder)


class _SummariesCoder(Coder):
    """One key's summaries, fresh from `Summarize`, travel as a `Loose` part."""

    def encode(self, value: Any) -> bytes:
        cut = value._cut if type(value) is FeatureSummaries else None
        if isinstance(cut, Cut) and value._nbytes < _WORTH_A_TABLE:
            cut = cut.origin.loose(cut.rows)
        return pickle.dumps(cut if isinstance(cut, Loose) else value)

    def decode(self, encoded: bytes) -> Any:
        value = pickle.loads(encoded)
        return FeatureSummaries._lazy(value) if isinstance(value, Loose) else value


beam.coders.registry.register_coder(FeatureSummaries, _SummariesCoder)
