"""The report, in headless Chromium."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pypdf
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


def table_in(holder):
    """Its rows, each by heading."""
    headings = holder.locator("th").all_text_contents()
    cells = iter(holder.locator("td").all_text_contents())
    return [
        dict(zip(headings, row, strict=True)) for row in zip(*[cells] * len(headings), strict=True)
    ]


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
    assert names(page) == [HOSTILE, "gone", "job", "same", "empty", "new"]
    expect(page.locator("#verdict")).to_have_text("Alarms in 2 of 6 features.")
    for shown in ("Alarm: PSI is above", "The median rose from", "Chance does not explain this"):
        expect(page.locator("section").first).to_contain_text(shown)
    headings = page.locator("#overview th").all_text_contents()
    assert (
        set(page.locator("dt").all_text_contents()) - {"Brackets"}
        == {"PSI", "KS", "Total variation"}
        < {*headings}
    )
    for name, shown in [
        ("onerror", "line: reference"),
        ("job", HOSTILE),
        ("gone", "Only the reference side"),
    ]:
        page.get_by_label("Filter features").fill(name)
        expect(page.locator("section").first).to_contain_text(shown)
        assert page.locator("section polyline.before").count() == (name != "gone")
        assert "NaN" not in page.locator("main").inner_html()
    assert page.locator("img").count() == 0 and page.title() == "Drift"


PHONE = {"width": 390, "height": 800}


@pytest.fixture
def drift_page(command, visit):
    """Of 6 features by 3 keys."""
    columns = "--columns=hour,air_time,distance,dep_delay,arr_delay,dep_time"
    command("compare", FLIGHTS, "--reference", FLIGHTS, columns, "--by=origin", "--report=r.html")
    return visit("r.html")


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 720}], ids=["phone", "desktop"])
def test_each_link_lands_on_its_heading_and_there_is_a_way_back(size, drift_page):
    page = drift_page
    page.set_viewport_size(size)
    for position, name in enumerate(names(page)):
        page.goto("about:blank")
        page.goto(Path("r.html").resolve().as_uri())
        link = page.locator("#overview a").nth(position)
        link.click()
        page.wait_for_timeout(50)  # for any section to grow
        section = page.locator(f"#f{position}")
        expect(section.locator("h2")).to_have_text(name)
        expect(section.locator("h2")).to_be_in_viewport()
        section.get_by_text("Back to the overview").click()
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport()


def test_printing_without_scrolling_gives_every_feature(drift_page):
    pages = pypdf.PdfReader(io.BytesIO(drift_page.pdf())).pages
    texts = [page.extract_text() for page in pages]
    assert "".join(texts).count("Distribution") == 18 and all(map(str.strip, texts))


def test_the_filter_takes_words(drift_page):
    for typed, count in (("hour ", 3), ("air_time LGA", 1)):
        drift_page.get_by_label("Filter features").fill(typed)
        assert len(names(drift_page)) == count


def test_the_keyboard_never_loses_sight_of_its_link(drift_page):
    drift_page.set_viewport_size({"width": 1280, "height": 300})
    drift_page.locator("#overview a").last.focus()
    is_on_top = """() => {
        const box = document.activeElement.getClientRects()[0];
        const onTop = document.elementFromPoint(box.x + 2, box.y + box.height / 2);
        return onTop === document.activeElement;
    }"""
    for _ in range(17):
        drift_page.keyboard.press("Shift+Tab")
        assert drift_page.evaluate(is_on_top)


def test_a_card_and_its_stats_show_the_rows_own_figures(command, visit):
    for name, sizes in (("fit", [20_000, 20_000, 10_000]), ("later", [10_812, 32_436, 0])):
        x = np.repeat([1, 2, -999], sizes)
        is_bad = np.arange(len(x)) % 4 < np.where(x == 2, 3, 1)
        pq.write_table(pa.table({"x": x, "y": np.where(is_bad, "bad", "good")}), f"{name}.parquet")
    flags = ["--target=y", "--event=bad"]
    command(
        "boundaries", "fit.parquet", *flags, "--special=-999", "--output=c.json", "--report=f.html"
    )
    for rows in ("fit", "later"):
        command(
            "stats", f"{rows}.parquet", *flags, "--boundaries=c.json", f"--report=s-{rows}.html"
        )

    for path in ("f.html", "s-fit.html"):
        page = visit(path)
        [overview] = table_in(page.locator("#overview"))
        assert (overview["Count"], overview["Special"]) == ("40,000", "10,000")
        expect(page.locator("section")).to_contain_text("special: -999")
        expect(page.locator("#about")).to_contain_text("the event is 'bad'")
        special = table_in(page.locator("section"))[2]
        assert "20%" in special.values() and special["Event rate"] == "25%"

    page.set_viewport_size(PHONE)
    page = visit("s-later.html")
    page.locator("#overview a").click()
    low, high, *_ = table_in(page.locator("section"))
    assert (low["Rows"], low["Share at the fit"], low["Share now"]) == ("10,812", "40%", "25%")
    assert high["Event rate"] == "75%" and float(table_in(page.locator("#overview"))[0]["PSI"]) > 1
    right_edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.locator("td").evaluate_all(right_edges)) <= PHONE["width"]
    assert min(label.bounding_box()["height"] for label in page.locator("svg text").all()[:2]) >= 12
    assert page.locator("svg .axis-title").all_text_contents() == ["x", "Share", "x", "Event rate"]


def test_the_best_split_is_marked_in_a_long_table(command, visit):
    x = np.arange(10_000)
    pq.write_table(pa.table({"x": x, "y": (x >= 7_500) * 1.5}), "t.parquet")
    command(
        "splits", "t.parquet", "--target=y", "--num-buckets=100", "--epsilon=0", "--report=r.html"
    )
    page = visit("r.html")
    section = page.locator("section")
    expect(section).to_contain_text("below 7500 goes left, with 7,500 rows; 2,500 go right")
    expect(section).to_contain_text("dashed: the best split")
    expect(section.locator("tr.marked")).to_contain_text("7500 to < 7600")
    expect(section.locator("tr.marked")).to_be_visible()
    [overview] = table_in(page.locator("#overview"))
    assert overview["Goes left"] == "a value below 7500" and "," in overview["Gain"]
    section.get_by_role("button", name="Show all 101 rows").click()
    expect(section.locator("tbody tr").first).to_be_visible()


def test_back_and_reload_restore_the_view(drift_page):
    page = drift_page
    box = page.get_by_label("Filter features")
    box.fill("delay")
    link = page.locator("#overview a").last
    name = link.text_content()

    link.click()
    page.reload()
    expect(page.locator("section h2", has_text=name)).to_be_in_viewport()
    assert (box.input_value(), len(names(page))) == ("delay", 6)

    page.go_back()
    expect(page.locator("#overview a").last).to_be_in_viewport()
    assert (box.input_value(), len(names(page))) == ("delay", 6)
    page.go_forward()
    expect(page.locator("section h2", has_text=name)).to_be_in_viewport()


def compared(command, visit, before, now, *flags):
    pq.write_table(pa.table({"c": before}), "before.parquet")
    pq.write_table(pa.table({"c": now}), "now.parquet")
    command("compare", "now.parquet", "--reference=before.parquet", "--report=r.html", *flags)
    return visit("r.html")


def test_a_change_that_is_not_confirmed_is_not_put_down_to_chance(command, visit):
    page = compared(command, visit, np.arange(20), np.arange(20) + 5)

    expect(page.locator("section")).to_contain_text("does not confirm a change")
    expect(page.locator("section")).not_to_contain_text("may explain")


def test_new_categories_are_named_and_a_real_other_has_its_own_label(command, visit):
    before = ["a"] * 900 + ["other"] * 100
    now = ["a"] * 700 + ["other"] * 100 + ["x"] * 120 + ["y"] * 80

    section = compared(command, visit, before, now, "--categorical=c").locator("section")

    expect(section).to_contain_text("are new hold 20% of the values: “x”, “y”")
    expect(section).to_contain_text("adds most to the PSI is “other”, which rose from 0% to 20%")
    assert [row["Bucket"] for row in table_in(section)] == ["a", '"other"', "other", "missing"]


def test_what_does_not_fit_is_counted_and_drawn_as_one_bar(command, visit):
    categories = np.arange(100_000) % 400
    rows = {"c": [f"name{each:03}" for each in categories], "y": categories < 170}
    pq.write_table(pa.table(rows), "t.parquet")

    command("boundaries", "t.parquet", "--categorical=c", "--target=y", "--report=r.html")
    labels = [row["Bucket"] for row in table_in(visit("r.html").locator("section"))]
    assert labels[1].endswith("name054 and 115 more")

    flags = ["--columns=c", "--categorical=c", "--num-buckets=60", "--report=r.html"]
    command("boundaries", "t.parquet", *flags)
    bars = visit("r.html").locator("section rect title").all_text_contents()
    assert len(bars) == 48 and bars[-1] == "88.3%"


def test_a_split_reads_as_it_is_meant(command, visit):
    x = [1234560.5, 1234560.55, 1234560.9, -999] * 50
    rows = {"x": x, "flag": [False, True, True, True] * 50, "y": [0, 1, 1, 1] * 50}
    pq.write_table(pa.table(rows), "t.parquet")
    command("splits", "t.parquet", "--target=y", "--special=x=-999", "--report=r.html")
    page = visit("r.html")

    rules = {row["Feature"]: row["Goes left"] for row in table_in(page.locator("#overview"))}
    assert rules == {"x": "a value below 1234560.55", "flag": "false"}
    # Their gains are equal, and the one that had fewer cuts to pick from comes first.
    expect(page.locator("#f1")).to_contain_text("150 go right. Special and missing values go right")
    assert [row["Bucket"] for row in table_in(page.locator("#f0"))] == ["false", "true", "missing"]


def test_weights_leave_no_empty_column_and_no_noise(command, visit):
    weights = np.random.default_rng(0).random(300)
    pq.write_table(pa.table({"c": ["a", "b", "c"] * 100, "w": weights}), "t.parquet")
    command("boundaries", "t.parquet", "--categorical=c", "--weight=w", "--report=r.html")

    *_, others, missing = table_in(visit("r.html").locator("section"))

    assert (others, missing) == (
        {"Bucket": "other", "Share": "0%"},
        {"Bucket": "missing", "Share": "0%"},
    )


def test_later_rows_show_first_what_has_moved(command, visit):
    y = np.arange(1_000) % 2
    fit = {"strong": y, "weak": np.arange(1_000) // 2 % 2}
    pq.write_table(pa.table(fit | {"y": y}), "fit.parquet")
    pq.write_table(pa.table(fit | {"y": y, "weak": pa.nulls(1_000, pa.int64())}), "later.parquet")
    command("boundaries", "fit.parquet", "--target=y", "--output=c.json")
    command("stats", "later.parquet", "--target=y", "--boundaries=c.json", "--report=r.html")
    page = visit("r.html")

    assert names(page) == ["weak", "strong"]
    assert page.locator("#overview tr.marked a").all_text_contents() == ["weak"]
    assert table_in(page.locator("#f0"))[-1]["Share now"] == "100%"
    assert table_in(page.locator("#f1"))[1]["Event rate at the fit"] == "100%"
    assert {"Weight of evidence", "Rank error"} <= set(page.locator("dt").all_text_contents())


def test_percentiles_and_brackets_are_explained(command, visit):
    values = np.random.default_rng(0).normal(size=20_000)

    page = compared(command, visit, values, values * 1.01, "--fail-above=p90=0.5")

    assert {"p90, p99", "Brackets"} <= set(page.locator("dt").all_text_contents())
