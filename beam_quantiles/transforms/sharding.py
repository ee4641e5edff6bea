"""How the sheets of all bundles meet: as one for each window and shard of keys."""

import dataclasses
from collections.abc import Iterable, Iterator

import apache_beam as beam

from beam_quantiles.core.summary import absences, many
from beam_quantiles.core.table import keys
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.transforms import combining, stamps

Sharded = tuple[str, Sheet]
_SHARDS = 32  # of the keys, or as many as the fanout
_ELEMENT = 64 << 20  # bytes
_ALL = ""  # the one shard of a table without keys


@dataclasses.dataclass(frozen=True)
class Sharding:
    """Keys share shards by their hash. Where windows fire, merge or are stamped for each key, every key is a shard.

    Without keys, blocks of features are first merged apart, so that a wide table's work is spread too.
    """

    by: str  # "hash", "key", "block" or "nothing"
    fanout: int | None

    @classmethod
    def of(cls, table: beam.PCollection, keyed: bool, fanout: int | None) -> "Sharding":
        if not combining.is_shardable(table) or (keyed and stamps.pick_of(table)):
            return cls("key" if keyed else "nothing", fanout)
        spread = table.windowing.is_default() or not table.is_bounded  # in a batch job, windows spread the work
        return cls("hash" if keyed else "block" if spread else "nothing", fanout)

    def split(self, sheet: Sheet) -> Iterator[Sharded]:
        """In pieces of bounded size."""
        if not len(sheet):
            return
        if self.by == "hash":
            codes = keys.shards(sheet.keys, max(_SHARDS, self.fanout or 1))[sheet["key"]]
        elif self.by == "block":
            codes = absences.blocks(sheet) + absences.SLOTS
        else:
            codes = sheet["key"]
        for code, part in sheet.split(codes):
            name = sheet.keys[code].as_py() if self.by == "key" else _ALL if self.by == "nothing" else str(code)
            whole = self.by in ("key", "nothing") and part.nbytes < _ELEMENT  # a trigger could fire between two chunks
            yield from ((name, chunk) for chunk in ([part] if whole else part.chunks()))

    def apart(self, pieces: beam.PCollection, label: str) -> beam.PCollection:
        """Merged, but a shard may still be several sheets, which have no line in common."""
        found = pieces | label >> combining.Merged(_merged, self.fanout)
        if self.by != "block":
            return found
        return found | f"{label}Blocks" >> beam.FlatMap(_together).with_output_types(Sharded)

    def is_one_sheet(self, pieces: beam.PCollection) -> bool:
        """Without keys, a batch job's global window has one sheet, even if nothing came."""
        return self.by == "block" and pieces.is_bounded

    def merged(self, pieces: beam.PCollection, label: str) -> beam.PCollection:
        found = self.apart(pieces, label)
        if self.is_one_sheet(pieces):
            once = combining.once(pieces.pipeline, f"{label}Once")
            return once | f"{label}Join" >> beam.Map(joined, beam.pvalue.AsIter(found))
        return found | f"{label}Join" >> combining.Merged(_merged, None, small=True) if self.by == "block" else found


def _merged(parts: Iterable[Sheet]) -> Sheet:
    return many.Pile(parts).merged()


def _together(element: Sharded) -> Iterator[Sharded]:
    return ((_ALL, chunk) for chunk in element[1].chunks())


def joined(_: bytes, pieces: Iterable[Sharded]) -> Sharded:
    return _ALL, _merged(sheet for _, sheet in pieces)
