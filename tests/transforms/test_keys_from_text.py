"""What a reader gives does not depend on who reads it, and keys that differ never merge."""

import apache_beam as beam
import pyarrow as pa
import pytest
from support import Run
from support.text_files import write

import beam_quantiles as bq

VERSIONS = "v,x\n1.1,1\n1.10,2\n"


def keys_of(path, as_rows=False, **options):
    def build(pipeline):
        table = pipeline | bq.ReadTable(path, **options)
        if as_rows:
            table |= beam.FlatMap(lambda batch: batch.to_pylist())
        return table | bq.BucketBoundaries(2, by="v") | beam.Map(lambda cuts: cuts.features[0].key)

    return sorted((key["v"] for key in Run(build).elements), key=str)


def test_a_sibling_leaves_the_types_as_they_are(tmp_path):
    path = write(tmp_path / "a.csv", "v,x\n1,1\n2,2\n")

    def build(pipeline):
        table = pipeline | bq.ReadTable(path)
        _ = table | bq.BucketBoundaries(2, by="v")
        return table | beam.Map(lambda batch: str(batch.schema.field("v").type))

    assert Run(build).elements == [str(pa.int64())]


@pytest.mark.parametrize("as_rows", [False, True])
def test_fractions_are_refused_as_keys_until_their_type_is_given(as_rows, tmp_path):
    path = write(tmp_path / "a.csv", VERSIONS)

    with pytest.raises(bq.UsageError, match=r"'v'.*types=\{'v': 'key'\}"):
        keys_of(path, as_rows)
    assert keys_of(path, as_rows, types={"v": "key"}) == [1.1, "1.10"]
    assert keys_of(path, as_rows, types={"v": "number"}) == [1.1]


@pytest.mark.parametrize("late", ["1.10", "+1", "1 000"])
@pytest.mark.slow
def test_a_cell_far_down_is_noticed_too(late, tmp_path):
    path = write(tmp_path / "a.csv", "v,x\n" + "1,1\n" * 300_000 + f"{late},2\n")

    with pytest.raises(bq.UsageError, match="types="):
        keys_of(path)
    assert set(keys_of(path, types={"v": "key"})) == {1, late}


def test_strings_of_json_are_refused_as_keys_once_they_are_numbers(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"v": "7", "x": 1}\n{"v": "8", "x": 2}\n')

    with pytest.raises(bq.UsageError, match="types="):
        keys_of(path)
    assert keys_of(path, types={"v": "key"}) == ["7", "8"]


def test_numbers_of_json_need_no_type(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"v": 1.5, "x": 1}\n{"v": 2.5, "x": 2}\n')

    assert keys_of(path) == [1.5, 2.5]


def test_compare_reads_the_keys_of_its_own_reference_as_written(tmp_path):
    path = write(tmp_path / "a.csv", VERSIONS)

    def build(pipeline):
        return pipeline | bq.ReadTable(path, types={"v": "key"}) | bq.Compare(path, by="v")

    assert [drift["x"].only_in for drift in Run(build).elements] == [None, None]


@pytest.mark.parametrize("cells", [["A7", "B7", "C7", "7"], ["007", "7"]])
def test_a_key_of_words_stays_plain_text(cells, tmp_path):
    path = write(tmp_path / "a.csv", "\n".join(["v", *cells]))

    table = Run(lambda pipeline: pipeline | bq.ReadTable(path, types={"v": "key"})).only
    assert table["v"].to_pylist() == cells
