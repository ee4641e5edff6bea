"""The transforms for Beam YAML. `pipelines/yaml/` has the listing."""

from beam_quantiles.integrations.yaml import (
    BucketBoundaries,
    Bucketize,
    Compare,
    NthElement,
    QuantilesAt,
    SupervisedBoundaries,
)

__all__ = [
    "BucketBoundaries",
    "Bucketize",
    "Compare",
    "NthElement",
    "QuantilesAt",
    "SupervisedBoundaries",
]
