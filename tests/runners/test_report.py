"""The report, in headless Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright
from support import FLIGHTS

HOSTILE = '</script><script>document.title="x"</script><img src=x onerror=alert(1)>'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture
def visit():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET) as browser,
    ):
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith("file:") or faults.append(request.url)
        )
        yield lambda path: page.goto(Path(path).resolve().as_uri()) and page
        assert not faults


def names(page):
    return page.locator("#overview tbody td:first-child").all_text_contents()


def test_sorting_filtering_and_odd_columns(command, visit):
    rng = np.random.default_rng(0)
    odd = {
        "<script>": rng.normal(size=3000),
        HOSTILE: rng.standard_cauchy(3000) ** 3,
        "constant": np.ones(3000),
    }
    odd |= {
        "empty": pa.nulls(3000, pa.float64()),
        "infinite": np.repeat([-np.inf, 1e308, np.inf], 1000),
    }
    pq.write_table(
        pa.table(odd | {f"c{i}": rng.integers(0, 9, 3000) + i for i in range(995)}), "t.parquet"
    )
    command("boundaries", "t.parquet", "--epsilon", 0.01, "--report", "r.html")
    page = visit("r.html")
    assert len(names(page)) == 1000 and names(page)[:2] == ["<script>", HOSTILE]
    assert page.locator("section svg").count() < 20 and page.title() == "Bucket boundaries"
    page.get_by_role("button", name="Missing").click()
    assert names(page)[0] == "empty"
    for _ in range(2):
        page.get_by_role("button", name="Min").click()
    assert names(page)[0] == "infinite" and names(page)[-2:] == ["c994", "empty"]
    for name, shown in [
        ("<script>", "≈ marks an estimate"),
        ("onerror", "tails compressed"),
        ("constant", "all values"),
        ("empty", "no values"),
        ("infinite", "further right"),
    ]:
        page.get_by_label("Filter features").fill(name)
        expect(page.locator("section").first).to_contain_text(shown)
        assert (
            all(name in each for each in names(page))
            and "NaN" not in page.locator("main").inner_html()
        )
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("name", ["splits", "boundaries"])
def test_with_a_target(name, command, visit):
    command(name, FLIGHTS, "--target", "arr_delay", "--report", "r.html")
    page = visit("r.html")
    assert names(page)[0] == "dep_delay"
    for label in (
        "Distribution",
        "Gain of a split at each threshold",
        "Target mean in each bucket",
    ):
        expect(page.locator("section").first).to_contain_text(label)


def test_a_scorecard_shows_categories_as_text(visit, tmp_path):
    rng = np.random.default_rng(0)
    kind, income = (
        rng.integers(0, 3, 6000),
        np.where(rng.random(6000) < 0.1, -999, rng.normal(50, 9, 6000)),
    )
    bad = rng.random(6000) < 0.1 + 0.2 * kind + 0.3 * (income < 45)
    rows = {"job": np.array([HOSTILE, "<b>cook</b>", "a & b"])[kind], "income": income, "bad": bad}
    pq.write_table(pa.table(rows), tmp_path / "t.parquet")
    flags = ["--target=bad", "--categorical=job", "--special=-999", "--runner=FnApiRunner"]
    program = Path(__file__).parents[2] / "pipelines" / "scorecard.py"
    subprocess.run(
        [sys.executable, program, "--input=t.parquet", "--output=card", *flags],
        cwd=tmp_path,
        check=True,
    )
    page = visit(tmp_path / "card.html")
    for feature, texts in [("job", [HOSTILE, "<b>cook</b>", "a & b"]), ("income", ["-999"])]:
        page.get_by_label("Filter features").fill(feature)
        for text in texts:
            expect(page.locator("section").first).to_contain_text(text)
    assert page.locator("img, main b").count() == 0 and page.title() != "x"


def test_drift_draws_both_sides_worst_first(command, visit):
    rng = np.random.default_rng(0)
    for name, shift, own in [("before", 0, "gone"), ("now", 1, "new")]:
        columns = {
            "same": rng.normal(size=5000),
            HOSTILE: rng.normal(shift, size=5000),
            own: np.ones(5000),
        }
        columns |= {"job": rng.choice([HOSTILE, "b"], 5000, p=[0.5 + shift / 5, 0.5 - shift / 5])}
        pq.write_table(
            pa.table(columns | {"empty": pa.nulls(5000, pa.float64())}), f"{name}.parquet"
        )
    command(
        "compare",
        "now.parquet",
        "--reference=before.parquet",
        "--categorical=job",
        "--report=r.html",
    )
    page = visit("r.html")
    assert names(page)[:4] == [HOSTILE, "job", "same", "empty"] and set(names(page)[4:]) == {
        "gone",
        "new",
    }
    for name, shown in [
        ("onerror", "line: reference"),
        ("job", HOSTILE),
        ("gone", "Only the reference side"),
    ]:
        page.get_by_label("Filter features").fill(name)
        expect(page.locator("section").first).to_contain_text(shown)
        assert page.locator("section polyline").count() == (name != "gone")
        assert "NaN" not in page.locator("main").inner_html()
    assert page.locator("img").count() == 0 and page.title() == "Drift"
