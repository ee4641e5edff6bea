"""The loops that NumPy cannot vectorise well, and the one place that chooses how they run.

Every kernel exists twice with one signature: in `compiled` (numba) and in `reference` (NumPy).
Callers validate their input first; the compiled kernels do not check bounds.
"""

import functools
import importlib
import os
from types import ModuleType

from beam_quantiles.errors import UsageError, warn
from beam_quantiles.kernels import reference

# Loading numba and its cached code takes about as long as the reference needs for this many values.
_WORTH_COMPILING = 8_000_000
_values_seen = 0


def choose(num_values: int) -> ModuleType:
    """The module to take a kernel from, for a call on so many values.

    The values of all calls are added up, and numba is loaded once they are worth it. A call that
    gains little from numba passes 0: it then uses numba if that is loaded, and never loads it.
    """
    global _values_seen
    _values_seen += num_values
    choice = os.environ.get("BEAM_QUANTILES_KERNELS") or "auto"
    if choice not in ("auto", "numpy", "numba"):
        raise UsageError(f"BEAM_QUANTILES_KERNELS must be auto, numpy or numba, not {choice!r}")
    if choice == "numpy" or (choice == "auto" and _values_seen < _WORTH_COMPILING):
        return reference
    loaded = _compiled()
    if isinstance(loaded, ModuleType):
        return loaded
    if choice == "numba":
        raise UsageError(
            "BEAM_QUANTILES_KERNELS is numba, but numba cannot be imported; "
            "install the extra `fast`"
        )
    is_installed = getattr(loaded, "name", None) != "numba"
    if is_installed:  # but not for this machine, or this NumPy
        warn(f"numba cannot be loaded, so the slower NumPy kernels are used: {loaded}")
    return reference


@functools.cache
def _compiled() -> ModuleType | Exception:
    """The module, or why it cannot be imported."""
    try:
        return importlib.import_module("beam_quantiles.kernels.compiled")
    except (ImportError, OSError) as error:
        return error
