"""What is known of a table that comes straight from `ReadTable`. No result depends on it."""

from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.transforms import noting


class SourceFn(noting.NotingFn):
    schema: pa.Schema

    def reader(self) -> beam.PTransform:
        """Gives the same table again."""
        raise NotImplementedError


def known_schema(pcoll: beam.PCollection) -> Any:
    """Lets a transform check its columns before the job starts. None if it is not known."""
    return source.schema if (source := _source(pcoll)) else None


def again(pcoll: beam.PCollection, label: str) -> beam.PCollection:
    """The table for a later pass: read again if it can be, so that it is not held meanwhile."""
    return pcoll.pipeline | label >> source.reader() if (source := _source(pcoll)) else pcoll


def _source(pcoll: beam.PCollection) -> SourceFn | None:
    fn = getattr(pcoll.producer and pcoll.producer.transform, "fn", None)
    return fn if isinstance(fn, SourceFn) and pcoll.tag is None else None
