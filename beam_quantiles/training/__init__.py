"""Gradient-boosted trees on Beam, saved as an XGBoost model. `pipelines/boosted_trees.py` runs it.

One job buckets the features (`prepare`). A Beam graph cannot loop, so each later job grows a few
trees (`grow`). Between jobs all that is known lies in a work folder (`work`).
"""

from typing import TYPE_CHECKING, Any

from beam_quantiles.training.model import Model
from beam_quantiles.training.settings import Settings

if TYPE_CHECKING:
    from beam_quantiles.training.run import Training

__all__ = ["Model", "Settings", "Training"]


def __getattr__(name: str) -> Any:
    """`Training` is imported on first use, so that predicting does not load Beam."""
    if name != "Training":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from beam_quantiles.training.run import Training

    return Training
