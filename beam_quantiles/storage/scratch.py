"""The hidden names under which a file is written before it is moved into place.

A name tells which file it is for, and which process made it. So when a writer is killed, the next
one to the same file can remove what it left, and leave alone what a writer that is still running
needs.
"""

import hashlib
import os
import re
import socket
import time
import uuid

_OWNER = re.compile(r"(?P<host>[0-9a-f]{8})-(?P<process>\d+)-[0-9a-f]{32}")
_ABANDONED_AFTER = 24 * 3600  # seconds without a change, wherever its writer ran


def prefix_for(file_name: str) -> str:
    """What all hidden names for that file start with."""
    return f".beam-quantiles-{_digest(file_name)}-"


def new_name(file_name: str) -> str:
    return (
        f"{prefix_for(file_name)}{_digest(socket.gethostname())}-{os.getpid()}-{uuid.uuid4().hex}"
    )


def is_abandoned(name_after_prefix: str, last_change: float) -> bool:
    """Whether its writer has ended. `last_change` is in seconds since the epoch."""
    owner = _OWNER.match(name_after_prefix)
    if owner is None:
        return False
    if time.time() - last_change > _ABANDONED_AFTER:
        return True
    return owner["host"] == _digest(socket.gethostname()) and _has_ended(int(owner["process"]))


def _has_ended(process_id: int) -> bool:
    if os.name == "nt":  # where the signal 0 is Ctrl-C
        return False
    try:
        os.kill(process_id, 0)  # sends nothing
    except ProcessLookupError:
        return True
    except PermissionError:  # another user's
        return False
    return False


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
