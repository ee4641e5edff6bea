"""Summaries that go around the shuffle of a job in one process, and parts that are joined again."""

import gc
import pickle

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from support import Run, create

import beam_quantiles as bq
from beam_quantiles.steps import shelf

RNG = np.random.default_rng(0)
TABLE = pa.table({"k": RNG.integers(0, 900, 400_000), "x": RNG.normal(size=400_000)})


def medians(flags=()):
    step = bq.QuantilesAt(0.5, by="k").as_tables()
    run = Run(lambda p: create(p, [0]) | beam.FlatMap(lambda _: [TABLE]) | step, flags=flags)
    rows = pa.concat_tables(run.elements).to_pylist()
    return {row["k"]: row["p50"] for row in rows}


@pytest.mark.parametrize(
    ("flags", "is_used"), [([], True), (["--direct_runner_bundle_repeat=1"], False)]
)
@pytest.mark.slow
def test_the_results_are_the_same_and_nothing_stays_behind(flags, is_used, monkeypatch):
    sent = []
    put = shelf.Shelf.put
    monkeypatch.setattr(shelf.Shelf, "put", lambda *given: sent.append(put(*given)) or sent[-1])
    found = medians(flags)
    assert any(isinstance(each, int) for each in sent) == is_used
    k, x = (column.to_numpy() for column in TABLE.columns)
    truth = [np.sort(own)[len(own) // 2] for own in (x[k == key] for key in range(900))]
    assert found == dict(enumerate(truth))
    gc.collect()
    assert not any(each._parts for each in shelf._SHELVES.values())


@pytest.mark.slow
def test_parts_of_one_table_may_be_dropped_repeated_or_changed():
    def edited(part):
        key = part.key["k"]
        if key % 3 == 0:
            part.add({"k": key, "x": 0.0})
        return [part] * (key % 3 + (key % 3 == 0) * (key % 2))

    def build(pipeline):
        parts = create(pipeline, [TABLE[:9_000]]) | bq.Summarize(by="k") | beam.FlatMap(edited)
        return parts | bq.QuantilesAt(1, by="k").as_tables()

    found = pa.concat_tables(Run(build).elements).to_pylist()
    sizes = np.bincount(TABLE["k"][:9_000])
    truth = {key: size * (key % 3) or (size + 1) * (key % 2) for key, size in enumerate(sizes)}
    assert {row["k"]: row["count"] for row in found} == {k: n for k, n in truth.items() if n}


@pytest.mark.slow
def test_a_part_that_another_step_changes_later_counts_as_it_came():
    def build(pipeline):
        parts = create(pipeline, [TABLE[:900]]) | bq.Summarize(by="k")
        counted = parts | bq.QuantilesAt(1, columns="x")
        _ = parts | beam.Map(lambda part: part.add({"k": part.key["k"], "x": 0.0}))
        return counted

    [feature] = Run(build).only.features
    num_keys = len(set(TABLE["k"][:900].to_pylist()))
    assert feature.count in (900, 900 + num_keys)  # Beam does not say which step gets it first


def test_what_is_lent_is_not_copied_and_is_missed_elsewhere():
    thing = list(range(10_000))
    lent = shelf.Lent(thing, stays_in_this_process=True)
    pickled = pickle.dumps(lent)
    assert len(pickled) < 200 and pickle.loads(pickled).thing is thing
    assert pickle.loads(pickle.dumps(shelf.Lent(thing))).thing == thing
    del lent
    with pytest.raises(bq.UsageError, match="must run where it is built"):
        pickle.loads(pickled)
