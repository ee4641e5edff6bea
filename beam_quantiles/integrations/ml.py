"""Boundaries as a step of Beam's `MLTransform`."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.ml.transforms.base import ArtifactMode, MLTransform, MLTransformProvider

from beam_quantiles import beam_internals, storage
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.columns.batch import ARROW_TABLES, Names, as_mapping, names_of
from beam_quantiles.errors import UsageError
from beam_quantiles.io.save import Save
from beam_quantiles.transforms import bucketize, schemas
from beam_quantiles.transforms.summarize import BucketBoundaries


class Bucketize(MLTransformProvider):
    """Puts each column's bucket in its place, as the other steps of an `MLTransform` do.

    With `write_artifact_location` it fits boundaries, saves them there and applies them. With
    `read_artifact_location` it applies those. `encode` and `missing` are those of
    `beam_quantiles.Bucketize`, and `options` those of `BucketBoundaries`.

    Example:
        rows | MLTransform(write_artifact_location="art").with_transform(Bucketize(["age"], 10))
    """

    def __init__(
        self,
        columns: Names,
        num_buckets: int = 10,
        *,
        encode: str = "bucket",
        missing: str | None = None,
        **options: Any,
    ) -> None:
        BucketBoundaries(num_buckets, columns=columns, **options)  # checks them
        if Encoding(encode, missing).encode in ("woe", "mean"):
            raise UsageError(f"encode={encode!r} needs a target; fit with SupervisedBoundaries")
        named = names_of(columns, "columns")
        if not named:
            raise UsageError("columns must name at least one")
        categorical = names_of(options.get("categorical"), "categorical") or ()
        self.columns = list(dict.fromkeys([*named, *categorical]))
        self._fit = {"num_buckets": num_buckets} | options
        self._apply = {"encode": encode, "missing": missing}

    def get_ptransform_for_processing(self, **kwargs: Any) -> beam.PTransform:
        path = storage.join(kwargs["artifact_location"], "boundaries.json")
        return Step(path, kwargs["artifact_mode"], self.columns, self._fit, self._apply)


class Step(beam.PTransform):
    """`MLTransform` stores this with jsonpickle, so its name and attributes are a format.

    This is version 1.
    """

    def __init__(
        self, path: str, mode: str, columns: list[str], fit: dict[str, Any], apply: dict[str, Any]
    ) -> None:
        super().__init__(f"Bucketize({', '.join(columns)})")
        self.version = 1
        self.path = path
        self.artifact_mode = mode
        self.columns = columns
        self.fit = fit  # the arguments of `BucketBoundaries`
        self.apply = apply  # those of `Bucketize`

    def with_exception_handling(self, **_: Any) -> NoReturn:
        """Without this method, `MLTransform` would leave the step out."""
        raise UsageError(
            "Bucketize works on many rows at once, so it does not go with with_exception_handling"
        )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        if self.version != 1:
            raise UsageError(
                f"the artifact has format version {self.version}; upgrade beam-quantiles to read it"
            )
        cuts: Any
        if self.artifact_mode != ArtifactMode.PRODUCE:
            cuts = self._path_where_it_was_read(rows.pipeline)
        else:
            cuts = rows | BucketBoundaries(columns=self.columns, **self.fit)
            _ = cuts | Save(self.path)
        added = rows | "Apply" >> bucketize.Bucketize(cuts, columns=self.columns, **self.apply)
        encoding = Encoding(**self.apply)
        new_names = {name: encoding.name(name) for name in self.columns}
        element_type = added.element_type
        fields = schemas.fields_of(element_type)
        if fields:
            element_type = schemas.row_type(_replaced(fields, new_names), like=element_type)
        return added | "Replace" >> beam.Map(_in_place, new_names).with_output_types(element_type)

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


def _replaced(fields: Mapping[str, Any], new_names: dict[str, str]) -> dict[str, Any]:
    """Each new field under the name of its old one. That of a nested field comes last."""
    added = set(new_names.values())
    names = dict.fromkeys([*fields, *new_names])
    return {name: fields[new_names.get(name, name)] for name in names if name not in added}


def _in_place(element: Any, new_names: dict[str, str]) -> Any:
    if isinstance(element, ARROW_TABLES):
        columns = dict(zip(element.column_names, element.columns, strict=True))
        return type(element).from_pydict(_replaced(columns, new_names))
    fields = _replaced(dict(as_mapping(element)), new_names)
    return fields if isinstance(element, Mapping) else beam.Row(**fields)
