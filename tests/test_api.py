"""Pins what programs are written against.

`public_api.txt` may gain lines and optional arguments, and lose nothing.

After adding to the API, write it anew with `python tests/test_api.py`.
"""

import argparse
import ast
import dataclasses
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import beam_quantiles as bq
from beam_quantiles import boosted_trees, ml, sklearn, storage, yaml
from beam_quantiles.cli import arguments
from beam_quantiles.trees.node_stats import BucketSums
from beam_quantiles.trees.splits import Side

PINNED = Path(__file__).with_name("public_api.txt")


def signature(function):
    found = inspect.signature(function)
    kept = [
        p.replace(annotation=p.empty)
        for name, p in found.parameters.items()
        if name != "self" and name[0] != "_"
    ]
    return str(inspect.Signature(kept))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("beam_quantiles")


def attributes(kind):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind))))
    stored = [
        node
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    return [node.attr for node in stored if ast.unparse(node.value) == "self"]


def describe(path, thing):
    if not inspect.isclass(thing):
        returned = getattr(thing, "__annotations__", {}).get("return")
        fields = f" -> ({', '.join(returned._fields)})" if hasattr(returned, "_fields") else ""
        yield path + (signature(thing) if callable(thing) else "") + fields
        return
    bases = [base for base in thing.__mro__ if is_ours(base)]
    made = thing is not bq.NodeStats and any(
        "__init__" in vars(base) or "__new__" in vars(base) for base in bases
    )
    yield path + (signature(thing) if made else "")
    fields = (
        {f.name for f in dataclasses.fields(thing)}
        if dataclasses.is_dataclass(thing)
        else getattr(thing, "_fields", ())
    )
    beams_own = {
        name
        for base in thing.__mro__
        if base.__module__.startswith("apache_beam")
        for name in vars(base)
    }
    for name in sorted(
        {name for base in bases for name in [*vars(base), *attributes(base)]}
        - {*fields, *beams_own}
    ):
        if not re.fullmatch(r"_.*|set_\w+_request", name):  # scikit-learn adds the second kind
            yield from describe(f"{path}.{name}", getattr(thing, name, None))


def flags():
    [commands] = [
        action
        for action in arguments.build()._actions
        if isinstance(action, argparse._SubParsersAction)
    ]
    yield from (
        f"beam-quantiles {flag}"
        for flag in arguments.build()._option_string_actions
        if len(flag) > 2
    )
    for command, parser in commands.choices.items():
        for action in parser._actions[2:]:
            choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
            unset = action.default in (None, []) or action.nargs == 0
            note = " required" if action.required else "" if unset else f" default {action.default}"
            yield f"beam-quantiles {command} {action.option_strings[0]}{choices}{note}"


def surface():
    for module in (bq, boosted_trees, ml, sklearn, storage, yaml):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from describe("Split.left", Side)
    yield from describe("NodeStats[name]", BucketSums)
    yield from sorted(flags())


def test_names_signatures_and_flags_are_those_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_stub_lists_the_public_names():
    stub = Path(bq.__file__).with_suffix(".pyi").read_text()
    assert sorted(re.findall(r" as (\w+)$", stub, re.MULTILINE)) == sorted(
        [*bq.__all__, "boosted_trees"]
    )


def test_imports_point_one_way():
    allowed = {
        "storage": "beam_internals",
        "core": "storage",
        "transforms": "storage core",
        "io": "storage core transforms",
        "boosted_trees": "core transforms",
        "integrations": "beam_internals storage core transforms io",
        "cli": "beam_internals storage core io transforms integrations",
    }
    for layer, below in allowed.items():
        text = "\n".join(
            path.read_text() for path in (Path(bq.__file__).parent / layer).rglob("*.py")
        )
        imported = re.findall(
            r"^\s*from beam_quantiles(?:\.| import )([a-z]\w+)", text, re.MULTILINE
        )
        assert set(imported) <= {layer, *below.split()}


def test_the_mathematics_needs_no_beam():
    code = (
        "import sys, beam_quantiles as bq; bq.quantiles([1], 2); bq.FeatureSummaries; "
        "bq.boosted_trees; bq.NodeStats"
    )
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'apache_beam' not in sys.modules"], check=True
    )


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
