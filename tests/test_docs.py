"""Runs the examples of the README and the manual, page by page."""

import itertools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if re.search("```(python|sh)", page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, command, tmp_path, monkeypatch, capsys):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
        elif language == "console":
            typed, _, shown = code.partition("\n")
            capsys.readouterr()
            done = command(*shlex.split(typed)[2:])
            assert done.err + done.out == shown
        for program, *arguments in map(shlex.split, code.splitlines() if language == "sh" else []):
            if program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(str(ROOT / arguments[0]))["main"]()
                assert capsys.readouterr().out
            else:
                assert command(*arguments).out
            for flag, path in itertools.pairwise(arguments):
                assert (
                    flag not in ("--output", "--report", "--save-summaries")
                    or Path(path).stat().st_size
                )
