"""The step for Beam's `MLTransform`. It needs the extra `ml`."""

from beam_quantiles.errors import extra_needed

with extra_needed("ml"):
    from beam_quantiles.integrations.ml import Bucketize

__all__ = ["Bucketize"]
