"""What a stream sends and needs as side inputs. No runner is needed to see those."""

import collections
import gc
import json
import pickle
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window
from apache_beam.utils.windowed_value import WindowedValue
from support import ROOT

import beam_quantiles as bq
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps import adding, raw_rows, sharding, shelf

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
HOUR = window.IntervalWindow(0, 3_600)
BY_KEY = {"columns": "x", "by": "k"}
ACCUMULATING = trigger.AccumulationMode.ACCUMULATING
FIRINGS = {
    "once": {},
    "late": {
        "trigger": trigger.AfterWatermark(late=trigger.AfterCount(1)),
        "accumulation_mode": ACCUMULATING,
        "allowed_lateness": 60,
    },
    "early": {
        "trigger": trigger.AfterWatermark(early=trigger.AfterCount(5)),
        "accumulation_mode": ACCUMULATING,
    },
}


def stream_on_a_cluster(firing="once"):
    """It is only built, and connects nowhere."""
    pipeline = beam.Pipeline("PortableRunner", PipelineOptions(["--streaming"]))
    return pipeline | Stream() | beam.WindowInto(window.FixedWindows(3_600), **FIRINGS[firing])


def steps_of(pipeline):
    steps = []

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, step):
            steps.append(step)

    pipeline.visit(Visitor())
    return steps


def adding_fn_of(pipeline):
    fns = [getattr(step.transform, "fn", None) for step in steps_of(pipeline)]
    [fn] = [fn for fn in fns if isinstance(fn, adding._AddFn)]
    return fn


def events(count, num_keys, seed=0):
    rng = np.random.default_rng(seed)
    pairs = zip(
        rng.integers(0, num_keys, count).tolist(), rng.normal(size=count).tolist(), strict=True
    )
    return [{"k": f"service-{key}", "x": x, "note": "not used"} for key, x in pairs]


def parts_of(add, rows):
    add.start_bundle()
    for row in rows:
        assert not add.process(row, WindowedValue(row, 5, (HOUR,)))
    return [output.value for output in add.finish_bundle()]


@pytest.mark.parametrize(
    ("firing", "size", "most_bytes"),
    [("once", 1, 60), ("once", 1_000, 17_000), ("late", 1_000, 22_000), ("early", 1_000, 22_000)],
)
def test_a_part_costs_what_its_values_do(firing, size, most_bytes):
    results = stream_on_a_cluster(firing) | bq.QuantilesAt(0.99, **BY_KEY)
    coder = beam.coders.registry.get_coder(raw_rows.Part)

    parts = parts_of(adding_fn_of(results.pipeline), events(size, 300))

    assert sum(len(coder.encode(part)) for _, part in parts) <= most_bytes


def test_where_keys_fire_apart_each_has_its_own_part():
    results = stream_on_a_cluster("early") | bq.QuantilesAt(0.99, **BY_KEY)
    rows = [{"k": "a", "x": 1.0}, {"k": 2, "x": None}, {"k": "a", "x": 2}]

    parts = parts_of(adding_fn_of(results.pipeline), rows)

    found = {shard: part.columns() for shard, part in parts}
    assert found == {'["a"]': [["a", "a"], [1, 2]], "[2]": [[2], [None]]}


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    "odd_row",
    [{}, {"x": None}, {"x": np.nan}, {"x": 3}, {"k": None}, {"k": 1.5}, {"x": True}, {"w": 0}],
    ids=str,
)
def test_rows_that_are_sent_raw_are_summarised_and_counted_as_others_are(odd_row, weight):
    options = Options.checked("x", weight, "k", None, "missing")
    rows = [{"k": "b", "x": 7, "w": 1}, {"k": "a", "x": 2, "w": 2.5} | odd_row]
    collector = raw_rows.Collector(options)
    counts = collections.Counter()

    columns = raw_rows.columns_of(rows, options, counts)

    is_plain = odd_row not in ({"k": 1.5}, {"x": True}) and not (weight and "w" in odd_row)
    assert (columns is not None) == is_plain
    if is_plain:
        assert +counts == +collector.add(raw_rows.Batch(rows))
        merged = raw_rows.merged(options, [raw_rows.RawRows.of(columns)])
        assert bq.FeatureSummaries._of(options, merged) == bq.FeatureSummaries._of(
            options, collector.table()
        )


@pytest.fixture
def saved(tmp_path):
    """The folder of one reference in each form, and of its boundaries."""
    rows = pa.Table.from_pylist(events(100, 3))
    summaries = bq.FeatureSummaries(**BY_KEY)
    summaries.add(rows)
    summaries.save(tmp_path / "reference.bqs")
    pq.write_table(summaries.to_arrow(), tmp_path / "summaries.parquet")
    pq.write_table(rows, tmp_path / "rows.parquet")
    summaries.roll_up().boundaries(4).save(tmp_path / "cuts.json")
    return tmp_path


WITH_SAVED = {
    "Compare": lambda at: bq.Compare(at / "reference.bqs"),
    "Compare, as rows": lambda at: bq.Compare(at / "reference.bqs", fanout=4).as_rows(),
    "Compare, without keys": lambda at: bq.Compare(at / "reference.bqs", by=[]),
    "Compare, a table": lambda at: bq.Compare(at / "summaries.parquet", **BY_KEY).with_bad_rows(),
    "Compare, rows": lambda at: bq.Compare(at / "rows.parquet", **BY_KEY),
    "Bucketize": lambda at: bq.Bucketize(at / "cuts.json").with_bad_rows(),
    "BucketStats": lambda at: bq.BucketStats(at / "cuts.json"),
    "SplitStats": lambda at: bq.SplitStats(at / "cuts.json", gradient="g", hessian="h"),
    "QuantilesAt": lambda at: bq.QuantilesAt(0.5, columns="x").with_bad_rows(),
}


@pytest.mark.parametrize("firing", FIRINGS)
@pytest.mark.parametrize("name", WITH_SAVED)
@pytest.mark.filterwarnings("ignore:fanout has no effect")
@pytest.mark.sampled(7)
def test_what_is_saved_is_no_side_input(name, firing, saved):
    rows = stream_on_a_cluster(firing)
    _ = rows | WITH_SAVED[name](saved)

    assert [step.full_label for step in steps_of(rows.pipeline) if step.side_inputs] == []


NAMES_AND_CODERS = """
import json, re, runpy, sys
import apache_beam as beam

def run(pipeline):
    print(described(pipeline.to_runner_api().components))
    sys.exit()

beam.Pipeline.run = run

def described(parts):
    def coder(name):
        found = parts.coders[name]
        payload = re.sub(rb"[0-9a-f-]{36}", b"", found.spec.payload)  # Beam's id of a schema
        return [found.spec.urn, payload.hex(), [*map(coder, found.component_coder_ids)]]
    outputs = {each.unique_name: coder(each.coder_id) for each in parts.pcollections.values()}
    steps = sorted(step.unique_name for step in parts.transforms.values())
    return json.dumps([steps, outputs], sort_keys=True)

runpy.run_path(sys.argv[1])["main"](sys.argv[2:])
"""


@pytest.mark.slow
def test_two_submissions_of_the_monitor_have_the_same_steps_and_coders(saved):
    flags = ["--watch", saved / "*.jsonl", "--by", "k", "--columns", "x", "--output", saved / "out"]
    flags += ["--reference", saved / "reference.bqs", "--runner=PortableRunner"]
    flags += ["--environment_type=LOOPBACK", "--lateness=0"]
    command = [sys.executable, "-c", NAMES_AND_CODERS, ROOT / "pipelines" / "monitor.py", *flags]

    first, second = (json.loads(subprocess.check_output(command)) for _ in range(2))

    assert first == second and any("Hold" in name for name in first[0])


@pytest.mark.parametrize(
    ("input_bytes", "has_windows", "num_shards"),
    [(10**6, False, 1), (10**8, False, 3), (10**12, False, 32), (10**8, True, 1), (None, True, 4)],
)
def test_shards_follow_the_size_of_the_input(input_bytes, has_windows, num_shards, monkeypatch):
    monkeypatch.setattr(sharding.upstream, "input_bytes", lambda _: input_bytes)
    rows = beam.Pipeline("PortableRunner") | beam.Create([{}])
    if has_windows:
        rows |= beam.WindowInto(window.FixedWindows(9))

    assert sharding.Sharding.of(rows, has_keys=True, fanout=None).num_shards == num_shards


@pytest.mark.slow
def test_a_pipeline_with_a_shelf_survives_its_proto():
    table = pa.table({"k": np.arange(600_000) % 900, "x": np.arange(600_000.0)})
    pipeline = beam.Pipeline("FnApiRunner")
    results = pipeline | beam.Create([table]) | bq.QuantilesAt(0, by="k").as_tables()
    total = (
        results
        | beam.Map(lambda found: sum(found["count"].to_pylist()))
        | beam.CombineGlobally(sum)
    )
    assert_that(total, equal_to([len(table)]))
    proto = pipeline.to_runner_api()
    del pipeline, results, total
    gc.collect()

    beam.Pipeline.from_runner_api(proto, FnApiRunner(), PipelineOptions([])).run()


def test_in_another_process_a_shelf_takes_nothing(monkeypatch):
    pickled = pickle.dumps(shelf.Shelf())
    monkeypatch.setattr(shelf, "_IMPORT", "another")
    summaries = bq.FeatureSummaries(epsilon=0)
    summaries.add(pa.table({"x": np.arange(50_000.0)}))

    assert isinstance(pickle.loads(pickled).put(summaries._table), bytes)


@pytest.mark.slow
def test_flink_is_told_to_finish_bundles_before_a_checkpoint_even_for_a_bare_combine_fn():
    program = """
import apache_beam as beam
from beam_quantiles import QuantileSummaryCombineFn
for flags in [], ["--no-finish_bundle_before_checkpointing"]:
    options = beam.options.pipeline_options.PipelineOptions(flags).get_all_options()
    print(options["finish_bundle_before_checkpointing"])
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"True", b"False"]
