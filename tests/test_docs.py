"""The manual's examples print what it shows, and its generated pages are those of today's code."""

import runpy

import pytest
from support import ROOT, manual

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")


LONG = {"drift", "choosing-features", "boosted-trees", "combine-fns", "from-tft", "serving"}
PAGES = [
    pytest.param(
        page, id=str(page.relative_to(ROOT)), marks=[pytest.mark.slow] * (page.stem in LONG)
    )
    for page in manual.pages(ROOT)
]


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path, monkeypatch):
    for folder in ("sample_data", "pipelines"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    text = page.read_text("utf-8")
    assert manual.with_real_output(text) == text


def test_the_reference_is_up_to_date():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    for path, text in pages.items():
        assert path.read_text("utf-8") == text, "run `python docs/generate.py`"


def test_every_flag_is_explained():
    command = (ROOT / "docs" / "reference" / "command.md").read_text("utf-8")
    lines = (ROOT / "tests" / "public_api.txt").read_text().splitlines()
    flags = {word for line in lines for word in line.split() if word.startswith("--")}
    assert {flag for flag in flags if flag not in command} == set()
    assert "| None" not in command
