"""Pins what programs are written against.

`public_api.txt` may gain lines and optional arguments, and lose nothing.

After adding to the API, write it anew with `python tests/test_api.py`.
"""

import re
from pathlib import Path

import pytest
from support.public_api import surface

import beam_quantiles as bq

PINNED = Path(__file__).with_name("public_api.txt")


@pytest.mark.slow
def test_names_signatures_and_flags_are_those_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_stub_lists_the_public_names():
    stub = Path(bq.__file__).with_suffix(".pyi").read_text()
    exported = re.findall(r" as (\w+),?$", stub, re.MULTILINE)
    assert sorted(exported) == sorted([*bq.__all__, "boosted_trees"])


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
