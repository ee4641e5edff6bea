"""The functions that the command itself maps over PCollections.

They stand apart since workers import them, and Beam's stock image lacks what the rest of the
command needs to print. Those that take a `Counter` of metrics are for `diagnostics.mapped`.
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns import fields
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import about_file
from beam_quantiles.io.files import File
from beam_quantiles.sketch import rollups
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps.diagnostics import Diagnostics
from beam_quantiles.stored import user_tables
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeStats

NOTES = -1  # in the place of a result's number


def unchanged(element: Any) -> Any:
    """For a step that only gives rows and summaries one coder, so that they can be flattened."""
    return element


def pack(element: Any, number: int) -> bytes:
    """Pickles an element beside its PCollection's number, so `store` need not unpickle it."""
    return pickle.dumps((number, pickle.dumps(element)))


def store(_impulse: bytes, packed: Iterable[bytes], path: str) -> None:
    """Leaves a job's results where the command will fetch them.

    Repeating this writes the same file again.
    """
    notes = Diagnostics()
    results = []
    for number, element in map(pickle.loads, packed):
        if number == NOTES:
            notes.merge(pickle.loads(element))
        else:
            results.append((number, element))
    storage.write(path, pickle.dumps((notes, results)))


def load_summaries(file: File) -> FeatureSummaries:
    with file.open() as stream:
        data = b"".join(iter(lambda: stream.read(16 << 20), b""))
    with about_file(file.path):
        return FeatureSummaries.from_bytes(data)


def counted_bad_rows(rows: list[Any], counts: Counter[str]) -> pa.Table:
    """`BadRow`s as a table for --bad-rows."""
    counts["bad_rows"] += len(rows)
    return pa.Table.from_pylist([row._asdict() for row in rows])


def select(table: pa.Table, names: list[str]) -> pa.Table:
    """The named columns, and those that hold the named fields."""
    return table.select(fields.columns_of(names, set(table.column_names)))


def loss_of(stats: NodeStats) -> Loss:
    """The loss that the job chose for the target, for `splits` to print."""
    return stats._block.loss


def saved_parts(file: File, options: Options, excluded: list[str]) -> Iterator[SummaryTable]:
    """The file's summaries as the input of a fit with these options. A mismatch is refused."""
    saved = load_summaries(file)
    return rollups.standing_in(saved._options, _without(excluded, saved._table), options).chunks()


def decoded_summaries(
    table: pa.Table, _: Counter[str], options: Options, excluded: list[str]
) -> SummaryTable:
    """As `saved_parts`, for a user's table of summaries."""
    batch = Batch(table)
    with batch.blamed():
        summaries = _without(excluded, user_tables.read(batch, options))
    rollups.warn_if_coarser(summaries, options)
    return summaries


def _without(columns: list[str], summaries: SummaryTable) -> SummaryTable:
    return summaries.filter(~summaries.is_from(columns))
