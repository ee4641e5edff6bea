"""The kernels in numba; `reference` documents them.

Callers get plain functions only: Beam would pickle a numba function by value and compile it again.

Indices are cast to `uint64` throughout, which spares each access numba's test for a negative one.
"""

from beam_quantiles.kernels.compiled.adding import deal, distance_sums
from beam_quantiles.kernels.compiled.networks import LONGEST_NETWORK, select
from beam_quantiles.kernels.compiled.searching import search
from beam_quantiles.kernels.compiled.segmented import (
    allowances,
    distances,
    gather,
    running_sums,
    search_segments,
)
from beam_quantiles.kernels.compiled.summaries import cuts, decode, merge, prune
from beam_quantiles.kernels.compiled.sums import histogram, scatter, sum_runs
from beam_quantiles.kernels.compiled.texts import distinct_texts

__all__ = [
    "LONGEST_NETWORK",
    "allowances",
    "cuts",
    "deal",
    "decode",
    "distance_sums",
    "distances",
    "distinct_texts",
    "gather",
    "histogram",
    "merge",
    "prune",
    "running_sums",
    "scatter",
    "search",
    "search_segments",
    "select",
    "sum_runs",
]
