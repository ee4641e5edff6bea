"""Runs on a remote worker as Python starts: finds the packages that the staged wheel has brought.

`staging` copies this file into that wheel, beside a folder for each group of packages. A group is
used only if the worker lacks a package of it, and then as a whole, since its versions go together.
"""

import importlib.machinery
import sys
from pathlib import Path


class _LastResort:
    """Python asks it only for what every other finder has failed to find."""

    @staticmethod
    def find_spec(
        name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if "." in name:
            return None
        for package in Path(__file__).parent.glob(f"*/{name}/__init__.py"):
            group = str(package.parent.parent)
            sys.path.insert(0, group)
            return importlib.machinery.PathFinder.find_spec(name, [group])
        return None


def install() -> None:
    if _LastResort not in sys.meta_path:
        sys.meta_path.append(_LastResort)
