"""Rows of results can be written where JSON has no infinity."""

import io
import json
import sys

import numpy as np
import pytest
from apache_beam.io.gcp.bigquery_tools import JsonRowWriter
from support import apply

import beam_quantiles as bq

ROWS = [
    {"x": x, "g": np.sign(x) if np.isinf(x) else 0.0, "h": 1.0}
    for x in (-np.inf, 1.0, np.inf, np.inf)
]
LARGEST = sys.float_info.max


class File(io.BytesIO):
    mode = "wb"


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (
            bq.QuantilesAt([0, 0.3], columns="x").as_rows(),
            {"min": -LARGEST, "max": LARGEST, "p0": -LARGEST, "p30": 1},
        ),
        (bq.BucketBoundaries(3, columns="x").as_rows(), {"boundaries": [1, LARGEST]}),
        (
            bq.SplitStats(bq.Boundaries({"x": [np.inf]})) | bq.BestSplits().as_rows(),
            {"threshold": LARGEST},
        ),
    ],
)
def test_beams_bigquery_writer_takes_a_row_of_infinite_values(transform, expected):
    with pytest.warns(bq.DataWarning, match="infinity as the largest float64"):
        row = apply(ROWS, transform).only
    file = File()
    writer = JsonRowWriter(file)
    writer.write(row._asdict())
    assert json.loads(file.getvalue()).items() >= expected.items()
