"""LibSVM files: `label qid:3 1:0.5 7:2 # comment`.

The columns are `label`, `features`, and `qid` if it is used.
"""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.errors import warn
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Reading, Source
from beam_quantiles.io.text import cells
from beam_quantiles.io.text.lines import Block, TextSource, split_lines, without_rows
from beam_quantiles.kernels import segments

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_ENTRY = rf"\d{{1,18}}:{_NUMBER}"
_LABEL = rf"(?:{_NUMBER}(?:[,:]{_NUMBER})*)"  # one, several, or one with its weight
_REST = rf"(?:[ \t]+qid:\d{{1,18}})?(?:[ \t]+{_ENTRY})*$"
_NO_LABEL = "\0"


def looks_like(start: bytes) -> bool:
    text = start[:65_536].removeprefix(b"\xef\xbb\xbf").decode("latin-1")
    lines = [
        line for line in (each.partition("#")[0].strip() for each in text.splitlines()) if line
    ][:20]
    has_entries = any(re.match(rf"{_LABEL}(\s+qid:\d+)?\s+{_ENTRY}", line) for line in lines)
    return has_entries and re.match(rf"{_LABEL}(\s|$)", lines[0]) is not None


class LibSvm(TextSource):
    options_used = (*Source.options_used, "encoding")

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        head = self.head(1 << 18)[0]
        self._has_qid = re.search(rb"(?m)^[^#\n]*\sqid:", head) is not None
        labels = _split(split_lines(head[: self.last_row_end(head) or None].decode()))[
            0
        ].drop_null()
        labels = labels.filter(pc.match_substring_regex(labels, f"^{_LABEL}$"))
        several, weighted = (np.asarray(pc.match_substring(labels, mark)) for mark in ",:")
        self._has_numbers = not several.any() and 2 * weighted.sum() <= len(labels)

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        label, qid = (
            pa.float64() if self._has_numbers else pa.string(),
            {"qid": pa.int64()} if self._has_qid else {},
        )
        return {"label": label, **qid, "features": pa.map_(pa.int64(), pa.float64())}

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        labels, bare = _split(lines := split_lines(block.data.decode()))
        as_numbers = self._has_numbers and "label" in columns
        pattern = f"^(?:{_NUMBER if as_numbers else _LABEL}|{_NO_LABEL}){_REST}"
        valid, filled = (
            np.asarray(pc.match_substring_regex(bare, pattern)),
            np.asarray(pc.binary_length(bare)) > 0,
        )
        if pc.any(pc.match_substring(labels.filter(valid), ":")).as_py():
            warn(
                f"{self.file.path}: a line's first pair is read as LABEL:WEIGHT; "
                "a feature needs a space before it"
            )
        arrays, faults = _arrays(labels.filter(valid), bare.filter(valid), as_numbers)
        if not self._has_qid:
            has_qid = np.flatnonzero(np.asarray(arrays["qid"].is_valid())).tolist()
            faults |= dict.fromkeys(has_qid, ("", "", "has a qid, which the first rows do not"))
        by_line = dict(
            zip(np.flatnonzero(valid)[list(faults)].tolist(), faults.values(), strict=True)
        )
        by_line |= {
            line: _fault(bare[line].as_py(), as_numbers)
            for line in np.flatnonzero(filled & ~valid).tolist()
        }
        for line, fault in sorted(by_line.items()):
            reading.reject(
                self.bad_row(block, line, lines[line].as_py(), fault),
                "pass --columns features to leave it out" * (fault[0] == "label"),
            )
        return without_rows({name: arrays[name] for name in columns}, int(valid.sum()), faults)


def _split(lines: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each line's label, and the line without its comment.

    One that starts with a space and a feature has no label.
    """
    bare = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    if pc.any(pc.starts_with(bare, " ")).as_py():
        bare = pc.replace_substring_regex(bare, r"^ +(\w+:)", _NO_LABEL + r" \1")
    bare = pc.utf8_trim_whitespace(bare)
    labels = pc.list_element(pc.ascii_split_whitespace(bare, max_splits=1), 0)
    return pc.if_else(pc.equal(labels, _NO_LABEL), None, labels), bare


def _arrays(
    labels: pa.Array, lines: pa.Array, as_numbers: bool
) -> tuple[dict[str, pa.Array], dict[int, tuple[str, str, str]]]:
    """The columns of well-formed lines, and the faults that their form does not show."""
    if pc.any(pc.match_substring(labels, ":")).as_py():
        lines = pc.replace_substring_regex(lines, r"^\S+", "0")
    tokens = pc.ascii_split_whitespace(pc.replace_substring(lines, ":", " "))
    flat, first = tokens.flatten(), np.asarray(tokens.offsets)
    rows = np.arange(len(lines)).repeat(segments.sizes(first) // 2)
    at = 2 * np.arange(len(rows)) + rows + 1  # each line has a label, and then pairs
    names, items = flat.take(at), flat.take(at + 1)
    is_qid, qid = np.asarray(pc.equal(names, "qid")), np.full(len(lines), -1)
    if is_qid.any():
        qid[rows[is_qid]] = np.asarray(items.filter(is_qid).cast(pa.int64()))
        rows, names, items = rows[~is_qid], names.filter(~is_qid), items.filter(~is_qid)
    indices = np.asarray(names.cast(pa.int64()))
    numbers, faults = (
        {
            "label": labels.cast(pa.float64()) if as_numbers else labels,
            "features": items.cast(pa.float64()),
        },
        {},
    )
    for name, text, owners in [("features", items, rows), ("label", labels, np.arange(len(lines)))][
        : 1 + as_numbers
    ]:
        for i in np.flatnonzero(cells.changed(text, numbers[name])).tolist():
            faults[int(owners[i])] = name, text[i].as_py(), "is too large for a float64"
    if ((indices[1:] <= indices[:-1]) & (rows[1:] == rows[:-1])).any():
        order = np.lexsort((indices, rows))
        for i in order[1:][(np.diff(rows[order]) == 0) & (np.diff(indices[order]) == 0)].tolist():
            faults[int(rows[i])] = "features", str(indices[i]), "is an index that the row has twice"
    features = pa.MapArray.from_arrays(
        rows.searchsorted(np.arange(len(lines) + 1)).astype(np.int32), indices, numbers["features"]
    )
    return {
        "label": numbers["label"],
        "qid": pa.array(qid, mask=qid < 0),
        "features": features,
    }, faults


def _fault(line: str, as_numbers: bool) -> tuple[str, str, str]:
    label, *entries = line.split() or [line]
    if not re.fullmatch(f"{_NUMBER if as_numbers else _LABEL}|{_NO_LABEL}", label, re.ASCII):
        return "label", label, "is not a number"
    odd = (
        entry
        for i, entry in enumerate(entries)
        if not re.fullmatch(_ENTRY + r"|qid:\d+" * (i == 0), entry, re.ASCII)
    )
    return "features", next(odd, line), "is not INDEX:NUMBER"
