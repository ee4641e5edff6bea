"""`Save`: from results or summaries to the file that their `load` reads."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import Results
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.io import writers
from beam_quantiles.steps import combining, panes, windows

_WINDOW = "{window}"


class Save(beam.PTransform):
    """Writes all keys' results or `FeatureSummaries` to one file that their `load` reads.

    Gives the path each time that it has written a file. A window that fires again has its file
    replaced, with the latest pane of each key.

    Args:
        path: A local path or a URI. Outside the global window it must have `{window}` in it, which
            becomes the window's start and end in UTC, such as `20260101T000000Z-20260101T010000Z`.

    Example:
        table | bq.BucketBoundaries(10, by="region") | bq.Save("cuts.json")
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = storage.absolute(path)
        if writers.names_a_table(self._path):
            raise UsageError(f"Save writes JSON or summaries; WriteTable writes {os.fspath(path)}")

    def display_data(self) -> dict[str, Any]:
        return {"path": self._path}

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        windowing = results.windowing
        if windowing.windowfn != beam.window.GlobalWindows() and _WINDOW not in self._path:
            raise UsageError(
                f"each window needs a file of its own, so put {_WINDOW} in the path {self._path}"
            )
        fires_once = combining.fires_once(results)
        if not fires_once and windowing.accumulation_mode != AccumulationMode.ACCUMULATING:
            raise UsageError(
                "a later pane would replace the file with only its own rows; accumulate the panes"
            )

        number_panes = panes.PanesFn(
            (Results, FeatureSummaries),
            "Save takes Boundaries, FeatureQuantiles, Drift or FeatureSummaries",
        )
        all_panes = results | "Gather" >> beam.ParDo(number_panes).with_output_types(panes.Pane)
        if combining.is_one_window(results):
            path = self._path.replace(_WINDOW, "global")
            save = beam.FlatMap(_save_all, path, beam.pvalue.AsIter(all_panes))
            return combining.once(results.pipeline, "Once") | "Write" >> save.with_output_types(str)

        key_by_path = beam.Map(_with_path, self._path).with_output_types(tuple[str, panes.Pane])
        group = beam.GroupByKey() if fires_once else beam.CombinePerKey(panes.LatestPanesFn())
        save = beam.FlatMap(_save_window, windows.has_shared_windows(results))
        return all_panes | "Name" >> key_by_path | group | "Write" >> save.with_output_types(str)


def _with_path(pane: Any, path: str, window: Any = beam.DoFn.WindowParam) -> tuple[str, Any]:
    if isinstance(window, beam.window.GlobalWindow):
        return path.replace(_WINDOW, "global"), pane
    span = f"{_compact(window.start)}-{_compact(window.end)}"
    return path.replace(_WINDOW, span), pane


def _compact(time: Timestamp) -> str:
    return str(time.to_rfc3339()).replace("-", "").replace(":", "")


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


def _save_all(_: bytes, path: str, all_panes: Iterable[Any]) -> list[str]:
    whole = panes.latest(all_panes)
    if whole is None:
        raise DataError(f"there are no results to save at {path}, as the input has no rows")
    whole.save(path)
    return [path]
