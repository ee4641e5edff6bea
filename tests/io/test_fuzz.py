"""Seeded damage to what our own parsers read: the outcome is a right result or our own error."""

import contextlib
import csv
import io
import json
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, as_released
from support.text_files import FORMS, read, write

import beam_quantiles as bq

FIXTURES = ROOT / "tests" / "fixtures"
OURS = (bq.DataError, bq.UsageError)


def mutated(rng, data, alphabet):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 4])] = rng.choice([b"", bytes([rng.choice(alphabet)])])
    return bytes(data)


def accepted(parse, inputs):
    """The inputs that are not refused with an error of ours, each with its result."""
    for given in inputs:
        try:
            result = parse(given)
        except OURS:
            continue
        yield given, result


def sealed(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


def test_version_1_files_still_open():
    summary = bq.QuantileSummary.from_bytes((FIXTURES / "v1.summary").read_bytes())
    assert (summary.count, summary.min, summary.max) == (10_000, 0, 9_999)
    assert abs(summary.quantiles(0.5) - 5_000) <= 10_000 * summary.rank_error <= 500
    summaries = bq.FeatureSummaries.from_bytes((FIXTURES / "v1.summaries").read_bytes())
    cuts = bq.Boundaries.load(FIXTURES / "v1.json")
    assert summaries.boundaries(2) == cuts
    assert as_released(cuts.to_json()) == as_released((FIXTURES / "v1.json").read_text())
    assert {name: values.tolist() for name, values in cuts.for_key("a").items()} == {
        "x": [np.inf],
        "t": [7],
        "f[1]": [2.5],
    }


def test_version_1_quantiles_and_splits(command):
    saved = bq.FeatureQuantiles.load(FIXTURES / "v1.quantiles.json")
    assert saved == bq.FeatureSummaries.from_bytes(
        (FIXTURES / "v1.summaries").read_bytes()
    ).quantiles([1, 0])
    assert saved.at == (1, 0) and saved.for_key("a")["x"].tolist() == [np.inf, 0.1]
    for damage in [
        ("[1.0, 0.0]", "[1.0]"),
        ("[1.0, 0.0]", "[2, 0]"),
        (".quantiles", ".boundaries"),
    ]:
        with pytest.raises(bq.DataError):
            bq.FeatureQuantiles.from_json(saved.to_json().replace(*damage))
    Path("t.csv").write_text("x,y\n1,2\n2,5\n")
    splits = command("splits", "t.csv", "--target", "y", "--output", "-").out
    assert as_released(splits) == as_released((FIXTURES / "v1.splits.json").read_text())
    assert splits == (FIXTURES / "v3.splits.json").read_text()


@pytest.mark.parametrize(
    ("name", "kind"), [("v1.summary", bq.QuantileSummary), ("v1.summaries", bq.FeatureSummaries)]
)
@pytest.mark.slow
def test_saved_summaries(name, kind):
    data, rng = (FIXTURES / name).read_bytes(), random.Random(0)
    for at in range(len(data)):
        for damaged in (
            data[:at],
            *(data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :] for flip in (1, 128, 255)),
        ):
            with pytest.raises(bq.DataError):
                kind.from_bytes(damaged)
    resealed = (sealed(mutated(rng, data[:-4], range(256))) for _ in range(3000))
    loaded = [each for _, each in accepted(kind.from_bytes, resealed)]
    assert len(loaded) > 100
    for each in loaded:
        again = kind.from_bytes(each.to_bytes())
        assert again == each and np.all(again.quantiles([0, 0.5, 1]) == each.quantiles([0, 0.5, 1]))
    with pytest.raises(bq.DataError, match="version 9; upgrade"):
        kind.from_bytes(sealed(data[:4] + b"\x09" + data[5:-4]))


@pytest.mark.slow
def test_boundaries_json():
    data, rng = (FIXTURES / "v1.json").read_bytes(), random.Random(1)
    inputs = (mutated(rng, data, b'0123456789-.e"[]{},:nTZ \xff') for _ in range(6000))
    loaded = list(accepted(bq.Boundaries.from_json, inputs))
    assert len(loaded) > 100
    for damaged, cuts in loaded:
        assert bq.Boundaries.from_json(cuts.to_json()) == cuts
        numbers = [
            f["boundaries"] for f in json.loads(damaged)["features"] if f["type"] == "float64"
        ]
        assert sorted(f.values.tolist() for f in cuts.features if f.type == "float64") == sorted(
            [float(x) for x in b] for b in numbers
        )


@pytest.mark.slow
def test_any_dialect_gives_the_table_that_was_written(tmp_path):
    rng = random.Random(2)
    for _ in range(300):
        delimiter, point, size = rng.choice(",;\t|"), rng.choice(".,"), rng.randint(2, 30)
        table = {
            "id": [rng.randint(-999, 99_999) for _ in range(size)],
            "x, y": [rng.randint(-(10**7), 10**7) / 4 for _ in range(size)],
            "note": ["n" + "".join(rng.choices('ab ,;|"\né', k=5)) + "." for _ in range(size)],
        }
        names = rng.sample(list(table), 3)
        spelled = table | {
            "x, y": [
                f"{x:,.2f}".translate({44: rng.choice(["", ",."[point == ","]]), 46: point})
                for x in table["x, y"]
            ]
        }
        out = io.StringIO()
        writer = csv.writer(
            out,
            delimiter=delimiter,
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([0, 1]),
        )
        writer.writerows(
            [
                *[["A title"], []][: rng.randint(0, 2)],
                names,
                *zip(*map(spelled.get, names), strict=True),
            ]
        )
        assert (
            read(write(tmp_path / "t", out.getvalue().encode(rng.choice(["utf-8", "utf-16"]))))
            == table
        ), out.getvalue()


@pytest.mark.slow
def test_damaged_text_files_give_only_our_errors(tmp_path):
    rng, forms = (
        random.Random(3),
        [form if isinstance(form, bytes) else form.encode() for form in FORMS.values()],
    )
    inputs = (
        mutated(rng, rng.choice(forms), b',;\t"\r\n#.019 /:{}[\\\x00\xff') for _ in range(700)
    )
    assert (
        len(list(accepted(lambda data: read(write(tmp_path / "t", data), tolerant=True), inputs)))
        > 350
    )


@pytest.mark.slow
def test_libsvm_agrees_with_a_plain_parser(tmp_path):
    rng = random.Random(4)

    def parsed(line):
        label, *entries = [None] * (line[0] == " " and ":" in line.split()[0]) + line.split()
        pairs = [
            (int(index), float(value)) for index, value in (entry.split(":") for entry in entries)
        ]
        if (
            len(dict(pairs)) < len(pairs)
            or not all(entry[0].isdigit() for entry in entries)
            or np.isinf([float(label or 0), *dict(pairs).values()]).any()
        ):
            raise ValueError
        return label and float(label), pairs

    for _ in range(500):
        data = mutated(
            rng, b"1 1:0.5 7:-2e3\n-1 # none\n0 3:4 2:1\n+1 10:1\n", b"0123456789:. -e#\n"
        )
        lines, good = (
            [
                line
                for each in data.decode().split("\n")
                if (line := each.partition("#")[0]).strip()
            ],
            [],
        )
        for line in lines:
            with contextlib.suppress(ValueError):
                good.append(parsed(line))
        table, bad = read(write(tmp_path / "t.libsvm", data), tolerant=True)
        assert list(zip(table["label"], table["features"], strict=True)) == good and len(
            good
        ) + len(bad) == len(lines)
