"""What the tests of categories share, with and without a pipeline."""

import beam_quantiles as bq
from support import ROOT

ROWS = [
    {"c": c, "x": x}
    for c, x in zip("aaaabbbcc?d", [1, 2, 3, 4, -999, -999, -1, None, 5, 6, 7], strict=True)
]
OPTIONS = {"categorical": "c", "special": {"x": [-999, -1], "c": ["?"]}}
FIXTURES = ROOT / "tests" / "fixtures"


def summarised(table, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(table)
    return summaries
