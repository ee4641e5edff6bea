"""Side inputs of summaries that are too large for a streaming job.

Dataflow's Streaming Engine allows a side input 80 MB, which some 3,000 summaries fill. Larger
ones are written to files under the job's `--temp_location`, and the side input holds the paths.
"""

import hashlib
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, StandardOptions

from beam_quantiles import storage
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps.sharding import Sharded

_MOST_BYTES = 32 << 20
_FOLDER = "beam-quantiles-references"


def within_side_input_limit(
    summaries: beam.PCollection, main_input: beam.PCollection
) -> beam.PCollection:
    """Sharded summaries in; (shard, part) out, where `fetched` gives a part's summaries."""
    options = summaries.pipeline.options
    is_streaming = not main_input.is_bounded or options.view_as(StandardOptions).streaming
    temp_location = options.view_as(GoogleCloudOptions).temp_location
    if not is_streaming or not temp_location or storage.is_local(temp_location):
        return summaries

    sizes = summaries | "Weigh" >> beam.MapTuple(_packed_size)
    total_size = (
        sizes
        | "WeighAll" >> beam.GroupByKey()
        | "Total" >> beam.MapTuple(lambda _, each: sum(each))
    )
    folder = storage.join(temp_location, _FOLDER)
    spill = beam.Map(_spilled_if_large, beam.pvalue.AsSingleton(total_size), folder)
    return summaries | "Spill" >> spill.with_output_types(tuple[str, Any])


def fetched(part: SummaryTable | bytes | str) -> SummaryTable:
    """A part's summaries, given themselves, their bytes, or the path of those."""
    if isinstance(part, SummaryTable):
        return part
    packed = storage.read(part) if isinstance(part, str) else part
    return SummaryTable.unpack(packed)


def _packed_size(_: str, summaries: SummaryTable) -> tuple[str, int]:
    return "", len(summaries.pack())


def _spilled_if_large(element: Sharded, total_size: int, folder: str) -> tuple[str, bytes | str]:
    shard, summaries = element
    packed = bytes(summaries.pack())
    if total_size <= _MOST_BYTES:
        return shard, packed
    # Named by its contents, so that a retried bundle or a restarted job writes no second copy.
    path = storage.join(folder, hashlib.sha256(packed).hexdigest()[:32])
    storage.write(path, packed)
    return shard, path
