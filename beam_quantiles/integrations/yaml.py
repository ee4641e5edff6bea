"""The transforms for Beam YAML, whose elements are rows with a schema."""

from collections.abc import Mapping
from typing import Any, Optional

import apache_beam as beam
from apache_beam.typehints import row_type, schemas

from beam_quantiles.core.binning.boundaries import Boundaries, bucketizer_of
from beam_quantiles.core.errors import UsageError, unknown_column
from beam_quantiles.core.table.batch import check_new_columns
from beam_quantiles.transforms import bucketize, given_boundaries, summarize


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
        schema = row_type.RowTypeConstraint.from_fields([("json", str)])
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
            rows, source = inputs, given_boundaries.load(self._path)
            columns = self._columns or list(bucketizer_of(source).searches)
        elif self._columns and not self._path and isinstance(inputs, Mapping) and set(inputs) == {"rows", "boundaries"}:
            rows, columns = inputs["rows"], self._columns
            source = inputs["boundaries"] | beam.Map(lambda row: Boundaries.from_json(row.json))
        else:
            raise UsageError(
                "Bucketize takes one input and `path`, or `columns` and the inputs `rows` and `boundaries`"
            )
        fields = dict(schemas.named_fields_from_element_type(rows.element_type))
        for name in set(columns) - set(fields):
            raise unknown_column(name, fields)
        added = [f"{name}_bucket" for name in columns]
        check_new_columns(added, fields)
        fields |= dict.fromkeys(added, Optional[int])
        schema = row_type.RowTypeConstraint.from_fields(list(fields.items()))
        return rows | bucketize.Bucketize(source) | beam.Map(_with_fields, list(fields)).with_output_types(schema)


def _with_fields(row: beam.Row, names: list[str]) -> beam.Row:
    fields = row._asdict()
    return beam.Row(**{name: fields.get(name) for name in names})
