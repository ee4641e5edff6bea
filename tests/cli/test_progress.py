"""What a terminal shows while the command works."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest
from support import FLIGHTS

# The last step of the job waits until the test has seen the line redrawn.
HELD_UP = """
import sys
from beam_quantiles import storage
from beam_quantiles.cli.main import main
write = storage.write
storage.write = lambda *arguments: (sys.stdin.readline(), write(*arguments))
sys.exit(main())
"""


def screen(output):
    """The lines that are left, where a return lets later text overwrite earlier."""
    lines = []
    for written in output.split("\n"):
        line = ""
        for piece in written.split("\r"):
            line = piece + line[len(piece) :]
        lines.append(line.rstrip())
    return "\n".join(lines)


@pytest.mark.slow
def test_every_phase_shows_and_nothing_of_it_is_left():
    arguments = [sys.executable, "-c", HELD_UP, "boundaries", FLIGHTS, "--exact", "--columns=day"]
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs) as job:
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while piece := os.read(ours, 10_000):
                output += piece
                if output.count(b"Computing 100%") >= 2:
                    job.stdin.close()
    os.close(ours)

    phases = list(dict.fromkeys(re.findall(r"\r([A-Z][a-z]+)[^\r]*\[\d\d:\d\d\]", output.decode())))
    assert phases == [
        "Starting",
        "Looking",
        "Preparing",
        "Reading",
        "Computing",
        "Gathering",
        "Writing",
    ]
    in_a_pipe = subprocess.run(
        arguments, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    )
    assert screen(output.decode()) == in_a_pipe.stdout
