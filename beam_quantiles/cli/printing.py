"""Results as tables for a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
from tabulate import tabulate

from beam_quantiles import storage
from beam_quantiles.api.results import FeatureQuantiles, Results
from beam_quantiles.apply import encoding
from beam_quantiles.cli.main import printable, say
from beam_quantiles.columns import literals, types
from beam_quantiles.columns.feature_table import is_given
from beam_quantiles.errors import listing
from beam_quantiles.io import write
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature, FeatureDrift
from beam_quantiles.results.table import DriftTable
from beam_quantiles.trees.splits import Split

_BRIEF_ROWS, _BRIEF_VALUES = 60, 24  # what is printed when the whole result goes to a file
_MANY_ROWS = 1_000  # of a longer result, only the top is of use on a screen


def deliver(
    output: str | None,
    to_json: Callable[[], str],
    to_arrow: Callable[[], Any],
    to_table: Callable[[bool], str],
) -> None:
    if output == "-":
        sys.stdout.write(to_json())
        return
    if output and write.names_a_table(output):
        if escaped := write.write_whole(output, to_arrow()):
            say(f"warning: formula-like cells that got a leading ': {escaped:,}")
    elif output:
        storage.write(output, to_json().encode())
    codec = sys.stdout.encoding or "utf-8"
    print(to_table(bool(output)).encode(codec, "backslashreplace").decode(codec))
    if output:
        say(f"Wrote {output}")


def boundaries(result: Results, brief: bool) -> str:
    features = result.features if is_given(result._table.evidence) else []
    extra = [
        name
        for name in ("gain", "information_value")
        if any(getattr(f, name) is not None for f in features)
    ]

    def special(feature: Feature) -> str:
        return (
            f"; special: {printable(', '.join(map(str, feature.special)))}"
            if feature.special
            else ""
        )

    def listed(feature: Feature) -> list[str]:
        counted = feature.type == "category"
        texts = (
            encoding.labels(feature)[: len(feature.values)]
            if counted
            else spell(feature.values, feature.type)
        )
        texts = (
            [f"[{printable(textwrap.shorten(text, 60, placeholder=' ...'))}]" for text in texts]
            if counted
            else texts
        )
        texts = [*texts[:8], "...", *texts[-8:]] if brief and len(texts) > _BRIEF_VALUES else texts
        return [
            *(spell([getattr(feature, name)], "float64")[0] for name in extra),
            ", ".join(texts) + special(feature),
        ]

    return _features(
        result,
        [*(name.replace("_", " ") for name in extra), "boundaries"],
        listed,
        brief,
        wrap=True,
    )


def quantiles(result: FeatureQuantiles, brief: bool) -> str:
    headers = [f"{100 * p:.10g}%" for p in result.at]

    def cells(feature: Feature) -> list[str]:
        texts, size = (
            spell(np.concatenate([feature.values, *(feature.bounds or ())]), feature.type),
            len(headers),
        )
        own = [texts[i::size] for i in range(size)]
        return [f"{each[0]} [{each[1]}, {each[2]}]" if each[1:] else "".join(each) for each in own]

    return _features(result, headers, cells, brief, wrap=False)


def drift(ranked: DriftTable, by: Sequence[str], brief: bool) -> str:
    def ranged(value: float | None, bounds: Any) -> str:
        if value is None:
            return ""
        return f"{value:.4f}" + (
            f" [{bounds[0]:.4f}, {bounds[1]:.4f}]" if bounds[0] < bounds[1] else ""
        )

    rows = []
    for feature in conversion.features_of(ranked.slice(0, _shown(len(ranked), brief)), by):
        f = cast(FeatureDrift, feature)
        psi = f"only in {f.only_in}" if f.only_in else ranged(f.psi, f.psi_bounds)
        shares = [
            "" if share is None else f"{share:.1%}"
            for share in (f.reference_missing_share, f.missing_share)
        ]
        counts = f"{f.reference_count:,}", f"{f.count:,}"
        rows.append(
            [*_key_cells(f), printable(f.name), psi, ranged(f.ks, f.ks_bounds), *counts, *shares]
        )
    headers = [*by, "feature", "psi", "ks", "count before", "now", "missing before", "now"]
    return table(headers, rows, range(len(by) + 3), len(ranked) - len(rows))


def splits(found: list[Split], brief: bool) -> str:
    if not found:
        return "No feature has a split with a positive gain."

    def leaf(value: Any) -> str:
        return ", ".join(f"{part:.4g}" for part in np.ravel(value))

    rows = [
        [
            *(str(s.node), printable(s.feature), spell([s.gain], "float64")[0]),
            goes_left(s),
            *(
                s.missing,
                f"{s.left.count:,}",
                f"{s.right.count:,}",
                leaf(s.left.leaf),
                leaf(s.right.leaf),
            ),
        ]
        for s in found[: _shown(len(found), brief)]
    ]
    headers = [
        "node",
        "feature",
        "gain",
        "goes left",
        "missing",
        "rows left",
        "rows right",
        "left leaf",
        "right leaf",
    ]
    skip = not any(split.node for split in found)
    return table(
        headers[skip:],
        [row[skip:] for row in rows],
        [i - skip for i in (1, 3, 4)],
        len(found) - len(rows),
    )


def goes_left(split: Split) -> str:
    if split.categories is not None:
        return printable(listing(split.categories, 6)) or "no category"
    return "present" if split.threshold is None else f"< {split.to_dict()['threshold']}"


def buckets(found: pa.Table, brief: bool) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return spell([value], "float64")[0]
        return (
            ""
            if value is None
            else f"{value:,}"
            if type(value) is int
            else printable(str(value))[:60]
        )

    rows = [list(map(cell, row.values())) for row in found[: _shown(len(found), brief)].to_pylist()]
    left = [i for i, kind in enumerate(found.schema.types) if kind == pa.string()]
    return table(
        [name.replace("_", " ") for name in found.column_names], rows, left, len(found) - len(rows)
    )


def spell(values: Any, type_name: str) -> list[str]:
    """Values with as few digits as tell them apart, six at least."""
    kind = types.from_name(type_name)
    values = np.asarray(values, types.public_dtype(kind))
    if values.dtype.kind != "f":
        return list(map(str, literals.to_json(values, kind)))
    plain = values.tolist()
    for digits in range(6, 18):
        texts = [
            f"{value:.0f}" if 1e5 <= abs(value) < 1e15 and digits == 6 else f"{value:.{digits}g}"
            for value in plain
        ]
        if len(set(texts)) == len(set(plain)):
            break
    return texts


def table(
    headers: Sequence[str], rows: list[list[str]], left: Sequence[int], left_out: int = 0
) -> str:
    """The columns at the positions `left` are aligned left, the others right."""
    align = ["left" if i in left else "right" for i in range(len(headers))]
    text = tabulate(
        rows, list(map(printable, headers)), colalign=align if rows else None, disable_numparse=True
    )
    more = (
        f"\n... and {left_out:,} more, of {left_out + len(rows):,}; --output writes them all"
        if left_out
        else ""
    )
    return "\n".join(line.rstrip() for line in text.splitlines()) + more


def _key_cells(feature: Feature) -> list[str]:
    return [
        "(null)" if part is None else printable(str(part)) for part in (feature.key or {}).values()
    ]


def _shown(count: int, brief: bool) -> int:
    return min(count, _BRIEF_ROWS) if brief or count > _MANY_ROWS else count


def _features(
    result: Results,
    headers: list[str],
    cells: Callable[[Feature], list[str]],
    brief: bool,
    wrap: bool,
) -> str:
    results, rows = result._table, []
    results = results.sorted_by_key(len(result.by))
    for feature in conversion.features_of(results.slice(0, _shown(len(results), brief)), result.by):
        key = _key_cells(feature)
        error = f"{feature.rank_error:.2g}" if feature.rank_error else "exact"
        rows.append(
            [
                *key,
                printable(feature.name),
                f"{feature.count:,}",
                f"{feature.missing:,}",
                error,
                *cells(feature),
            ]
        )
    headers = [*result.by, "feature", "count", "missing", "rank error", *headers]
    if wrap and rows:
        used = sum(
            max(len(header) + 2, *(len(row[i]) for row in rows)) + 2
            for i, header in enumerate(headers[:-1])
        )
        width = max(shutil.get_terminal_size((120, 24)).columns - used - 1, 24)
        for row in rows:
            row[-1] = textwrap.fill(row[-1], width, break_on_hyphens=False, break_long_words=False)
    left = [*range(len(result.by) + 1), *([len(headers) - 1] if wrap else [])]
    return table(headers, rows, left, len(results) - len(rows))
