import pickle

import numpy as np
import pyarrow as pa
import pytest
from support.exact_cases import everything

from beam_quantiles.columns.batch import Batch
from beam_quantiles.fit import exact
from beam_quantiles.fit.query import Query
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "float32": lambda rng, n: np.append(rng.standard_cauchy(n - 2), [-np.inf, np.inf]).astype("f4"),
    "zipf": lambda rng, n: rng.zipf(1.2, n).clip(0, 2**40) + 2**62,
    "spikes": lambda rng, n: np.where(
        rng.random(n) < 0.98, rng.integers(0, 14, n), 14 * rng.random(n)
    ),
    "one_spike": lambda rng, n: np.where(rng.random(n) < 0.4, 0, rng.normal(size=n)),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(15)
def test_the_passes_equal_a_full_sort(shape, weighted, kernels):
    rng, options = (
        np.random.default_rng(0),
        Options(("x",), "w" if weighted else None, ("k",), 0.01),
    )
    table = pa.table(
        {
            "x": SHAPES[shape](rng, 40_000),
            "w": rng.integers(0, 50, 40_000) ** 3,
            "k": rng.zipf(2, 40_000),
        }
    )
    (collector := Collector(options)).add(Batch(table))

    def seen(plans):
        workers = [exact.Pass(pickle.loads(pickle.dumps(plans)), options) for _ in range(3)]
        for worker, batch in zip(workers, table.to_batches(15_000), strict=True):
            worker.add(Batch(batch))
        return merge_tables(
            [pickle.loads(pickle.dumps(worker.buffer.merged())) for worker in workers]
        )

    for query in (Query(2), Query(7), Query(40), Query(at=(0.0, 0.29, 0.5, 0.999, 1.0))):
        plans = exact.first_pivots(collector.table(), query, "missing")
        plans = exact.with_open_gaps(plans, seen(plans), query, "missing")
        last = seen(plans)
        if shape == "normal":
            assert 0 < last.sizes.max() < len(table) / (8 if query.num_buckets == 40 else 40)
        truth = everything(table, query, columns="x", weight=options.weight, by="k")
        answers = exact.finished(
            query.draft(collector.table(), "missing"), plans, last, query, "missing"
        )
        assert truth._with_table(answers, ("k",)) == truth
