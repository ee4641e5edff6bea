"""Every public transform and command, on each form of table, beside a yardstick.

A line's name is its work, its form of elements, its kind of columns, how it is grouped, and its
rows. Every yardstick reads the same rows in a pipeline, once for each pass that the work needs.
Work on groups then has Polars sort or count each group, or for single rows Beam's own transform.
"""

import functools
import itertools
import json

import yardsticks  # first, as it limits the peers' threads

# isort: split
import apache_beam as beam
import inputs
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from apache_beam.transforms.stats import ApproximateQuantiles
from measure import CACHE
from yardsticks import Contest, command, run

import beam_quantiles as bq

FEATURES = {"numbers": ["a", "b", "c"], "text": ["city", "shop"], "sparse": ["m"]}
GROUPINGS = ("plain", "keyed", "windowed")
SIZES = {"Arrow": (30_000, 300_000), "dicts": (2_000, 20_000), "Rows": (2_000, 20_000)}
ROWS_FOR_A_KEY = 100
HOURS = 24
OUT = CACHE / "wide-output"


@functools.cache
def table_of(kind, size):
    rng = np.random.default_rng(size)
    columns = {
        "k": inputs.words(rng, size // ROWS_FOR_A_KEY, size),
        "t": pa.array(
            np.sort(rng.integers(0, HOURS * 3600, size)) + 1_800_000_000, pa.timestamp("s", "UTC")
        ),
        "y": (rng.random(size) < 0.2).astype(np.int64),
        "g": rng.normal(size=size),
        "h": rng.random(size),
    }
    if kind == "numbers":
        columns["a"] = rng.lognormal(size=size)
        columns["b"] = pa.array(rng.normal(size=size), mask=rng.random(size) < 0.1)
        columns["c"] = rng.geometric(0.01, size)
    elif kind == "text":
        columns["city"] = inputs.words(rng, 500, size)
        columns["shop"] = inputs.words(rng, size // 10, size)
    else:
        offsets, indices, values = inputs.sparse_entries(rng, size, 100, per_row=4)
        names = pa.array([f"f{i}" for i in range(100)]).take(indices)
        columns["m"] = pa.MapArray.from_arrays(offsets.astype(np.int32), names, values)
    return pa.table(columns)


def path_of(kind, size, suffix="parquet"):
    def make(path):
        table = table_of(kind, size)
        if suffix == "parquet":
            pq.write_table(table, path)
        elif suffix == "csv":
            pyarrow.csv.write_csv(table, path)
        else:
            rows = table.to_pylist(maps_as_pydicts="strict")
            path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))

    return inputs.cached(f"wide-{kind}-{size}.{suffix}", make)


def _dicts(table):
    return table.to_pylist(maps_as_pydicts="strict")


def _rows(table):
    return [beam.Row(**row) for row in _dicts(table)]


def _as_entries(table):
    maps = table["m"].combine_chunks()
    rows = np.arange(len(table)).repeat(np.diff(maps.offsets))
    return (
        table.select(["k", "t"])
        .take(rows)
        .append_column("entry", maps.keys)
        .append_column("value", maps.items)
    )


class Case:
    def __init__(self, form, kind, grouping, size):
        self.form, self.kind, self.grouping = form, kind, grouping
        self.path = path_of(kind, size)
        self.columns = FEATURES[kind]
        self.by = {"by": "k"} if grouping == "keyed" else {}
        self.features = {"columns": self.columns, "categorical": self.columns * (kind == "text")}
        self.table = table_of(kind, size)

    @functools.cached_property
    def summaries(self):
        summaries = bq.FeatureSummaries(**self.features, **self.by)
        summaries.add(self.table)
        return summaries

    @functools.cached_property
    def cuts(self):
        return self.summaries.boundaries(10)

    def source(self, pipeline, label="Read"):
        rows = pipeline | label >> bq.ReadTable(self.path)
        if self.form != "Arrow":
            rows |= f"{label}Rows" >> beam.FlatMap(_dicts if self.form == "dicts" else _rows)
        if self.grouping == "windowed":
            rows |= f"{label}Hours" >> bq.WindowBy("t", beam.window.FixedWindows(3600))
        return rows

    def job(self, transform):
        return lambda: run(lambda pipeline: self.source(pipeline) | transform())

    def reading(self, passes):
        def build(pipeline):
            for number in range(passes):
                _ = self.source(pipeline, f"Read{number}") | f"Drop{number}" >> beam.Map(id)

        return "reading" + f", {passes} times" * (passes > 1), lambda: run(build)

    def copying(self):
        _, read = self.reading(1)
        return "reading, and pyarrow's writer", lambda: (
            read(),
            pq.write_table(self.table, OUT / "copy.parquet"),
        )

    def polars(self, passes):
        """The same reading, and then Polars' quantiles or counts of each group."""
        _, read = self.reading(passes)
        frame = pl.from_arrow(self.table if self.kind != "sparse" else _as_entries(self.table))
        groups = {
            "plain": [pl.lit(0).alias("all")],
            "keyed": ["k"],
            "windowed": [pl.col("t").dt.truncate("1h")],
        }[self.grouping]
        if self.kind == "sparse":
            groups.append("entry")
        names = ["value"] if self.kind == "sparse" else self.columns

        def work():
            read()
            if self.kind == "text":
                return [frame.group_by(*groups, name).len() for name in names]
            return frame.group_by(groups).agg(pl.col(names).sort())

        return "reading, and Polars' groups" + f", {passes} passes" * (passes > 1), work

    def beams_quantiles(self):
        """For categories, Beam's counts."""

        def pairs(row):
            row = row if self.form == "dicts" else row._asdict()
            key = row["k"] if self.by else None
            cells = (
                row["m"].items()
                if self.kind == "sparse"
                else ((name, row[name]) for name in self.columns)
            )
            return [((key, name), value) for name, value in cells if value is not None]

        if self.kind == "text":
            return "`Count`", self.job(
                lambda: beam.FlatMap(pairs) | beam.combiners.Count.PerElement()
            )
        peer = ApproximateQuantiles.PerKey
        return "`ApproximateQuantiles`", self.job(lambda: beam.FlatMap(pairs) | peer(1001))


def _combined(case):
    fn = bq.FeatureSummariesCombineFn(**case.features, **case.by)
    return beam.CombineGlobally(fn).without_defaults()


def _written(case):
    return bq.WriteTable(str(OUT / "rows.parquet"))


# Each transform, with its number of passes and the cases that it does not take.
TRANSFORMS = {
    "Summarize": (lambda c: bq.Summarize(**c.features, **c.by), 1, ()),
    "Summarize.as_tables": (lambda c: bq.Summarize(**c.features, **c.by).as_tables(), 1, ()),
    "FeatureSummariesCombineFn": (_combined, 1, ()),
    "QuantilesAt": (lambda c: bq.QuantilesAt([0.5, 0.9], columns=c.columns, **c.by), 1, ("text",)),
    "BucketBoundaries": (lambda c: bq.BucketBoundaries(10, **c.features, **c.by), 1, ()),
    "BucketBoundaries.as_rows": (
        lambda c: bq.BucketBoundaries(10, **c.features, **c.by).as_rows(),
        1,
        (),
    ),
    "BucketBoundaries, exact": (
        lambda c: bq.BucketBoundaries(10, **c.features, **c.by, exact=True),
        3,
        ("text",),
    ),
    "SupervisedBoundaries": (
        lambda c: bq.SupervisedBoundaries(5, target="y", **c.features),
        2,
        ("keyed",),
    ),
    "Bucketize": (lambda c: bq.Bucketize(c.cuts), 1, ()),
    "BucketStats": (lambda c: bq.BucketStats(c.cuts, target="y"), 2, ()),
    "BestSplits": (lambda c: bq.SplitStats(c.cuts) | bq.BestSplits(), 1, ("keyed",)),
    "Compare": (lambda c: bq.Compare(c.summaries), 1, ()),
    "NthElement": (lambda c: bq.NthElement(1, columns=c.columns), 1, ("text", "sparse", "keyed")),
    "WriteTable": (_written, 1, ("keyed",)),
}
_ROW_BY_ROW = ("Bucketize", "NthElement", "WriteTable", "bucketize", "nth")


def of_transform(name, form, kind, grouping, size):
    case = Case(form, kind, grouping, size)
    make, passes, _ = TRANSFORMS[name]
    make(case)  # so that the boundaries or the reference that it is given are not timed
    if name in _ROW_BY_ROW:
        yardstick = case.copying() if name == "WriteTable" else case.reading(passes)
    elif form == "Arrow":
        yardstick = case.polars(passes)
    else:
        yardstick = case.beams_quantiles() if passes == 1 else case.reading(passes)
    return Contest(case.job(lambda: make(case)), *yardstick, case=(form, kind, grouping, size))


# Likewise. CUTS stands for saved boundaries.
COMMANDS = {
    "boundaries": ("boundaries FEATURES BY --output OUT.json", 1, ("windowed",)),
    "boundaries --target": (
        "boundaries FEATURES --target y --output OUT.json",
        2,
        ("keyed", "windowed"),
    ),
    "quantiles": ("quantiles FEATURES BY WINDOW --output OUT.parquet", 1, ("text",)),
    "compare": ("compare FEATURES BY WINDOW --reference SUMMARIES --output OUT.json", 1, ()),
    "bucketize": ("bucketize --boundaries CUTS --output OUT.parquet", 1, ("windowed",)),
    "stats": ("stats --boundaries CUTS --target y --output OUT.json", 2, ("windowed",)),
    "splits": ("splits FEATURES --target y --output OUT.json", 2, ("keyed", "windowed")),
    "nth": ("nth FEATURES --n 1 --output OUT.parquet", 1, ("text", "sparse", "keyed", "windowed")),
}


def of_command(name, suffix, kind, grouping, size):
    case = Case("Arrow", kind, grouping, size)
    line, passes, _ = COMMANDS[name]
    case.cuts.save(OUT / "cuts.json")
    case.summaries.save(OUT / "reference.bqs")
    columns = ",".join(case.columns)
    words = {
        "FEATURES": f"--columns {columns}" + f" --categorical {columns}" * (kind == "text"),
        "BY": "--by k" * (grouping == "keyed"),
        "WINDOW": "--window t=1h" * (grouping == "windowed"),
        "CUTS": OUT / "cuts.json",
        "SUMMARIES": OUT / "reference.bqs",
        "OUT.json": OUT / "result.json",
        "OUT.parquet": OUT / "result.parquet",
    }
    verb, *flags = " ".join(str(words.get(word, word)) for word in line.split()).split()
    case.path = path_of(kind, size, suffix)
    yardstick = case.copying() if name in _ROW_BY_ROW else case.polars(passes)
    ours = functools.partial(command, verb, case.path, *flags)
    return Contest(ours, *yardstick, case=(suffix, kind, grouping, size))


def _lines(works, make, sizes_by_form):
    for (name, (*_, refused)), form, kind, grouping in itertools.product(
        works.items(), sizes_by_form, FEATURES, GROUPINGS
    ):
        if kind not in refused and grouping not in refused and (form, kind) != ("csv", "sparse"):
            for size in sizes_by_form[form]:
                line = f"{name}: {form}, {kind}, {grouping}, {size:,}"
                yield line, functools.partial(make, name, form, kind, grouping, size)


FILES = {"parquet": SIZES["Arrow"], "csv": SIZES["Arrow"], "jsonl": (5_000, 50_000)}
LINES = dict(_lines(TRANSFORMS, of_transform, SIZES)) | dict(_lines(COMMANDS, of_command, FILES))

if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    yardsticks.report("Every transform and command", LINES, fewest_runs=1)
