"""The transforms for Beam YAML. `pipelines/yaml/` has the listing."""

from beam_quantiles.integrations.yaml import BucketBoundaries, Bucketize

__all__ = ["BucketBoundaries", "Bucketize"]
