"""The transforms for Beam YAML, whose elements are rows with a schema."""

from collections.abc import Mapping
from typing import Any, Optional

import apache_beam as beam

from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.errors import UsageError
from beam_quantiles.transforms import bucketize, schemas, summarize


class BucketBoundaries(beam.PTransform):
    """Finds bucket boundaries. Gives a row for each window and key, whose field `json` is a boundaries file.

    Args:
        num_buckets: The largest number of buckets.
        columns: The fields to find boundaries for; by default all numeric ones.
        weight: The field of row weights.
        by: Fields whose values each get boundaries of their own.
        epsilon: The largest error in rank.
    """

    def __init__(
        self,
        num_buckets: int,
        columns: Optional[list[str]] = None,
        weight: Optional[str] = None,
        by: Optional[list[str]] = None,
        epsilon: Optional[float] = None,
    ) -> None:
        super().__init__()
        self._fit = summarize.BucketBoundaries(num_buckets, columns=columns, weight=weight, by=by, epsilon=epsilon)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        schema = schemas.row_type({"json": str})
        return rows | self._fit | beam.Map(lambda found: beam.Row(json=found.to_json())).with_output_types(schema)


class Bucketize(beam.PTransform):
    """Adds a field `NAME_bucket` for each column, from a saved file or from a second input named `boundaries`.

    Args:
        columns: The fields to bucketize. With `path` the default is all that it has.
        path: A boundaries file. Without it, the inputs are `rows` and `boundaries`.
    """

    def __init__(self, columns: Optional[list[str]] = None, path: Optional[str] = None) -> None:
        super().__init__()
        self._columns, self._path = columns, path

    def expand(self, inputs: Any) -> beam.PCollection:
        if self._path and isinstance(inputs, beam.PCollection):
            rows, source = inputs, self._path
        elif self._columns and not self._path and isinstance(inputs, Mapping) and set(inputs) == {"rows", "boundaries"}:
            rows, source = inputs["rows"], inputs["boundaries"] | beam.Map(lambda row: Boundaries.from_json(row.json))
        else:
            raise UsageError(
                "Bucketize takes one input and `path`, or `columns` and the inputs `rows` and `boundaries`"
            )
        return rows | bucketize.Bucketize(source, columns=self._columns or None)
