"""A value means the same on every path: fitted on one form, carried, and served in another.

The ordinary tests take a seeded sample of the paths. This takes them all:

    python3 run.py test tests/integrations/test_matrix.py --full-matrix
"""

import functools
import itertools
import json
import random
import re
from typing import NamedTuple

import duckdb
import pytest
from support import Run
from support.matrix import paths
from support.matrix.cases import CASES, NUM_BUCKETS
from support.matrix.forms import FORMS, Form, can_hold
from support.matrix.paths import CARRIERS, ROUTES

import beam_quantiles as bq

pytestmark = pytest.mark.filterwarnings(
    "error::beam_quantiles.DataWarning", "ignore:.*got a leading apostrophe"
)


class Refusal(NamedTuple):
    step: str  # a carrier or a route
    applies_to: object  # a function of the case
    message: str


# Every other path must give the oracle's buckets. Each of these must be refused.
REFUSALS = [
    Refusal("sqlite", lambda case: case.kind == "zoned times", "sqlite has no type for a zoned"),
    Refusal("sqlite", lambda case: case.kind == "durations", "sqlite has no type for a duration"),
    Refusal("scikit-learn", lambda case: case.shape == "lists", "several values in a row"),
    Refusal("duckdb", lambda case: case.shape == "lists", "[] -> DOUBLE"),  # DuckDB's own error
    Refusal("rows of a table", lambda case: case.shape == "nested", "a Beam schema cannot have"),
]

# A key of JSON Lines is a string, and SQL compares it as one. These tables hold it as a time.
SQL_ROUTES = ("duckdb", "sqlite")


def pytest_generate_tests(metafunc):
    fits = [
        (case, form, carrier)
        for case, form, carrier in itertools.product(CASES, FORMS, CARRIERS)
        if can_hold(form, case) and paths.can_carry(carrier, form)
    ]
    if not metafunc.config.getoption("full_matrix"):
        rng = random.Random(0)
        by_case = [[fit for fit in fits if fit[0] is case] for case in CASES]
        fits = [fit for of_case in by_case for fit in rng.sample(of_case, 3)]
    metafunc.parametrize(("case", "source", "carrier"), fits, ids=str)


@pytest.fixture(scope="module")
def form_of(tmp_path_factory):
    return functools.cache(lambda name, case: Form(name, case, tmp_path_factory.mktemp("form")))


def refusal_of(step, case):
    return next((each for each in REFUSALS if each.step == step and each.applies_to(case)), None)


@pytest.mark.sampled(25)
def test_every_path_gives_the_oracles_buckets_and_no_drift(
    case, source, carrier, form_of, tmp_path, request
):
    fitted_on = form_of(source, case)
    refusal = refusal_of(carrier, case)
    if refusal:
        with pytest.raises(bq.UsageError, match=refusal.message):
            paths.carried(fitted_on, carrier, tmp_path)
        return
    cuts, summaries = paths.carried(fitted_on, carrier, tmp_path)
    assert len(cuts.groups()) == len({row[case.key] for row in case.rows})

    targets = [form_of(name, case) for name in FORMS if can_hold(name, case)]
    servings = [
        (form, route) for form in targets for route in ROUTES if paths.can_serve(route, form)
    ]
    if not request.config.getoption("full_matrix"):
        rng = random.Random(request.node.name)
        servings = rng.sample(servings, 5)
        targets = rng.sample(targets, 1)

    if source == "jsonl" and case.kind in ("zoned times", "durations"):
        servings = [(form, route) for form, route in servings if route not in SQL_ROUTES]

    rounded = json.loads(cuts.to_json(), parse_float=lambda text: round(float(text), 12))
    outcome = repr(rounded)  # without the digits that the order of rows decides
    for target, route in servings:
        if is_new("serving", case, fitted_on.has_float32, outcome, target, route):
            check_serving(cuts, fitted_on, target, route, tmp_path)
    for target in targets if summaries else ():
        if is_new("drift", case, summaries._table.key_types[0], outcome, target):
            check_drift(summaries, target)


def check_serving(cuts, fitted_on, target, route, folder):
    case = target.case
    refusal = refusal_of(route, case)
    if refusal:
        with pytest.raises(
            (bq.UsageError, bq.DataError, duckdb.Error), match=re.escape(refusal.message)
        ):
            paths.served(cuts, target, route, folder)
        return
    is_widened = route == "sqlite" or (route == "one row" and target.name != "rows")
    expected = case.buckets(fitted_on.has_float32, target.has_float32, not is_widened)
    assert paths.served(cuts, target, route, folder) == expected, (target.name, route)


def check_drift(summaries, target):
    """Both without a pipeline and in one, where keys that meet must share a shard."""
    compare = bq.Compare(summaries, NUM_BUCKETS, columns=target.case.features)
    in_a_job = paths.merged(Run(lambda pipeline: target.read(pipeline) | compare).elements)
    for drift in (in_a_job, bq.compare(summaries, paths.summarised(target), NUM_BUCKETS)):
        assert len(drift.features) == len(target.case.features) * len(summaries.groups()), (
            target.name
        )
        for feature in drift.features:
            where = target.name, feature.key, feature.name
            assert (feature.only_in, feature.count) == (None, feature.reference_count), where
            assert feature.ks < 1e-12 and feature.psi < 1e-12, where


_checked = set()


def is_new(*path):
    """Most fits end in the same boundaries, and the rest of their paths is then the same too."""
    was_checked = path in _checked
    _checked.add(path)
    return not was_checked
