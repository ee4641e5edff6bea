"""A stream's reference stays within Dataflow's limit on side inputs."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import window
from support import Run, create, stores

import beam_quantiles as bq


def compare_in_a_stream(shape, store, monkeypatch):
    """The drift of one row, and the bytes of the side input that it was found with."""
    sizes, side_input = [], beam.pvalue.AsMultiMap

    def weighed(pcoll):
        coder = beam.coders.registry.get_coder(pcoll.element_type)
        sizes.append(
            pcoll | "WeighSideInput" >> beam.Map(lambda element: len(coder.encode(element)))
        )
        return side_input(pcoll)

    def build(pipeline):
        source = test_stream.TestStream().add_elements(
            [window.TimestampedValue({"k": 0, "x0": 0.0}, 1)]
        )
        rows = (
            pipeline
            | source.advance_watermark_to_infinity()
            | beam.WindowInto(window.FixedWindows(10))
        )
        reference = create(pipeline, [shape]) | beam.MapTuple(reference_of)
        drift = rows | bq.Compare(reference, by="k").as_tables()
        sizes_in_windows = sizes[0] | "SizeWindows" >> beam.WindowInto(window.FixedWindows(10))
        return [
            drift | beam.Map(lambda table: table.to_pylist()),
            sizes_in_windows,
        ] | beam.Flatten()

    monkeypatch.setattr(beam.pvalue, "AsMultiMap", weighed)
    outputs = Run(
        build, "BundleBasedDirectRunner", ["--streaming", f"--temp_location={store / 'tmp'}"]
    ).elements
    rows = [row for output in outputs if isinstance(output, list) for row in output]
    return rows, sum(output for output in outputs if isinstance(output, int))


def reference_of(keys, features, rows):
    values = np.random.default_rng(0).normal(size=(features, keys * rows))
    return pa.table(
        {"k": np.arange(keys * rows) % keys} | {f"x{i}": column for i, column in enumerate(values)}
    )


@pytest.mark.slow
def test_a_large_reference_travels_through_files(tmp_path, monkeypatch):
    store = stores.objects(tmp_path, monkeypatch)
    rows, side_input_bytes = compare_in_a_stream((300, 10, 4_000), store, monkeypatch)
    assert len(rows) == 3_000 and {row["reference_count"] for row in rows} == {4_000}
    assert side_input_bytes < 1 << 20 and sum(map(len, store.files().values())) > 32 << 20


def test_a_small_reference_leaves_no_files(tmp_path, monkeypatch):
    store = stores.objects(tmp_path, monkeypatch)
    rows, _ = compare_in_a_stream((3, 2, 10), store, monkeypatch)
    assert sorted((row["reference_count"], row["count"]) for row in rows) == [(10, 0)] * 5 + [
        (10, 1)
    ]
    assert not store.files()
