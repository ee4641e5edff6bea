"""`FeatureSummaries`: a quantile summary for each feature of a table, under each key."""

import dataclasses
import functools
import itertools
import json
import os
import zlib
from typing import Any, TypeVar

import numpy as np

from beam_quantiles import storage
from beam_quantiles.core import limits, threads
from beam_quantiles.core.binning import choosing
from beam_quantiles.core.binning.as_json import Feature
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.results import FeatureQuantiles, Results
from beam_quantiles.core.errors import DataError, UsageError, about, warn
from beam_quantiles.core.summary import entries, stored
from beam_quantiles.core.summary.keyed import Keyed, Place
from beam_quantiles.core.summary.single import QuantileSummary, check_probabilities
from beam_quantiles.core.table import keys, sparse, types
from beam_quantiles.core.table.batch import Batch, Names, names_of
from beam_quantiles.core.table.grouping import Dealer
from beam_quantiles.core.table.values import Values

# Features whose position is not known in advance are spread by name over this many slots.
SLOTS = 64
R = TypeVar("R", bound=Results)


def slot_of(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) % SLOTS


@dataclasses.dataclass(frozen=True)
class Query:
    """What is asked of each feature: boundaries for `num_buckets`, or else the quantiles `at` some probabilities."""

    num_buckets: int = 0
    at: tuple[float, ...] = ()

    def __call__(self, summaries: "FeatureSummaries") -> Results:
        return summaries.boundaries(self.num_buckets) if self.num_buckets else summaries.quantiles(self.at)

    def draft(self, summaries: "FeatureSummaries") -> Results:
        """The result without any warning, for when its values are yet to be made exact."""
        return summaries._fill(Boundaries() if self.num_buckets else FeatureQuantiles(self.at), self)

    def positions(self, masses: np.ndarray, lumps: np.ndarray | None = None) -> np.ndarray:
        """Which of some distinct values with these weights are the answer; see `choosing.choose_cuts` for `lumps`."""
        if self.num_buckets:
            return choosing.choose_cuts(masses, self.num_buckets, lumps)
        return entries.select_ranks(masses, np.array(self.at))


@dataclasses.dataclass(slots=True)
class Record:
    place: Place
    summary: QuantileSummary  # for a sparse feature, of its stored entries alone
    blank_weight: float = 0.0  # of a sparse feature's stored nulls and NaNs, which are not zeros


class FeatureSummaries(Keyed[Record, QuantileSummary]):
    """A `QuantileSummary` for each feature: `summaries["dep_delay"]`.

    Args:
        columns: The columns to summarise. None means every numeric and temporal one but the weight and keys.
        weight: The column of row weights.
        by: One or more columns; each combination of their values gets summaries of its own.
        epsilon: The limit of every summary's rank error; 0.001 if None.
        absent: What an entry left out of a sparse column means: "missing" or "zero".
    """

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = "missing",
    ) -> None:
        if not isinstance(weight, str | None):
            raise UsageError(f"weight must be a column name, not {weight!r:.40}")
        self.columns, self.weight, self.by = names_of(columns, "columns"), weight, names_of(by, "by") or ()
        self.epsilon = QuantileSummary(epsilon).epsilon
        self.absent = sparse.check_absent(absent)
        self._groups = {}
        self._text: dict[str, str] = {}  # columns left out, each with one of its values
        # The count and weight of rows seen, by key and slot. Sparse features are completed from these. Each slot
        # has its own, so merging other features of the same rows does not count those rows twice.
        self._rows: dict[str, np.ndarray] = {}
        self._counts_rows = absent == "zero"  # whether these rows may matter to a sparse feature

    def add(self, table: Any) -> None:
        """Adds an Arrow table or record batch, a list of rows, or one row."""
        batch = Batch.of(table, [*self.by, *filter(None, [self.weight])])
        batch.require(name for name in self._named() if name not in self)
        self._add(batch)

    def merge(self, other: "FeatureSummaries") -> None:
        """Adds all that `other` has seen, feature by feature and key by key; `other` is unchanged."""
        was_empty = not any(self._groups.values())
        if any(other._groups.values()) and (self.weight is None) != (other.weight is None):
            if self.weight or not was_empty:
                raise UsageError("cannot merge weighted summaries with unweighted ones")
            self.weight = other.weight
        self._agree_on_keys(other)
        if was_empty and not self._rows:
            self.absent = other.absent
        elif self.absent != other.absent and other._has_sparse():
            raise UsageError("cannot merge summaries that differ in what an absent entry means")
        self.epsilon = max(self.epsilon, other.epsilon)
        self._text = other._text | self._text
        for key, rows in other._rows.items():
            self._rows[key] = self._rows.get(key, 0) + rows
        for key, group in other._groups.items():
            self._groups.setdefault(key, {})
            for name, theirs in list(group.items()):
                ours = self._record(key, theirs.place, theirs.summary.epsilon)
                with about(f"column {name!r}"):
                    ours.summary.merge(theirs.summary)
                ours.place = min(ours.place, theirs.place, key=Place.order)
                ours.blank_weight += theirs.blank_weight
        self._drop_text()

    def boundaries(self, num_buckets: int) -> Boundaries:
        """Distinct boundaries for at most `num_buckets` buckets, none of them empty."""
        found = self._fill(Boundaries(), Query(limits.check_buckets(num_buckets)))
        features = (feature for group in found._groups.values() for feature in group.values())
        if any(feature.rank_error and len(feature.values) < num_buckets - 1 for feature in features):
            warn(
                f"some summaries are too coarse for {num_buckets} buckets, and give fewer; a smaller epsilon gives more"
            )
        return found

    def quantiles(self, probabilities: Any) -> FeatureQuantiles:
        """Each feature's quantiles at these probabilities."""
        at = tuple(check_probabilities(probabilities).reshape(-1).tolist())
        return self._fill(FeatureQuantiles(at), Query(at=at))

    def to_bytes(self) -> bytes:
        """The summaries in their versioned, checksummed format. Pickling uses the same bytes."""
        blobs, groups = [], {}
        for key, group in self._groups.items():
            packed = [record.summary.to_bytes() for record in group.values()]
            groups[key] = [[*r.place, r.blank_weight, len(b)] for r, b in zip(group.values(), packed, strict=True)]
            blobs += packed
        rows = {key: _sparse_slots(seen) for key, seen in self._rows.items()}
        head = json.dumps({"options": self._options(), "text": self._text, "rows": rows, "groups": groups})
        return stored.seal(stored.SET_MAGIC, b"".join([head.encode(), b"\n", *blobs]))

    @classmethod
    def from_bytes(cls, data: bytes) -> "FeatureSummaries":
        """Reads what `to_bytes` wrote. Damaged bytes raise `DataError`."""
        line, _, blobs = stored.unseal(stored.SET_MAGIC, data, "a saved set of summaries").partition(b"\n")
        try:
            head, at = json.loads(line), 0
            summaries = cls(**head["options"])
            summaries._text = dict(head["text"])
            for key, slots in head["rows"].items():
                summaries._rows[key] = np.zeros((SLOTS, 2))
                for slot, count, weight in slots:
                    summaries._rows[key][slice(None) if slot is None else slot] = count, weight
            for key, records in head["groups"].items():
                keys.decode(key, summaries.by)
                group = summaries._groups[key] = {}
                for position, column, entry, blank_weight, size in records:
                    summary, at = QuantileSummary.from_bytes(blobs[at : at + size]), at + size
                    record = Record(Place(int(position), column + "", entry), summary, float(blank_weight))
                    group[sparse.feature_name(column, entry)] = record
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise DataError(f"a saved set of summaries is malformed: {error}") from None
        return summaries

    def save(self, path: storage.PathLike) -> None:
        """Writes those bytes to a local path or a URI, whole or not at all."""
        storage.write(path, self.to_bytes())

    @classmethod
    def load(cls, path: storage.PathLike) -> "FeatureSummaries":
        """Reads what `save` or the command's --save-summaries wrote."""
        with about(os.fspath(path)):
            return cls.from_bytes(storage.read(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureSummaries.from_bytes, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureSummaries) and self.to_bytes() == other.to_bytes()

    def _part(self, key: str) -> "FeatureSummaries":
        part = FeatureSummaries(**self._options())
        part._groups, part._text = {key: self._groups[key]}, dict(self._text)
        part._rows = {key: self._rows[key]} if key in self._rows else {}
        return FeatureSummaries.from_bytes(part.to_bytes())  # a copy, so that adding to it changes nothing here

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("columns", "weight", "by", "epsilon", "absent")}

    def _named(self) -> list[str]:
        return [*(self.columns or ()), *self.by, *([self.weight] if self.weight else [])]

    def _source_columns(self) -> set[str]:
        return {record.place.column for group in self._groups.values() for record in group.values()}

    def _merge_saved(self, saved: "FeatureSummaries") -> None:
        """Merges summaries that stand in for their rows, so `columns` selects and the options must agree."""
        for option in ("by", "weight", *(["absent"] if saved._has_sparse() else [])):
            if getattr(self, option) != getattr(saved, option):
                ours, theirs = (getattr(each, option) or None for each in (self, saved))
                raise UsageError(f"the saved summaries were made with {option}={theirs!r}, not {ours!r}")
        records = (record for group in saved._groups.values() for record in group.values())
        if saved.epsilon > self.epsilon and any(record.summary.rank_error > self.epsilon for record in records):
            warn(
                f"the saved summaries were made with epsilon {saved.epsilon:g}, so errors can be above {self.epsilon:g}"
            )
        self.merge(saved)
        self._counts_rows |= saved._has_sparse()
        if self.columns is not None:
            wanted = set(self.columns)
            for key, group in self._groups.items():
                self._groups[key] = {name: record for name, record in group.items() if record.place.column in wanted}

    def _place(self, item: Record) -> Place:
        return item.place

    def _has_sparse(self) -> bool:
        return any(record.place.entry is not None for group in self._groups.values() for record in group.values())

    def _nbytes(self) -> int:
        return sum(record.summary._nbytes() for group in self._groups.values() for record in group.values())

    def _record(self, key: str, place: Place, epsilon: float) -> Record:
        group, name = self._groups[key], sparse.feature_name(place.column, place.entry)
        if name not in group:
            group[name] = Record(place, QuantileSummary(epsilon))
        return group[name]

    def _add(self, batch: Batch) -> None:
        dealer = Dealer(batch, self.by, self.weight)
        for key, total in zip(dealer.keys, dealer.totals(), strict=True):
            self._groups.setdefault(key, {})
            self._rows[key] = self._rows.get(key, _NO_ROWS) + total
        threads.each(functools.partial(self._add_column, batch, dealer), self._select(batch), dealer.rows_per_key)
        self._drop_text()

    def _add_column(self, batch: Batch, dealer: Dealer, place: Place) -> None:
        shares, is_sparse = dealer.deal(place.column), batch.is_sparse(place.column)
        # A column of nulls may be sparse in other rows.
        if is_sparse or (not self.by and batch.array(place.column).type == types.NULL):
            self._counts_rows = True
        with about(f"column {place.column!r}"):
            for key, entry, values, weights in shares:
                record = self._record(key, Place(*place[:2], entry) if is_sparse else place, self.epsilon)
                record.summary.add(values, weights)
                _check_size(record.summary)
                if is_sparse and values.missing is not None:
                    blank = values.missing if weights is None else weights[values.missing & (weights > 0)]
                    record.blank_weight += float(blank.sum())
        for key in () if is_sparse else dealer.keys:
            if place.column not in self._groups[key]:  # its lists are all empty
                self._record(key, place, self.epsilon)

    def _select(self, batch: Batch) -> list[Place]:
        if self.columns is not None:
            return list(itertools.starmap(Place, enumerate(self.columns)))
        places = []
        for position, name in enumerate(batch.names):
            if name == self.weight or name in self.by:
                continue
            if not isinstance(name, str):
                raise DataError(f"column names must be text, not {name!r}")
            if (sample := batch.text_sample(name)) is None:
                places.append(Place(position, name))
            else:
                self._text[name] = self._text.get(name) or sample
        return places

    def _drop_text(self) -> None:
        """A column that is text in some rows and numbers in others must not quietly lose either."""
        for group, (name, sample) in itertools.product(self._groups.values(), self._text.items()):
            if name in group and group[name].summary.count:
                raise DataError(f"column {name!r} holds both numbers and text such as {sample}")
            group.pop(name, None)

    def _view(self, key: str, item: Record) -> QuantileSummary:
        if item.place.entry is None:
            return item.summary
        stored, whole = item.summary, QuantileSummary(item.summary.epsilon)
        whole.merge(stored)
        rows, weight = self._rows.get(key, _NO_ROWS)[slot_of(sparse.feature_name(*item.place[1:]))].tolist()
        left_out = int(rows) - stored.count - stored.missing
        if self.absent == "missing":
            whole.missing += left_out
        elif left_out > 0:
            zero = Values(np.zeros(1, types.storage_dtype(stored._type)), stored._type)
            whole.add(
                zero if stored.count else 0,
                max(weight - stored.total_weight - item.blank_weight, weight * 1e-16, 5e-324),
            )
            whole.count += left_out - 1
        return whole

    def _fill(self, result: R, query: Query) -> R:
        result.by = self.by
        for key in self._groups:
            named_key = keys.decode(key, self.by) or None
            features = result._groups[key] = {}
            for name, record in self._groups[key].items():
                s = self._view(key, record)
                kept = s._settle()
                _check_size(s)
                values, low, high = types.to_public(kept.values, s._type), None, None
                if s.count:
                    low, high = types.scalar(values[0]), types.scalar(values[-1])
                    values = values[query.positions(kept.masses())]
                features[name] = Feature(
                    name, types.name_of(s._type), values,
                    s.count, s.missing, low, high, s.rank_error, s.invalid_weights, named_key,
                    None if record.place.entry is None else self.absent, _place=record.place,
                )  # fmt: skip
            result._drop_stand_ins(key)
        return result


_NO_ROWS = np.zeros((SLOTS, 2))


def _check_size(summary: QuantileSummary) -> None:
    if summary.epsilon < 1e-5 and (summary._nbytes() > 32 << 20 or len((summary._settled or [()])[0]) > 1 << 20):
        warn_of_size(summary.epsilon)


def warn_of_size(epsilon: float) -> None:
    warn(
        f"at epsilon {epsilon:g} a summary may keep millions of values in memory; "
        "--exact (exact=True) with the default epsilon has no error, and needs little"
    )


def _sparse_slots(rows: np.ndarray) -> list[list[Any]]:
    """The slots in use, each with its count and weight; the slot None stands for all."""
    if (rows == rows[0]).all():
        return [[None, *rows[0].tolist()]]
    return [[slot, *rows[slot].tolist()] for slot in np.flatnonzero(rows[:, 0]).tolist()]
