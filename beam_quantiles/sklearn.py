"""The transformer for scikit-learn. It needs the extra `sklearn`."""

from beam_quantiles.errors import extra_needed

with extra_needed("sklearn", "scikit-learn"):
    from beam_quantiles.integrations.sklearn import Bucketizer

__all__ = ["Bucketizer"]
