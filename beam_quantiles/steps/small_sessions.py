"""Summarises and queries many sessions at once, so that each costs about what its rows do.

A table's fixed cost is milliseconds, and most sessions have a few rows. So within a step each
session's *number* stands in for its key, and all are worked on as the keys of one table. Between
the steps, where Beam merges their windows, each travels as a `Loose` part.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns import keys, layouts
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import parts
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.merge import merge_tables, thinned
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.parts import Loose, Origin
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import diagnostics
from beam_quantiles.steps.sessions import Joined
from beam_quantiles.steps.sharding import Sharding, Step, merge_parts
from beam_quantiles.tables.feature_table import FeatureTable

Table = TypeVar("Table", bound=FeatureTable)
Part = Loose | SummaryTable
_MOST_LOOSE_VALUES = 4_096  # of one session; more are worth a table
_BYTES_AT_ONCE = 8 << 20


def summarised(
    joined: Joined, options: Options, sharding: Sharding, counts: Counter[str]
) -> Iterator[tuple[int, tuple[str, Part]]]:
    """Each session's number, with a part of it under its key."""
    numbers = pa.array(np.arange(len(joined.windows))).cast(pa.string())
    by_number = keys.Factorized(layouts.wrapped(numbers, "[", "]"), joined.session_of_row, [])
    collector = Collector(options)
    counts.update(collector.add(joined.batch, by_number))
    table, spans = _by_number(collector.part())

    table = dataclasses.replace(
        table,
        keys=joined.keys,
        key_codes=joined.key_of_session[table.key_codes],
        key_types=joined.key_types,
    )
    origin = Origin(options, table)
    for number, rows in spans:
        if table.offsets[rows.stop] - table.offsets[rows.start] <= _MOST_LOOSE_VALUES:
            loose = origin.loose(rows)
            yield number, (loose.key, loose)
        else:
            own = table.slice(rows.start, rows.stop)
            yield from ((number, sharded) for sharded in sharding.split(own))


class _Session(NamedTuple):
    key: str
    without_value: WindowedValue


class MergeFn(diagnostics.ReportingFn):
    """From a key and the parts of one of its sessions, to what a step makes of their summaries.

    Without a step, to the key and the summaries.
    """

    def __init__(self, step: Step | None) -> None:
        super().__init__()
        self._step = step

    def start_bundle(self) -> None:
        super().start_bundle()
        self._sessions: list[_Session] = []
        self._waiting: list[Loose] = []  # their parts, each under its session's number
        self._nbytes = 0

    def process(
        self, group: tuple[str, Iterable[Part]], whole: Any = beam.DoFn.WindowedValueParam
    ) -> Iterator[Any]:
        key, all_parts = group
        remaining = iter(all_parts)
        small_parts: list[Loose] = []
        nbytes = 0
        for part in remaining:
            if isinstance(part, SummaryTable) or nbytes > _BYTES_AT_ONCE:
                summaries = merge_parts(_as_tables(itertools.chain(small_parts, [part], remaining)))
                yield self._output(key, self._stepped(summaries))
                return
            small_parts.append(part)
            nbytes += len(part.origin) + len(part.row_records) + len(part.value_records)

        number = f"[{len(self._sessions)}]"
        self._sessions.append(_Session(key, whole.with_value(None)))
        self._waiting += [part._replace(key=number) for part in small_parts]
        self._nbytes += nbytes
        if self._nbytes > _BYTES_AT_ONCE:
            yield from self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()
        yield from super().finish_bundle()

    def _flush(self) -> Iterator[WindowedValue]:
        sessions, waiting = self._sessions, self._waiting
        self._sessions, self._waiting, self._nbytes = [], [], 0
        if not waiting:
            return
        summaries = SummaryTable.concat(parts.tables_of(waiting))
        key_types = summaries.key_types
        merged = thinned(merge_tables([dataclasses.replace(summaries, key_types=())]))
        table, spans = _by_number(self._stepped(merged))

        table = dataclasses.replace(
            table, keys=pa.array([session.key for session in sessions]), key_types=key_types
        )
        for number, rows in spans:
            key, without_value = sessions[number]
            own = table.slice(rows.start, rows.stop).compacted()
            yield without_value.with_value(self._output(key, own))

    def _stepped(self, summaries: SummaryTable) -> Any:
        with self._counting() as counts:
            return self._step(("", summaries), counts) if self._step else summaries

    def _output(self, key: str, table: FeatureTable) -> Any:
        return table if self._step else (key, table)


def _by_number(table: Table) -> tuple[Table, list[tuple[int, range]]]:
    """With the sessions' numbers as its key codes; and each number with its rows."""
    numbers = np.array(keys.parts(table.keys), np.int32)[table.key_codes]
    order, distinct, offsets = segments.grouped(numbers)
    spans = itertools.starmap(range, itertools.pairwise(offsets.tolist()))
    in_order = dataclasses.replace(table, key_codes=numbers).take(order)
    return in_order, list(zip(distinct.tolist(), spans, strict=True))


def _as_tables(all_parts: Iterable[Part]) -> Iterator[SummaryTable]:
    for part in all_parts:
        yield from parts.tables_of([part]) if isinstance(part, Loose) else [part]
