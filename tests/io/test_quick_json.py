"""Arrow's parser of JSON Lines must give the same rows as Python's, and the same bad ones."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from beam_quantiles.io import finding
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Plan, look_at
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.source import Reading
from beam_quantiles.io.text import arrow_json, json_lines

ROW = {"n": 7, "x": 1.5, "b": True, "s": "word", "at": "2026-01-01T10:00:00Z", "q": "12", "e": None}
ODD_VALUES = [
    *("null", "true", "0", "-0", "-0.0", "1.0", "1e2", "1E-400", "1e999", "007", "+1", ".5", "1."),
    *("NaN", "Infinity", "-Infinity", "Inf", "-Inf", "0.1234567890123456789012345"),
    *(str(2**53 + 1), str(2**63), str(-(2**63)), str(2**64), "1" * 400),
    *('""', '"NA"', '" 3 "', '"2026-01-01"', '"é"', r'"\u00e9"', r'"\ud83d\ude00"', r'"\ud83d"'),
    *(r'"\udc00"', r'"\u0000"', '"a\tb"', r'"\x"', '"{["', "[1]", "{}", "[" * 200 + "]" * 200),
]
ODD_LINES = [
    *("", " ", "{}", "[]", "5", '{"n": 1} {"n": 2}', '{"n":\n1}', '{"n": 1, "n": 2}', '{"n": 1,}'),
    *('{"n": 1} {"n": {"a": 1}\n}', '{"new": 1}', r'{"\udc00": 1}', '{"n": 1}\r{"n": 2}'),
    *('{"n": 1}\0{"n": 2}', ' {"n": 1} ', '{"n": 1} // note}', "{'n': 1}", '{"e": 1, "e": null}'),
]
LINES = ODD_LINES + [
    json.dumps(ROW | {name: "?"}).replace('"?"', value) for name in ROW for value in ODD_VALUES
]


def read(path, model, keys):
    """The file is read with the types of the `model`, as if its odd line lay beyond its head."""
    plan = Plan(look_at(finding.find([str(model)]), ReadOptions()), ReadOptions())
    [file] = finding.find([str(path)])
    scan = Scan(plan, None, keys=keys)
    [source] = scan.plan.sources
    source.file = file
    source.keeps_late_columns = True
    reading = Reading(tolerant=True)
    try:
        tables = list(source.read(0, file.size, list(ROW), reading))
    except ValueError as error:
        return str(error)
    rows = [repr(table.to_pylist()) for table in tables]  # as text, in which NaN equals itself
    return [table.schema for table in tables], rows, reading.bad_rows


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("keys", [(), ("n", "s", "x", "q", "b")])
@pytest.mark.slow
def test_odd_lines_read_alike(keys, ending, tmp_path, monkeypatch):
    usual = json.dumps(ROW)
    (tmp_path / "model.jsonl").write_text(f"{usual}\n" * 3)
    path = tmp_path / "odd.jsonl"
    parse = arrow_json.parse
    taken = []

    def watched(*arguments):
        taken.append(parse(*arguments))
        return taken[-1]

    for line in LINES:
        path.write_bytes(ending.join([usual, line, usual]).encode())
        monkeypatch.setattr(json_lines.arrow_json, "parse", watched)
        quickly = read(path, tmp_path / "model.jsonl", keys)
        monkeypatch.setattr(json_lines.arrow_json, "parse", lambda *_: None)
        assert quickly == read(path, tmp_path / "model.jsonl", keys), line
    assert sum(table is not None for table in taken) > 50


def test_floats_are_the_nearest():
    values = (
        np.random.default_rng(0).normal(size=5_000) * 10.0 ** np.arange(-300, 14).repeat(16)[:5_000]
    )
    data = "\n".join(f'{{"x": {value:.20e}}}' for value in values).encode()
    assert arrow_json.parse(data, ["x"], [])["x"].to_pylist() == values.tolist()


@pytest.mark.parametrize("between", ["", "\n"])
def test_the_least_int64_is_a_number_as_a_key(between, command, tmp_path):
    (tmp_path / "k.jsonl").write_text(f'{{"k": {-(2**63)}, "x": 1}}\n{between}{{"k": 1, "x": 1}}\n')
    command("quantiles", "k.jsonl", "--at", "0.5", "--by", "k", "--output", "q.parquet")
    assert pq.read_table(tmp_path / "q.parquet")["k"].to_pylist() == [-(2**63), 1]
