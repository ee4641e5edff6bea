"""Lists the public names, signatures and flags, as `public_api.txt` has them."""

import argparse
import ast
import dataclasses
import inspect
import re
import textwrap

import beam_quantiles as bq
from beam_quantiles import boosted_trees, ml, sklearn, storage, streams, training, yaml
from beam_quantiles.cli import arguments
from beam_quantiles.trees.node_stats import BucketSums
from beam_quantiles.trees.splits import Side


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
    for module in (bq, boosted_trees, ml, sklearn, storage, streams, training, yaml):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from describe("Split.left", Side)
    yield from describe("NodeStats[name]", BucketSums)
    yield from sorted(flags())
