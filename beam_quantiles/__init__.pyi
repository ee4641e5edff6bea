# What `__init__.py` imports on first use, for type checkers and editors.
from beam_quantiles import boosted_trees as boosted_trees
from beam_quantiles.api.arrays import Weighted as Weighted
from beam_quantiles.api.arrays import quantiles as quantiles
from beam_quantiles.api.boundaries import Boundaries as Boundaries
from beam_quantiles.api.drift import Drift as Drift
from beam_quantiles.api.drift import compare as compare
from beam_quantiles.api.feature_summaries import FeatureSummaries as FeatureSummaries
from beam_quantiles.api.gradient_stats import GradientStats as GradientStats
from beam_quantiles.api.gradient_stats import SparseStats as SparseStats
from beam_quantiles.api.nth import nth_element as nth_element
from beam_quantiles.api.quantile_summary import QuantileSummary as QuantileSummary
from beam_quantiles.api.results import FeatureQuantiles as FeatureQuantiles
from beam_quantiles.apply.buckets import bucketize as bucketize
from beam_quantiles.columns.bad_rows import BadRow as BadRow
from beam_quantiles.errors import DataError as DataError
from beam_quantiles.errors import DataWarning as DataWarning
from beam_quantiles.errors import UsageError as UsageError
from beam_quantiles.integrations.beam_flags import pipeline_options as pipeline_options
from beam_quantiles.integrations.staging import stage_package as stage_package
from beam_quantiles.io.compare import Compare as Compare
from beam_quantiles.io.read import ReadTable as ReadTable
from beam_quantiles.io.save import Save as Save
from beam_quantiles.io.write import WriteTable as WriteTable
from beam_quantiles.results.feature import Feature as Feature
from beam_quantiles.results.feature import FeatureDrift as FeatureDrift
from beam_quantiles.transforms.bucketize import Bucketize as Bucketize
from beam_quantiles.transforms.combine_fns import (
    FeatureSummariesCombineFn as FeatureSummariesCombineFn,
)
from beam_quantiles.transforms.combine_fns import GradientStatsCombineFn as GradientStatsCombineFn
from beam_quantiles.transforms.combine_fns import (
    QuantileSummaryCombineFn as QuantileSummaryCombineFn,
)
from beam_quantiles.transforms.combine_fns import SparseStatsCombineFn as SparseStatsCombineFn
from beam_quantiles.transforms.measuring import BucketStats as BucketStats
from beam_quantiles.transforms.nth import NthElement as NthElement
from beam_quantiles.transforms.nth import NthElementFn as NthElementFn
from beam_quantiles.transforms.quantiles import Quantiles as Quantiles
from beam_quantiles.transforms.rollups import AsSummaries as AsSummaries
from beam_quantiles.transforms.splits import BestSplits as BestSplits
from beam_quantiles.transforms.splits import SplitStats as SplitStats
from beam_quantiles.transforms.summarize import BucketBoundaries as BucketBoundaries
from beam_quantiles.transforms.summarize import QuantilesAt as QuantilesAt
from beam_quantiles.transforms.summarize import Summarize as Summarize
from beam_quantiles.transforms.supervised import SupervisedBoundaries as SupervisedBoundaries
from beam_quantiles.transforms.window_by import WindowBy as WindowBy
from beam_quantiles.trees.node_stats import NodeStats as NodeStats
from beam_quantiles.trees.splits import Split as Split

__version__: str
from beam_quantiles.api.sparse_matrices import sparse_column as sparse_column
