"""The line on a terminal that says what the command is doing. Anywhere else there is none.

It has a clock that a thread of its own keeps going, so no phase is ever silent.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_TICK = 0.25  # seconds between two redraws
_READING_HAS_PAUSED = 1.0  # after so many seconds without new bytes
_PLAIN = "{desc} [{elapsed}]"
_WITH_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}B of {total_fmt}B [{elapsed}]"


class _Line:
    def __init__(self) -> None:
        from tqdm import tqdm  # which would slow `--help` down

        self.bar = tqdm(
            desc="Starting", bar_format=_PLAIN, unit_scale=True, leave=False, file=sys.stderr
        )
        self.last_read = 0.0
        self._has_ended = threading.Event()
        self._clock = threading.Thread(target=self._keep_drawing, daemon=True)
        self._clock.start()

    def end(self) -> None:
        self._has_ended.set()
        self._clock.join()
        self.bar.close()

    def _keep_drawing(self) -> None:
        while not self._has_ended.wait(_TICK):
            with self.bar.get_lock():
                if self.bar.total:
                    has_paused = time.monotonic() - self.last_read > _READING_HAS_PAUSED
                    self.bar.desc = "Computing" if has_paused else "Reading"
                self.bar.refresh()


_line: _Line | None = None


@contextlib.contextmanager
def shown(is_wanted: bool) -> Iterator[None]:
    global _line
    if is_wanted and sys.stderr.isatty():
        _line = _Line()
    try:
        yield
    finally:
        end()


def phase(description: str) -> None:
    _show(description, num_bytes=0)


def reading(num_bytes: int) -> None:
    """The phase of a job that reads so many bytes, in all its passes."""
    _show("Reading" if num_bytes else "Computing", num_bytes)


def have_read(num_bytes: float) -> None:
    if _line:
        _line.last_read = time.monotonic()
        _line.bar.n = min(_line.bar.n + num_bytes, _line.bar.total or 0)


@contextlib.contextmanager
def out_of_the_way() -> Iterator[None]:
    """For writing a whole line to standard error."""
    with _line.bar.external_write_mode(sys.stderr) if _line else contextlib.nullcontext():
        yield


def end() -> None:
    """Clears the line for good."""
    global _line
    if _line:
        _line.end()
        _line = None


def _show(description: str, num_bytes: int) -> None:
    if not _line:
        return
    bar = _line.bar
    with bar.get_lock():
        _line.last_read = time.monotonic()
        bar.desc = description
        bar.bar_format = _WITH_BAR if num_bytes else _PLAIN
        bar.total = num_bytes
        bar.n = 0
        bar.refresh()
