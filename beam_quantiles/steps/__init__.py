"""The machinery that the transforms share. Users apply none of it."""

from beam_quantiles.steps import checkpoints  # noqa: F401 (importing it sets a default)
