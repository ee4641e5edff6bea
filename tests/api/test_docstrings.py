"""The examples in the docstrings of the public names."""

import doctest

import pytest

import beam_quantiles as bq
from beam_quantiles import storage, training

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bq, bq.boosted_trees, storage, training)
    for name in module.__all__
}
WITH_OUTPUT = [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")]


def test_every_public_name_has_an_example():
    lacking = [name for name, thing in PUBLIC.items() if "Example:" not in (thing.__doc__ or "")]
    assert lacking == ["beam_quantiles.boosted_trees.InequalitySplitHandler"]  # only a base class


@pytest.mark.parametrize("name", WITH_OUTPUT)
def test_an_example_prints_what_it_shows(name):
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"bq": bq}, name, None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted and not outcome.failed
