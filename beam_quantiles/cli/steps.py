"""The command's own pipeline steps. Workers import this, so it needs nothing that they may lack."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import about
from beam_quantiles.fit.supervised import Constraints, supervised_boundaries
from beam_quantiles.io.files import File
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import rollups
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms.diagnostics import Diagnostics
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeStats
from beam_quantiles.trees.splits import Split

NOTES = -1  # in the place of a result's number


def pack(element: Any, number: int) -> bytes:
    return pickle.dumps((number, pickle.dumps(element)))


def store(_: bytes, packed: Iterable[bytes], path: str) -> None:
    """Leaves a job's results where the command will fetch them.

    Repeating this writes the same file again.
    """
    notes, results = Diagnostics(), []
    for number, element in map(pickle.loads, packed):
        if number == NOTES:
            notes.merge(pickle.loads(element))
        else:
            results.append((number, element))
    storage.write(path, pickle.dumps((notes, results)))


def supervised(stats: NodeStats, constraints: Constraints) -> tuple[Loss, ResultTable]:
    return stats._block.loss, supervised_boundaries(stats, constraints)


def best_splits(stats: NodeStats, rules: Regularisers) -> tuple[Loss | None, list[Split]]:
    return stats._block.loss, stats._block.best_splits(stats.node, rules)


def load_summaries(file: File) -> FeatureSummaries:
    with file.open() as stream:
        data = b"".join(iter(lambda: stream.read(16 << 20), b""))
    with about(file.path):
        return FeatureSummaries.from_bytes(data)


def select(table: pa.Table, names: list[str]) -> pa.Table:
    return table.select(list(dict.fromkeys(names)))


def saved_parts(file: File, options: Options) -> Iterator[SummaryTable]:
    saved = load_summaries(file)
    return rollups.standing_in(saved._options, saved._table, options, True).chunks()


def summed_parts(table: pa.Table, _: Counter[str], options: Options) -> SummaryTable:
    with (batch := Batch(table)).blamed():
        summaries = rollups.from_user_table(batch, options.by, options.columns)
    rollups.warn_if_coarser(summaries, options)
    return summaries
