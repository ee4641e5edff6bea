"""What measured boundaries keep of the rows that they were fitted on: the field `fit`."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns import json_texts
from beam_quantiles.results import as_json, from_json
from beam_quantiles.results.table import SCORES, ResultTable
from beam_quantiles.tables.counts import COUNTS

_FIGURES_OF_ROWS = (*COUNTS, "min", "max", "mean", "std")


class AtFit(NamedTuple):
    """Of some rows of boundaries.

    Attributes:
        texts: Each row's `fit`, as JSON.
        weights: For each bucket of each row, a number in proportion to its weight at the fit.
            Failing that, to its weight among the last rows that were measured. Failing that, 0.
        is_weighted: For each row, whether those are of a column of weights, and not of rows.
    """

    texts: np.ndarray
    weights: np.ndarray
    is_weighted: np.ndarray


def of(boundaries: ResultTable, were_edited: np.ndarray) -> AtFit:
    figures = as_json.figure_members(boundaries)
    members = {name: figures[name] for name in (*_FIGURES_OF_ROWS, *SCORES)}
    members["shares"] = as_json.share_texts(boundaries)
    plain = {name: texts for name, texts in members.items() if name not in SCORES}
    weights, offsets, _ = boundaries.bucket_shares()
    texts = as_json.as_stored(json_texts.objects(plain))
    is_weighted = boundaries.weighted.copy()

    # Buckets and an earlier `fit` come from a file, in which anything may have been edited.
    with_evidence = np.flatnonzero(
        (boundaries.buckets != "") | (boundaries.fit != "") | were_edited
    )
    own_members = {name: member.take(with_evidence) for name, member in members.items()}
    own_figures = json_texts.objects(own_members).to_pylist()
    for row, own in zip(with_evidence.tolist(), own_figures, strict=True):
        span = slice(offsets[row], offsets[row + 1])
        num_buckets = span.stop - span.start
        latest_buckets = json.loads(boundaries.buckets[row] or "null")
        earlier_fit = json.loads(boundaries.fit[row] or "null")
        if were_edited[row] or not _are_buckets(latest_buckets, num_buckets):
            latest_buckets = None

        latest = json.loads(own) | {"buckets": latest_buckets}
        given = earlier_fit or latest
        if latest_buckets and _are_of_the_same_rows(given, latest):
            given = latest | given  # which gives edited buckets their scores at the fit again
        names: tuple[str, ...] = _FIGURES_OF_ROWS
        if latest_buckets and _are_buckets(given.get("buckets"), num_buckets):
            names += (*SCORES, "buckets")
        if not were_edited[row] and from_json.are_shares([given.get("shares")], [num_buckets]):
            names += ("shares",)
        fit = {name: given[name] for name in names if name in given}

        buckets = fit.get("buckets") or latest_buckets or []
        texts[row] = json.dumps(fit)
        weights[span] = fit.get("shares") or [bucket["weight"] for bucket in buckets] or 0.0
        is_weighted[row] |= any(map(_shows_weights, fit.get("buckets", ())))
    return AtFit(texts, weights, is_weighted)


def _are_of_the_same_rows(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """As far as their exact figures show."""
    return all(first.get(name) == second.get(name) for name in ("count", "missing", "min", "max"))


def _are_buckets(buckets: Any, num_buckets: int) -> bool:
    if not isinstance(buckets, list) or len(buckets) != num_buckets:
        return False
    weights = [bucket.get("weight") if isinstance(bucket, dict) else None for bucket in buckets]
    return all(isinstance(weight, int | float) and 0 <= weight < 1e308 for weight in weights)


def _shows_weights(bucket: dict[str, Any]) -> bool:
    """A bucket's weight comes from a sum of hessians, so even that of plain rows is rounded."""
    count = bucket.get("count")
    return isinstance(count, int) and not math.isclose(bucket["weight"], count, rel_tol=1e-6)
