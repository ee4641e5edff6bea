"""Writes the reference of the API from its docstrings, and that of the command from its parser.

python docs/generate.py
"""

import argparse
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import beam_quantiles as bq
from beam_quantiles import boosted_trees, ml, sklearn, storage, streams, training, yaml
from beam_quantiles.cli import arguments

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- docs/generate.py writes this page. Change the {}, and run that. -->"
MODULES = [bq, streams, sklearn, ml, yaml, training, boosted_trees, storage]
BEAMS_METHODS = {"expand", "display_data", "process", "start_bundle", "finish_bundle"}
LONGEST_LINE = 96


# The API.


def api_page() -> Iterator[str]:
    yield "# Python API"
    yield NOTICE.format("docstrings")
    yield "Examples assume `import apache_beam as beam` and `import beam_quantiles as bq`."
    yield "[Words and rules](rules.md) explains the terms, and the arguments that many share."
    for module in MODULES:
        prefix = "bq" if module is bq else module.__name__.rpartition(".")[2]
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        yield f"## {module.__name__}"
        yield module.__doc__.partition("\n\n")[0].strip()
        yield ", ".join(f"[`{name}`](#{prefix}{name.lower()})" for name in names)
        for name in names:
            yield f"### {prefix}.{name}"
            yield from described(name, getattr(module, name))


def described(name: str, thing: Any) -> Iterator[str]:
    if not inspect.isclass(thing) or has_own_constructor(thing):
        yield f"```py\n{signature(name, thing)}\n```"
    yield from as_markdown(thing.__doc__ or "")
    for member_name, member in members(thing) if inspect.isclass(thing) else ():
        if inspect.isclass(member):
            yield from described(f"{name}.{member_name}", member)
            continue
        is_method = callable(member)
        shown = signature(member_name, member, wraps=False) if is_method else member_name
        first, *rest = as_markdown(inspect.getdoc(member) or "")
        yield f"**`.{shown}`** {first}"
        yield from rest


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("beam_quantiles")


def has_own_constructor(kind: type) -> bool:
    ours = filter(is_ours, kind.__mro__)
    return any({"__init__", "__new__"} & vars(base).keys() for base in ours)


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """The documented methods, properties and inner classes, but not those that only Beam calls."""
    names = {name for base in filter(is_ours, kind.__mro__) for name in vars(base)}
    for name in sorted(names - BEAMS_METHODS - set(getattr(kind, "_fields", ()))):
        member = getattr(kind, name, None)
        is_code = inspect.isroutine(member) or inspect.isclass(member)
        is_property = isinstance(member, property) or hasattr(member, "attrname")
        is_public = not re.fullmatch(r"_.*|set_\w+_request", name)  # scikit-learn adds the second
        if is_public and (is_code or is_property) and member.__doc__:
            yield name, member


def signature(name: str, function: Any, wraps: bool = True) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    line = f"{name}{inspect.Signature(parameters)}"
    return textwrap.fill(line, LONGEST_LINE, subsequent_indent="    ") if wraps else line


def as_markdown(docstring: str) -> Iterator[str]:
    """Its paragraphs, with sections such as `Args:` as lists, and examples as code."""
    for section in re.split(r"\n\n(?=\S)", inspect.cleandoc(docstring)):
        title, _, body = section.partition(":\n")
        body = textwrap.dedent(body)
        if title == "Example":
            yield f"```py\n{body}\n```"
        elif title in ("Args", "Attributes"):
            items = (item.partition(": ") for item in re.split(r"\n(?=\S)", body))
            yield "Arguments:" if title == "Args" else "Attributes:"
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, _, text in items)
        else:
            yield section


# The command.


def command_page() -> Iterator[str]:
    [commands] = [
        action.choices
        for action in arguments.build()._actions
        if isinstance(action, argparse._SubParsersAction)
    ]
    jobs = [parser for parser in commands.values() if parser.usage]
    flags_of_jobs = [list(flag_rows(parser)) for parser in jobs]
    shared = [row for row in flags_of_jobs[0] if all(row in rows for rows in flags_of_jobs)]

    yield "# The command"
    yield NOTICE.format("parser")
    yield "`beam-quantiles COMMAND --help` prints the same, and `--version` prints the version."
    yield jobs[0].epilog
    for name, parser in commands.items():
        summary, _, example = parser.description.partition("\n\nexample:\n")
        yield f"## {name}"
        yield summary
        if example:
            yield f"    {example.strip()}"
        yield table([row for row in flag_rows(parser) if parser not in jobs or row not in shared])
        for group in parser._action_groups:
            if group.description and not group.title.startswith("reading"):
                flags = ", ".join(f"`{each.option_strings[0]}`" for each in group._group_actions)
                yield f"{flags} are for {group.title}. {group.description}"
    yield "## Every command but sql"
    yield "The flags for reading override [what is worked out](files.md) from a file's first rows."
    yield table(shared)


def flag_rows(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    for action in parser._actions[1:]:  # after --help
        choices = action.choices and f"{{{','.join(action.choices)}}}"
        value = action.metavar or choices or action.dest.upper()
        words = [*action.option_strings, *([] if action.nargs == 0 else [value])]
        is_required = action.required and action.option_strings
        meaning = f"{action.help} (required)" if is_required else action.help
        yield f"`{' '.join(words)}`", meaning


def table(rows: list[tuple[str, str]]) -> str:
    lines = [f"| {flag} | {meaning} |" for flag, meaning in rows]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *lines])


def pages() -> dict[Path, str]:
    paragraphs = {"api.md": api_page(), "command.md": command_page()}
    return {REFERENCE / name: "\n\n".join(each) + "\n" for name, each in paragraphs.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
