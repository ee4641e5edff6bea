"""How summaries are spread over workers: in shards, each of which is merged on one."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import apache_beam as beam
import numpy as np

from beam_quantiles.columns import keys
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.merge import MergeBuffer, thinned
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import combining, diagnostics, timestamps, upstream

Sharded = tuple[str, SummaryTable]  # a shard's name, and some or all of its summaries
Step = Callable[[Sharded, Counter[str]], Any]
_SHARDS = 32  # of the keys, at most, or as many as the fanout
# Of input files, for each shard. Windows spread the work too, and each has all the shards.
_BYTES_FOR_A_SHARD = 32 << 20
_BYTES_FOR_A_SHARD_IN_WINDOWS = 512 << 20
_SHARDS_IN_WINDOWS = 4  # if the size of the input is not known
_SMALL_INPUT = 4 << 20  # bytes
_ELEMENT_BYTES = 64 << 20
_ONLY_SHARD = ""  # of a table without keys
EMPTY = (
    _ONLY_SHARD  # the name of a shard without summaries, which only shows that its window exists
)


@dataclasses.dataclass(frozen=True)
class Sharding:
    """Which summaries share a shard.

    Attributes:
        by: "hash" for keys that share shards by their hash. "key" for a shard of each key, where
            windows fire, merge or are stamped for each. Without keys: "block" if blocks of
            features are first merged apart, so that a wide table's work is spread too, and
            otherwise "nothing".
        fanout: The number of groups that each shard's parts are first merged in.
        num_shards: Of those that go by hash. With 1, all blocks share one too.
    """

    by: Literal["hash", "key", "block", "nothing"]
    fanout: int | None
    num_shards: int = _SHARDS

    @classmethod
    def of(cls, rows: beam.PCollection, has_keys: bool, fanout: int | None) -> "Sharding":
        is_shardable = combining.is_shardable(rows)
        if has_keys:
            keys_may_share = is_shardable and timestamps.pick_of(rows) is None
            num_shards = max(_shards_for(rows), fanout or 1)
            return cls("hash" if keys_may_share else "key", fanout, num_shards)
        # In a batch job with windows, those spread the work.
        needs_spreading = rows.windowing.is_default() or not rows.is_bounded
        by: Any = "block" if is_shardable and needs_spreading else "nothing"
        return cls(by, fanout, num_shards=1 if _is_small(rows) else _SHARDS)

    def while_held(self) -> "Sharding":
        """Until a stream's window ends all keys share a shard, so that a bundle has one part."""
        if self.by in ("hash", "key"):
            return Sharding("hash", self.fanout, num_shards=1)
        return self

    def split(self, summaries: SummaryTable) -> Iterator[Sharded]:
        """Into their shards, in parts of bounded size."""
        if not len(summaries):
            return
        if self.by in ("hash", "block") and self.num_shards == 1:
            codes = np.zeros(len(summaries), np.int64)
        elif self.by == "hash":
            codes = keys.shards(summaries.keys, self.num_shards)[summaries.key_codes]
        elif self.by == "block":
            codes = absences.blocks(summaries)
        else:
            codes = summaries.key_codes

        for code, part in summaries.split(codes):
            shard = self._name_of(code, summaries)
            # Where a trigger could fire between two chunks, a part stays whole if it can.
            if self.by in ("key", "nothing") and part.nbytes < _ELEMENT_BYTES:
                yield shard, part
            else:
                yield from ((shard, chunk) for chunk in part.chunks())

    def shard_of_plain_rows(self) -> str | None:
        """The one that holds all the summaries of a few dense columns, if there is one."""
        if self.by == "hash":
            return "0" if self.num_shards == 1 else None
        return {"nothing": _ONLY_SHARD, "block": str(absences.SLOTS)}.get(self.by)

    def in_chunks(self, merged: beam.PCollection, label: str) -> beam.PCollection:
        """What `Aggregate` gave, under its final shards. A shard's chunks have no row in common."""
        if self.by != "block":
            return merged
        into_one_shard = beam.FlatMap(_into_one_shard).with_output_types(Sharded)
        return merged | f"{label}Blocks" >> into_one_shard

    def whole(self, merged: beam.PCollection) -> beam.PCollection:
        """What `Aggregate` gave, as one (shard, summaries) for each window and shard."""
        return self.map_whole(merged, "Whole", None, Sharded)

    def map_whole(
        self,
        merged: beam.PCollection,
        label: str,
        step: Step | None,
        output: Any,
    ) -> beam.PCollection:
        """`step(element, counts)` of each of those.

        A wide table's summaries are too large for one element, so they are put together in the
        step that uses them. Without keys, a batch job's global window always has one.
        """
        chunks = self.in_chunks(merged, "Merge")
        if self.by == "block" and merged.is_bounded:
            return diagnostics.mapped(
                combining.once(merged.pipeline, f"{label}Once"),
                f"{label}Joined",
                _step_on_whole,
                beam.pvalue.AsIter(chunks),
                step,
                output=output,
                reports=step is not None,
            )
        if self.by == "block":
            chunks |= f"{label}Join" >> combining.Merged(merge_parts, None, few_parts=True)
        return diagnostics.mapped(chunks, label, step, output=output) if step else chunks

    def _name_of(self, code: int, summaries: SummaryTable) -> str:
        if self.by == "key":
            return summaries.keys[code].as_py()
        return _ONLY_SHARD if self.by == "nothing" else str(code)


def _shards_for(rows: beam.PCollection) -> int:
    """Each shard of each window costs a merge and a query, however little it holds."""
    if not rows.is_bounded:
        return 1
    if not combining.is_in_one_process(rows):
        return shards_by_size(rows)
    # Here shards only bound the memory, as windows do too.
    if not rows.windowing.is_default():
        return 1
    input_bytes = upstream.input_bytes(rows)
    return _SHARDS if input_bytes is None else min(1 + input_bytes // _SMALL_INPUT, _SHARDS)


def _is_small(rows: beam.PCollection) -> bool:
    """Whether it is known to come from files that do not repay spreading."""
    return (upstream.input_bytes(rows) or _SMALL_INPUT) < _SMALL_INPUT


def shards_by_size(rows: beam.PCollection) -> int:
    """For a batch job."""
    has_windows = not rows.windowing.is_default()
    input_bytes = upstream.input_bytes(rows)
    if input_bytes is None:
        return _SHARDS_IN_WINDOWS if has_windows else _SHARDS
    bytes_for_a_shard = _BYTES_FOR_A_SHARD_IN_WINDOWS if has_windows else _BYTES_FOR_A_SHARD
    return min(1 + input_bytes // bytes_for_a_shard, _SHARDS)


def merge_parts(parts: Iterable[SummaryTable]) -> SummaryTable:
    """Merges the parts of one shard, without holding them all at once."""
    return thinned(MergeBuffer(parts).merged())


def _into_one_shard(element: Sharded) -> Iterator[Sharded]:
    _, summaries = element
    return ((_ONLY_SHARD, chunk) for chunk in summaries.chunks())


def _step_on_whole(
    _: bytes,
    counts: Counter[str],
    chunks: Iterable[Sharded],
    step: Step | None,
) -> Any:
    whole = _ONLY_SHARD, merge_parts(summaries for _, summaries in chunks)
    return step(whole, counts) if step else whole
