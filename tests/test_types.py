"""What a type checker makes of a user's program."""

import pytest

PROGRAM = """
import beam_quantiles as bq

cuts = bq.Boundaries({"x": [1]})
reveal_type(cuts["x"])
reveal_type(cuts.apply({"x": 1}))
reveal_type(cuts.apply([{"x": 1}]))
reveal_type(bq.nth_element([[1]], 0))
reveal_type(bq.compare(bq.FeatureSummaries(), bq.FeatureSummaries())["x"])
bq.Bucketize(cuts, encode="indx")
"""


@pytest.mark.slow
def test_public_results_have_real_types(tmp_path):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "program.py").write_text(PROGRAM)

    report, _, _ = api.run([str(tmp_path / "program.py")])
    lines = [line for line in report.splitlines() if "program.py" in line]
    expected = ["ndarray", "dict[", "list[", "ndarray", "FeatureDrift", "Literal['indx']"]
    assert len(lines) == len(expected), report
    assert all(word in line for word, line in zip(expected, lines, strict=True)), report
