"""LibSVM files: `label qid:3 1:0.5 7:2 # comment`.

The columns are `label`, `features`, `qid` if it is used, and `weight` if labels are `label:weight`.
"""

import codecs
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from beam_quantiles.columns import layouts
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Reading, Source
from beam_quantiles.io.text import numerals
from beam_quantiles.io.text.cell_types import matches
from beam_quantiles.io.text.line_breaks import split_lines
from beam_quantiles.io.text.lines import Fault, Faults, TextBlock, TextSource, table_of
from beam_quantiles.kernels import segments

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_ENTRY = rf"\d{{1,18}}:{_NUMBER}"
_LABELS = rf"{_NUMBER}(?:,{_NUMBER})*"
_WEIGHT = rf"(?::{_NUMBER})?"
_LABEL = rf"(?:{_LABELS}{_WEIGHT})"
_AFTER_LABEL = rf"(?:[ \t]+qid:\d{{1,18}})?(?:[ \t]+{_ENTRY})*$"
_NO_LABEL = "\0"  # stands in for an absent label
_HEAD_BYTES = 1 << 18


def looks_like(start: bytes) -> bool:
    """Whether a file's first bytes look like LIBSVM."""
    text = start.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    without_comments = (line.partition("#")[0].strip() for line in text.splitlines())
    lines = list(filter(None, without_comments))[:20]
    has_entries = any(re.match(rf"{_LABEL}(\s+qid:\d+)?\s+{_ENTRY}", line) for line in lines)
    return has_entries and re.match(rf"{_LABEL}(\s|$)", lines[0]) is not None


class LibSvm(TextSource):
    options_used = (*Source.options_used, "encoding")

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        head, _ = self.head(_HEAD_BYTES)
        self._has_qid = re.search(rb"(?m)^[^#\n]*\sqid:", head) is not None

        whole_lines = head[: self.last_row_end(head)] or head
        labels = _labels(_without_comments(split_lines(whole_lines.decode())))
        labels = labels.filter(matches(labels, f"^{_LABEL}$"))
        self._labels_are_numbers = not matches(labels, ",").any()
        if 2 * matches(labels, ":").sum() > len(labels):
            self.weight_column = "weight"

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        dtypes = {"label": pa.float64() if self._labels_are_numbers else pa.string()}
        if self.weight_column:
            dtypes["weight"] = pa.float64()
        if self._has_qid:
            dtypes["qid"] = pa.int64()
        dtypes["features"] = pa.map_(pa.int64(), pa.float64())
        return dtypes

    def parse(self, block: TextBlock, columns: list[str], reading: Reading) -> pa.Table:
        as_written = split_lines(block.data.decode())
        lines = _without_comments(as_written)
        needs_numbers = self._labels_are_numbers and "label" in columns
        weight_pattern = _WEIGHT if self.weight_column else ""
        label_pattern = f"(?:{_NUMBER if needs_numbers else _LABELS}{weight_pattern}|{_NO_LABEL})"
        is_well_formed = matches(lines, f"^{label_pattern}{_AFTER_LABEL}")
        line_numbers = np.flatnonzero(is_well_formed)

        arrays, faults = self._columns(lines.filter(is_well_formed), needs_numbers)
        faults_by_line = {int(line_numbers[row]): fault for row, fault in faults.items()}
        is_filled = np.asarray(pc.binary_length(lines)) > 0
        for line in np.flatnonzero(is_filled & ~is_well_formed).tolist():
            faults_by_line[line] = _fault_of(lines[line].as_py(), label_pattern)

        for line, fault in sorted(faults_by_line.items()):
            advice = "pass --columns features to leave it out" if fault.column == "label" else ""
            if fault.column == "label" and ":" in fault.value:
                advice = (
                    "start the line with a space if it has no label, "
                    "give most lines a weight if this is label:weight"
                )
            self.reject(reading, block, line, as_written[line].as_py(), fault, advice)
        return table_of({name: arrays[name] for name in columns}, len(line_numbers), faults)

    def _columns(self, lines: pa.Array, needs_numbers: bool) -> tuple[dict[str, pa.Array], Faults]:
        """The columns of well-formed lines, and the faults that their form does not show."""
        labels = _labels(lines)
        faults: Faults = {}
        weights = None
        if self.weight_column:
            # A label without a weight gets 1.
            parts = pc.split_pattern(pc.binary_join_element_wise(labels, "1", ":"), ":")
            labels = pc.list_element(parts, 0)
            weight_cells = pc.list_element(parts, 1).fill_null("1")
            weights = _floats("weight", weight_cells, np.arange(len(lines)), faults)
        after_labels = _after_first_word(lines)
        qids = pa.nulls(len(lines), pa.int64())
        has_qid = pc.starts_with(after_labels, "qid:")
        if pc.any(has_qid).as_py():
            first_words = pc.list_element(pc.ascii_split_whitespace(after_labels, max_splits=1), 0)
            digits = pc.if_else(has_qid, pc.utf8_slice_codeunits(first_words, len("qid:")), None)
            qids = digits.cast(pa.int64())
            after_labels = pc.if_else(has_qid, _after_first_word(after_labels), after_labels)

        offsets, indices, values = _entries(after_labels, pa.float64())
        rows = segments.owners(offsets)
        if pc.any(pc.greater_equal(pc.abs(values), 2.0**53)).as_py():  # some may have changed
            _, _, cells = _entries(after_labels, pa.string())
            values = _floats("features", cells, rows, faults)
        if needs_numbers:
            labels = _floats("label", labels, np.arange(len(lines)), faults)
        faults |= _repeated_indices(rows, indices)
        if not self._has_qid:
            unexpected = Fault("has a qid, which the first rows do not")
            faults |= dict.fromkeys(np.flatnonzero(has_qid).tolist(), unexpected)

        arrays = {
            "label": labels,
            "weight": weights,
            "qid": qids,
            "features": pa.MapArray.from_arrays(offsets.astype(np.int32), indices, values),
        }
        return arrays, faults


def _without_comments(lines: pa.Array) -> pa.Array:
    """A line that starts with a space and a feature gets `_NO_LABEL`."""
    if (layouts.characters(lines) == ord("#")).any():
        lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    if pc.any(pc.starts_with(lines, " ")).as_py():
        lines = pc.replace_substring_regex(lines, r"^ +(\w+:)", _NO_LABEL + r" \1")
    return pc.utf8_trim_whitespace(lines)


def _labels(lines: pa.Array) -> pa.Array:
    labels = pc.list_element(pc.ascii_split_whitespace(lines, max_splits=1), 0)
    return pc.if_else(pc.equal(labels, _NO_LABEL), None, labels)


def _after_first_word(lines: pa.Array) -> pa.Array:
    words = pc.ascii_split_whitespace(lines, max_splits=1)
    return pc.list_element(pc.list_slice(words, 1, 2, return_fixed_size_list=True), 0).fill_null("")


def _entries(lines: pa.Array, value_type: pa.DataType) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """Of lines that hold only INDEX:VALUE: where each one's start, their indices and their values.

    With a line for each entry they are a CSV file, which Arrow reads fastest.
    """
    ended_lines = layouts.wrapped(lines, "", "\n")
    characters = layouts.characters(ended_lines)
    line_ends = segments.offsets_of(np.asarray(pc.binary_length(ended_lines)))
    offsets = np.flatnonzero(characters == ord(":")).searchsorted(line_ends)
    if not offsets[-1]:
        return offsets, np.empty(0, np.int64), pa.array([], value_type)

    text = characters.tobytes().translate(bytes.maketrans(b" \t", b"\n\n"))
    columns = {"index": pa.int64(), "value": value_type}
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, column_names=list(columns)),
        csv.ParseOptions(delimiter=":", quote_char=False),
        csv.ConvertOptions(check_utf8=False, column_types=columns, null_values=[]),
    )
    return offsets, table["index"].to_numpy(), table["value"].combine_chunks()


def _floats(column: str, cells: pa.Array, rows: np.ndarray, faults: Faults) -> pa.Array:
    floats = cells.cast(pa.float64())
    for i in np.flatnonzero(numerals.changed_as_floats(cells, floats)).tolist():
        faults[int(rows[i])] = Fault("is too large for a float64", column, cells[i].as_py())
    return floats


def _repeated_indices(rows: np.ndarray, indices: np.ndarray) -> Faults:
    is_out_of_order = (np.diff(rows) == 0) & (np.diff(indices) <= 0)
    if not is_out_of_order.any():
        return {}
    order = np.lexsort((indices, rows))
    is_repeated = (np.diff(rows[order]) == 0) & (np.diff(indices[order]) == 0)
    return {
        int(rows[i]): Fault("is an index that the row has twice", "features", str(indices[i]))
        for i in order[1:][is_repeated].tolist()
    }


def _fault_of(line: str, label_pattern: str) -> Fault:
    """What is wrong with a line that is not well formed."""
    label, *entries = line.split() or [line]
    if not re.fullmatch(label_pattern, label, re.ASCII):
        return Fault("is not a number", "label", label)
    for position, entry in enumerate(entries):
        pattern = rf"{_ENTRY}|qid:\d+" if position == 0 else _ENTRY
        if not re.fullmatch(pattern, entry, re.ASCII):
            return Fault("is not INDEX:NUMBER", "features", entry)
    return Fault("is not INDEX:NUMBER", "features", line)
