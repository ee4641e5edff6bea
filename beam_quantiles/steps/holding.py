"""`Hold`: merges a stream's parts as they come, and passes them on when their window ends.

Flink does not combine a stream before its window fires, so its state would grow with the events.
With this step before the shuffle, it grows only with the keys.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain

from beam_quantiles.steps import timestamps
from beam_quantiles.tables.feature_table import FeatureTable

Merge = Callable[[Iterable[Any]], Any]  # from some parts to one
# Parts are merged once they have so many bytes, and this share of what was merged before.
_FEWEST_BYTES = 64 << 10
_SHARE_THAT_WAITS = 0.2
_RUNNERS = ("FlinkRunner", "PortableRunner", "PrismRunner", "DataflowRunner", "TestDataflowRunner")


def can_hold(pcoll: beam.PCollection) -> bool:
    """Of windows that fire once: whether it makes no difference when in them a part comes.

    With lateness nothing is held. On Flink, a step with state keeps the watermark at a window's
    end until the lateness has passed, so the results that are on time would wait as long.
    """
    windowing = pcoll.windowing
    ends = not isinstance(windowing.windowfn, beam.window.GlobalWindows)
    is_plain = not windowing.windowfn.is_merging() and timestamps.pick_of(pcoll) is None
    is_a_stream = not pcoll.is_bounded and _waits_for_timers(pcoll.pipeline)
    return bool(is_a_stream and ends and is_plain)


def _waits_for_timers(pipeline: beam.Pipeline) -> bool:
    """Beam's direct runner lets the watermark pass a timer, and then drops its output as late."""
    return type(pipeline.runner).__name__ in _RUNNERS


class Hold(beam.PTransform):
    """(shard, part) in; (shard, merged part) out, at the end of each window."""

    def __init__(self, merge: Merge) -> None:
        super().__init__()
        self._merge = merge

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        _, part_type = parts.element_type.tuple_types
        fn = _HoldFn(self._merge, beam.coders.registry.get_coder(part_type))
        return parts | beam.ParDo(fn).with_output_types(parts.element_type)


class _HoldFn(beam.DoFn):
    PARTS = userstate.BagStateSpec("parts", beam.coders.BytesCoder())
    # The bytes of what was merged, and of the parts since.
    SIZES = userstate.ReadModifyWriteStateSpec(
        "sizes", beam.coders.TupleCoder([beam.coders.VarIntCoder()] * 2)
    )
    END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, merge: Merge, coder: Any) -> None:
        self._merge = merge
        self._coder = coder

    def process(
        self,
        element: Any,
        window: Any = beam.DoFn.WindowParam,
        parts: Any = beam.DoFn.StateParam(PARTS),  # noqa: B008
        sizes: Any = beam.DoFn.StateParam(SIZES),  # noqa: B008
        end: Any = beam.DoFn.TimerParam(END),  # noqa: B008
    ) -> None:
        _, part = element
        merged_bytes, waiting_bytes = sizes.read() or (0, 0)
        if not merged_bytes and not waiting_bytes:
            end.set(window.max_timestamp())

        waiting_bytes += self._store(part, parts)
        if waiting_bytes > max(_FEWEST_BYTES, _SHARE_THAT_WAITS * merged_bytes):
            pieces = self._merged(parts)
            merged_bytes = sum(self._store(piece, parts) for piece in pieces)
            waiting_bytes = 0
        sizes.write((merged_bytes, waiting_bytes))

    @userstate.on_timer(END)
    def at_the_end(
        self,
        shard: Any = beam.DoFn.KeyParam,
        parts: Any = beam.DoFn.StateParam(PARTS),  # noqa: B008
        sizes: Any = beam.DoFn.StateParam(SIZES),  # noqa: B008
    ) -> Iterator[Any]:
        sizes.clear()
        for piece in self._merged(parts):
            yield shard, piece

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
