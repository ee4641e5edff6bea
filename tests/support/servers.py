"""Servers on loopback, for the length of a test."""

import contextlib
import signal
import socket
import subprocess
import time


@contextlib.contextmanager
def server(command, stop=signal.SIGKILL, **options):
    """Starts `command(port)`, waits until it listens, and ends it afterwards."""
    with socket.socket() as probe:
        probe.bind(("localhost", 0))
        port = probe.getsockname()[1]
    with subprocess.Popen(
        command(str(port)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("localhost", port)):
                    break
                assert process.poll() is None, "the server ended"
                time.sleep(0.1)
            yield f"localhost:{port}"
        finally:
            process.send_signal(stop)
