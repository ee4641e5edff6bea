"""The entry point: runs a command, and turns whatever goes wrong into one line and an
exit status.
"""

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
import warnings
from collections.abc import Iterator
from typing import Any

from beam_quantiles.cli import arguments
from beam_quantiles.errors import DataError, DataWarning, UsageError

_COMMANDS = {
    "boundaries": "fit",
    "quantiles": "fit",
    "bucketize": "rows",
    "splits": "splits",
    "nth": "rows",
}
_COMMANDS |= {"stats": "stats", "compare": "compare", "sql": "sql"}


class NotRun(Exception):
    """The job was built, as asked, but not run, so there is no result to show."""


class Drifted(Exception):
    """The job is done, and found more drift than the user allows."""


def main(given: list[str] | None = None) -> int:
    argv = sys.argv[1:] if given is None else given
    if given is None:
        # Imports and results make many objects, and little garbage that has cycles.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    stopped_by: list[int] = []
    try:
        args, beam_args = arguments.parse(argv)
        with _stoppable(stopped_by), _quiet(args.verbose, restore=given is not None):
            module = importlib.import_module(f"beam_quantiles.cli.{_COMMANDS[args.command]}")
            getattr(module, args.command)(args, beam_args)
        sys.stdout.flush()
    except NotRun:
        say("The job was built, and was not run.")
    except Drifted as error:
        say(f"error: {error}")
        return 3
    except KeyboardInterrupt:
        say("interrupted")
        return 128 + next(iter(stopped_by), signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if "--verbose" in argv:
            raise
        status, message = _explain(error)
        say(f"error: {message}")
        return status
    return 0


def say(message: str) -> None:
    """A line on standard error."""
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Text from the data, with nothing in it that a terminal would act on."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


@contextlib.contextmanager
def _stoppable(received: list[int]) -> Iterator[None]:
    """Ctrl-C and SIGTERM both unwind the job, so that it cleans up, and then leave as
    `KeyboardInterrupt`.
    """

    def stop(number: int, _: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    numbers = (
        [signal.SIGINT, signal.SIGTERM]
        if threading.current_thread() is threading.main_thread()
        else []
    )
    before = {
        number: signal.signal(number, stop)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    except Exception as error:
        # Beam passes an interruption inside a step on as an error of its own.
        if received or "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in before.items():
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
        # These two are reported with their totals once the job is done.
        warnings.filterwarnings("ignore", "rows with a negative|.*as formulas", DataWarning)
        warnings.showwarning = functools.partial(_show_warning, set())
        logging.disable(logging.CRITICAL)
        # When a runner hangs up on workers in this process, their threads end with tracebacks.
        # Failures come as errors.
        hook, threading.excepthook = threading.excepthook, lambda _: None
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
    status, message = 2 if isinstance(error, UsageError) else 1, str(error)
    if not isinstance(error, UsageError | DataError | OSError | ModuleNotFoundError):
        # An error from another process arrives as the text of its traceback.
        if ours := re.findall(r"beam_quantiles\.errors\.(Usage|Data)Error: (.*)", message):
            status, message = 2 if ours[-1][0] == "Usage" else 1, ours[-1][1]
        else:
            last = (message.strip().splitlines() or [""])[-1]
            message = f"the job failed: {type(error).__name__}: {last[:500]} (--verbose shows more)"
    return status, re.sub(r" \[while running .*", "", message)
