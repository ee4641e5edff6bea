"""The examples in the docstrings of the public names."""

import doctest

import pytest

import beam_quantiles as bq

WITH_EXAMPLES = [name for name in bq.__all__ if ">>>" in (getattr(bq, name).__doc__ or "")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_prints_what_it_shows(name):
    examples = doctest.DocTestParser().get_doctest(
        getattr(bq, name).__doc__, {"bq": bq}, name, None, 0
    )
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted and not outcome.failed
