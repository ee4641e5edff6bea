"""Beam's display data."""

from typing import Any


def display(options: dict[str, Any]) -> dict[str, Any]:
    """Those of some arguments that are set, in the types that it can hold."""
    shown = {name: value for name, value in options.items() if value not in (None, ())}
    shown |= {
        name: str(value)[:500] for name, value in shown.items() if isinstance(value, list | dict)
    }
    return {
        name: ", ".join(map(str, value))[:500] if isinstance(value, tuple) else value
        for name, value in shown.items()
    }
