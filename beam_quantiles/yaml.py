"""The transforms for Beam YAML. A pipeline includes their listing, whose path is `PROVIDERS`."""

from pathlib import Path

from beam_quantiles.integrations.yaml import (
    BucketBoundaries,
    Bucketize,
    Compare,
    NthElement,
    QuantilesAt,
    SupervisedBoundaries,
)

PROVIDERS = str(Path(__file__).with_name("providers.yaml"))

__all__ = [
    "PROVIDERS",
    "BucketBoundaries",
    "Bucketize",
    "Compare",
    "NthElement",
    "QuantilesAt",
    "SupervisedBoundaries",
]
