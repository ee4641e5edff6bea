"""The transforms for Beam YAML, whose elements are rows with a schema."""

from collections.abc import Mapping
from typing import Any, Optional, cast

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.apply.encoding import Encode, Missing
from beam_quantiles.drift.alarms import DEFAULT_FALSE_ALARMS
from beam_quantiles.errors import UsageError
from beam_quantiles.integrations import staging
from beam_quantiles.io import compare
from beam_quantiles.results import as_table
from beam_quantiles.results.as_table import Tabulated
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.coverage import Interval
from beam_quantiles.steps import result_rows, schemas
from beam_quantiles.steps.result_tables import AsTables
from beam_quantiles.transforms import bucketize, nth, summarize, supervised


class BucketBoundaries(beam.PTransform):
    """Finds bucket boundaries.

    Gives a row for each window and key, whose field `json` is a boundaries file.

    Args:
        num_buckets: The largest number of buckets.
        columns: The fields to find boundaries for; by default all numeric ones.
        weight: The field of row weights.
        by: Fields whose values each get boundaries of their own.
        epsilon: The largest error in rank.
        categorical: Fields whose values are categories.
        special: For some fields, the numbers that get buckets of their own.
        between: Moves the boundaries off the values, to short decimals.
    """

    def __init__(
        self,
        num_buckets: int,
        columns: Optional[list[str]] = None,
        weight: Optional[str] = None,
        by: Optional[list[str]] = None,
        epsilon: Optional[float] = None,
        categorical: Optional[list[str]] = None,
        special: Optional[dict[str, list[float]]] = None,
        between: bool = False,
    ) -> None:
        super().__init__()
        self._fit = summarize.BucketBoundaries(
            num_buckets,
            columns=columns,
            weight=weight,
            by=by,
            epsilon=epsilon,
            categorical=categorical,
            special=special,
            between=between,
        )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        staging.stage_for(rows.pipeline)
        to_row = beam.Map(lambda cuts: beam.Row(json=cuts.to_json()))
        return rows | self._fit | to_row.with_output_types(schemas.row_type({"json": str}))


class SupervisedBoundaries(beam.PTransform):
    """Finds the buckets that best separate a target.

    Gives a row for each window and feature; `Bucketize` takes them.

    Args:
        num_buckets: The largest number of buckets.
        target: A field of numbers, or of two classes.
        columns: The fields to find boundaries for; by default all other numeric ones.
        weight: The field of row weights.
        min_share: The least share of the values in a bucket.
        monotonic: The trend of the target's mean: increasing, decreasing, peak, valley or auto.
        objective: What to make the most of: gain, or the information value iv.
        event: Which of two classes is the event.
        categorical: Fields whose values are categories.
        special: For some fields, the numbers that get buckets of their own.
        between: Moves the boundaries off the values, to short decimals.
    """

    def __init__(
        self,
        num_buckets: int,
        target: str,
        columns: Optional[list[str]] = None,
        weight: Optional[str] = None,
        min_share: float = 0.05,
        monotonic: Optional[str] = None,
        objective: str = "gain",
        event: Optional[str] = None,
        categorical: Optional[list[str]] = None,
        special: Optional[dict[str, list[float]]] = None,
        between: bool = False,
    ) -> None:
        super().__init__()
        self._fit = supervised.SupervisedBoundaries(
            num_buckets,
            target=target,
            columns=columns,
            weight=weight,
            min_share=min_share,
            monotonic=monotonic,
            objective=objective,
            event=event,
            categorical=categorical,
            special=special,
            between=between,
        )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        staging.stage_for(rows.pipeline)
        fields = result_rows.boundary_fields(self._fit._fine_fit.options)
        fields |= result_rows.MEASURED | {"json": str}
        as_tables = AsTables(self._fit, self._fit._results, _with_json)
        return rows | result_rows.AsRows(self._fit, as_tables, (), fields, result_rows.SUPERVISED)


def _with_json(results: ResultTable, window: Interval | None) -> Tabulated:
    """Results as rows that each have a boundaries file."""
    table, num_rounded = as_table.of_results(results, (), None, window)
    single_rows = (results.slice(row, row + 1) for row in range(len(results)))
    texts = [Boundaries()._with_table(single, ()).to_json() for single in single_rows]
    return Tabulated(table.append_column("json", pa.array(texts, pa.string())), num_rounded)


class QuantilesAt(beam.PTransform):
    """Finds quantiles.

    Gives a row for each window, key and feature, with fields such as `p50` and `p99_9`.

    Args:
        probabilities: From 0 to 1.
        columns: The fields to find quantiles of; by default all numeric ones.
        weight: The field of row weights.
        by: Fields whose values each get quantiles of their own.
        epsilon: The largest error in rank.
        tails: The largest error as a share of a quantile's tail.
        bounds: Adds `p50_low`, `p50_high` and so on, which the true quantile lies between.
        exact: Removes the error, in two more passes.
    """

    def __init__(
        self,
        probabilities: list[float],
        columns: Optional[list[str]] = None,
        weight: Optional[str] = None,
        by: Optional[list[str]] = None,
        epsilon: Optional[float] = None,
        tails: Optional[float] = None,
        bounds: bool = False,
        exact: bool = False,
    ) -> None:
        super().__init__()
        self._fit = summarize.QuantilesAt(
            probabilities,
            columns=columns,
            weight=weight,
            by=by,
            epsilon=epsilon,
            tails=tails,
            bounds=bounds,
            exact=exact,
        )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        staging.stage_for(rows.pipeline)
        return rows | self._fit.as_rows()


class Compare(beam.PTransform):
    """Measures drift.

    Gives a row for each window, key and feature, with `ks`, `psi`, their bounds, and any `alarm`.

    Args:
        path: Saved summaries, a table of them, or rows. Without it, the inputs are `rows` and
            `reference`.
        num_buckets: How many of the reference's buckets `psi` is summed over.
        columns: The fields to compare; by default all numeric ones.
        weight: The field of row weights.
        by: Fields whose values are each compared on their own.
        epsilon: The largest error in rank.
        categorical: Fields whose values are categories.
        alarm_above: Thresholds for `psi`, `ks`, `missing`, and quantiles such as `p99`.
        false_alarms: The most that the chance of any alarm may be, if nothing has changed.
    """

    def __init__(
        self,
        path: Optional[str] = None,
        num_buckets: int = 10,
        columns: Optional[list[str]] = None,
        weight: Optional[str] = None,
        by: Optional[list[str]] = None,
        epsilon: Optional[float] = None,
        categorical: Optional[list[str]] = None,
        alarm_above: Optional[dict[str, float]] = None,
        false_alarms: float = DEFAULT_FALSE_ALARMS,
    ) -> None:
        super().__init__()
        self._path = path
        self._num_buckets = num_buckets
        self._options: Any = {
            "alarm_above": alarm_above,
            "false_alarms": false_alarms,
            "columns": columns,
            "weight": weight,
            "by": by,
            "epsilon": epsilon,
            "categorical": categorical,
        }

    def expand(self, inputs: Any) -> beam.PCollection:
        rows, reference = _rows_and("reference", inputs, self._path)
        staging.stage_for(rows.pipeline)
        return rows | compare.Compare(reference, self._num_buckets, **self._options).as_rows()


class NthElement(beam.PTransform):
    """Adds a field with each row's n-th smallest value.

    Args:
        n: The position among the row's sorted values, from 0; a list of them; or the field that
            has each row's own.
        at: In the place of n, a probability or a list of them, for each row's quantiles.
        reverse: Counts from the largest.
        columns: Fields of numbers or of lists; by default all numeric ones.
        output: The new field.
    """

    def __init__(
        self,
        n: Optional[Any] = None,
        reverse: bool = False,
        columns: Optional[list[str]] = None,
        output: str = "nth",
        at: Optional[Any] = None,
    ) -> None:
        super().__init__()
        self._step = nth.NthElement(n, at=at, reverse=reverse, columns=columns, output=output)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        staging.stage_for(rows.pipeline)
        return rows | self._step


class Bucketize(beam.PTransform):
    """Adds a field `NAME_bucket` for each column.

    The boundaries come from a saved file, or from a second input named `boundaries`.

    Args:
        columns: The fields to bucketize. With `path` the default is all that it has.
        path: A boundaries file. Without it, the inputs are `rows` and `boundaries`.
        encode: What the new fields hold, and end in: bucket, label, woe, mean, interpolated,
            z_score, zero_one or index.
        missing: With bucket, missing values get the last bucket in place of null.
    """

    def __init__(
        self,
        columns: Optional[list[str]] = None,
        path: Optional[str] = None,
        encode: str = "bucket",
        missing: Optional[str] = None,
    ) -> None:
        super().__init__()
        self._columns = columns or None
        self._path = path
        self._encode = cast(Encode, encode)  # `Bucketize` checks them
        self._missing = cast(Missing, missing)

    def expand(self, inputs: Any) -> beam.PCollection:
        rows, cuts = _rows_and("boundaries", inputs, self._path)
        staging.stage_for(rows.pipeline)
        if not self._path:
            if not self._columns:
                raise UsageError("with the input `boundaries`, Bucketize needs `columns`")
            cuts |= beam.Map(lambda row: Boundaries.from_json(row.json))
        return rows | bucketize.Bucketize(
            cuts, columns=self._columns, encode=self._encode, missing=self._missing
        )


def _rows_and(other: str, inputs: Any, path: str | None) -> tuple[beam.PCollection, Any]:
    if path and isinstance(inputs, beam.PCollection):
        return inputs, path
    if path or not isinstance(inputs, Mapping) or set(inputs) != {"rows", other}:
        raise UsageError(
            f"this takes one input and `path`, or else the inputs `rows` and `{other}`"
        )
    return inputs["rows"], inputs[other]
