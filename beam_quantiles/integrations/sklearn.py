"""Boundaries as a scikit-learn transformer. Its pickles name this module, so it must stay here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from beam_quantiles.api import in_memory
from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.apply.encoding import Encode, Encodings
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES
from beam_quantiles.columns.names import chosen_by
from beam_quantiles.columns.values import arrow_array, is_missing
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.fit.accuracy import epsilon_to_cut
from beam_quantiles.fit.query import NumBuckets, Query
from beam_quantiles.scorecards.supervised import Constraints

_VERSION = 2  # of its pickle; version 1 held the objects themselves

# The columns that are added to X.
_WEIGHT = "<sample_weight>"
_TARGET = "<y>"
# Arguments that not every use has, with their defaults.
_ONLY_SUPERVISED = {"min_share": 0.05, "monotonic": None, "objective": "gain"}
_ONLY_TO_FIT = {
    "num_buckets": 10,
    "epsilon": None,
    "between": False,
    "categorical": None,
    "special": None,
    "supervised": False,
    "event": None,
    **_ONLY_SUPERVISED,
}


class Bucketizer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Puts each column's bucket in its place: as float64 with NaN for missing, or as a label.

    The columns of a data frame keep their types. Those of an array are named x0, x1 and so on. The
    arguments are those of `BucketBoundaries`, `SupervisedBoundaries` and `Bucketize`, and:

    Args:
        num_buckets: A dict here, or as `encode`, does not choose the columns: all of X's are used.
        supervised: Chooses the buckets that best separate `y`. Without it, "woe" and "mean" still
            measure `y`.
        boundaries: Are applied as they are, and `fit` changes nothing. See `from_boundaries`.

    Attributes:
        boundaries_: The `Boundaries`, which can be saved, or turned into SQL.

    Example:
        model = make_pipeline(Bucketizer(6, encode="woe", supervised=True), LogisticRegression())
    """

    def __init__(
        self,
        num_buckets: NumBuckets = 10,
        *,
        encode: Encode = "bucket",
        missing: str | None = None,
        epsilon: float | None = None,
        between: bool = False,
        categorical: Sequence[str] | bool | None = None,
        special: Any = None,
        supervised: bool = False,
        min_share: float = 0.05,
        monotonic: Any = None,
        objective: str = "gain",
        event: Any = None,
        boundaries: Boundaries | None = None,
    ) -> None:
        self.num_buckets = num_buckets
        self.encode = encode
        self.missing = missing
        self.epsilon = epsilon
        self.between = between
        self.categorical = categorical
        self.special = special
        self.supervised = supervised
        self.min_share = min_share
        self.monotonic = monotonic
        self.objective = objective
        self.event = event
        self.boundaries = boundaries

    @classmethod
    def from_boundaries(
        cls, cuts: Boundaries, *, encode: Encode = "bucket", missing: str | None = None
    ) -> Self:
        """One that is fitted already.

        It finds a frame's columns by name; an array has the keys, then the features.
        """
        return cls(boundaries=cuts, encode=encode, missing=missing).fit(None)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finds `boundaries_`."""
        self._check_arguments()
        if self.boundaries is not None:
            self.boundaries_ = self.boundaries
            return self

        columns = self._columns(X, reset=True)
        self._encodings().columns(tuple(columns))  # checks its names
        query = Query.for_buckets(self.num_buckets)
        chosen_by(query.buckets_by_column, "num_buckets", tuple(columns))  # likewise
        self._buckets_by_column = {name: query.buckets_of_column(name) for name in columns}
        most_buckets = max(self._buckets_by_column.values(), default=query.num_buckets)
        self._summaries = FeatureSummaries(
            columns=list(columns),
            weight=_WEIGHT,
            epsilon=epsilon_to_cut(most_buckets, self.epsilon, self.between),
            categorical=self.categorical,
            special=self.special,
        )
        options = self._summaries._options
        batch = self._batch(columns, y, sample_weight)
        batch.require(options.named)
        event = self.event
        if event is None and self._encodes_as("woe"):
            # Naming one says that y has two classes, whatever they are.
            event = max(batch.array(_TARGET).unique().to_pylist())

        if self.supervised:
            if query.buckets_by_column:
                raise UsageError("with supervised=True, num_buckets is one number for all columns")
            constraints = Constraints(
                query.num_buckets,
                self.min_share,
                self.monotonic,
                self.objective,
                event,
                self.between,
            )
            self.boundaries_ = in_memory.supervised(batch, _TARGET, options, constraints)
            return self
        self._add(batch)
        if self._needs_target():
            self.boundaries_ = in_memory.measured(self.boundaries_, batch, _TARGET, options, event)
        return self

    @available_if(lambda self: not self._needs_target() and self.boundaries is None)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows to those seen so far.

        A fit with a target takes two passes, so has no such method.
        """
        if not hasattr(self, "_summaries"):
            return self.fit(X, y, sample_weight)
        self._add(self._batch(self._columns(X, reset=False), y, sample_weight))
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        encodings = self._encodings()
        bucketizer = self.boundaries_._bucketizer(encodings=encodings)
        bucketizer.require(encodings.columns(None))
        metadata = X.schema.metadata if isinstance(X, ARROW_TABLES) else None  # as `ReadTable` left
        batch = Batch(pa.table(self._columns(X, reset=False), metadata=metadata))
        batch.require(bucketizer.needed)
        by_name = bucketizer.columns(batch, Counter())
        for name, column in by_name.items():
            if pa.types.is_nested(column.type):
                raise DataError(
                    f"{name!r} would hold several values in a row, and a matrix has room for one; "
                    "apply lists and nested columns with Boundaries.apply"
                )
        added = by_name.values()
        dtype = object if self._encodes_as("label") else np.float64
        return np.array([column.to_numpy(zero_copy_only=False) for column in added], dtype).T

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        if self.boundaries is None:
            names = super().get_feature_names_out(input_features)
        else:
            names = list(self.boundaries_)
        return np.array(list(map(self._encodings().name, names)), object)

    def __getstate__(self) -> dict[str, Any]:
        """Boundaries and summaries go in their stored formats, which later releases read."""
        state = dict(super().__getstate__())
        stored: dict[str, str | bytes] = {}
        for name in ("boundaries", "boundaries_"):
            if isinstance(state.get(name), Boundaries):
                stored[name] = state.pop(name).to_json()
        if "_summaries" in state:
            stored["_summaries"] = state.pop("_summaries").to_bytes()
        return state | {"_version": _VERSION, "_stored": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_version", 1)
        if version > _VERSION:
            raise DataError(
                f"the Bucketizer has format version {version}; upgrade beam-quantiles to read it"
            )
        for name, data in state.pop("_stored", {}).items():
            read: Any = (
                FeatureSummaries.from_bytes if name == "_summaries" else Boundaries.from_json
            )
            state[name] = read(data)
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "boundaries_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self._needs_target()
        tags.transformer_tags.preserves_dtype = [] if self._encodes_as("label") else ["float64"]
        return tags

    def _needs_target(self) -> bool:
        return self.boundaries is None and (
            bool(self.supervised) or self._encodes_as("woe", "mean")
        )

    def _encodes_as(self, *names: str) -> bool:
        """scikit-learn asks before it fits, so this does not check the argument."""
        used = self.encode.values() if isinstance(self.encode, Mapping) else [self.encode]
        return any(name in names for name in used)

    def _encodings(self) -> Encodings:
        return Encodings.checked(self.encode, self.missing)

    def _check_arguments(self) -> None:
        self._encodings()
        if self.boundaries is not None:
            self._refuse(_ONLY_TO_FIT, "boundaries that are given")
            return
        unused = {"epsilon": None} if self.supervised else _ONLY_SUPERVISED
        self._refuse(unused, f"supervised={self.supervised}")
        if not self._needs_target():
            self._refuse({"event": None}, "a fit without y")

    def _refuse(self, defaults: Mapping[str, Any], what: str) -> None:
        for name, default in defaults.items():
            if getattr(self, name) != default:
                raise UsageError(f"{name} does not go with {what}")

    def _add(self, batch: Batch) -> None:
        self._summaries.add(batch)
        self.boundaries_ = self._summaries.boundaries(self._buckets_by_column, between=self.between)

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """X's columns as Arrow arrays. With `reset`, scikit-learn notes their names anew."""
        if hasattr(X, "iloc") and hasattr(X, "columns"):  # pandas
            names = list(X.columns)
            arrays = [arrow_array(X.iloc[:, i]) for i in range(X.shape[1])]
        elif hasattr(X, "columns"):  # Arrow, or polars
            table = pa.table(X)
            names = table.column_names
            arrays = table.columns
        else:
            X = self._checked_matrix(X)
            names = []
            arrays = [arrow_array(np.ascontiguousarray(column)) for column in X.T]

        if self.boundaries is None:
            validate_data(self, X, reset=reset, skip_check_array=True)
            names = list(super().get_feature_names_out())
        elif not names or not all(isinstance(name, str) for name in names):
            names = [*self.boundaries.by, *self.boundaries]
        if len(names) != len(arrays):
            raise UsageError(
                f"X has {len(arrays)} features, but these boundaries need {len(names)}"
            )
        return dict(zip(names, arrays, strict=True))

    def _checked_matrix(self, X: Any) -> np.ndarray:
        if getattr(X, "dtype", None) == np.dtype(object):  # it may hold pandas' NA
            X = np.where(np.vectorize(is_missing, [bool])(X), None, X)
        given_categories = self.boundaries is not None and self.boundaries._table.categories
        dtype = None if self.categorical or given_categories else "numeric"
        return check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)

    def _batch(self, columns: dict[str, Any], y: Any, sample_weight: Any) -> Batch:
        size = len(next(iter(columns.values()), ()))
        weights = np.ones(size) if sample_weight is None else np.asarray(sample_weight, np.float64)
        if weights.shape not in ((), (size,)):
            raise UsageError(
                f"sample_weight has the shape {weights.shape}, but there are {size} rows"
            )
        if not weights.any():
            raise DataError("there are no rows, or every sample weight is zero")
        more = {_WEIGHT: np.broadcast_to(weights, size).copy()}
        if self._needs_target():
            if y is None:
                raise UsageError(
                    "this Bucketizer requires y to be passed, but the target y is None"
                )
            target = arrow_array(column_or_1d(y))
            if target.null_count or len(target) != size:
                raise DataError(f"y must have a value for each of the {size} rows")
            more[_TARGET] = target
        return Batch(pa.table(columns | more))
