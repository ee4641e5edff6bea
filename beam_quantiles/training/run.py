"""`Training`: runs the jobs, one after another."""

import dataclasses
from collections.abc import Callable

import apache_beam as beam
import numpy as np

from beam_quantiles import storage
from beam_quantiles.errors import UsageError, check_integer
from beam_quantiles.training import grow, prepare, work, xgboost_model
from beam_quantiles.training.settings import Settings
from beam_quantiles.training.work import Progress, Start, WorkFolder

_LEAST_PROBABILITY = 2**-20


class Training:
    """One model's training. Making it runs the first job, or resumes an earlier run's work.

    Args:
        settings: What is trained. Work that was done with other settings is refused.
        new_pipeline: Makes the pipeline for one job.

    Attributes:
        notes: Warnings for the user.

    Example:
        training = Training(settings, lambda: beam.Pipeline(options=PipelineOptions(flags)))
        while len(training.losses) < 30:
            training.grow(3)
        training.save(num_trees=30)
    """

    def __init__(self, settings: Settings, new_pipeline: Callable[[], beam.Pipeline]) -> None:
        self._settings = settings
        self._new_pipeline = new_pipeline
        self._folder = WorkFolder(settings.output)
        self.notes: list[str] = []
        if not self._can_resume():
            self._prepare()
        self._start = Start(**self._folder.read(work.START))
        self._progress = self._folder.read_progress()
        self.notes += self._start.notes

    @property
    def losses(self) -> list[dict[str, float]]:
        """After each tree so far, the mean loss on "training" and on any "validation"."""
        datasets = self._settings.datasets
        return [dict(zip(datasets, losses, strict=False)) for losses in self._progress.losses]

    def grow(self, num_trees: int) -> None:
        """Runs one job, which grows so many more."""
        check_integer("num_trees", num_trees, 1)
        with self._new_pipeline() as pipeline:
            grow.grow(pipeline, self._settings, self._start, self._progress, num_trees)
        self._progress = self._folder.read_progress()

    def save(self, num_trees: int) -> None:
        """Writes the first trees to the output, as an XGBoost model."""
        check_integer("num_trees", num_trees, 0, limit=len(self._progress.trees))
        trees = self._progress.trees[:num_trees]
        model = xgboost_model.model(trees, self._start, self._progress.mean, self._settings.loss)
        work.write_json(self._settings.output, model)

    def _can_resume(self) -> bool:
        """Whether the work folder is of this input. If not, it is emptied."""
        folder = self._folder
        if not storage.exists(folder.path_of(work.PROGRESS)):
            return False
        earlier = folder.read(work.PROGRESS)
        if earlier["settings"] != dataclasses.asdict(self._settings):
            raise UsageError(
                f"{folder.path} is from a run with other settings; delete it to start again"
            )
        with self._new_pipeline() as pipeline:
            prepare.save_fingerprint(prepare.read_datasets(pipeline, self._settings), folder)
        if earlier.get("input") == folder.read(work.FINGERPRINT):
            return True

        self.notes.append(
            f"{folder.path} is not of the input as it is now, so training starts anew"
        )
        pieces = [name for _, name in folder.read(work.START).get("pieces", ())]
        for name in [work.PROGRESS, *pieces]:
            storage.remove(folder.path_of(name))
        return False

    def _prepare(self) -> None:
        with self._new_pipeline() as pipeline:
            prepare.prepare(pipeline, self._settings)
        mean = float(np.float32(self._folder.read(work.START)["mean"]))
        if self._settings.loss == "logistic":
            mean = min(max(mean, _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY)
        progress = Progress(
            settings=dataclasses.asdict(self._settings),
            input=self._folder.read(work.FINGERPRINT),
            mean=mean,
            trees=[],
            losses=[],
        )
        self._folder.write(work.PROGRESS, progress)
