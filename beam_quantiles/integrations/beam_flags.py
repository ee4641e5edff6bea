"""Beam's flags, checked. Beam itself only logs one that it does not know, and runs without it."""

import difflib
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from beam_quantiles.errors import UsageError
from beam_quantiles.integrations.staging import stage_package

_LIKE_A_KNOWN_FLAG = 0.85  # difflib's ratio, from which a flag counts as misspelled


def pipeline_options(flags: Sequence[str] | None = None, **options: Any) -> PipelineOptions:
    """Beam's `PipelineOptions`, after `stage_package`. An argument that nobody knows is an error.

    That catches a misspelled flag, and the further files of a pattern that the shell has expanded.
    A job server, such as Flink's, may have flags of its own, so those are left to it.

    Args:
        flags: Those that your own parser has left over. By default, the command line's.
        options: As for `PipelineOptions`, such as `streaming=True`.

    Example:
        args, beam_args = parser.parse_known_args()
        pipeline = beam.Pipeline(options=bq.pipeline_options(beam_args))
    """
    flags = sys.argv[1:] if flags is None else list(flags)
    for_the_job_server(flags, runner=options.get("runner"))
    checked = PipelineOptions(flags, **options)
    stage_package(checked)
    return checked


def for_the_job_server(
    flags: list[str], own_names: Iterable[str] = (), runner: str | None = None
) -> list[str]:
    """The flags that Beam does not know, but a job server may. Any other unknown one is an error.

    Args:
        flags: With their values.
        own_names: Of the program's flags, which an unknown one may be a misspelling of.
        runner: Its name, if it is not among the flags.
    """
    unknown = _unknown_to_beam(flags)
    if not unknown:
        return []
    runner = runner or PipelineOptions(flags).view_as(StandardOptions).runner
    known = [*own_names, *PipelineOptions([]).get_all_options()]
    unknown_flags = [each.partition("=")[0] for each in unknown if each.startswith("--")]
    for previous, argument in itertools.pairwise(["", *unknown]):
        if argument.startswith("--"):  # a job server's have underscores, where ours have hyphens
            name = argument.partition("=")[0].removeprefix("--")
            is_misspelled = difflib.get_close_matches(name, known, n=1, cutoff=_LIKE_A_KNOWN_FLAG)
            is_plausible = name.isidentifier() and not is_misspelled
        else:
            is_plausible = previous in unknown_flags
        if not is_plausible or not _has_a_job_server(runner):
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}")
    return unknown_flags


def _has_a_job_server(runner: str | None) -> bool:
    name = (runner or "direct").rpartition(".")[2].lower()
    return not any(word in name for word in ("direct", "fnapi", "dataflow"))


def _unknown_to_beam(flags: list[str]) -> list[str]:
    parsers: list[Any] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)  # hands over its parser
    [parser] = parsers
    parser.error = _refuse
    _, unknown = parser.parse_known_args(flags)
    return list(unknown)


def _refuse(message: str) -> NoReturn:
    raise UsageError(message)
