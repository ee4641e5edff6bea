"""Independent truths, and a way to turn a pipeline into a list."""

import json
import pickle
import re
import tempfile
import uuid
from fractions import Fraction
from pathlib import Path

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions

ROOT = Path(__file__).parents[2]
TWO_PROCESSES = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
FLIGHTS = str(ROOT / "sample_data" / "flights.csv")


def errors(values, weights, answers, probabilities):
    """How far each answer is from its rank, by a full sort."""
    values = np.asarray(values)
    order = np.argsort(values, kind="stable")
    weights = np.ones(len(values)) if weights is None else np.asarray(weights)
    cumulative = np.append(0, np.cumsum(weights[order], dtype=np.longdouble))
    left, right = (values[order].searchsorted(answers, side) for side in ("left", "right"))
    assert (right > left).all(), "an answer is not an input value"
    p = np.asarray(probabilities, np.longdouble)
    off = np.maximum(cumulative[left] / cumulative[-1] - p, p - cumulative[right] / cumulative[-1])
    return np.maximum(off - 1e-15, 0).astype(float)  # the few ulps that count as equal


def true_quantile(values, weights, p):
    """The definition, in exact arithmetic."""
    pairs = sorted(zip(values, map(Fraction, weights), strict=True))
    wanted, seen = p * sum(weight for _, weight in pairs), 0
    for value, weight in pairs:
        if (seen := seen + weight) > wanted:
            return value
    return pairs[-1][0]


def _keep(
    element,
    folder,
    window=beam.DoFn.WindowParam,
    time=beam.DoFn.TimestampParam,
    pane=beam.DoFn.PaneInfoParam,
):
    start = None if window == beam.window.GlobalWindow() else int(window.start)
    Path(folder, uuid.uuid4().hex).write_bytes(
        pickle.dumps((element, start, time.micros / 1e6, pane.index))
    )


class Run:
    """Runs `build(pipeline)`.

    `details` holds (element, window start, timestamp, pane) for each output.
    """

    def __init__(self, build, runner="FnApiRunner", flags=()):
        with tempfile.TemporaryDirectory() as folder:
            pipeline = beam.Pipeline(runner, PipelineOptions(list(flags)))
            _ = build(pipeline) | "Keep" >> beam.Map(_keep, folder)
            self.result = pipeline.run()
            self.result.wait_until_finish()
            self.details = [pickle.loads(path.read_bytes()) for path in Path(folder).iterdir()]
        self.elements = [element for element, *_ in self.details]

    def counter(self, name):
        found = self.result.metrics().query(beam.metrics.MetricsFilter().with_name(name))[
            "counters"
        ]
        return sum(counter.result for counter in found)

    @property
    def only(self):
        [element] = self.elements
        return element

    @property
    def by_window(self):
        found = {start: element for element, start, *_ in self.details}
        assert len(found) == len(self.details)
        return found


def create(pipeline, elements, label="Create"):
    return pipeline | label >> beam.Create(elements, reshuffle=False)


def stamped(pipeline, pairs, windows):
    """(element, time) pairs in windows."""
    return (
        create(pipeline, pairs)
        | beam.MapTuple(beam.window.TimestampedValue)
        | beam.WindowInto(windows)
    )


def apply(elements, transform):
    return Run(lambda pipeline: create(pipeline, elements) | transform)


def features(text):
    return {feature["name"]: feature for feature in json.loads(text)["features"]}


def as_released(text):
    """JSON and printed rows without what has changed since: the versions, and new figures."""
    text = re.sub(r'(beam_quantiles\.\w+", "version": )\d', r"\g<1>0", text)
    text = text.replace(', "weighted": true', "")
    text = re.sub(r', "shares": \[[^]]*\](, "shares_checksum": "\w+")?', "", text)
    text = re.sub(r""", (["'])gini\1: [^,}]+""", "", text)
    text = re.sub(r""", (["'])adjusted_gain\1: [^,}]+""", "", text)
    text = re.sub(r', "p_value": [^,]+, "alarm": \[[^]]*\]', "", text)
    return re.sub(r""", (["'])mean\1: [^,]+, \1std\1: [^,}]+""", "", text)


def brute_force(
    x,
    boundaries,
    g,
    h,
    l1=0.0,
    l2=1.0,
    tree_complexity=0.0,
    min_child_weight=0.0,
    min_child_count=1,
):
    """The best (gain, threshold, missing side, rows left, left leaf) of one feature, trying every
    split on the rows.

    `g` is [rows, logits], and `h` is that or [rows, logits, logits].
    """

    def leaf_and_score(rows):
        total, curvature = g[rows].sum(axis=0), h[rows].sum(axis=0)
        total = np.sign(total) * np.maximum(np.abs(total) - l1, 0)
        matrix = (curvature if curvature.ndim == 2 else np.diag(curvature)) + l2 * np.eye(
            len(total)
        )
        leaf = -np.linalg.solve(matrix, total)
        return leaf, -total @ leaf

    best = None
    for threshold in [*boundaries, None]:
        for missing in ("right", "left"):
            left = np.where(
                np.isnan(x), missing == "left", True if threshold is None else x < threshold
            )
            if all(
                s.sum() >= min_child_count and np.linalg.norm(h[s].sum(axis=0)) >= min_child_weight
                for s in (left, ~left)
            ):
                gain = (
                    leaf_and_score(left)[1]
                    + leaf_and_score(~left)[1]
                    - leaf_and_score(left | ~left)[1]
                    - tree_complexity
                )
                if gain > (best[0] if best else 0) + 1e-9:
                    best = gain, threshold, missing, int(left.sum()), leaf_and_score(left)[0]
    return best


def assert_same_split(split, truth):
    assert (split is None) == (truth is None)
    if truth:
        assert (split.threshold, split.missing, split.left.count) == truth[1:4]
        np.testing.assert_allclose(
            [split.gain, *np.ravel(split.left.leaf)], [truth[0], *truth[4]], rtol=1e-9, atol=1e-12
        )
