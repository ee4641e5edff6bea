"""Weighted quantiles, bucket boundaries and split statistics for Apache Beam.

Names are imported on first use, so the mathematics and the command's `--help` do not wait for Beam.
"""

import importlib
from typing import Any

__version__ = "0.4.0"

_MODULES = {
    "api.boundaries": ["Boundaries"],
    "apply.buckets": ["bucketize"],
    "results.feature": ["Feature", "FeatureDrift"],
    "api.drift": ["Drift", "compare"],
    "errors": ["DataError", "DataWarning", "UsageError"],
    "api.feature_summaries": ["FeatureSummaries"],
    "api.gradient_stats": ["GradientStats", "SparseStats"],
    "trees.node_stats": ["NodeStats"],
    "api.sparse_matrices": ["sparse_column"],
    "api.nth": ["nth_element"],
    "api.arrays": ["Weighted", "quantiles"],
    "api.results": ["FeatureQuantiles"],
    "trees.splits": ["Split"],
    "api.quantile_summary": ["QuantileSummary"],
    "integrations.beam_flags": ["pipeline_options"],
    "integrations.staging": ["stage_package"],
    "io.compare": ["Compare"],
    "io.read": ["ReadTable"],
    "io.save": ["Save"],
    "columns.bad_rows": ["BadRow"],
    "io.write": ["WriteTable"],
    "transforms.bucketize": ["Bucketize"],
    "transforms.combine_fns": [
        "FeatureSummariesCombineFn",
        "GradientStatsCombineFn",
        "QuantileSummaryCombineFn",
        "SparseStatsCombineFn",
    ],
    "transforms.measuring": ["BucketStats"],
    "transforms.nth": ["NthElement", "NthElementFn"],
    "transforms.quantiles": ["Quantiles"],
    "transforms.rollups": ["AsSummaries"],
    "transforms.splits": ["BestSplits", "SplitStats"],
    "transforms.supervised": ["SupervisedBoundaries"],
    "transforms.summarize": ["BucketBoundaries", "QuantilesAt", "Summarize"],
    "transforms.window_by": ["WindowBy"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "boosted_trees":
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "boosted_trees"]
