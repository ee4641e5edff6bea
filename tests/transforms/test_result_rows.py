"""Rows of results can be written where JSON has no infinity."""

import io
import json
import re
import sys

import numpy as np
import pytest
from apache_beam.io.gcp.bigquery_tools import JsonRowWriter, RowAsDictJsonCoder
from apache_beam.transforms.window import FixedWindows
from support import ROOT, Run, apply, stamped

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


@pytest.mark.parametrize(
    "transform",
    [bq.BucketBoundaries(2, categorical="c"), bq.Summarize(by="c"), bq.QuantilesAt([0.5])],
    ids=lambda transform: transform.label,
)
def test_the_guides_function_suits_both_of_beams_ways_to_write_json(transform):
    guide = (ROOT / "docs" / "guides" / "percentiles.md").read_text()
    names = {}
    exec(re.search(r"import base64.*?return fields\n", guide, re.DOTALL)[0], names)
    pairs = [({"x": 1.5, "c": "a"}, 0)]

    run = Run(lambda p: stamped(p, pairs, FixedWindows(60)) | transform.as_rows())

    for row in map(names["for_bigquery"], run.elements):
        file = File()
        writer = JsonRowWriter(file)
        writer.write(row)
        assert json.loads(file.getvalue()) == json.loads(RowAsDictJsonCoder().encode(row)) == row
        lists = [value for value in row.values() if isinstance(value, list)]
        assert not any(isinstance(item, list) for items in lists for item in items)
