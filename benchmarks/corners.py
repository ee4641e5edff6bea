"""Shapes of work that are easily slow: text, skewed keys, sessions, many windows, wide JSON."""

import bisect
import functools
import json
from pathlib import Path

import yardsticks  # first, as it limits the peers' threads

# isort: split
import apache_beam as beam
import inputs
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.transforms.stats import ApproximateQuantiles
from inputs import NUMBERS, TEXTS
from measure import CACHE
from yardsticks import Contest, command, run

import beam_quantiles as bq

BUCKETS = 100
AT = [0.5, 0.9, 0.99]
OUT = CACHE / "corners-output"


def parquet(name, make):
    return inputs.cached(
        f"{name}.parquet",
        lambda path: pq.write_table(pa.table(make(np.random.default_rng(5))), path),
    )


def fitting(numbers):
    path = inputs.clicks(2_000_000)
    columns = [*numbers, *TEXTS]
    fit = bq.BucketBoundaries(BUCKETS, columns=columns, categorical=TEXTS, weight="w")

    def polars():
        frame = pl.read_parquet(path, columns=[*columns, "w"])
        for name in TEXTS:
            frame.group_by(name).agg(pl.col("w").sum()).top_k(BUCKETS - 1, by="w")
        for name in numbers:
            rising = frame.select(name, "w").drop_nulls().sort(name)
            running = rising["w"].cum_sum()
            rising[name].gather(
                running.search_sorted(np.arange(1, BUCKETS) / BUCKETS * running[-1])
            )

    return Contest(
        lambda: run(lambda p: p | bq.ReadTable(path, [*columns, "w"]) | fit), "Polars", polars
    )


@functools.cache
def click_cuts():
    summaries = bq.FeatureSummaries(columns=[*NUMBERS, *TEXTS], categorical=TEXTS, weight="w")
    summaries.add(pq.read_table(inputs.clicks(200_000)))
    return summaries.boundaries(BUCKETS)


def applying():
    table = pq.read_table(inputs.clicks(2_000_000))
    frame = pl.from_arrow(table)
    cuts = click_cuts()

    def polars():
        added = []
        for name in TEXTS:
            listed = pl.Enum([bucket[0] for bucket in cuts[name] if bucket])
            added.append(
                frame[name].cast(listed, strict=False).to_physical().fill_null(BUCKETS - 1)
            )
        added += [pl.Series(cuts[name]).search_sorted(frame[name], "right") for name in NUMBERS]
        return added

    return Contest(lambda: cuts.apply(table), "Polars", polars)


def applying_to_files():
    path = inputs.clicks(2_000_000)

    def copy(*steps):
        write = bq.WriteTable(str(OUT / "rows.parquet"))
        run(
            lambda p: functools.reduce(
                lambda rows, step: rows | step, [*steps, write], p | bq.ReadTable(path)
            )
        )

    return Contest(lambda: copy(bq.Bucketize(click_cuts())), "only reading and writing", copy)


def saving():
    path = inputs.clicks(2_000_000)
    options = {"columns": TEXTS, "categorical": TEXTS}

    def ours():
        run(
            lambda p: (
                p
                | bq.ReadTable(path, TEXTS)
                | bq.Summarize(**options)
                | bq.Save(str(OUT / "text.bqs"))
            )
        )

    def fit():
        run(lambda p: p | bq.ReadTable(path, TEXTS) | bq.BucketBoundaries(BUCKETS, **options))

    return Contest(ours, "finding their boundaries", fit)


def measuring():
    size = 100_000
    path = parquet(
        "keys",
        lambda rng: {
            "k": rng.integers(0, 20_000, size),
            "x": rng.normal(size=size),
            "y": rng.integers(0, 2, size),
        },
    )
    fit = functools.partial(
        command, "boundaries", path, "--columns", "x", "--by", "k", "--output", OUT / "cuts.json"
    )
    fit()
    flags = "--boundaries", OUT / "cuts.json", "--target", "y", "--output", OUT / "stats.json"
    return Contest(lambda: command("stats", path, *flags), "the fit", fit)


def sessions(num_keys):
    size = 50_000
    path = parquet(
        f"sessions-{num_keys}",
        lambda rng: {
            "k": rng.integers(0, num_keys, size),
            "x": rng.normal(size=size),
            "t": 1.8e9 + rng.integers(0, 10, size) * 3600 + rng.random(size) * 600,
        },
    )
    window = beam.window.Sessions(900)

    def ours(p):
        _ = (
            p
            | bq.ReadTable(path)
            | bq.WindowBy("t", window)
            | bq.QuantilesAt(AT, columns="x", by="k")
        )

    def stamped(table):
        return [
            beam.window.TimestampedValue((row["k"], row["x"]), row["t"])
            for row in table.to_pylist()
        ]

    def theirs(p):
        _ = (
            p
            | bq.ReadTable(path)
            | beam.FlatMap(stamped)
            | beam.WindowInto(window)
            | ApproximateQuantiles.PerKey(101)
        )

    return Contest(lambda: run(ours), "`ApproximateQuantiles`", lambda: run(theirs))


def flattening():
    size = 200_000
    path = parquet(
        "thousand",
        lambda rng: (
            {"k": rng.integers(0, 1_000, size)} | {name: rng.normal(size=size) for name in "abcde"}
        ),
    )

    def build(p, flattens):
        summaries = p | bq.ReadTable(path) | bq.Summarize(by="k")
        if flattens:
            summaries = (summaries,) | beam.Flatten()
        _ = summaries | bq.QuantilesAt(AT, by="k")

    return Contest(
        lambda: run(lambda p: build(p, True)),
        "the same without it",
        lambda: run(lambda p: build(p, False)),
    )


def comparing():
    size = 20_000
    path = parquet(
        "minutes",
        lambda rng: {
            "t": pa.array(1_800_000_000 + np.arange(size) * 6, pa.timestamp("s")),
            "x": rng.normal(size=size),
        },
    )
    flags = "--columns", "x", "--reference", path, "--output", OUT / "drift.json"
    return Contest(
        lambda: command("compare", path, *flags, "--window", "t=1m"),
        "the same without windows",
        lambda: command("compare", path, *flags),
    )


def wide_json(has_new_fields):
    def job(width):
        def make(path):
            rows = [
                {f"x{i}": value for i, value in enumerate(row)}
                for row in np.random.default_rng(0).integers(0, 99, (200, width)).tolist()
            ]
            if has_new_fields:
                rows = [{"x": 1, f"x{i}": i} for i in range(width)]
            Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))

        path = inputs.cached(f"wide-{width}-{has_new_fields}.jsonl", make)
        return lambda: command("quantiles", path, "--output", OUT / "quantiles.json")

    return Contest(job(5_000), "a tenth of the columns", job(500))


def bucketizing_dicts():
    rng = np.random.default_rng(0)
    boundaries = {name: np.sort(rng.normal(size=9)).tolist() for name in "abcde"}
    rows = pa.table({name: rng.normal(size=300_000) for name in boundaries}).to_pylist()
    inputs.HELD_ROWS[:] = rows

    def by_hand(row):
        return row | {
            f"{name}_bucket": bisect.bisect_right(own, row[name])
            for name, own in boundaries.items()
        }

    def job(step):
        return lambda: run(lambda p: p | beam.Impulse() | beam.FlatMap(inputs.held_rows) | step())

    return Contest(
        job(lambda: bq.Bucketize(bq.Boundaries(boundaries))),
        "a `Map` with `bisect`",
        job(lambda: beam.Map(by_hand)),
    )


def quantiles(width, num_keys):
    size = 10_000_000
    names = [f"x{i}" for i in range(width)]

    def make(rng):
        keys = {"k": inputs.words(rng, num_keys, size)} if num_keys else {}
        return keys | {name: rng.lognormal(size=size) for name in names}

    path = parquet(f"long-{width}-{num_keys}", make)
    fit = bq.QuantilesAt(AT, by="k" if num_keys else None).as_tables()

    def polars():
        wanted = [pl.col(name).quantile(AT) for name in names]
        if num_keys:  # which take one probability at a time
            wanted = [pl.col(name).quantile(p).alias(f"{name} {p}") for name in names for p in AT]
        frame = pl.scan_parquet(path)
        return (frame.group_by("k").agg(wanted) if num_keys else frame.select(wanted)).collect()

    return Contest(lambda: run(lambda p: p | bq.ReadTable(path) | fit), "Polars", polars)


LINES = {
    "Fit 2M weighted rows of 13 numbers and 26 text columns": lambda: fitting(NUMBERS),
    "Fit the text columns alone": lambda: fitting([]),
    "Apply those to a table in memory": applying,
    "Apply them from Parquet to Parquet": applying_to_files,
    "Save the summaries of the text columns": saving,
    "`stats` on 100,000 rows by 20,000 keys": measuring,
    "`QuantilesAt` in sessions of 100 rows": lambda: sessions(50),
    "`QuantilesAt` in sessions of 10 rows": lambda: sessions(500),
    "Summaries of 1,000 keys through `Flatten`": flattening,
    "`compare` in 2,000 windows of 10 rows": comparing,
    "JSON Lines of 5,000 columns": lambda: wide_json(False),
    "JSON Lines with a new field in each of 5,000 rows": lambda: wide_json(True),
    "`Bucketize` on dicts": bucketizing_dicts,
    "Quantiles of 10M rows of 5, by 300 skewed text keys": lambda: quantiles(5, 300),
    "Quantiles of 10M rows of 5, by 30,000 skewed text keys": lambda: quantiles(5, 30_000),
    "Quantiles of 10M rows of 10": lambda: quantiles(10, 0),
}

if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    yardsticks.report("Corners", LINES)
