"""Beam's display data."""

from typing import Any


def display(arguments: dict[str, Any]) -> dict[str, Any]:
    """Beam's display data: the arguments that are set, in the types that it can hold."""
    shown = {}
    for name, value in arguments.items():
        if value in (None, ()):
            continue
        if isinstance(value, tuple):
            value = ", ".join(map(str, value))[:500]
        elif isinstance(value, list | dict):
            value = str(value)[:500]
        shown[name] = value
    return shown
