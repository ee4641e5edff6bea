"""Gradient-boosted trees on Beam, saved as an XGBoost model. `pipelines/boosted_trees.py` runs it.

One job buckets the features (`prepare`). A Beam graph cannot loop, so each later job grows a few
trees (`grow`). Between jobs all that is known lies in a work folder (`work`).
"""

from beam_quantiles.training.run import Training
from beam_quantiles.training.settings import Settings

__all__ = ["Settings", "Training"]
