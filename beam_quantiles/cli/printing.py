"""Results as tables for a terminal. A `brief` one is shown while the whole goes to a file."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tabulate import tabulate

from beam_quantiles import storage
from beam_quantiles.api.results import Results
from beam_quantiles.apply import encoding
from beam_quantiles.cli import progress
from beam_quantiles.cli.main import printable, say
from beam_quantiles.errors import listing
from beam_quantiles.io import writers
from beam_quantiles.report.spelling import spell
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature, FeatureDrift
from beam_quantiles.results.table import SCORES, DriftTable, ResultTable
from beam_quantiles.scorecards.evidence import by_strength
from beam_quantiles.trees.splits import Split

_WIDEST_CELL = 64  # which holds the label of a bucket of nanoseconds
_BRIEF_ROWS = 60
_BRIEF_VALUES = 24
_MANY_ROWS = 1_000  # of a longer result, only the top is of use on a screen


def deliver(
    output: str | None,
    to_json: Callable[[], str],
    to_arrow: Callable[[], pa.Table],
    for_terminal: Callable[[bool], str],
) -> None:
    """Writes a result to --output, and prints it. `for_terminal` is told whether to be brief."""
    progress.phase("Writing the result")
    if output == "-":
        as_json = to_json()
        progress.end()
        sys.stdout.write(as_json)
        return
    if output and writers.names_a_table(output):
        num_escaped = writers.write_whole(output, to_arrow())
        if num_escaped:
            say(f"warning: formula-like cells that got a leading ': {num_escaped:,}")
    elif output:
        storage.write(output, to_json().encode())
    codec = sys.stdout.encoding or "utf-8"
    text = for_terminal(bool(output))
    progress.end()
    print(text.encode(codec, "backslashreplace").decode(codec))
    if output:
        say(f"Wrote {output}")


def boundaries(result: Results[Any], brief: bool) -> str:
    table = result._table
    scores = [name for name in SCORES if not np.isnan(getattr(table, name)).all()]
    headers = [*_common_headers(result), *(name.replace("_", " ") for name in scores), "boundaries"]
    rows = []
    for feature in _first_features(by_strength(result._in_order), result.by, brief):
        score_cells = [_number(getattr(feature, name)) for name in scores]
        rows.append([*_common_cells(feature), *score_cells, _boundaries_cell(feature, brief)])
    _wrap_last_column(headers, rows)
    left = [*range(len(result.by) + 1), len(headers) - 1]
    return _table(headers, rows, left, total=len(result._table))


def quantiles(result: Results[Any], at: Sequence[float], brief: bool) -> str:
    headers = [*_common_headers(result), *(f"{100 * p:.10g}%" for p in at)]
    rows = [
        [*_common_cells(feature), *_quantile_cells(feature, len(at))]
        for feature in _first_features(result._in_order, result.by, brief)
    ]
    return _table(headers, rows, range(len(result.by) + 1), total=len(result._table))


def drift(ranked: DriftTable, by: Sequence[str], brief: bool) -> str:
    headers = [*by, "feature", "psi", "ks", "count before", "now", "missing before", "now"]
    has_alarms = (ranked.alarm != "").any()
    headers += ["alarm"] * int(has_alarms)
    rows = []
    for feature in _first_features(ranked, by, brief):
        assert isinstance(feature, FeatureDrift)
        psi = _with_bounds(feature.psi, feature.psi_bounds)
        rows.append(
            [
                *_key_cells(feature),
                printable(feature.name),
                f"only in {feature.only_in}" if feature.only_in else psi,
                _with_bounds(feature.ks, feature.ks_bounds),
                f"{feature.reference_count:,}",
                f"{feature.count:,}",
                _percentage(feature.reference_missing_share),
                _percentage(feature.missing_share),
                *([", ".join(feature.alarm)] if has_alarms else []),
            ]
        )
    left_aligned = [*range(len(by) + 3), len(by) + 7]
    return _table(headers, rows, left_aligned, total=len(ranked))


def splits(ranked: list[Split], brief: bool) -> str:
    if not ranked:
        return "No feature has a split with a positive gain."
    has_nodes = any(split.node for split in ranked)
    rows = []
    for split in ranked[: _num_shown(len(ranked), brief)]:
        row = {"node": str(split.node)} if has_nodes else {}
        row |= {
            "feature": printable(split.feature),
            "gain": _number(split.gain),
            "adjusted": _number(split.adjusted_gain),
            "goes left": _goes_left(split),
            "missing": split.missing,
            "rows left": f"{split.left.count:,}",
            "rows right": f"{split.right.count:,}",
            "left leaf": _leaf(split.left.leaf),
            "right leaf": _leaf(split.right.leaf),
        }
        rows.append(row)
    headers = list(rows[0])
    left = [headers.index(name) for name in ("feature", "goes left", "missing")]
    return _table(headers, [list(row.values()) for row in rows], left, total=len(ranked))


def measured(
    ranked: ResultTable,
    by: Sequence[str],
    by_bucket: Callable[[list[Feature]], pa.Table],
    brief: bool,
) -> str:
    """Each feature's figures beside those of the fit, and then the buckets of the first ones."""
    shown = _first_features(ranked, by, brief)
    headers = [*by, "feature"]
    rows = [[*_key_cells(feature), printable(feature.name)] for feature in shown]
    for name in ("psi", "information_value", "gini"):
        now = [getattr(feature, name) for feature in shown]
        at_fit = [(feature.fit or {}).get(name) for feature in shown]
        for header, figures in ((name.replace("_", " "), now), ("at the fit", at_fit)):
            if any(figure is not None for figure in figures):
                headers.append(header)
                for row, figure in zip(rows, figures, strict=True):
                    row.append(_any_cell(figure))

    num_buckets = int((ranked.num_buckets() + 1).sum())
    buckets = _buckets(by_bucket(shown)[: _num_shown(num_buckets, brief)], num_buckets)
    num_names = len(by) + 1
    if len(headers) == num_names:
        return buckets
    return f"{_table(headers, rows, range(num_names), total=len(ranked))}\n\n{buckets}"


def _buckets(shown: pa.Table, total: int) -> str:
    headers = [name.replace("_", " ") for name in shown.column_names]
    rows = [list(map(_any_cell, row.values())) for row in shown.to_pylist()]
    left = [i for i, dtype in enumerate(shown.schema.types) if dtype == pa.string()]
    return _table(headers, rows, left, total)


def _table(headers: Sequence[str], rows: list[list[str]], left: Container[int], total: int) -> str:
    """The columns at the positions `left` are aligned left. `total` counts the hidden rows too."""
    alignment = ["left" if i in left else "right" for i in range(len(headers))]
    padded = tabulate(
        rows,
        list(map(printable, headers)),
        colalign=alignment if rows else None,
        disable_numparse=True,
    )
    lines = [line.rstrip() for line in padded.splitlines()]
    if total > len(rows):
        lines.append(f"... and {total - len(rows):,} more, of {total:,}; --output writes them all")
    return "\n".join(lines)


def _wrap_last_column(headers: list[str], rows: list[list[str]]) -> None:
    """Wraps the last column to the width that the terminal has left."""
    used = 0
    for i, header in enumerate(headers[:-1]):
        widest_cell = max((len(row[i]) for row in rows), default=0)
        used += max(len(header) + 2, widest_cell) + 2  # as tabulate pads them
    width = max(shutil.get_terminal_size((120, 24)).columns - used - 1, 24)
    for row in rows:
        row[-1] = textwrap.fill(row[-1], width, break_on_hyphens=False, break_long_words=False)


def _num_shown(count: int, brief: bool) -> int:
    return min(count, _BRIEF_ROWS) if brief or count > _MANY_ROWS else count


def _first_features(table: ResultTable, by: Sequence[str], brief: bool) -> list[Feature]:
    shown = table.slice(0, _num_shown(len(table), brief))
    return list(conversion.features_of(shown, by))


def _common_headers(result: Results[Any]) -> list[str]:
    return [*result.by, "feature", "count", "missing", "rank error"]


def _common_cells(feature: Feature) -> list[str]:
    error = f"{feature.rank_error:.2g}" if feature.rank_error else "exact"
    counts = [f"{feature.count:,}", f"{feature.missing:,}"]
    return [*_key_cells(feature), printable(feature.name), *counts, error]


def _key_cells(feature: Feature) -> list[str]:
    parts = (feature.key or {}).values()
    return ["(null)" if part is None else printable(str(part)) for part in parts]


def _boundaries_cell(feature: Feature, brief: bool) -> str:
    if feature.type == "category":
        labels = encoding.labels(feature)[: len(feature.values)]
        shortened = (textwrap.shorten(label, 60, placeholder=" ...") for label in labels)
        texts = [f"[{printable(label)}]" for label in shortened]
    else:
        texts = spell(feature.values, feature.type)
    if brief and len(texts) > _BRIEF_VALUES:
        texts = [*texts[:8], "...", *texts[-8:]]
    cell = ", ".join(texts)
    if feature.special:
        cell += f"; special: {printable(', '.join(map(str, feature.special)))}"
    return cell


def _quantile_cells(feature: Feature, count: int) -> list[str]:
    if not len(feature.values):
        return [""] * count
    # Spelled together, so that a bound differs from its quantile.
    texts = spell(np.concatenate([feature.values, *(feature.bounds or ())]), feature.type)
    if len(texts) == count:
        return texts
    lows = texts[count : 2 * count]
    highs = texts[2 * count :]
    return [f"{text} [{low}, {high}]" for text, low, high in zip(texts, lows, highs, strict=False)]


def _goes_left(split: Split) -> str:
    if split.categories is not None:
        return printable(listing(split.categories, 6)) or "no category"
    return "present" if split.threshold is None else f"< {split.to_dict()['threshold']}"


def _with_bounds(value: float | None, bounds: Any) -> str:
    if value is None:
        return ""
    low, high = bounds
    return f"{value:.4f} [{low:.4f}, {high:.4f}]" if low < high else f"{value:.4f}"


def _percentage(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _leaf(value: Any) -> str:
    return ", ".join(f"{logit:.4g}" for logit in np.ravel(value))


def _number(value: float | None) -> str:
    [text] = spell([value], "float64")
    return text


def _any_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return _number(value)
    if type(value) is int:
        return f"{value:,}"
    text = printable(str(value))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."
