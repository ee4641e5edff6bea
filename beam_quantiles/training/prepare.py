"""The first job: finds the features' boundaries, and keeps their buckets as small integers."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.pvalue import AsList, AsSingleton

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.columns import keys, layouts
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError, in_column
from beam_quantiles.fit.accuracy import epsilon_to_cut, epsilon_to_list
from beam_quantiles.fit.query import Query
from beam_quantiles.results import conversion
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps.coders import Table
from beam_quantiles.steps.fitting import Fit
from beam_quantiles.training import features, work, xgboost_model
from beam_quantiles.training.features import TARGET, WEIGHT
from beam_quantiles.training.settings import Settings
from beam_quantiles.training.work import WorkFolder
from beam_quantiles.training.xgboost_model import numbered_categories, one_bucket_each

_MOST_CATEGORIES = 10_000  # of a feature, that the model knows by name
_WORK_VERSION = 3  # part of the fingerprint, so that a folder with another layout is not resumed


def prepare(pipeline: beam.Pipeline, settings: Settings) -> None:
    """Adds the steps that leave the pieces, `START` and `FINGERPRINT` in the work folder."""
    folder = WorkFolder(settings.output)
    first_pass = features.read(pipeline, "Fit", settings.input, settings)
    weight = WEIGHT if settings.weight else None
    unused = [TARGET] if weight else [TARGET, WEIGHT]
    select = beam.Map(lambda table: table.drop_columns(unused)).with_output_types(Table)
    to_fit = first_pass.rows | "Features" >> select
    all_cuts = _fit(settings, weight).results(to_fit)
    cuts = AsSingleton(
        all_cuts
        | "Heaviest" >> beam.Map(_with_heaviest_categories, settings).with_output_types(Boundaries)
    )

    datasets = read_datasets(pipeline, settings)
    save_fingerprint(datasets, folder)
    pieces = []
    for name, rows in datasets.items():
        bucketed = rows | f"{name}Buckets" >> beam.ParDo(_BucketFn(), cuts).with_output_types(Table)
        pieces.append(bucketed | f"{name}Write" >> beam.Map(folder.write_piece, name))

    integer_types = first_pass.rows | beam.FlatMap(features.integer_types, settings)

    save = beam.Map(
        _save_start,
        settings,
        cuts=cuts,
        notes=AsList(first_pass.notes | beam.Distinct()),
        pieces=AsList(pieces | beam.Flatten()),
        integer_types=AsList(integer_types | "Types" >> beam.Distinct()),
        all_categories=AsSingleton(all_cuts),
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


def _fit(settings: Settings, weight: str | None) -> Fit:
    """It lists all the categories that the model may know by name."""
    most_listed = max(_MOST_CATEGORIES + 1, settings.num_buckets)
    options = Options(
        weight=weight,
        epsilon=epsilon_to_cut(settings.num_buckets, None, False),
        categorical=tuple(settings.categorical),
        category_epsilon=min(epsilon_to_list(settings.num_buckets, None), 1 / most_listed),
    )
    return Fit(options, None, Query(settings.num_buckets, num_category_buckets=most_listed))


def _with_heaviest_categories(all_cuts: ResultTable, settings: Settings) -> Boundaries:
    """With only as many as the trees tell apart."""
    cuts = {}
    for row, name in enumerate(all_cuts.row_names.to_pylist()):
        own = all_cuts.slice(row, row + 1)
        if not own.is_categorical[0]:
            [feature] = conversion.features_of(own, ())
            cuts[name] = feature.values
            continue
        all_fit = len(own.values) <= settings.num_buckets and not own.rank_error[0]
        heaviest = own.values if all_fit else own.values[: settings.num_buckets - 1]
        cuts[name] = one_bucket_each(keys.parts(own.categories.take(heaviest)))
    return Boundaries(cuts)


class _BucketFn(beam.DoFn):
    """Gives tables for `WorkFolder.write_piece`."""

    def start_bundle(self) -> None:
        self._numbering: Numbering | None = None

    def process(self, table: pa.Table, cuts: Boundaries) -> Iterator[pa.Table]:
        self._numbering = self._numbering or Numbering(cuts)
        yield self._numbering.small_integers(table)


class Numbering:
    """The numbers that the trees know values by. A category that is not listed is missing."""

    def __init__(self, cuts: Boundaries) -> None:
        numbered = {
            name: one_bucket_each(numbered_categories(each)) if isinstance(each, list) else each
            for name, each in cuts.items()
        }
        self._searches = Boundaries(numbered)._bucketizer().searches

    def small_integers(self, table: pa.Table) -> pa.Table:
        batch = Batch(table)
        columns = {}
        for name, search in self._searches.items():
            buckets = search.dense(batch).buckets.astype(np.int16)
            if search.is_categorical:
                buckets = np.where(buckets == search.num_buckets[0] - 1, np.int16(-1), buckets)
            columns[name] = buckets
        columns[TARGET] = table[TARGET]
        is_unweighted = (table[WEIGHT].to_numpy() == 1).all()
        columns[WEIGHT] = table[WEIGHT].cast(pa.int8()) if is_unweighted else table[WEIGHT]
        return pa.table(columns)


def _digest(table: pa.Table, dataset: str) -> int:
    """A digest of all that training sees of some rows."""
    hashed = hashlib.sha256(json.dumps([_WORK_VERSION, dataset, table.column_names]).encode())
    for column in table.columns:
        if pa.types.is_floating(column.type):
            hashed.update(column.to_numpy())
        else:
            labels = column.combine_chunks()
            if not layouts.is_text(labels.type):
                texts, codes, _ = keys.factorize([labels if len(labels) else [None]])
                labels = texts.take(codes)
            labels = layouts.plain(labels).cast(pa.string())
            hashed.update(pc.binary_length(labels).fill_null(-1).to_numpy())
            hashed.update(layouts.characters(labels.drop_null()).data)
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
    all_categories: ResultTable,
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


def _known_categories(name: str, cuts: Boundaries, all_categories: ResultTable) -> list[Any]:
    """The categories that the trees tell apart, by their numbers, and then the rarer ones."""
    own = all_categories.filter(all_categories.is_from([name]))
    known = keys.parts(own.categories.take(own.values))
    if len(set(map(type, known))) > 1:
        raise in_column(name, "XGBoost's categories are all text or all whole numbers")
    numbered = numbered_categories(cuts[name])
    return [*numbered, *sorted(set(known) - set(numbered))]
