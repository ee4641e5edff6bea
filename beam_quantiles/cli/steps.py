"""The command's own pipeline steps. Workers import this, so it needs nothing that they may lack."""

import pickle
from collections.abc import Container, Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import storage
from beam_quantiles.core.binning.supervised import Constraints, supervised_boundaries
from beam_quantiles.core.errors import about
from beam_quantiles.core.summary import features
from beam_quantiles.core.summary.collector import Options
from beam_quantiles.core.summary.features import FeatureSummaries
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.trees.gain import Regularisers
from beam_quantiles.core.trees.losses import Loss
from beam_quantiles.core.trees.node_stats import NodeStats
from beam_quantiles.core.trees.splits import Split
from beam_quantiles.core.wrapping import inner
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW
from beam_quantiles.io.text import cells
from beam_quantiles.transforms.noting import Notes

NOTES = -1  # in the place of a result's number


def pack(element: Any, number: int) -> bytes:
    return pickle.dumps((number, pickle.dumps(element)))


def store(_: bytes, packed: Iterable[bytes], path: str) -> None:
    """Leaves a job's results where the command will fetch them. Repeating this writes the same file again."""
    notes, results = Notes(), []
    for number, element in map(pickle.loads, packed):
        if number == NOTES:
            notes.merge(pickle.loads(element))
        else:
            results.append((number, element))
    storage.write(path, pickle.dumps((notes, results)))


def supervised(stats: NodeStats, constraints: Constraints) -> tuple[Loss, Sheet]:
    return inner(stats).loss, supervised_boundaries(stats, constraints)


def best_splits(stats: NodeStats, rules: Regularisers) -> tuple[Loss | None, list[Split]]:
    return inner(stats).loss, inner(stats).best_splits(stats.node, rules)


def load_summaries(file: File) -> FeatureSummaries:
    with file.open() as stream:
        data = b"".join(iter(lambda: stream.read(16 << 20), b""))
    with about(file.path):
        return FeatureSummaries.from_bytes(data)


def select(table: pa.Table, names: list[str]) -> pa.Table:
    return table.select(list(dict.fromkeys(names)))


def saved_parts(file: File, options: Options) -> Iterator[Sheet]:
    saved = inner(load_summaries(file))
    return features.standing_in(saved.options, saved.sheet(), options).chunks()


def survey(table: pa.Table, specs: dict[str, cells.Spec], options: ReadOptions) -> Iterator[tuple[str, str]]:
    """What stands in the way of converting each column to its type; see `restore`."""
    for name, spec in specs.items():
        if name + RAW in table.column_names:
            text = table.column(name + RAW).combine_chunks()
            typed, bad = cells.convert(text, spec, options)
            if bad.any() or pc.any(pc.match_substring_regex(text, r"^\s*(\+|-?0\d+\s*$)")).as_py():
                yield name, "changes"
            elif pa.types.is_floating(typed.type):
                yield name, "floats"
            elif pa.types.is_integer(typed.type) and any(
                abs(end or 0) > 2**53 for end in pc.min_max(typed).as_py().values()
            ):
                yield name, "large integers"


def restore(
    table: pa.Table,
    order: list[str],
    specs: dict[str, cells.Spec],
    options: ReadOptions,
    found: Container[tuple[str, str]],
) -> pa.Table:
    """Puts the `RAW` columns in place of their typed twins; those in `specs` get a type if that keeps every cell."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name in order:
        if (raw := columns.pop(name + RAW, None)) is not None:
            mixed = (name, "floats") in found and (name, "large integers") in found
            typed = name in specs and (name, "changes") not in found and not mixed
            columns[name] = cells.convert(raw.combine_chunks(), specs[name], options)[0] if typed else raw
    return pa.table({name: columns.pop(name) for name in order} | columns, metadata=table.schema.metadata)


class Distinct(beam.CombineFn):
    def create_accumulator(self) -> set[Any]:
        return set()

    def add_input(self, accumulator: set[Any], element: Any) -> set[Any]:
        return accumulator | {element}

    def merge_accumulators(self, accumulators: Iterable[set[Any]]) -> set[Any]:
        return set().union(*accumulators)

    def extract_output(self, accumulator: set[Any]) -> set[Any]:
        return accumulator
