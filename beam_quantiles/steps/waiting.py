"""`WaitingFn`: a CombineFn whose small elements wait, as they are, until there are many.

Beam hands over one element at a time, makes an accumulator for every key of every bundle, and
encodes it. A summary would cost each of those a table's fixed price. So an accumulator is three
plain lists, which Beam's own coder encodes without calling Python:

- the elements that *wait*;
- *packed* accumulators, as pickles, which are not opened until enough of them have come;
- the *summary* of all the rest, if there is one.
"""

import pickle
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import apache_beam as beam

Summary = TypeVar("Summary")
Accumulator = tuple[list[Any], list[bytes], list[Any]]

_MOST_PACKED = 256
_MOST_PACKED_BYTES = 64 << 10  # beside the first, or as many as that has
_NOT_PICKLED = (pickle.PicklingError, TypeError, AttributeError)


class WaitingFn(beam.CombineFn, Generic[Summary]):
    """A subclass says how its summary is made and merged, and which elements wait.

    Attributes:
        _most_waiting: So many elements are added to the summary at once.
        _most_raw: Up to so many are cheaper as they are than as a summary of their own.
    """

    _most_waiting = 4_096
    _most_raw = 256

    def _empty(self) -> Summary:
        raise NotImplementedError

    def _add_all(self, summary: Summary, waiting: list[Any]) -> None:
        raise NotImplementedError

    def _merged(self, summary: Any, other: Summary) -> Any:
        """Both as one. It may change the first, and gives nothing that the other holds."""
        summary.merge(other)
        return summary

    def create_accumulator(self) -> Accumulator:
        return [], [], []

    def merge_accumulators(self, accumulators: Iterable[Accumulator]) -> Accumulator:
        remaining = iter(accumulators)
        merged = next(remaining, None) or self.create_accumulator()
        waiting, packed, _ = merged
        was_opened = False
        for other_waiting, other_packed, other_summaries in remaining:
            waiting += other_waiting
            packed += other_packed
            for summary in other_summaries:
                self._take(merged, summary)
            if len(waiting) >= self._most_waiting or _are_too_many(packed):
                self._whole(merged)
                was_opened = True
        # A stream's state is stored after each merge, and should not be opened by the next.
        return self.compact(merged) if was_opened else merged

    def compact(self, accumulator: Accumulator) -> Accumulator:
        waiting, packed, summaries = accumulator
        if _are_too_many(packed):
            self._unpack(accumulator)
        if summaries or len(waiting) > self._most_raw:
            self._flush_apart(accumulator)
        if waiting or summaries:
            try:
                packed.append(pickle.dumps((waiting, summaries), pickle.HIGHEST_PROTOCOL))
            except _NOT_PICKLED:  # a user's own object, in a field that the summary leaves out
                if not waiting:
                    raise
                self._flush(accumulator)
                return self.compact(accumulator)
            waiting.clear()
            summaries.clear()
        return accumulator

    def _wait(self, accumulator: Accumulator, elements: Iterable[Any]) -> Accumulator:
        waiting = accumulator[0]
        waiting += elements
        if len(waiting) >= self._most_waiting:
            self._flush(accumulator)
        return accumulator

    def _summary(self, accumulator: Accumulator) -> Summary:
        """The one that it holds, to add to."""
        summaries: list[Summary] = accumulator[2]
        if not summaries:
            summaries.append(self._empty())
        return summaries[0]

    def _take(self, accumulator: Accumulator, other: Summary) -> None:
        accumulator[2][0] = self._merged(self._summary(accumulator), other)

    def _flush(self, accumulator: Accumulator) -> None:
        waiting = accumulator[0]
        if waiting:
            self._add_all(self._summary(accumulator), waiting)
            waiting.clear()

    def _flush_apart(self, accumulator: Accumulator) -> None:
        """As `_flush`, where the summary may be another's, whose options the elements lack."""
        waiting, _, summaries = accumulator
        if waiting and summaries:
            own = self._empty()
            self._add_all(own, waiting)
            waiting.clear()
            self._take(accumulator, own)
        self._flush(accumulator)

    def _unpack(self, accumulator: Accumulator) -> None:
        waiting, packed, summaries = accumulator
        for pickled in packed:
            more_waiting, more_summaries = pickle.loads(pickled)
            waiting += more_waiting
            if not summaries:
                summaries += more_summaries
            elif more_summaries:
                self._take(accumulator, *more_summaries)
        packed.clear()

    def _whole(self, accumulator: Accumulator) -> Summary:
        """The summary of all that it has seen. It stays the accumulator's own."""
        self._unpack(accumulator)
        self._flush_apart(accumulator)
        return self._summary(accumulator)

    def _only_few(self, accumulator: Accumulator) -> list[Any] | None:
        """The elements that wait, if they are few and it has seen nothing else."""
        self._unpack(accumulator)
        waiting, _, summaries = accumulator
        return None if summaries or len(waiting) > self._most_raw else waiting


def _are_too_many(packed: list[bytes]) -> bool:
    if len(packed) < 2:
        return False
    first_bytes = len(packed[0])
    other_bytes = sum(map(len, packed)) - first_bytes
    return len(packed) > _MOST_PACKED or other_bytes > max(first_bytes, _MOST_PACKED_BYTES)
