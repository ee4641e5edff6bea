"""Tells a file's format from its first bytes."""

import re

from beam_quantiles import limits
from beam_quantiles.errors import DataError, about
from beam_quantiles.io.columnar import Arrow
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.parquet import Parquet
from beam_quantiles.io.source import Source
from beam_quantiles.io.text import libsvm
from beam_quantiles.io.text.delimited import Delimited
from beam_quantiles.io.text.json_lines import JsonLines
from beam_quantiles.sketch import stored

# No header of text has a control character after these letters.
_MAGIC = {rb"PAR1|PARE.{0,3}[\0-\x08]": "parquet", rb"ARROW1|\xff\xff\xff\xff": "arrow"}
_COLUMNAR = {"parquet": Parquet, "arrow": Arrow}
_TEXT = {"csv": Delimited, "jsonl": JsonLines, "libsvm": libsvm.LibSvm}


def inspect(file: File, options: ReadOptions) -> Source:
    file = file.identified()
    if stored.holds_summaries(magic := file.magic or b""):
        raise DataError(
            f"{file.path}: this holds saved summaries and not rows; FeatureSummaries.load reads it"
        )
    name = options.format or next(
        (name for start, name in _MAGIC.items() if re.match(start, magic, re.DOTALL)), None
    )
    if name not in _COLUMNAR:
        with file.open() as stream:
            start = stream.read(1 << 16)
        name = name or _guess(file, start)
    source = (
        _COLUMNAR[name](file, options) if name in _COLUMNAR else _TEXT[name](file, options, start)
    )
    count = len(source.types)
    with about(file.path):
        limits.check_columns(count)
    return source


def _guess(file: File, start: bytes) -> str:
    suffixes = set(file.path.lower().rpartition("/")[2].split(".")[1:])
    if suffixes & {"jsonl", "ndjson", "json"} or re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', start):
        return "jsonl"
    if suffixes & {"libsvm", "svm"} or (not suffixes & {"csv", "tsv"} and libsvm.looks_like(start)):
        return "libsvm"
    return "parquet" if file.path.endswith(".parquet") else "csv"
