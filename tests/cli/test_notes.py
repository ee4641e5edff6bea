"""What the command says of rows that it left out or changed does not depend on metrics, or on
retries.
"""

from pathlib import Path

import pytest
from apache_beam.runners.portability.fn_api_runner import fn_runner

import beam_quantiles as bq

ROWS = "x,w,y,text\n1,1,0,=a\n2,-1,1,b\n3,0,0,@c\noops,1,1,d\n5,,1,e\n6,2,,f\n7,1,1,g\n\n"
FITTED = ["Rows read: 7", "bad.csv: 2", "NaN weight: 1", "weight of zero: 1"]


@pytest.fixture(params=["no metrics", "every bundle twice"], autouse=True)
def unreliable(request, monkeypatch):
    def no_metrics(self):
        raise NotImplementedError

    def twice(*arguments, process=fn_runner.BundleManager.process_bundle, **options):
        process(*arguments, **options | {"dry_run": True})
        return process(*arguments, **options)

    if request.param == "no metrics":
        monkeypatch.setattr(fn_runner.RunnerResult, "metrics", no_metrics)
    else:
        monkeypatch.setattr(fn_runner.BundleManager, "process_bundle", twice)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("boundaries --weight w", FITTED),
        ("quantiles --at 1 --weight w --exact --save-summaries s.bqs", FITTED),
        ("splits --weight w --target y --report r.html", [*FITTED, "no target: 1"]),
        ("boundaries --weight w --target y", [*FITTED, "no target: 1"]),
        (
            "bucketize --boundaries c.json --output o.csv",
            ["Rows read: 7", "bad.csv: 1", "keeps them): 2"],
        ),
        ("nth --n 1 --columns w,y --output o.parquet", ["Rows read: 7", "is null: 2"]),
    ],
)
@pytest.mark.slow
def test_counts_are_exact(arguments, said, command):
    Path("t.csv").write_text(ROWS)
    bq.Boundaries({"x": [2]}).save("c.json")
    name, *flags = arguments.split()
    lines = command(name, "t.csv", "--bad-rows", "bad.csv", *flags).err.splitlines()
    assert [each for each in said if not any(line.endswith(each) for line in lines)] == [], lines
