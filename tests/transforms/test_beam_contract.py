"""What Beam asks of every CombineFn and transform, and what its users' tests ask of results."""

import inspect
import pickle

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import BeamAssertException, assert_that, equal_to
from support import FLIGHTS, errors

import beam_quantiles as bq
from beam_quantiles.transforms.combine_fns import QuantilesFn

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
EPSILON = 0.01
DECILES = np.arange(1, 10) / 10


def summary_of(values):
    summary = bq.QuantileSummary(EPSILON)
    summary.add(values)
    return summary


def of_values(rng, values, takes_summaries=True):
    forms = [lambda: values.tolist(), lambda: [values], lambda: [values.tolist()]]
    forms += [lambda: [bq.Weighted(value, 1) for value in values.tolist()]]
    forms += [lambda: [summary_of(values)]] * takes_summaries
    return forms[rng.integers(len(forms))]()


def of_rows(rng, values):
    rows = [{"x": value, "note": "a"} for value in values.tolist()]
    summaries = bq.FeatureSummaries(epsilon=EPSILON)
    summaries.add(rows)
    forms = [rows, [beam.Row(**row) for row in rows], [pa.Table.from_pylist(rows)], [summaries]]
    return forms[rng.integers(len(forms))]


def buckets_of(values):
    return np.column_stack([values > 0, np.where(values > 1, -1, 2)])


def of_dense(rng, values):
    buckets, ones = buckets_of(values), np.ones(len(values))
    stats = bq.GradientStats(1, 2, 3)
    stats.add(buckets, values, ones)
    forms = [
        list(zip(buckets, values, ones, strict=True)),
        list(zip(buckets.tolist(), values.tolist(), ones, [0] * len(ones), ones, strict=True)),
        [(buckets, values, ones)],
        [{"buckets": buckets.tolist(), "gradients": values, "hessians": ones}],
        [stats],
    ]
    return forms[rng.integers(len(forms))]


def of_sparse(rng, values):
    buckets, ones = buckets_of(values), np.ones(len(values))
    whole = (*np.indices(buckets.shape).reshape(2, -1), buckets.ravel(), values, ones)
    stats = bq.SparseStats(1, 2, 3)
    stats.add(*whole)
    pairs = zip(buckets.tolist(), values.tolist(), strict=True)
    forms = [[([0, 0], [0, 1], own, [value], [1.0]) for own, value in pairs], [whole], [stats]]
    return forms[rng.integers(len(forms))]


def check_summary(summary, values):
    assert summary.count == len(values)
    off = errors(values, None, summary.quantiles(DECILES), DECILES)
    assert off.max() <= summary.rank_error <= EPSILON


def check_quantiles(found, values):
    assert errors(values, None, found[0], DECILES).max() <= EPSILON


def check_stats(stats, values):
    buckets = buckets_of(values) % 4
    for feature in range(2):
        counts = np.bincount(buckets[:, feature], minlength=4)
        assert stats.counts[0, feature].tolist() == counts.tolist()
        sums = np.bincount(buckets[:, feature], values, 4)
        np.testing.assert_allclose(stats.gradients[0, feature], sums, rtol=0, atol=1e-9)


# Each CombineFn, the elements that stand for some values, and the check of its result.
COMBINE_FNS = {
    "summary": (bq.QuantileSummaryCombineFn(EPSILON), of_values, check_summary),
    "quantiles": (
        QuantilesFn(10, EPSILON, pooled=True),
        lambda rng, values: of_values(rng, values, takes_summaries=False),
        check_quantiles,
    ),
    "features": (
        bq.FeatureSummariesCombineFn(epsilon=EPSILON),
        of_rows,
        lambda summaries, values: check_summary(summaries["x"], values),
    ),
    "dense": (bq.GradientStatsCombineFn(1, 2, 3), of_dense, check_stats),
    "sparse": (
        bq.SparseStatsCombineFn(1, 2, 3),
        of_sparse,
        lambda stats, values: check_stats(stats.to_dense(), values),
    ),
}


def test_every_public_combine_fn_is_held_to_the_contract():
    public = {getattr(bq, name) for name in bq.__all__ if name.endswith("CombineFn")}
    tested = {type(fn) for fn, _, _ in COMBINE_FNS.values()}

    assert len(public) == 4 and public <= tested


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", COMBINE_FNS)
@pytest.mark.sampled(3)
def test_any_order_of_steps_keeps_the_contract(name, seed):
    fn, elements_of, check = COMBINE_FNS[name]
    rng = np.random.default_rng(seed)
    sizes = [[1, 2], [1, 3, 30], [1, 30, 300], [1, 30, 5_000]][seed]
    pool = [(fn.create_accumulator(), np.empty(0)) for _ in range(4)]
    results = []

    for _ in range(60):
        accumulator, seen = pool.pop(rng.integers(len(pool)))
        step = rng.choice(["add", "add", "compact", "pickle", "merge", "extract"])
        if step == "add":
            values = rng.normal(size=rng.choice(sizes))
            elements = elements_of(rng, values)
            untouched = pickle.dumps(elements)
            for element in elements:
                accumulator = fn.add_input(accumulator, element)
            if rng.random() < 0.2:
                fn.extract_output(accumulator)
            assert pickle.dumps(elements) == untouched
            seen = np.append(seen, values)
        elif step == "compact":
            accumulator = fn.compact(accumulator)
        elif step == "pickle":
            accumulator = pickle.loads(pickle.dumps(accumulator))
        elif step == "merge":
            others = [pool[number] for number in rng.permutation(len(pool))[: rng.integers(3)]]
            untouched = pickle.dumps(others)
            accumulator = fn.merge_accumulators(iter([accumulator, *(each for each, _ in others)]))
            assert pickle.dumps(others) == untouched
            seen = np.concatenate([seen, *(values for _, values in others)])
        elif len(seen):
            results.append((fn.extract_output(accumulator), seen))
        pool.append(
            (accumulator, seen) if len(seen) < 20_000 else (fn.create_accumulator(), seen[:0])
        )

    results += [(fn.extract_output(each), seen) for each, seen in pool if len(seen)]
    assert len(results) > 4
    for result, seen in results:  # long after each was extracted
        check(result, seen)


@pytest.mark.parametrize("name", COMBINE_FNS)
@pytest.mark.sampled(3)
def test_a_hot_key_stays_small_however_its_values_come(name):
    fn, elements_of, check = COMBINE_FNS[name]
    rng = np.random.default_rng(0)
    values = rng.normal(size=30_000)
    state = fn.create_accumulator()
    largest = 0

    for part in np.split(values, 600):
        bundle = fn.create_accumulator()
        for element in elements_of(rng, part):
            bundle = fn.add_input(bundle, element)
        stored = pickle.dumps(fn.merge_accumulators([state, fn.compact(bundle)]))
        state = pickle.loads(stored)
        largest = max(largest, len(stored))

    assert largest < 80_000
    check(fn.extract_output(state), values)


ROWS = [
    {"x": float(n % 17), "y": n % 2, "g": n % 3 - 1.0, "h": 1.0, "k": "ab"[n % 2], "t": n}
    for n in range(60)
]
X = {"columns": "x"}


def cuts_of(rows):
    return rows | bq.BucketBoundaries(4, **X)


def stats_of(rows):
    return rows | bq.SplitStats(cuts_of(rows), gradient="g", hessian="h")


def values_of(rows):
    return rows.pipeline | "Values" >> beam.Create([1.0, 2.0])


def pairs_of(rows):
    return rows.pipeline | "Pairs" >> beam.Create([("a", 1.0), ("b", 2.0)])


USES = {
    "BucketBoundaries": cuts_of,
    "BucketBoundaries, exact": lambda rows: (
        rows | bq.BucketBoundaries(4, by="k", exact=True, fanout=2, **X)
    ),
    "QuantilesAt": lambda rows: rows | bq.QuantilesAt(0.5, **X),
    "QuantilesAt, as rows": lambda rows: rows | bq.QuantilesAt(0.5, by="k", **X).as_rows(),
    "QuantilesAt, bad rows": lambda rows: (
        (rows | bq.QuantilesAt(0.5).as_tables().with_bad_rows()).good
    ),
    "SupervisedBoundaries": lambda rows: rows | bq.SupervisedBoundaries(3, target="y", **X),
    "Bucketize": lambda rows: rows | bq.Bucketize(cuts_of(rows)),
    "Bucketize, by keys": lambda rows: (
        rows | bq.Bucketize(rows | bq.BucketBoundaries(4, by="k", **X))
    ),
    "BucketStats": lambda rows: rows | bq.BucketStats(cuts_of(rows), target="y"),
    "SplitStats": stats_of,
    "BestSplits": lambda rows: stats_of(rows) | bq.BestSplits(),
    "Summarize": lambda rows: rows | bq.Summarize(by="k", **X),
    "AsSummaries": lambda rows: rows | bq.Summarize(**X).as_tables() | bq.AsSummaries(),
    "Compare": lambda rows: rows | bq.Compare(rows | bq.Summarize(**X), **X),
    "WindowBy": lambda rows: (
        rows | bq.WindowBy("t", beam.window.FixedWindows(30)) | bq.QuantilesAt(0.5, **X)
    ),
    "NthElement": lambda rows: rows | bq.NthElement(0, columns=["x", "g"]),
    "Quantiles": lambda rows: values_of(rows) | bq.Quantiles.Globally(2, fanout=2),
    "Quantiles, per key": lambda rows: pairs_of(rows) | bq.Quantiles.PerKey(2),
    "QuantileSummaryCombineFn": lambda rows: (
        pairs_of(rows) | beam.CombinePerKey(bq.QuantileSummaryCombineFn())
    ),
    "FeatureSummariesCombineFn": lambda rows: (
        rows | beam.CombineGlobally(bq.FeatureSummariesCombineFn())
    ),
    "ReadTable": lambda rows: rows.pipeline | bq.ReadTable(FLIGHTS) | bq.QuantilesAt(0.5),
    "WriteTable": lambda rows: rows | bq.WriteTable("rows.parquet"),
    "Save": lambda rows: cuts_of(rows) | bq.Save("cuts.json"),
}
FORMS = {
    "dicts": ROWS,
    "rows": [beam.Row(**row) for row in ROWS],
    "tables": [pa.Table.from_pylist(ROWS)],
}


def test_every_public_transform_has_a_use():
    classes = {name: getattr(bq, name) for name in bq.__all__}
    transforms = {
        name
        for name, each in classes.items()
        if inspect.isclass(each) and issubclass(each, beam.PTransform)
    }

    assert transforms <= USES.keys()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", USES)
@pytest.mark.sampled(17)
def test_with_runtime_type_checks(name, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = PipelineOptions(["--runtime_type_check"])

    with beam.Pipeline("FnApiRunner", options=options) as pipeline:
        results = USES[name](pipeline | beam.Create(FORMS[form]))
        in_one_window = results | beam.WindowInto(beam.window.GlobalWindows())
        is_any = in_one_window | beam.Map(lambda _: True) | beam.Distinct()
        assert_that(is_any, equal_to([True]))


def test_equal_to_takes_quantiles():
    pairs = [("a", float(n)) for n in range(8)] + [("b", 5.0)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        quartiles = pipeline | beam.Create(pairs) | bq.Quantiles.PerKey(4)
        assert_that(quartiles, equal_to([("b", [5, 5, 5]), ("a", np.array([2, 4, 6]))]))
        assert_that(quartiles | beam.Values(), equal_to([[2, 4, 6], [5, 5, 5]]), label="Values")


@pytest.mark.parametrize("wrong", [[2, 2, 3], [2], [2, 2], [[2, 2, 2]]])
@pytest.mark.sampled(3)
def test_equal_to_tells_wrong_quantiles(wrong):
    pipeline = beam.Pipeline("FnApiRunner")
    assert_that(pipeline | beam.Create([2]) | bq.Quantiles.Globally(4), equal_to([wrong]))

    with pytest.raises(BeamAssertException, match=r"array\(\[2, 2, 2\]\)"):
        pipeline.run()


def test_quantiles_are_still_an_array():
    fn = QuantilesFn(4, None, pooled=True)
    [found] = fn.extract_output(fn.add_input(fn.create_accumulator(), [1, 2, 3, 4]))

    assert (found == [2, 0, 4]).tolist() == [True, False, True] and not found == [2, 0, 4]  # noqa: SIM201
    assert found != [2, 0, 4] and not found != [2, 3, 4]  # noqa: SIM202
    assert type(found + 1) is type(found == 3) is np.ndarray and type(found.max()) is np.int64
    assert pickle.loads(pickle.dumps(found)) == [2, 3, 4]


@pytest.mark.parametrize(
    "options", [{}, {"columns": ["x", "n"]}, {"columns": "x", "by": "k", "weight": "w"}]
)
@pytest.mark.parametrize("gap", [{"x": None}, {"x": np.nan}, {}])
def test_summaries_with_gaps_are_equal_however_their_rows_were_batched(options, gap):
    rows = [{"k": "a", "w": 2, "n": 1} | own for own in (gap, {"x": 1.5}, gap, {"x": 2.5})]
    at_once, one_by_one, merged = (bq.FeatureSummaries(**options) for _ in range(3))
    at_once.add(rows)
    for row in rows:
        one_by_one.add(pa.Table.from_pylist([{"x": None} | row]).select(["k", "w", "n", "x"]))
        alone = bq.FeatureSummaries(**options)
        alone.add([row | {"x": row.get("x")}])
        merged.merge(alone)

    assert at_once == one_by_one == merged
    merged.add([rows[0] | {"x": None}])
    assert at_once != merged


def results_of(rows):
    summaries = bq.FeatureSummaries(**X)
    summaries.add(rows)
    values = np.array([row["x"] for row in rows])
    dense, sparse = bq.GradientStats(1, 2, 3), bq.SparseStats(1, 2, 3)
    dense.add(buckets_of(values), values - 1, np.ones(len(values)))
    sparse.add([0], [1], [2], values, values)
    drift = bq.compare(summaries, summaries)
    fitted = summaries.boundaries(4), summaries.quantiles(0.5), summaries["x"]
    return [summaries, *fitted, drift, dense, sparse, dense.best_splits()[0]]


@pytest.mark.parametrize("number", range(8))
def test_results_are_equal_if_their_rows_are_and_else_print_differently(number):
    ours, same, other = (results_of(rows)[number] for rows in (ROWS, ROWS, [*ROWS, ROWS[5]]))

    equal_to([same])([pickle.loads(pickle.dumps(ours))])
    assert repr(ours) == repr(same) != repr(other)
    with pytest.raises(BeamAssertException):
        equal_to([other])([ours])
