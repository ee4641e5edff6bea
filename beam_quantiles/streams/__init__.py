"""The two ends of a streaming job on JSON rows. `pipelines/monitor.py` uses all of them."""

from beam_quantiles.streams.reading import ReadJson, Stream
from beam_quantiles.streams.writing import KeepSummaries, WriteJson

__all__ = ["KeepSummaries", "ReadJson", "Stream", "WriteJson"]
