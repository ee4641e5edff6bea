"""Saved sets of summaries: what is written comes back whole, and nothing else is taken for it."""

import json
import pickle
import random
import struct
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT

import beam_quantiles as bq
from beam_quantiles.columns.batch import Batch
from beam_quantiles.sketch.options import Options
from beam_quantiles.stored import array_bytes, sealing, user_tables

FIXTURES = ROOT / "tests" / "fixtures"
OPTIONS = {"by": "k", "weight": "w", "categorical": "c", "special": {"x": [-1]}, "epsilon": 0.1}


def rows(count=400):
    """Those of the fixtures. They have every kind of feature, and too many values to be exact."""
    return [
        {
            "k": "ab"[i % 2],
            "w": 1 + i % 3 / 2,
            "x": None if i % 50 == 0 else i * 7 % 401 - 1,
            "f": i / 8,
            "c": f"c{i * i % 23}",
            "m": {str(i % 3): i / 4},
        }
        for i in range(count)
    ]


def summarised(some_rows, **options):
    summaries = bq.FeatureSummaries(**OPTIONS | options)
    summaries.add(some_rows)
    return summaries


def opened(data):
    return array_bytes.unpack(data[5:-4])


def sealed(header, arrays):
    return sealing.seal(b"BQFS", 4, array_bytes.pack(header, arrays))


def assert_has_the_rows(summaries):
    for key in "ab":
        own = [row for row in rows() if row["k"] == key]
        values = [row["x"] for row in own if row["x"] not in (None, -1)]
        part = summaries.for_key(key)
        assert (part["x"].count, part["x"].min, part["x"].max) == (
            len(values),
            min(values),
            max(values),
        )
        assert part["x"].missing == sum(row["x"] is None for row in own)
        assert part["m[0]"].missing == sum("0" not in row["m"] for row in own)
        assert part["c"].total_weight == sum(row["w"] for row in own)
        mean = np.average([row["f"] for row in own], weights=[row["w"] for row in own])
        assert part["f"].mean == pytest.approx(mean, rel=1e-12)


def test_the_fixture_of_version_4():
    data = (FIXTURES / "v4.summaries").read_bytes()

    assert data[:5] == b"BQFS\x04"
    assert_has_the_rows(bq.FeatureSummaries.from_bytes(data))


def test_the_fixture_of_a_table_of_version_3():
    table = pa.ipc.open_file(FIXTURES / "v3.summaries.arrow").read_all()
    options = Options(by=("k",))

    assert table["summary"][0].as_py()[:5] == b"BQTS\x03"
    assert_has_the_rows(bq.FeatureSummaries._of(options, user_tables.read(Batch(table), options)))


def test_every_column_comes_back():
    summaries = summarised(rows())
    again = pickle.loads(pickle.dumps(summaries))

    assert_has_the_rows(again)
    assert again.to_bytes() == summaries.to_bytes()
    assert bq.compare(again, summaries).to_json() == bq.compare(summaries, summaries).to_json()


def test_the_bytes_do_not_depend_on_the_order_of_exact_rows():
    forwards, backwards = (summarised(rows()[::step], weight=None, epsilon=0) for step in (1, -1))

    assert forwards.to_bytes() == backwards.to_bytes()


def test_a_file_that_is_cut_short_or_damaged_is_refused_by_name(tmp_path):
    data = summarised(rows()).to_bytes()
    path = tmp_path / "monday.bqs"

    for at in range(5, len(data), 7):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(bq.DataError, match=r"monday\.bqs: .*truncated or damaged"):
                bq.FeatureSummaries.load(path)


def test_a_file_cannot_claim_more_memory_than_its_size_warrants():
    zeros = pa.compress(bytes(200_000_000), "zstd", asbytes=True)
    bomb = sealing.seal(b"BQFS", 4, struct.pack("<QQ", 200_000_000, len(zeros)) + zeros)
    header, arrays = opened(summarised(rows()).to_bytes())
    long_rows = sealed(header, arrays | {"sizes": arrays["sizes"] + np.int64(2**40)})

    tracemalloc.start()
    try:
        for data in (bomb, long_rows):
            with pytest.raises(bq.DataError, match="malformed"):
                bq.FeatureSummaries.from_bytes(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.filterwarnings("ignore:at epsilon 0")
def test_what_compresses_very_well_still_opens():
    summaries = bq.FeatureSummaries(epsilon=0)
    summaries.add(pa.table({"x": np.arange(1_000_000)}))

    assert bq.FeatureSummaries.from_bytes(summaries.to_bytes()) == summaries


def test_a_column_of_a_later_version_is_not_dropped():
    header, arrays = opened(summarised(rows()).to_bytes())

    with pytest.raises(bq.DataError, match="'zeros', which this version does not know"):
        bq.FeatureSummaries.from_bytes(sealed(header, arrays | {"zeros": arrays["count"]}))


ODD = [None, -1, 0, 1, 2**40, 10**30, 0.5, "", "a", "[", "[]", "[1,2]", '[{"a":1}]', [], [[]], {}]


def with_odd_json(rng, value):
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(ODD)
    changed = value.copy()
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[place] = with_odd_json(rng, value[place])
    return changed


def with_odd_header(rng, header):
    name = rng.choice(list(header))
    return header | {name: with_odd_json(rng, header[name])}


def with_odd_array(rng, arrays):
    name = rng.choice(list(arrays))
    array = arrays[name].astype(rng.choice([arrays[name].dtype, np.int64, np.float64]))
    way = rng.randrange(6)
    if way == 0:
        return {other: each for other, each in arrays.items() if other != name}
    if way == 1:
        array = rng.choice([array[:-1], array[::-1], array[:, None], array.ravel(), array[:0]])
    else:
        odd = [-1, 0, 1, 3, 100, -100] + [np.nan, np.inf, 1e300] * (array.dtype.kind == "f")
        array.flat[rng.randrange(array.size)] = rng.choice(odd)
    return arrays | {name: array}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_whatever_has_its_checksum_is_refused_or_can_be_used(seed):
    rng = random.Random(seed)
    sound = summarised(rows())
    header, arrays = opened(sound.to_bytes())

    num_refused = 0
    for _ in range(250):
        if rng.random() < 0.4:
            data = sealed(with_odd_header(rng, header), arrays)
        else:
            data = sealed(header, with_odd_array(rng, arrays))
        try:
            summaries = bq.FeatureSummaries.from_bytes(data)
        except bq.DataError:
            num_refused += 1
            continue
        assert (
            bq.FeatureSummaries.from_bytes(summaries.to_bytes()).to_bytes() == summaries.to_bytes()
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                json.loads(summaries.boundaries(3).to_json())
                summaries.to_arrow()
                summaries.merge(sound)
                summaries.quantiles([0.5])
        except (bq.DataError, bq.UsageError):  # such as options that no longer agree
            continue
    assert 100 < num_refused < 250


def test_rows_that_weigh_too_much_together_blame_no_column():
    with pytest.raises(bq.DataError, match=r"^the total weight overflows"):
        bq.FeatureSummaries(weight="w").add([{"x": 1, "w": 1e308}, {"x": None, "w": 1e308}])
