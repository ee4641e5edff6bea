import collections
import importlib
import json

import best_splits
import buckets
import numpy as np
import preprocess
import pyarrow.parquet as pq
import pytest
import row_statistics
import scorecard
from support import FLIGHTS, ROOT
from support.examples import read_examples
from support.scorecards_cases import evidence

import beam_quantiles as bq

OPTIONS = ["--input", FLIGHTS, "--runner", "FnApiRunner"]


def test_buckets(tmp_path):
    buckets.main([*OPTIONS, "--output", str(tmp_path / "out.parquet"), "--num-buckets", "4"])
    counts = np.bincount(pq.read_table(tmp_path / "out.parquet")["time_hour_bucket"])
    assert len(counts) == 4 and np.abs(counts / counts.sum() - 0.25).max() < 0.003


def test_best_splits(tmp_path):
    best_splits.main(
        [
            *OPTIONS,
            "--target",
            "arr_delay",
            "--columns",
            "hour,dep_delay",
            "--output",
            str(tmp_path / "s"),
        ]
    )
    gains = {
        split["feature"]: split["gain"]
        for split in map(json.loads, (tmp_path / "s").read_text().splitlines())
    }
    assert gains["dep_delay"] > 10 * gains["hour"] > 0


@pytest.mark.slow
def test_row_statistics(tmp_path):
    row_statistics.main(
        [*OPTIONS, "--columns", "dep_delay,arr_delay", "--output", str(tmp_path / "out.parquet")]
    )
    for row in pq.read_table(tmp_path / "out.parquet").to_pylist():
        present = sorted(row[name] for name in ("dep_delay", "arr_delay") if row[name] is not None)
        assert [row["lowest"], row["second"], row["highest"]] == [
            *[*present, None, None][:2],
            max(present, default=None),
        ]


@pytest.mark.slow
def test_scorecard(tmp_path):
    target = ["--target", "arr_delay", "--above", "15"]
    columns = ["--columns", "dep_delay", "--categorical", "carrier"]
    scorecard.main([*OPTIONS, *target, *columns, "--output", str(tmp_path / "card")])
    rows = pq.read_table(tmp_path / "card.parquet").drop_null()
    woe, late = rows["carrier_woe"].to_numpy(), rows["arr_delay_above"].to_numpy()
    distinct, buckets = np.unique(woe, return_inverse=True)
    assert distinct == pytest.approx(evidence(buckets, late * 1)[0]) and len(distinct) > 3
    assert "carrier" in (tmp_path / "card.html").read_text()


@pytest.mark.slow
def test_preprocess_gives_what_tft_gave(tmp_path):
    train, test = (
        ROOT / "sample_data" / f"{split}_tfrecord-00000-of-00001.gz" for split in ("train", "test")
    )
    flags = [f"--train={train}", f"--test={test}", f"--output={tmp_path}", "--runner=FnApiRunner"]
    preprocess.main(flags)
    outputs = read_examples(tmp_path / "test.tfrecord.gz")
    recorded = json.loads((ROOT / "tests" / "reference" / "preprocess.json").read_text())["test"]
    train_rows = read_examples(train)
    assert len(read_examples(tmp_path / "train.tfrecord.gz")) == len(train_rows)

    for name, theirs in recorded.items():
        ours = [row.get(name, [None])[0] for row in outputs]
        if preprocess.ENCODE[name] != "index":
            ours, theirs = np.array([ours, theirs], float)
            assert ours == pytest.approx(theirs, rel=3e-7, abs=1.2e-7, nan_ok=True)
            continue
        # Two indices may differ only if their categories are as common as each other.
        counts = collections.Counter(row[name][0] for row in train_rows)
        by_index = [*sorted(counts.values(), reverse=True), "unseen"]
        assert [by_index[index] for index in ours] == [by_index[index] for index in theirs]


@pytest.mark.parametrize("stray", ["second-shard.csv", "--num-bucket=3"])
@pytest.mark.parametrize(
    ("program", "flags"),
    [
        ("best_splits", "--output=o --target=y --columns=x --input"),
        ("buckets", "--output=o --input"),
        ("monitor", "--columns=x --replay"),
        ("preprocess", "--output=o --test=t --train"),
        ("row_statistics", "--output=o --columns=x --input"),
        ("scorecard", "--output=o --target=y --input"),
        ("stream", "--columns=x --replay"),
    ],
)
def test_an_argument_that_nobody_knows_is_refused(program, flags, stray):
    main = importlib.import_module(program).main
    with pytest.raises(bq.UsageError, match=f"unrecognized arguments: {stray}"):
        main([*flags.split(), "first-shard.csv", stray, "--runner=BundleBasedDirectRunner"])


def test_a_job_servers_own_flags_are_left_to_it():
    flags = ["--environment_type=LOOPBACK", "--checkpointing_interval", "2000"]
    options = bq.pipeline_options(flags, runner="PortableRunner", streaming=True)
    given = options.get_all_options(retain_unknown_options=True)
    assert (given["checkpointing_interval"], given["streaming"]) == ("2000", True)
