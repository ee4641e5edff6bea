"""Runs the examples on a page of the manual. It needs only the package, so any install can.

| Block | What happens |
|---|---|
| `python` | It is run. If the next block is `text`, that is what it must print |
| `console` | Each command after a `$` is run, and must print what follows it |
| `sh` | Each line is run |

A `python` block that does not import the package goes on from the one before.

`python tests/support/manual.py PAGE` runs one in the current folder, and prints the page with the
output that it really gave.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from beam_quantiles.cli.main import main

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
SUCCESS_OR_ALARM = (0, 3)


def pages(root):
    found = [root / "README.md", *sorted((root / "docs").rglob("*.md"))]
    return [
        page for page in found if re.search("```(python|sh|console)\n", page.read_text("utf-8"))
    ]


def with_real_output(page):
    printed = []
    names = {}

    def run_block(match):
        language, code = match.groups()
        if language == "python":
            if "import beam_quantiles" in code:
                names.clear()
            with captured(with_errors=False) as output:
                exec(code, names)
            printed.append(output())
        elif language == "text":
            code = printed.pop()
        elif language == "console":
            code = "".join(f"$ {line}\n{run_command(line)}" for line in COMMAND.findall(code))
        elif language == "sh":
            for line in code.splitlines():
                run_command(line)
        return f"```{language}\n{code}```"

    return BLOCK.sub(run_block, page)


def run_command(line):
    """What a terminal shows. Ours run in this process, which spares importing Beam each time."""
    program, *arguments = shlex.split(line.replace("\\\n", ""))
    if program == "beam-quantiles" and not re.search(r"[|>*]", line):
        with captured(with_errors=True) as output:
            status = main(arguments)
        shown = output()
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-c", line],
            env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=None if program == "python" else subprocess.STDOUT,  # where Beam logs
            text=True,
        )
        status, shown = done.returncode, done.stdout
    assert status in SUCCESS_OR_ALARM, f"{line}\n{shown}"
    return shown


@contextlib.contextmanager
def captured(with_errors):
    stream = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    errors = stream if with_errors else sys.stderr
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(errors):
        yield lambda: stream.buffer.getvalue().decode()


if __name__ == "__main__":
    os.environ["COLUMNS"] = "120"
    print(with_real_output(Path(sys.argv[1]).read_text("utf-8")), end="")
