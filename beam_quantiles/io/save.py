"""`Save`."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.trigger import AccumulationMode

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import Results
from beam_quantiles.errors import UsageError, warn
from beam_quantiles.io import write
from beam_quantiles.transforms import combining, panes, windows

_WINDOW = "{window}"


class Save(beam.PTransform):
    """Writes all keys' results or `FeatureSummaries` to one file that their `load` reads.

    Gives the path each time that it has written a file. A window that fires again has its file
    replaced, with the latest pane of each key.

    Args:
        path: A local path or a URI. Outside the global window it must have `{window}` in it, which
            becomes the window's start and end in UTC, such as `20260101T000000Z-20260101T010000Z`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = storage.absolute(path)
        if write.names_a_table(self._path):
            raise UsageError(f"Save writes JSON or summaries; WriteTable writes {os.fspath(path)}")

    def display_data(self) -> dict[str, Any]:
        return {"path": self._path}

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        windowing = results.windowing
        if windowing.windowfn != beam.window.GlobalWindows() and _WINDOW not in self._path:
            raise UsageError(
                f"each window needs a file of its own, so put {_WINDOW} in the path {self._path}"
            )
        if (
            not combining.fires_once(results)
            and windowing.accumulation_mode != AccumulationMode.ACCUMULATING
        ):
            raise UsageError(
                "a later pane would replace the file with only its own rows; accumulate the panes"
            )
        fn = panes.PanesFn(
            (Results, FeatureSummaries),
            "Save takes Boundaries, FeatureQuantiles, Drift or FeatureSummaries",
        )
        found = results | "Gather" >> beam.ParDo(fn).with_output_types(panes.Pane)
        if results.is_bounded and windowing.is_default():
            step = beam.FlatMap(
                _save_all, self._path.replace(_WINDOW, "global"), beam.pvalue.AsIter(found)
            )
            return combining.once(results.pipeline, "Once") | "Write" >> step.with_output_types(str)
        named = found | "Name" >> beam.Map(_named, self._path).with_output_types(
            tuple[str, panes.Pane]
        )
        gather = (
            beam.GroupByKey()
            if combining.fires_once(results)
            else beam.CombinePerKey(panes.LatestPanesFn())
        )
        return (
            named
            | gather
            | "Write"
            >> beam.FlatMap(_save_window, windows.has_shared_windows(results)).with_output_types(
                str
            )
        )


def _named(pane: Any, path: str, window: Any = beam.DoFn.WindowParam) -> tuple[str, Any]:
    if isinstance(window, beam.window.GlobalWindow):
        return path.replace(_WINDOW, "global"), pane
    ends = (
        time.to_rfc3339().replace("-", "").replace(":", "") for time in (window.start, window.end)
    )
    return path.replace(_WINDOW, "-".join(ends)), pane


def _save_window(
    element: tuple[str, Iterable[panes.Pane]],
    records_window: bool,
    window: Any = beam.DoFn.WindowParam,
) -> Iterator[str]:
    path, window_panes = element
    whole = panes.latest(window_panes)
    if whole is None:
        return
    if records_window and isinstance(whole, FeatureSummaries):
        # Those that a CombineFn made do not know it yet.
        whole = FeatureSummaries._holding(whole._options, windows.in_window(whole._table, window))
    whole.save(path)
    yield path


def _save_all(_: bytes, path: str, found: Iterable[Any]) -> list[str]:
    whole = panes.latest(found)
    if whole is None:
        warn(f"there are no results, so {path} is not written")
        return []
    whole.save(path)
    return [path]
