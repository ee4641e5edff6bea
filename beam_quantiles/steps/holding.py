"""`Hold`: merges a stream's parts as they come, and passes them on when their window ends.

Flink does not combine a stream before its window fires, so its state would grow with the events.
With this step before the shuffle, it grows only with the keys.

    parts --+--------------------------------> state --> the same windows, and their trigger
            +--> a byte each --> GroupByKey -----^
                                 which fires at the window's end

Two plainer designs fail on Flink. Its watermark can overtake what a timer emits, which is then
dropped as late, so the end of a window is announced by a `GroupByKey`. And state in a window holds
the watermark back for the whole allowed lateness, so the state lives in the global window.
"""

import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms import trigger, userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles.steps import timestamps
from beam_quantiles.steps.combining import Merge
from beam_quantiles.tables.feature_table import FeatureTable

Slot = tuple[Any, int, int]  # a shard, a group of the fanout, and a window's last microsecond
_HAS_ENDED = b""  # in the place of an encoded part
_FEWEST_BYTES = 64 << 10  # of parts that are worth a merge
_SHARE_THAT_WAITS = 0.15  # of what was merged before
_SECONDS_TO_SPARE = 1  # between the closing of a window and the clearing of its state


def can_hold(pcoll: beam.PCollection) -> bool:
    """Whether it is a stream in fixed windows that give nothing before they end."""
    windowing = pcoll.windowing
    fires = windowing.triggerfn
    fires_at_the_end = isinstance(fires, trigger.DefaultTrigger) or (
        isinstance(fires, trigger.AfterWatermark) and fires.early is None
    )
    has_fixed_windows = type(windowing.windowfn) is FixedWindows
    is_stamped_at_the_end = timestamps.pick_of(pcoll) is None
    return not pcoll.is_bounded and has_fixed_windows and fires_at_the_end and is_stamped_at_the_end


class Hold(beam.PTransform):
    """(shard, part) in; the same out, but those that came before their window ended are merged.

    Args:
        merge: Makes one part of several.
        fanout: The number of groups that each shard's parts are held in.
    """

    def __init__(self, merge: Merge, fanout: int | None) -> None:
        super().__init__()
        self._merge = merge
        self._fanout = fanout or 1

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        windowing = parts.windowing
        shard_type, part_type = parts.element_type.tuple_types
        coder = beam.coders.registry.get_coder(part_type)
        message_type = beam.typehints.KV[beam.typehints.Tuple[shard_type, int, int], bytes]

        encode = beam.Map(_in_a_slot, coder, self._fanout).with_output_types(message_type)
        encoded = parts | "Encode" >> encode

        without_content = beam.Map(_as_an_end).with_output_types(message_type)
        at_the_end_and_when_late = beam.WindowInto(
            windowing.windowfn, allowed_lateness=windowing.allowed_lateness
        )
        ends = (
            encoded
            | "Note" >> without_content
            | "FireAtTheEnd" >> at_the_end_and_when_late
            | "AwaitTheEnd" >> beam.GroupByKey()
            | "Announce" >> without_content
        )

        messages = [
            encoded | "UnwindowParts" >> beam.WindowInto(GlobalWindows()),
            ends | "UnwindowEnds" >> beam.WindowInto(GlobalWindows()),
        ] | beam.Flatten()
        hold = _HoldFn(self._merge, coder, windowing.allowed_lateness)
        released = messages | "InState" >> beam.ParDo(hold).with_output_types(parts.element_type)
        # `WindowInto` takes everything from a `Windowing` but its lateness.
        as_before = beam.WindowInto(windowing, allowed_lateness=windowing.allowed_lateness)
        return released | "Rewindow" >> as_before


def _in_a_slot(
    element: Any, coder: Any, fanout: int, window: Any = beam.DoFn.WindowParam
) -> tuple[Slot, bytes]:
    shard, part = element
    slot = shard, random.randrange(fanout), window.max_timestamp().micros
    return slot, coder.encode(part)


def _as_an_end(element: Any) -> tuple[Slot, bytes]:
    slot, _ = element
    return slot, _HAS_ENDED


class _Progress(NamedTuple):
    has_ended: bool = False
    merged_bytes: int = 0  # after the last merge
    bytes_until_a_merge: int = _FEWEST_BYTES


class _HoldFn(beam.DoFn):
    PARTS = userstate.BagStateSpec("parts", beam.coders.BytesCoder())
    PROGRESS = userstate.ReadModifyWriteStateSpec(
        "progress",
        beam.coders.TupleCoder(
            [beam.coders.BooleanCoder(), beam.coders.VarIntCoder(), beam.coders.VarIntCoder()]
        ),
    )
    CLOSED = userstate.TimerSpec("closed", TimeDomain.WATERMARK)

    def __init__(self, merge: Merge, coder: Any, lateness: Any) -> None:
        self._merge = merge
        self._coder = coder
        self._lateness = lateness

    def process(
        self,
        message: Any,
        parts: Any = beam.DoFn.StateParam(PARTS),  # noqa: B008
        saved_progress: Any = beam.DoFn.StateParam(PROGRESS),  # noqa: B008
        closed: Any = beam.DoFn.TimerParam(CLOSED),  # noqa: B008
    ) -> Iterator[Any]:
        slot, encoded = message
        saved = saved_progress.read()
        if saved is None:
            closed.set(_last_moment(slot) + self._lateness + _SECONDS_TO_SPARE)
        progress = _Progress(*saved or ())

        if encoded == _HAS_ENDED:
            yield from _stamped(self._taken_from(parts), slot)
            saved_progress.write(_Progress(has_ended=True))
        elif progress.has_ended:
            yield from _stamped([self._coder.decode(encoded)], slot)
        else:
            parts.add(encoded)
            saved_progress.write(self._merged_if_due(parts, progress, len(encoded)))

    @userstate.on_timer(CLOSED)
    def clear(
        self,
        slot: Any = beam.DoFn.KeyParam,
        parts: Any = beam.DoFn.StateParam(PARTS),  # noqa: B008
        saved_progress: Any = beam.DoFn.StateParam(PROGRESS),  # noqa: B008
    ) -> Iterator[Any]:
        """Only parts that came too late are left. The runner drops those, and counts them."""
        saved_progress.clear()
        yield from _stamped(self._taken_from(parts), slot)

    def _merged_if_due(self, parts: Any, progress: _Progress, added_bytes: int) -> _Progress:
        bytes_until_a_merge = progress.bytes_until_a_merge - added_bytes
        if bytes_until_a_merge > 0:
            return progress._replace(bytes_until_a_merge=bytes_until_a_merge)

        merged_bytes = 0
        for encoded in map(self._coder.encode, self._taken_from(parts)):
            parts.add(encoded)
            merged_bytes += len(encoded)
        # A merge saves nothing while summaries are exact, so growth puts the next one off.
        growth = merged_bytes - progress.merged_bytes
        may_wait = max(_FEWEST_BYTES, int(_SHARE_THAT_WAITS * merged_bytes), 4 * growth)
        return _Progress(False, merged_bytes, may_wait)

    def _taken_from(self, parts: Any) -> list[Any]:
        """Their merge, if there are any. A large table comes in pieces that runners allow."""
        all_encoded = list(parts.read())
        if not all_encoded:
            return []
        parts.clear()
        merged = self._merge(map(self._coder.decode, all_encoded))
        return list(merged.chunks()) if isinstance(merged, FeatureTable) else [merged]


def _last_moment(slot: Slot) -> Timestamp:
    _, _, micros = slot
    return Timestamp(micros=micros)


def _stamped(parts: Iterable[Any], slot: Slot) -> Iterator[TimestampedValue]:
    """So that they fall into their window again."""
    shard, _, _ = slot
    return (TimestampedValue((shard, part), _last_moment(slot)) for part in parts)
