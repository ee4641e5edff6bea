"""The entry point: runs a command, and turns what goes wrong into one line and an exit status."""

import argparse
import atexit
import contextlib
import functools
import gc
import importlib
import logging
import os
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from beam_quantiles.cli import arguments, pipes, progress
from beam_quantiles.cli.unasked import Unasked
from beam_quantiles.errors import DataError, DataWarning, UsageError, cause_of

# Each command is a function of its name, in this module of `cli`.
_MODULES = {
    "boundaries": "fit",
    "quantiles": "fit",
    "compare": "compare",
    "bucketize": "rows",
    "nth": "rows",
    "stats": "stats",
    "splits": "splits",
    "sql": "sql",
}


class NotRun(Exception):
    """The job was built, as asked, but not run, so there is no result to show."""


class Drifted(Exception):
    """The job is done, and found more drift than the user allows."""


def main(given: list[str] | None = None) -> int:
    """Runs the `given` arguments, or else those of the process. Returns the exit status."""
    argv = sys.argv[1:] if given is None else given
    if given is None:
        # Imports and results make many objects and little garbage, so collect it less often, and
        # not at all on the way out.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    stopped_by: list[int] = []
    try:
        args, beam_args = arguments.parse(argv)
        with _stoppable(stopped_by), _quiet(args.verbose, restore=given is not None):
            _run(args, beam_args)
        sys.stdout.flush()
    except NotRun:
        say("The job was built, and was not run.")
    except Drifted as error:
        say(f"error: {error}")
        return 3
    except KeyboardInterrupt:
        say("interrupted")
        signal_number = stopped_by[0] if stopped_by else signal.SIGINT
        return 128 + signal_number  # as a shell reports it
    except Exception as error:
        if _is_of_closed_output(error):  # the reader, such as `head`, has seen enough
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, sys.stdout.fileno())  # or Python's last flush would fail too
            return 0
        if "--verbose" in argv:
            raise
        status, message = _explain(error)
        say(f"error: {message}")
        return status
    return 0


def _is_of_closed_output(error: Exception) -> bool:
    """A connection to a store can break too, but not in the command's own printing."""
    if not isinstance(error, BrokenPipeError):
        return False
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return os.path.dirname(innermost.filename) == os.path.dirname(__file__)


def _run(args: argparse.Namespace, beam_args: list[str]) -> None:
    module = importlib.import_module(f"beam_quantiles.cli.{_MODULES[args.command]}")
    command = getattr(module, args.command)
    if args.command == "sql":  # which runs no job
        command(args, beam_args)
        return
    with progress.shown(not args.verbose), pipes.as_files(args):
        _run_jobs(command, args, beam_args)


def _run_jobs(command: Callable[..., None], args: argparse.Namespace, beam_args: list[str]) -> None:
    """Runs it again without any column that nobody asked for, and that has text far down."""
    from beam_quantiles.cli.job import Job  # only now, as it loads Beam and --help should be quick

    unasked = Unasked()
    while True:
        try:
            progress.phase("Looking at the input")
            command(args, Job(args, beam_args, unasked))
            return
        except Exception as failure:
            cause = cause_of(failure)
            if cause is None or not unasked.can_do_without(cause):
                raise
            say(f"warning: {unasked.leave_out(cause)}")


def say(message: str) -> None:
    """A line on standard error."""
    with progress.out_of_the_way():
        print(printable(pipes.with_their_names(message)), file=sys.stderr)


def printable(text: str) -> str:
    """Text from the data, with nothing in it that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextlib.contextmanager
def _stoppable(received: list[int]) -> Iterator[None]:
    """Ctrl-C and SIGTERM unwind the job, so that it cleans up, and leave as `KeyboardInterrupt`."""

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    old_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                old_handlers[number] = signal.signal(number, stop)
    try:
        yield
    except Exception as error:
        # Beam passes an interruption inside a step on as an error of its own.
        if received or re.search(r"^(\w+: )?KeyboardInterrupt", str(error), re.MULTILINE):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextlib.contextmanager
def _quiet(verbose: bool, restore: bool) -> Iterator[None]:
    """Keeps the libraries' logs and warnings off the terminal, and shows ours as plain lines."""
    if verbose:
        logging.basicConfig(level=logging.INFO)
        yield
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", DataWarning)
        # These are reported with their totals once the job is done.
        warnings.filterwarnings("ignore", "rows with a negative|.*as formulas", DataWarning)
        warnings.showwarning = functools.partial(_show_warning, set())
        logging.disable(logging.CRITICAL)
        # When a runner hangs up on workers in this process, their threads end with tracebacks.
        # Failures come as errors.
        hook = threading.excepthook
        threading.excepthook = lambda _: None
        try:
            yield
        finally:
            if restore:  # a process of our own stays quiet, since Beam also logs as it exits
                logging.disable(logging.NOTSET)
                threading.excepthook = hook


def _show_warning(shown: set[str], message: Any, *_: Any, **__: Any) -> None:
    if str(message) not in shown:
        shown.add(str(message))
        say(f"warning: {message}")


def _explain(error: Exception) -> tuple[int, str]:
    """The exit status, and the message."""
    message = str(error)
    is_usage_error = isinstance(error, UsageError)
    if not isinstance(error, UsageError | DataError | OSError | ModuleNotFoundError):
        # An error from another process arrives as the text of its traceback.
        our_errors = re.findall(r"beam_quantiles\.errors\.(UsageError|DataError): (.*)", message)
        if our_errors:
            class_name, message = our_errors[-1]
            is_usage_error = class_name == "UsageError"
        else:
            last_line = (message.strip().splitlines() or [""])[-1][:500]
            message = f"the job failed: {type(error).__name__}: {last_line} (--verbose shows more)"
    return 2 if is_usage_error else 1, re.sub(r" \[while running .*", "", message)
