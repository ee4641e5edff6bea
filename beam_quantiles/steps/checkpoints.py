"""A default for streams on Flink, without which a window can be lost.

Beam's Flink runner ends a bundle for each checkpoint. By its own default it then holds the bundle's
output back, but lets the watermark go on. If that passes the end of a window, the next step drops
the window's result as late. With this option, the bundle ends and is passed on first.
"""

import argparse

from apache_beam.options.pipeline_options import PipelineOptions


class CheckpointOptions(PipelineOptions):
    """Beam gives every pipeline the options of all such classes. Other runners ignore this one."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--finish_bundle_before_checkpointing",
            action=argparse.BooleanOptionalAction,
            default=True,
            help="On Flink, pass a bundle's output on before a checkpoint is taken.",
        )
