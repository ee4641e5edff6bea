"""`Hold`: merges a stream's parts as they come, and passes them on when their window ends.

Flink does not combine a stream before its window fires, so its state would grow with the events.
With this step before the shuffle, it grows only with the keys. Parts that come late go straight on,
so each still fires the pane that it would have.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger, userstate
from apache_beam.transforms.timeutil import TimeDomain

from beam_quantiles.steps import timestamps
from beam_quantiles.tables.feature_table import FeatureTable

Merge = Callable[[Iterable[Any]], Any]  # from some parts to one
Release = Callable[[Any, Any], Iterable[tuple[Any, Any]]]  # from a shard and a part to such pairs
# Parts are merged once they have so many bytes, and this share of what was merged before.
_FEWEST_BYTES = 64 << 10
_SHARE_THAT_WAITS = 0.2
_RUNNERS = ("FlinkRunner", "PortableRunner", "PrismRunner", "DataflowRunner", "TestDataflowRunner")
_ENDED = -1  # in the place of the merged bytes


def can_hold(pcoll: beam.PCollection) -> bool:
    """Whether it is a stream in which it makes no difference when a part that is on time comes."""
    windowing = pcoll.windowing
    fires = windowing.triggerfn
    waits_for_the_end = fires == trigger.DefaultTrigger() or (
        isinstance(fires, trigger.AfterWatermark) and not fires.early
    )
    ends = not isinstance(windowing.windowfn, beam.window.GlobalWindows)
    is_plain = not windowing.windowfn.is_merging() and timestamps.pick_of(pcoll) is None
    is_a_stream = not pcoll.is_bounded and _waits_for_timers(pcoll.pipeline)
    return bool(is_a_stream and waits_for_the_end and ends and is_plain)


def _waits_for_timers(pipeline: beam.Pipeline) -> bool:
    """Beam's direct runner lets the watermark pass a timer, and then drops its output as late."""
    return type(pipeline.runner).__name__ in _RUNNERS


def as_it_is(shard: Any, part: Any) -> list[tuple[Any, Any]]:
    return [(shard, part)]


class Hold(beam.PTransform):
    """(shard, part) in; for each window, what `release` makes of each shard's merged parts out."""

    def __init__(self, merge: Merge, release: Release) -> None:
        super().__init__()
        self._merge = merge
        self._release = release

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        _, part_type = parts.element_type.tuple_types
        fn = _HoldFn(self._merge, self._release, beam.coders.registry.get_coder(part_type))
        return parts | beam.ParDo(fn).with_output_types(parts.element_type)


class _HoldFn(beam.DoFn):
    PARTS = userstate.BagStateSpec("parts", beam.coders.BytesCoder())
    # The bytes of what was merged, and of the parts since.
    SIZES = userstate.ReadModifyWriteStateSpec(
        "sizes", beam.coders.TupleCoder([beam.coders.VarIntCoder()] * 2)
    )
    END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, merge: Merge, release: Release, coder: Any) -> None:
        self._merge = merge
        self._release = release
        self._coder = coder

    def process(
        self,
        element: Any,
        window: Any = beam.DoFn.WindowParam,
        parts: Any = beam.DoFn.StateParam(PARTS),  # noqa: B008
        sizes: Any = beam.DoFn.StateParam(SIZES),  # noqa: B008
        end: Any = beam.DoFn.TimerParam(END),  # noqa: B008
    ) -> Iterable[Any]:
        shard, part = element
        merged_bytes, waiting_bytes = sizes.read() or (0, 0)
        if merged_bytes == _ENDED:
            return self._release(shard, part)
        if not merged_bytes and not waiting_bytes:
            end.set(window.max_timestamp())

        waiting_bytes += self._store(part, parts)
        if waiting_bytes > max(_FEWEST_BYTES, _SHARE_THAT_WAITS * merged_bytes):
            pieces = self._merged(parts)
            merged_bytes = sum(self._store(piece, parts) for piece in pieces)
            waiting_bytes = 0
        sizes.write((merged_bytes, waiting_bytes))
        return ()

    @userstate.on_timer(END)
    def at_the_end(
        self,
        shard: Any = beam.DoFn.KeyParam,
        parts: Any = beam.DoFn.StateParam(PARTS),  # noqa: B008
        sizes: Any = beam.DoFn.StateParam(SIZES),  # noqa: B008
    ) -> Iterator[Any]:
        sizes.write((_ENDED, 0))
        for piece in self._merged(parts):
            yield from self._release(shard, piece)

    def _store(self, part: Any, parts: Any) -> int:
        """Returns its bytes."""
        encoded = self._coder.encode(part)
        parts.add(encoded)
        return len(encoded)

    def _merged(self, parts: Any) -> list[Any]:
        """Takes the parts out of the state. A large table comes in pieces that runners allow."""
        merged = self._merge(map(self._coder.decode, parts.read()))
        parts.clear()
        return list(merged.chunks()) if isinstance(merged, FeatureTable) else [merged]
