"""How the sheets of all bundles meet: as one for each window and shard of keys."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.columns import keys
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.merge import MergeBuffer
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import combining, noting, stamps

Sharded = tuple[str, SummaryTable]
Step = Callable[[Sharded, Counter[str]], Any]
_SHARDS = 32  # of the keys, or as many as the fanout
_ELEMENT = 64 << 20  # bytes
_ALL = ""  # the one shard of a table without keys


@dataclasses.dataclass(frozen=True)
class Sharding:
    """Keys share shards by their hash.

    Where windows fire, merge or are stamped for each key, every key is a shard.

    Without keys, blocks of features are first merged apart, so that a wide table's work is spread
    too.
    """

    by: str  # "hash", "key", "block" or "nothing"
    fanout: int | None

    @classmethod
    def of(cls, table: beam.PCollection, keyed: bool, fanout: int | None) -> "Sharding":
        if not combining.is_shardable(table) or (keyed and stamps.pick_of(table)):
            return cls("key" if keyed else "nothing", fanout)
        # In a batch job, windows spread the work.
        spread = table.windowing.is_default() or not table.is_bounded
        return cls("hash" if keyed else "block" if spread else "nothing", fanout)

    def split(self, sheet: SummaryTable) -> Iterator[Sharded]:
        """In pieces of bounded size."""
        if not len(sheet):
            return
        if self.by == "hash":
            codes = keys.shards(sheet.keys, max(_SHARDS, self.fanout or 1))[sheet.key_codes]
        elif self.by == "block":
            codes = absences.blocks(sheet)
        else:
            codes = sheet.key_codes
        for code, part in sheet.split(codes):
            name = (
                sheet.keys[code].as_py()
                if self.by == "key"
                else _ALL
                if self.by == "nothing"
                else str(code)
            )
            # A trigger could fire between two chunks.
            whole = self.by in ("key", "nothing") and part.nbytes < _ELEMENT
            yield from ((name, chunk) for chunk in ([part] if whole else part.chunks()))

    def apart(self, pieces: beam.PCollection, label: str) -> beam.PCollection:
        """Merged, but a shard may still be several sheets, which have no line in common."""
        found = pieces | label >> combining.Merged(_merged, self.fanout)
        if self.by != "block":
            return found
        return found | f"{label}Blocks" >> beam.FlatMap(_together).with_output_types(Sharded)

    def merged(self, pieces: beam.PCollection) -> beam.PCollection:
        """A (shard, sheet) for each window and shard."""
        with noting.wanted(None):
            return self.merged_into(pieces, "Whole", None, Sharded)

    def merged_into(
        self, pieces: beam.PCollection, label: str, step: Step | None, output: Any
    ) -> Any:
        """`step(element, counts)` of each of those.

        Without keys, a batch job's global window always has one.

        A wide table's summaries are too large for one element, so they are joined in the step that
        uses them.
        """
        found = self.apart(pieces, "Merge")
        if self.by == "block" and pieces.is_bounded:
            once = combining.once(pieces.pipeline, f"{label}Once")
            return noting.mapped(
                once, f"{label}Joined", _on_whole, beam.pvalue.AsIter(found), step, output=output
            )
        if self.by == "block":
            found |= f"{label}Join" >> combining.Merged(_merged, None, small=True)
        return noting.mapped(found, label, step, output=output) if step else found


def _merged(parts: Iterable[SummaryTable]) -> SummaryTable:
    return MergeBuffer(parts).merged()


def _together(element: Sharded) -> Iterator[Sharded]:
    return ((_ALL, chunk) for chunk in element[1].chunks())


def _on_whole(_: bytes, counts: Counter[str], pieces: Iterable[Sharded], step: Step | None) -> Any:
    whole = _ALL, _merged(sheet for _, sheet in pieces)
    return step(whole, counts) if step else whole
