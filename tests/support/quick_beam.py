"""Spares Beam some work that it repeats thousands of times as it builds a small pipeline.

That was over half of the time of a test that runs a job, and none of it changes an answer. The
tests in `runners/`, and all that start a process, use Beam as it is.
"""

import bz2
import types
import weakref

from apache_beam.internal import cloudpickle_pickler
from apache_beam.options.pipeline_options import PipelineOptions, TypeOptions
from apache_beam.transforms import userstate

_view_as = PipelineOptions.view_as
_get_dofn_specs = userstate.get_dofn_specs
_type_options = weakref.WeakKeyDictionary()
_specs_by_class = {}
# At Beam's level, 9, it sets up megabytes for each step's small pickle.
_QUICK_BZ2 = types.SimpleNamespace(
    compress=lambda data, compresslevel: bz2.compress(data, 1), decompress=bz2.decompress
)


def remember_lookups(monkeypatch):
    monkeypatch.setattr(PipelineOptions, "view_as", _remembered_view)
    monkeypatch.setattr(userstate, "get_dofn_specs", _remembered_specs)
    monkeypatch.setattr(cloudpickle_pickler, "bz2", _QUICK_BZ2)


def _remembered_view(options, view_class):
    """Each type check would parse all flags again. A view shares its values with its options."""
    if view_class is not TypeOptions:
        return _view_as(options, view_class)
    if options not in _type_options:
        _type_options[options] = _view_as(options, view_class)
    return _type_options[options]


def _remembered_specs(dofn):
    """Beam would read the signature of each method again, to find state and timers."""
    if type(dofn) not in _specs_by_class:
        _specs_by_class[type(dofn)] = _get_dofn_specs(dofn)
    return _specs_by_class[type(dofn)]
