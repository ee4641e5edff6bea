"""The steps for Beam's `MLTransform`. They need the extra `ml`."""

from beam_quantiles.errors import extra_needed

with extra_needed("ml", "jsonpickle"):
    from beam_quantiles.integrations.ml import (
        Bucketize,
        ComputeAndApplyVocabulary,
        ScaleTo01,
        ScaleToZScore,
    )

__all__ = ["Bucketize", "ComputeAndApplyVocabulary", "ScaleTo01", "ScaleToZScore"]
