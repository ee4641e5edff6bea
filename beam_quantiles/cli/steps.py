"""The command's own pipeline steps. Workers import this, so it needs nothing that they may lack."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.core.errors import about
from beam_quantiles.core.features import FeatureSummaries
from beam_quantiles.io import cells, files
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW


def pack(element: Any) -> bytes:
    return pickle.dumps(element)


def store(_: bytes, pickles: Iterable[bytes], path: str) -> None:
    """Leaves a job's result where the command will fetch it. Repeating this writes the same file again."""
    with files.create(path) as stream:
        for packed in pickles:
            stream.write(packed)


def load_summaries(path: str) -> FeatureSummaries:
    with files.File(path, 0).open() as stream:
        data = stream.read()
    with about(path):
        return FeatureSummaries.from_bytes(data)


def select(table: pa.Table, names: list[str]) -> pa.Table:
    return table.select(list(dict.fromkeys(names)))


def saved_parts(path: str) -> list[FeatureSummaries]:
    """One element for each key, so that none is too large."""
    return load_summaries(path).groups()


def survey(table: pa.Table, specs: dict[str, cells.Spec], options: ReadOptions) -> Iterator[str]:
    """The columns whose cells in this batch would not all survive being converted to their type."""
    for name, spec in specs.items():
        if name + RAW in table.column_names:
            text = table.column(name + RAW).combine_chunks()
            if (
                cells.convert(text, spec, options)[1].any()
                or pc.any(pc.match_substring_regex(text, r"^\s*(\+|-?0\d+\s*$)")).as_py()
            ):
                yield name


def restore(
    table: pa.Table, order: list[str], specs: dict[str, cells.Spec], options: ReadOptions, unfit: Iterable[str]
) -> pa.Table:
    """Puts the `RAW` columns in place of their typed twins; those in `specs` get a type unless they are `unfit`."""
    columns, unfit = dict(zip(table.column_names, table.columns, strict=True)), set(unfit)
    for name in order:
        if (raw := columns.pop(name + RAW, None)) is not None:
            typed = name in specs and name not in unfit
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
