"""Buckets, scaling and vocabularies as steps of Beam's `MLTransform`."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.ml.transforms.base import ArtifactMode, MLTransform, MLTransformProvider

from beam_quantiles import beam_internals, limits, storage
from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.apply.encoding import Encode, Encodings, Missing
from beam_quantiles.columns import frames, keys, tokens
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, as_mapping, is_table
from beam_quantiles.columns.names import Names, names_of
from beam_quantiles.errors import UsageError, about_column, check_integer
from beam_quantiles.fit.accuracy import COARSE_EPSILON
from beam_quantiles.fit.query import NumBuckets
from beam_quantiles.io.save import Save
from beam_quantiles.results import building
from beam_quantiles.steps import schemas
from beam_quantiles.tables import labels
from beam_quantiles.transforms import bucketize
from beam_quantiles.transforms.summarize import BucketBoundaries


class Bucketize(MLTransformProvider):
    """Puts each column's bucket in its place, as the other steps of an `MLTransform` do.

    With `write_artifact_location` it fits boundaries, saves them there and applies them. With
    `read_artifact_location` it applies those. `encode` and `missing` are those of
    `beam_quantiles.Bucketize`, and `options` those of `BucketBoundaries`. `name` is the step's
    label, and `elementwise` must be False.

    Example:
        rows | MLTransform(write_artifact_location="art").with_transform(Bucketize(["age"], 10))
    """

    def __init__(
        self,
        columns: Names,
        num_buckets: NumBuckets = 10,
        *,
        encode: Encode = "bucket",
        missing: Missing = None,
        elementwise: bool = False,
        name: str | None = None,
        **options: Any,
    ) -> None:
        _refuse_unless("elementwise", elementwise, False)
        fit = BucketBoundaries(num_buckets, columns=columns, **options)  # checks them
        encodings = Encodings.checked(encode, missing)
        for how in {"woe", "mean"}.intersection(encodings.used):
            raise UsageError(f"encode={how!r} needs a target; fit with SupervisedBoundaries")
        if not names_of(columns, "columns"):
            raise UsageError("columns must name at least one")
        self.columns = list(fit._options.columns or ())
        encodings.columns(tuple(self.columns))  # checks its names
        self._fit = {"num_buckets": num_buckets} | options
        self._apply = {"encode": encode, "missing": missing}
        self._delimiters: str | None = None
        self._vocabulary_size: int | None = None
        self._label = name

    def get_ptransform_for_processing(self, **kwargs: Any) -> beam.PTransform:
        path = storage.join(kwargs["artifact_location"], "boundaries.json")
        step = Step(path, kwargs["artifact_mode"], self.columns, self._fit, self._apply)
        step.delimiters = self._delimiters
        step.vocabulary_size = self._vocabulary_size
        step.label = self._label or f"{type(self).__name__}({', '.join(self.columns)})"
        return step


class ScaleToZScore(Bucketize):
    """Puts (x - mean) / std in each column's place, as Beam's step of this name does with tft.

    Args:
        columns: Of numbers, or of lists of them.
        elementwise: Must be False: the items of a list share one scale.
        name: The step's label.

    Example:
        rows | MLTransform(write_artifact_location="art").with_transform(ScaleToZScore(["age"]))
    """

    def __init__(
        self, columns: Names, *, elementwise: bool = False, name: str | None = None
    ) -> None:
        super().__init__(
            columns, 2, encode="z_score", elementwise=elementwise, name=name, epsilon=COARSE_EPSILON
        )


class ScaleTo01(Bucketize):
    """Puts (x - min) / (max - min) in each column's place. The arguments are `ScaleToZScore`'s.

    Example:
        rows | MLTransform(write_artifact_location="art").with_transform(ScaleTo01(["income"]))
    """

    def __init__(self, columns: Names, elementwise: bool = False, name: str | None = None) -> None:
        super().__init__(
            columns,
            2,
            encode="zero_one",
            elementwise=elementwise,
            name=name,
            epsilon=COARSE_EPSILON,
        )


class ComputeAndApplyVocabulary(Bucketize):
    """Puts each category's index in its place, as Beam's step of this name does with tft.

    The commonest is 0. Every category is counted, so a worker's memory grows with their number.
    As in tft, text that is empty or has a line break is outside the vocabulary.

    Args:
        columns: Of text or whole numbers, or of lists of them.
        split_string_by_delimiter: Text is first split into tokens at each of these characters.
        default_value: Must be -1, which a category outside the vocabulary gets.
        top_k: The most categories in the vocabulary.
        frequency_threshold: Must be None.
        num_oov_buckets: 0, or 1 to give a category outside the vocabulary the next index.
        vocab_filename: Must be None: the vocabulary is in the artifact's `boundaries.json`.
        name: The step's label.

    Example:
        step = ComputeAndApplyVocabulary(["review"], split_string_by_delimiter=" ", top_k=5_000)
    """

    def __init__(
        self,
        columns: Names,
        split_string_by_delimiter: str | None = None,
        *,
        default_value: Any = -1,
        top_k: int | None = None,
        frequency_threshold: int | None = None,
        num_oov_buckets: int = 0,
        vocab_filename: str | None = None,
        name: str | None = None,
    ) -> None:
        _refuse_unless("default_value", default_value, -1)
        _refuse_unless("frequency_threshold", frequency_threshold, None)
        _refuse_unless("num_oov_buckets", num_oov_buckets, 0, 1)
        _refuse_unless("vocab_filename", vocab_filename, None)
        size = limits.BUCKETS if top_k is None else check_integer("top_k", top_k, 1, limits.BUCKETS)
        columns = names_of(columns, "columns")
        encode: Encode = "bucket" if num_oov_buckets else "index"
        super().__init__(
            columns, limits.BUCKETS, encode=encode, name=name, categorical=columns, epsilon=0.0
        )
        self._delimiters = split_string_by_delimiter or None
        self._vocabulary_size = size


def _refuse_unless(argument: str, given: Any, *supported: Any) -> None:
    if given not in supported:
        choices = " or ".join(map(repr, supported))
        raise UsageError(f"{argument}={given!r} is not supported; it can only be {choices}")


class Step(beam.PTransform):
    """`MLTransform` stores this with jsonpickle, so its name and attributes are a format.

    This is version 2, which added `delimiters`.
    """

    delimiters: str | None = None  # that text is split at first
    vocabulary_size: int | None = None  # only the fit needs it

    def __init__(
        self, path: str, mode: str, columns: list[str], fit: dict[str, Any], apply: dict[str, Any]
    ) -> None:
        super().__init__(f"Bucketize({', '.join(columns)})")
        self.version = 2
        self.path = path
        self.artifact_mode = mode
        self.columns = columns
        self.fit = fit  # the arguments of `BucketBoundaries`
        self.apply = apply  # those of `Bucketize`

    def with_exception_handling(self, **_: Any) -> NoReturn:
        """Without this method, `MLTransform` would leave the step out."""
        raise UsageError(
            "this step works on many rows at once, so it does not go with with_exception_handling"
        )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        if self.version not in (1, 2):
            raise UsageError(
                f"the artifact has format version {self.version}; upgrade beam-quantiles to read it"
            )
        if self.delimiters:
            split = beam.Map(_in_tokens, self.columns, self.delimiters)
            rows |= "Split" >> split.with_output_types(Any)
        cuts: Any
        if self.artifact_mode != ArtifactMode.PRODUCE:
            cuts = self._path_where_it_was_read(rows.pipeline)
        else:
            cuts = self._fitted(rows)
            _ = cuts | Save(self.path)
        apply = bucketize.Bucketize(cuts, columns=self.columns, **self.apply)
        encodings = dataclasses.replace(apply._request.encodings, suffix="_to_take_its_place")
        apply._request = dataclasses.replace(apply._request, encodings=encodings)
        added = rows | "Apply" >> apply
        new_names = {name: encodings.name(name) for name in self.columns}
        element_type = added.element_type
        fields = schemas.fields_of(element_type)
        if fields:
            element_type = schemas.row_type(_replaced(fields, new_names), like=element_type)
        return added | "Replace" >> beam.Map(_in_place, new_names).with_output_types(element_type)

    def _fitted(self, rows: beam.PCollection) -> beam.PCollection:
        cuts = rows | BucketBoundaries(columns=self.columns, **self.fit)
        if self.vocabulary_size is None:
            return cuts
        shorten = beam.Map(_as_vocabularies, self.vocabulary_size).with_output_types(Boundaries)
        return cuts | "Vocabulary" >> shorten

    def _path_where_it_was_read(self, pipeline: beam.Pipeline) -> str:
        """`path` is where the artifacts were written, and they may have been moved or copied since.

        `MLTransform` gives each step a folder of its own within theirs, and tells a stored step
        nothing of the new one.
        """
        *_, own_folder, name = re.split(r"[/\\]", self.path)
        for transform in beam_internals.enclosing_transforms(pipeline):
            if isinstance(transform, MLTransform):
                folder = storage.join(beam_internals.artifact_location(transform), own_folder)
                return storage.join(folder, name)
        return self.path


def _as_vocabularies(cuts: Boundaries, size: int) -> Boundaries:
    """Of each feature's categories, the first so many that a vocabulary can hold."""
    rows = []
    for feature in cuts.features:
        categories = itertools.chain.from_iterable(feature.values)
        kept = itertools.islice(filter(tokens.fits_a_vocabulary, categories), size)
        buckets = [*([category] for category in kept), []]
        rows.append((keys.NO_KEY, dataclasses.replace(feature, values=buckets, shares=None)))
    return cuts._with_table(labels.with_types_of(building.table_of(rows), cuts._table), by=())


def _replaced(fields: Mapping[str, Any], new_names: dict[str, str]) -> dict[str, Any]:
    """Each new field under the name of its old one. That of a nested field comes last."""
    added = set(new_names.values())
    names = dict.fromkeys([*fields, *new_names])
    return {name: fields[new_names.get(name, name)] for name in names if name not in added}


def _in_place(element: Any, new_names: dict[str, str]) -> Any:
    if frames.is_frame(element):
        return frames.with_columns_replaced(element, new_names)
    if isinstance(element, ARROW_TABLES):
        columns = dict(zip(element.column_names, element.columns, strict=True))
        return type(element).from_pydict(_replaced(columns, new_names))
    fields = _replaced(dict(as_mapping(element)), new_names)
    return fields if isinstance(element, Mapping) else beam.Row(**fields)


def _in_tokens(element: Any, columns: list[str], delimiters: str) -> Any:
    """The element with lists of tokens in the place of some columns' text."""
    if not is_table(element):
        fields = dict(as_mapping(element))
        for name in fields.keys() & columns:
            with about_column(name):
                fields[name] = tokens.of_value(fields[name], delimiters)
        return fields if isinstance(element, Mapping) else beam.Row(**fields)

    batch = Batch(element)
    new_names = {name: f"{name}\0tokens" for name in columns if name in batch.names}
    added = {}
    for name, new_name in new_names.items():
        with about_column(name):
            added[new_name] = tokens.of_column(batch.array(name), delimiters)
    return _in_place(batch.extended(added), new_names)
