import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from support import Run, apply, create, stamped

import beam_quantiles as bq
from beam_quantiles.steps import panes

ROWS = [{"k": i % 40, "x": i, "f": {f"e{i % 70}": i}} for i in range(280)]
WIDE = [pa.table({"k": [0, 1, 1]} | {f"c{i}": [i, i + 1, None] for i in range(150)})]


@pytest.mark.parametrize(("table", "by"), [(ROWS, "k"), (ROWS, None), (WIDE, "k"), (WIDE, None)])
@pytest.mark.slow
def test_every_key_is_in_one_file(table, by, store):
    def saved(transform):
        return Run(
            lambda pipeline: create(pipeline, table) | transform | bq.Save(path), flags=store.flags
        ).elements

    truth, path = bq.FeatureSummaries(by=by), f"{store.root}/saved"
    truth.add(table if table is ROWS else table[0])
    assert saved(bq.BucketBoundaries(3, by=by)) == [path]
    assert bq.Boundaries.load(path) == truth.boundaries(3)
    saved(bq.QuantilesAt([0.5, 1], by=by))
    assert bq.FeatureQuantiles.load(path) == truth.quantiles([0.5, 1])
    saved(bq.Summarize(by=by))
    assert bq.FeatureSummaries.load(path).boundaries(3) == truth.boundaries(3)


def test_a_file_for_each_window(tmp_path):
    steps = bq.QuantilesAt(1, columns="x", by="k") | bq.Save(tmp_path / "{window}.json")
    Run(
        lambda p: (
            stamped(p, [(row, 20 * row["x"]) for row in ROWS], window.FixedWindows(3600)) | steps
        )
    )
    found = {
        path.name: bq.FeatureQuantiles.load(path).for_key(3)["x"].tolist()
        for path in tmp_path.iterdir()
    }
    assert found == {
        "19700101T000000Z-19700101T010000Z.json": [163],
        "19700101T010000Z-19700101T020000Z.json": [243],
    }


@pytest.mark.parametrize("kind", [bq.FeatureQuantiles, bq.FeatureSummaries])
@pytest.mark.sampled(2)
def test_a_late_pane_replaces_only_its_key(kind, tmp_path):
    def build(pipeline):
        def at(*pairs):
            return [window.TimestampedValue({"k": key, "x": x}, 1) for key, x in pairs]

        source = (
            test_stream.TestStream().add_elements(at(("a", 1), ("b", 2))).advance_watermark_to(11)
        )
        source.add_elements(at(("b", 7))).advance_watermark_to_infinity()
        late, mode = (
            trigger.AfterWatermark(late=trigger.AfterCount(1)),
            trigger.AccumulationMode.ACCUMULATING,
        )
        rows = (
            pipeline
            | source
            | beam.WindowInto(window.FixedWindows(10), late, mode, allowed_lateness=60)
        )
        fit = bq.Summarize(by="k") if kind is bq.FeatureSummaries else bq.QuantilesAt(1, by="k")
        return rows | fit | bq.Save(tmp_path / "{window}")

    Run(build, "BundleBasedDirectRunner", ["--streaming"])
    [saved] = map(kind.load, tmp_path.iterdir())
    features = (saved.quantiles(1) if kind is bq.FeatureSummaries else saved).features
    assert [(f.key["k"], f.count, f.max) for f in features] == [("a", 1, 1), ("b", 2, 7)]


def test_what_would_lose_results_is_refused(tmp_path):
    def saved(path, **options):
        rows = create(beam.Pipeline("FnApiRunner"), ROWS) | beam.WindowInto(
            window.FixedWindows(9), **options
        )
        return rows | bq.BucketBoundaries(2) | bq.Save(tmp_path / path)

    with pytest.raises(bq.UsageError, match=r"put \{window\} in the path"):
        saved("cuts.json")
    with pytest.raises(bq.UsageError, match="accumulate"):
        saved("{window}.json", allowed_lateness=5)
    with pytest.raises(bq.UsageError, match="WriteTable writes"):
        bq.Save("cuts.parquet")
    with pytest.raises(bq.DataError, match="two results for 'x'"):
        apply(
            [bq.Boundaries({"x": [1]}), bq.Boundaries({"x": [2]})], bq.Save(tmp_path / "cuts.json")
        )
    with pytest.raises(bq.UsageError, match="not dict"):
        apply(ROWS, bq.Save(tmp_path / "cuts.json"))
    with pytest.raises(bq.DataError, match="no results"):
        apply([], bq.BucketBoundaries(2, by="k") | bq.Save(tmp_path / "cuts.json"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fit", [bq.Summarize(by="k"), bq.QuantilesAt(1, by="k")])
@pytest.mark.slow
def test_only_the_latest_panes_are_kept(fit, tmp_path, monkeypatch):
    """What the last step is given is what the runner has held for the window."""
    held, latest = [], panes.latest

    def noting(found):
        found = list(found)
        held.append(sum(len(sheet.filter(sheet.count > 0)) for *_, sheet in found))
        return latest(found)

    def build(pipeline):
        source = test_stream.TestStream().advance_watermark_to(11)
        for x in range(12):
            source.add_elements(
                [window.TimestampedValue({"k": x % 2, "x": x}, 1)]
            ).advance_watermark_to(12 + x)
        late, mode = (
            trigger.AfterWatermark(late=trigger.AfterCount(1)),
            trigger.AccumulationMode.ACCUMULATING,
        )
        windows = beam.WindowInto(window.FixedWindows(10), late, mode, allowed_lateness=60)
        return (
            pipeline
            | source.advance_watermark_to_infinity()
            | windows
            | fit
            | bq.Save(tmp_path / "{window}")
        )

    monkeypatch.setattr(panes, "latest", noting)
    Run(build, "BundleBasedDirectRunner", ["--streaming"])
    # For each key a line of x, and in summaries one of its rows.
    assert len(held) >= 12 and max(held) <= 4
