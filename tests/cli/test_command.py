import json
import os
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, errors, features

import beam_quantiles as bq
from beam_quantiles.cli import arguments

NO_SOCKETS = """
import sys
def refuse(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo", "socket.listen"), event
sys.addaudithook(refuse)
import grpc
grpc.server = None
from beam_quantiles.cli.main import main
sys.exit(main())
"""


@pytest.mark.parametrize("extra", [[], ["--weight", "distance"], ["--by", "carrier,origin"]])
@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.sampled(6)
def test_quantiles_are_within_their_stated_error(form, extra, command, flights):
    pq.write_table(flights, "f.parquet", row_group_size=3000)
    grid = np.arange(21) / 20
    at = ",".join(map(str, grid))
    source = FLIGHTS if form == "csv" else "f.parquet"
    out = command(
        "quantiles",
        source,
        "--at",
        at,
        "--epsilon",
        0.01,
        "--output",
        "-",
        "--split-bytes",
        99_999,
        *extra,
    ).out
    found = [
        feature
        for feature in json.loads(out)["features"]
        if feature["name"] in ("dep_delay", "flight")
    ]
    assert sum(feature["count"] + feature["missing"] for feature in found) == 2 * flights.num_rows
    for feature in found:
        rows = flights.filter(pc.is_valid(flights[feature["name"]]))
        for name, value in feature.get("key", {}).items():
            rows = rows.filter(pc.equal(rows[name], value))
        weights = rows["distance"].to_numpy() if "--weight" in extra else None
        assert (
            errors(rows[feature["name"]].to_numpy(), weights, feature["quantiles"], grid).max()
            <= feature["rank_error"]
            <= 0.01
        )


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
@pytest.mark.slow
def test_boundaries_then_buckets(output, command, flights):
    printed = command("boundaries", FLIGHTS, "--num-buckets", 4, "--output", "cuts.json")
    cuts = bq.Boundaries.load("cuts.json")
    assert (
        ", ".join(map(str, cuts["dep_delay"])) in printed.out
        and "'carrier', 'tailnum'" in printed.err
    )
    command(
        "bucketize", FLIGHTS, "--boundaries", "cuts.json", "--output", output, "--num-shards", 1
    )
    table = (pq.read_table if output.endswith("t") else pyarrow.csv.read_csv)(output)
    assert table.select(flights.column_names).cast(flights.schema) == flights
    for name in cuts:
        values = flights[name].to_numpy()
        expected = np.where(pc.is_null(flights[name]), -1, cuts[name].searchsorted(values, "right"))
        assert (table[f"{name}_bucket"].fill_null(-1).to_numpy() == expected).all()
    assert sorted(os.listdir()) == ["cuts.json", output]


def test_saved_summaries_keep_their_keys_and_weights(command):
    Path("a.csv").write_text("k,x,w\na,1,1\na,2,1\nb,5,1\n")
    Path("b.csv").write_text("w,k,x\n9,a,3\n")
    command("boundaries", "a.csv", "--by", "k", "--weight", "w", "--save-summaries", "saved")
    found = json.loads(command("quantiles", "saved", "b.csv", "--at", 0.5, "--output", "-").out)[
        "features"
    ]
    assert [(f["key"], f["quantiles"], f["count"]) for f in found] == [
        ({"k": "a"}, [3], 3),
        ({"k": "b"}, [5], 1),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--columns", "dep_dealy"], "did you mean 'dep_delay'"),
        (["--columns", "carrier"], "'carrier' holds text"),
        (["--weight", "dest"], "'dest' holds text"),
        (["--by", "nope"], "no column 'nope'"),
        (["--special", '{"hour": [-999]}'], "COLUMN=VALUE"),
        (["--special", "[-999]"], "no JSON"),
        (["--num-buckets", "1"], "at least 2"),
        (["--epsilon", "1"], "below 1"),
        (["--num-bucket", "3"], "unrecognized arguments: --num-bucket"),
        # Beam imports every runner to look for it.
        pytest.param(["--runner", "Nonesuch"], "Nonesuch", marks=pytest.mark.slow),
        (["--report", FLIGHTS], "would overwrite"),
        (["nowhere.csv"], "nowhere.csv: no such file"),
    ],
)
def test_bad_usage_is_one_line(flags, message, command):
    assert message in command("boundaries", FLIGHTS, *flags, status=2).err


def test_bad_data_is_one_line_that_names_the_file(command):
    Path("t.csv").write_text("x,w\n1,inf\n")
    assert (
        "t.csv: column 'w': a weight is infinite\n"
        in command("boundaries", "t.csv", "--weight", "w", status=1).err
    )


def test_names_cannot_steer_the_terminal(command):
    Path("t.csv").write_text("x\x1b[2J,y\n1,2\n")
    assert "x\\x1b[2J" in command("boundaries", "t.csv").out


@pytest.mark.parametrize("runner", [[], ["--runner", "DirectRunner"]])
@pytest.mark.sampled(3)
def test_in_process_means_no_network_and_no_noise(runner):
    flags = ["boundaries", FLIGHTS, "--columns", "hour", "--output", "-", *runner]
    done = subprocess.run(
        [sys.executable, "-c", NO_SOCKETS, *flags], capture_output=True, text=True
    )
    assert done.stderr == "Rows read: 19,811\n" and features(done.stdout)["hour"]["count"] == 19_811


def test_without_at_it_gives_the_usual_percentiles(command):
    usual = command("quantiles", FLIGHTS, "--columns", "distance")
    at = "0.25,0.5,0.75,0.9,0.95,0.99"
    assert usual == command("quantiles", FLIGHTS, "--columns", "distance", "--at", at)


@pytest.mark.slow
def test_help_and_core_do_not_import_beam():
    code = """
import sys, beam_quantiles as bq
from beam_quantiles.cli.main import main
try: main(["boundaries", "--help"])
except SystemExit: assert "numpy" not in sys.modules
bq.FeatureSummaries().add({"x": 1})
assert "apache_beam" not in sys.modules and "numba" not in sys.modules
"""
    assert (
        "--num-buckets"
        in subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        ).stdout
    )


def test_no_flag_collides_with_beams():
    commands = arguments.build()._subparsers._group_actions[0].choices.values()
    ours = {flag for parser in commands for flag in parser._option_string_actions} - {
        "-h",
        "--help",
    }
    theirs = {
        "--" + name.replace("_", "-")
        for name in beam.options.pipeline_options.PipelineOptions([]).get_all_options()
    }
    assert "--labels" in theirs and not ours & theirs


def test_summaries_saved_from_python(command):
    summaries = bq.FeatureSummaries(epsilon=0.1)
    summaries.add([{"x": x} for x in range(1000)])
    summaries.save("s.bqs")
    assert bq.FeatureSummaries.load("s.bqs") == summaries
    assert (
        "made with epsilon 0.1, so errors can be above 0.001"
        in command("quantiles", "s.bqs", "--at", 0.5).err
    )
    assert "warning" not in command("quantiles", "s.bqs", "--at", 0.5, "--epsilon", 0.1).err
    with pytest.raises(bq.DataError, match="holds saved summaries"):
        _ = beam.Pipeline("FnApiRunner") | bq.ReadTable("s.bqs")


def test_a_misnamed_output_and_boundaries_without_a_feature(command):
    Path("t.csv").write_text("x,g,h\n1,1,1\n")
    assert (
        "the result is JSON" in command("boundaries", "t.csv", "--output", "o.html", status=2).err
    )
    bq.Boundaries({"g": [0]}).save("cuts.json")
    flags = "--gradient", "g", "--hessian", "h", "--boundaries", "cuts.json"
    assert "no feature is left" in command("splits", "t.csv", *flags, status=2).err


def test_version(command, capsys):
    with pytest.raises(SystemExit):
        command("--version")
    assert capsys.readouterr().out == f"beam-quantiles {bq.__version__}\n"
