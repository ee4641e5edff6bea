"""The first job: finds the features' boundaries, and keeps their buckets as small integers."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.pvalue import AsList, AsSingleton

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.apply.buckets import bucketize
from beam_quantiles.errors import DataError, in_column
from beam_quantiles.training import features, work, xgboost_model
from beam_quantiles.training.features import TARGET, WEIGHT
from beam_quantiles.training.settings import Settings
from beam_quantiles.training.work import WorkFolder
from beam_quantiles.training.xgboost_model import numbered_categories
from beam_quantiles.transforms.summarize import BucketBoundaries

_MOST_CATEGORIES = 10_000  # of a feature, that the model knows by name
_WORK_VERSION = 2  # part of the fingerprint, so that a folder with another layout is not resumed


def prepare(pipeline: beam.Pipeline, settings: Settings) -> None:
    """Adds the steps that leave the pieces, `START` and `FINGERPRINT` in the work folder."""
    folder = WorkFolder(settings.output)
    first_pass = features.read(pipeline, "Fit", settings.input, settings)
    weight = WEIGHT if settings.weight else None
    unused = [TARGET] if weight else [TARGET, WEIGHT]
    to_fit = first_pass.rows | "Features" >> beam.Map(lambda table: table.drop_columns(unused))
    fit = BucketBoundaries(settings.num_buckets, weight=weight, categorical=settings.categorical)
    cuts = AsSingleton(to_fit | fit)

    datasets = read_datasets(pipeline, settings)
    save_fingerprint(datasets, folder)
    pieces = []
    for name, rows in datasets.items():
        bucketed = rows | f"{name}Buckets" >> beam.Map(small_integers, cuts)
        pieces.append(bucketed | f"{name}Write" >> beam.Map(folder.write_piece, name))

    all_categories: Any = Boundaries()
    if settings.categorical:
        names = settings.categorical
        count_all = BucketBoundaries(_MOST_CATEGORIES + 1, columns=names, categorical=names)
        all_categories = AsSingleton(to_fit | "Known" >> count_all)
    integer_types = first_pass.rows | beam.FlatMap(features.integer_types, settings)

    save = beam.Map(
        _save_start,
        settings,
        cuts=cuts,
        notes=AsList(first_pass.notes | beam.Distinct()),
        pieces=AsList(pieces | beam.Flatten()),
        integer_types=AsList(integer_types | "Types" >> beam.Distinct()),
        all_categories=all_categories,
    )
    _ = first_pass.rows | beam.Map(_target_sums) | beam.CombineGlobally(sum) | save


def read_datasets(pipeline: beam.Pipeline, settings: Settings) -> dict[str, beam.PCollection]:
    return {
        name: features.read(pipeline, name, path, settings).rows
        for name, path in settings.datasets.items()
    }


def save_fingerprint(datasets: Mapping[str, beam.PCollection], folder: WorkFolder) -> None:
    """Adds the steps that leave a number in `FINGERPRINT`, which changes with any value."""
    digests = [
        rows | f"{name}Digest" >> beam.Map(_digest, name).with_output_types(Any)
        for name, rows in datasets.items()
    ]
    # They are summed, so their order does not matter.
    add_up = beam.CombineGlobally(sum).with_output_types(Any)
    total = digests | "Digests" >> beam.Flatten() | "SumDigests" >> add_up
    _ = total | "SaveDigest" >> beam.Map(lambda total: folder.write(work.FINGERPRINT, f"{total:x}"))


def small_integers(table: pa.Table, cuts: Boundaries) -> pa.Table:
    """A table for `WorkFolder.write_piece`."""
    columns = {}
    for name, boundaries in cuts.items():
        if isinstance(boundaries, list):
            buckets = _category_numbers(table, name, numbered_categories(boundaries))
        else:
            buckets = bucketize(table[name], boundaries)
        columns[name] = buckets.fill_null(-1).cast(pa.int16())
    columns[TARGET] = table[TARGET]
    is_unweighted = (table[WEIGHT].to_numpy() == 1).all()
    columns[WEIGHT] = table[WEIGHT].cast(pa.int8()) if is_unweighted else table[WEIGHT]
    return pa.table(columns)


def _category_numbers(table: pa.Table, name: str, categories: list[Any]) -> pa.ChunkedArray:
    """Numbers a column's categories. One that is not listed is missing, as to XGBoost."""
    groups = [[category] for category in categories]
    one_bucket_each = Boundaries({name: [*groups, []]})
    numbers = one_bucket_each.apply(table.select([name]))[f"{name}_bucket"]
    return pc.if_else(pc.less(numbers, len(categories)), numbers, None)


def _digest(table: pa.Table, dataset: str) -> int:
    """A digest of all that training sees of some rows."""
    hashed = hashlib.sha256(json.dumps([_WORK_VERSION, dataset, table.column_names]).encode())
    for column in table.columns:
        if pa.types.is_floating(column.type):
            hashed.update(column.to_numpy().tobytes())
        else:
            hashed.update(json.dumps(column.to_pylist(), default=str).encode())
    return int.from_bytes(hashed.digest()[:16])


def _target_sums(table: pa.Table) -> np.ndarray:
    weights = table[WEIGHT].to_numpy()
    return np.array([table[TARGET].to_numpy() @ weights, weights.sum()])


def _save_start(
    target_sums: np.ndarray,
    settings: Settings,
    cuts: Boundaries,
    notes: list[str],
    pieces: list[tuple[str, str]],
    integer_types: list[tuple[str, str]],
    all_categories: Boundaries,
) -> None:
    weighted_sum, total_weight = target_sums.tolist()
    if not total_weight or not len(cuts):
        raise DataError(f"{settings.input}: no row has a target, or no column is a feature")
    widest_last = sorted(integer_types, key=lambda pair: xgboost_model.INTEGER_TYPES[pair[1]])
    start = work.Start(
        cuts=cuts.to_json(),
        mean=weighted_sum / total_weight,
        notes=sorted(notes),
        pieces=list(pieces),
        known_categories={
            name: _known_categories(name, cuts, all_categories) for name in settings.categorical
        },
        integer_types=dict(widest_last),
    )
    WorkFolder(settings.output).write(work.START, start)


def _known_categories(name: str, cuts: Boundaries, all_categories: Boundaries) -> list[Any]:
    """The categories that the trees tell apart, by their numbers, and then the rarer ones."""
    known = [category for group in (*cuts[name], *all_categories[name]) for category in group]
    if len(set(map(type, known))) > 1:
        raise in_column(name, "XGBoost's categories are all text or all whole numbers")
    numbered = numbered_categories(cuts[name])
    return [*numbered, *sorted(set(known) - set(numbered))]
