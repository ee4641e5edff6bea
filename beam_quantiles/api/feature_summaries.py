"""`FeatureSummaries`: a quantile summary for each feature of a table, under each key."""

import functools
import os
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles import limits, storage
from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.keyed import Keyed
from beam_quantiles.api.quantile_summary import QuantileSummary, check_probabilities
from beam_quantiles.api.results import FeatureQuantiles, of_sheet
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.batch import Batch, Names, names_of
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import UsageError, about
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_table, catalogue
from beam_quantiles.sketch import absences, categories, many, rollups, stored_sets
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.coverage import NO_SHARED_ROWS, Coverage
from beam_quantiles.sketch.entries import NO_TAILS
from beam_quantiles.sketch.options import Options
from beam_quantiles.wrapping import Wrapper, inner, wrap


class _Index:
    """A sheet, and what it takes to look things up in it."""

    def __init__(self, sheet: Sheet, absent: str) -> None:
        self.sheet, self._absent = absences.with_missing(sheet), absent

    @functools.cached_property
    def keys(self) -> dict[str, np.ndarray]:
        order, used, offsets = segments.grouped(self.sheet["key"])
        return dict(zip(self.sheet.keys.take(used).to_pylist(), np.split(order, offsets[1:-1]), strict=False))

    @functools.cached_property
    def names(self) -> dict[str, None]:
        return catalogue.names(self.sheet.replace(lists={}).filter(~absences.is_tally(self.sheet)))

    @functools.cached_property
    def completed(self) -> tuple[Sheet, dict[str, int]]:
        """For one key: with each feature's line."""
        sheet = absences.completed(self.sheet, self._absent)
        return sheet, {name: line for line, name in enumerate(sheet.names.take(sheet["feature"]).to_pylist())}


class Holdings:
    """What a `FeatureSummaries` has seen. A summary that it has handed out stands for its line, and follows it."""

    def __init__(self, options: Options, start: Sheet | None = None) -> None:
        self.options, self._collector = options, Collector(options, start)
        self._index: _Index | None = None
        self._lent: dict[tuple[str, str], tuple[Place, QuantileSummary]] = {}

    @property
    def index(self) -> _Index:
        self._index = self._index or _Index(self._collector.sheet(), self.options.absent)
        return self._index

    @property
    def nbytes(self) -> int:
        return self._collector.nbytes

    def sheet(self) -> Sheet:
        if not self._lent:
            return self.index.sheet
        sheet = self.index.sheet
        lent = many.of_streams([(key, place, inner(each)) for (key, _), (place, each) in self._lent.items()])
        lines = sheets.Finder(sheet).of(lent)
        kept = sheet.numbers.keys() & {*absences.ROWS, "special"}
        others = np.ones(len(sheet), bool)
        others[lines[lines >= 0]] = False
        return sheets.joined([sheet.filter(others), lent.with_numbers(**{n: sheet[n][lines] for n in kept})])

    def summary(self, key: str, name: str) -> Any:
        if (key, name) not in self._lent:
            sheet, lines = self.index.completed
            own = sheet.slice(lines[name], lines[name] + 1)
            if own.is_categorical[0]:
                return categories.summary_of(own)
            [place], summary = own.places(), wrap(QuantileSummary, next(many.streams(own)))
            if place.entry is not None:
                return summary  # with the absent rows counted in, it cannot take more
            self._lent[key, name] = place, summary
        return self._lent[key, name][1]

    def add(self, part: Batch | Sheet, options: Options | None = None) -> None:
        """On an error nothing is added, and the options stay."""
        collector = Collector(self.options, self.sheet()) if self._lent else self._collector.copy()
        collector.options = options or self.options
        if isinstance(part, Batch):
            collector.add(part)
        else:
            collector.merge(part)
        collector.check_mergeable()

        self.options = collector.options
        self._collector = collector
        self._index = None
        if self._lent:
            keys, names = (pa.array(each) for each in zip(*self._lent, strict=True))
            finder, lent = sheets.Finder(self.index.sheet), list(self._lent.items())
            lines = finder.lines(finder.keys(keys), finder.features(names))
            self._lent = dict(each for each, line in zip(lent, lines, strict=True) if line >= 0)
            streams = many.streams(self.index.sheet.take(lines[lines >= 0]))
            for (_, summary), stream in zip(self._lent.values(), streams, strict=True):
                inner(summary).become(stream)


def _option(name: str) -> Any:
    def assign(self: "FeatureSummaries", value: Any) -> None:
        inner(self).add(sheets.EMPTY, inner(self).options.replace(**{name: value}))

    return property(lambda self: getattr(inner(self).options, name), assign)


class FeatureSummaries(Keyed[QuantileSummary], Wrapper[Holdings]):
    """A `QuantileSummary` for each feature: `summaries["dep_delay"]`.

    Args:
        columns: The columns to summarise. None means every numeric and temporal one but the weight and keys.
        weight: The column of row weights.
        by: One or more columns; each combination of their values gets summaries of its own.
        epsilon: The limit of every summary's rank error; 0.001 if None.
        absent: What an entry left out of a sparse column means: "missing" or "zero".
        categorical: Columns of text or whole numbers whose values are counted as categories.
        special: Values that are counted apart and get buckets of their own: one list, or a list for each column.
        tails: Also limits the error at p to this share of min(p, 1 - p).
    """

    columns, weight, by = _option("columns"), _option("weight"), _option("by")
    epsilon, absent = _option("epsilon"), _option("absent")
    categorical = property(lambda self: inner(self).options.categorical)
    special = property(lambda self: specials.parsed(inner(self).options.special))
    tails = property(lambda self: inner(self).options.arguments().get("tails"))

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = "missing",
        categorical: Names = None,
        special: Any = None,
        tails: float | None = None,
    ) -> None:
        self._inner = Holdings(Options.checked(columns, weight, by, epsilon, absent, categorical, special, tails))

    def add(self, table: Any) -> None:
        """Adds an Arrow table or record batch, a list of rows, or one row. On an error nothing is added."""
        batch = Batch.of(table, [*self.by, *filter(None, [self.weight])])
        batch.require(name for name in self._inner.options.named if name not in batch.names and name not in self)
        self._inner.add(batch)

    def merge(self, other: "FeatureSummaries") -> None:
        """Adds all that `other` has seen, feature by feature and key by key; `other` is unchanged."""
        by, theirs = self._shared_by(other), inner(other).sheet()
        changes = {"by": by, "epsilon": max(self.epsilon, other.epsilon)}
        changes["tails"] = max(self._inner.options.tails, inner(other).options.tails)
        if (self.weight is None) != (other.weight is None) and other:
            if self.weight or self:
                raise UsageError("cannot merge weighted summaries with unweighted ones")
            changes["weight"] = other.weight
        if self.absent != other.absent:
            if not self._keys():
                changes["absent"] = other.absent
            elif theirs.is_sparse.any():
                raise UsageError("cannot merge summaries that differ in what an absent entry means")
        changes |= _shared_kinds(self, other)
        holdings = self._inner if by == self.by else Holdings(self._inner.options)
        holdings.add(theirs if by == other.by else sheets.EMPTY, self._inner.options.replace(**changes))
        self._inner = holdings

    def boundaries(self, num_buckets: int, *, between: bool = False) -> Boundaries:
        """Distinct boundaries for at most `num_buckets` buckets, none of them empty; see `BucketBoundaries`."""
        query = Query(limits.check_buckets(num_buckets), special_values=self._inner.options.special, between=between)
        return of_sheet(Boundaries(), query.answer(self._inner.sheet(), self.absent), self.by)

    def quantiles(self, probabilities: Any, *, bounds: bool = False) -> FeatureQuantiles:
        """Each feature's quantiles at these probabilities; with `bounds`, also the values that each lies between."""
        query = Query(at=tuple(check_probabilities(probabilities).reshape(-1).tolist()), bounds=bounds)
        return of_sheet(FeatureQuantiles(query.at), query.answer(self._inner.sheet(), self.absent), self.by)

    def roll_up(self, by: Names = None) -> "FeatureSummaries":
        """New summaries by only some of the key columns, or by none."""
        options = self._inner.options.replace(by=names_of(by, "by") or ())
        return of(options, rollups.by_fewer_keys(self._inner.sheet(), self.by, options.by))

    def to_arrow(self) -> pa.Table:
        """A row for each key and feature, whose `summary` is the bytes of a `QuantileSummary`."""
        table, rounded = as_table.of_summaries(self._inner.sheet(), self.by, self.absent, in_order=True)
        as_table.warn_of_rounding(rounded)
        return table

    def to_bytes(self) -> bytes:
        """The summaries in their versioned, checksummed format. Pickling uses the same bytes."""
        return stored_sets.to_bytes(self._inner.options, self._inner.sheet())

    @classmethod
    def from_bytes(cls, data: bytes) -> "FeatureSummaries":
        """Reads what `to_bytes` wrote. Damaged bytes raise `DataError`."""
        return wrap(cls, Holdings(*stored_sets.from_bytes(data)))

    def save(self, path: storage.PathLike) -> None:
        """Writes those bytes to a local path or a URI, whole or not at all."""
        storage.write(path, self.to_bytes())

    @classmethod
    def load(cls, path: storage.PathLike) -> "FeatureSummaries":
        """Reads what `save` or the command's --save-summaries wrote."""
        with about(os.fspath(path)):
            return cls.from_bytes(storage.read(path))

    def __reduce__(self) -> tuple[Any, ...]:
        sheet = self._inner.sheet()
        return _unpickled, (self.to_bytes(), sheet.coverage, sheet.from_table)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureSummaries) and _contents(self) == _contents(other)

    def _keys(self) -> Collection[str]:
        return self._inner.index.keys

    def _names(self) -> Collection[str]:
        return self._inner.index.names

    def _view(self, key: str, name: str) -> QuantileSummary:
        return self._inner.summary(key, name)

    def _part(self, key: str) -> "FeatureSummaries":
        sheet = self._inner.sheet()
        lines = self._inner.index.keys[key] if sheet is self._inner.index.sheet else _Index(sheet, "").keys[key]
        return of(self._inner.options, sheet.take(lines).compacted())


def _unpickled(data: bytes, coverage: Coverage, from_table: bool) -> FeatureSummaries:
    """A pane stays a pane through a shuffle. One that a user has stored stands for its window."""
    options, sheet = stored_sets.from_bytes(data)
    return wrap(FeatureSummaries, Holdings(options, sheet.replace(coverage=coverage, from_table=from_table)))


def _contents(summaries: FeatureSummaries) -> bytes:
    """What they hold, whichever windows it came from."""
    holdings = inner(summaries)
    return stored_sets.to_bytes(holdings.options, holdings.sheet().replace(coverage=NO_SHARED_ROWS))


def _shared_kinds(ours: FeatureSummaries, theirs: FeatureSummaries) -> dict[str, Any]:
    """The categorical columns and special values that merging leaves."""
    a, b = inner(ours).options, inner(theirs).options
    if a.special != b.special and ours and theirs:
        raise UsageError("cannot merge summaries that differ in their special values")
    return {
        "categorical": tuple(dict.fromkeys(a.categorical + b.categorical)),
        "special": a.special if ours or not theirs else b.special,
    }


def of(options: Options, sheet: Sheet) -> FeatureSummaries:
    """With options that promise no more than the sheet does."""
    counted, epsilon = sheet.is_categorical, float(sheet.epsilons.max(initial=options.epsilon))
    tails = float(sheet.tails[~counted & ~absences.is_tally(sheet)].max(initial=options.tails)) or NO_TAILS
    found = rollups.source_columns(sheet.filter(counted)) if counted.any() else ()
    options = options.replace(
        epsilon=epsilon, tails=tails, categorical=tuple(dict.fromkeys(options.categorical + found))
    )
    return wrap(FeatureSummaries, Holdings(options, sheet))


def in_parts(options: Options, sheet: Sheet) -> list[FeatureSummaries]:
    """One for each key and block of features."""
    parts = []
    for _, whole in sheet.split(sheet["key"]):
        for part in absences.in_parts(whole.compacted()):
            if columns := rollups.source_columns(part):
                # Named columns say that the part does not speak for the others.
                parts.append(of(options if len(part) == len(whole) else options.of_part(columns), part))
    return parts
