"""Tells a file's format from its first bytes."""

import re

from beam_quantiles.core import packing
from beam_quantiles.core.errors import DataError
from beam_quantiles.io import libsvm
from beam_quantiles.io.columnar import Arrow, Parquet
from beam_quantiles.io.delimited import Delimited
from beam_quantiles.io.files import File
from beam_quantiles.io.json_lines import JsonLines
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Source


def inspect(file: File, options: ReadOptions) -> Source:
    file = file.identified()
    with file.open() as stream:
        start = stream.read(1 << 18)
    if packing.holds_summaries(start):
        raise DataError(f"{file.path}: this holds saved summaries and not rows; FeatureSummaries.load reads it")
    name = options.format or _guess(file, start)
    if name in ("parquet", "arrow"):
        return (Parquet if name == "parquet" else Arrow)(file, options)
    return {"csv": Delimited, "jsonl": JsonLines, "libsvm": libsvm.LibSvm}[name](file, options, start)


def _guess(file: File, start: bytes) -> str:
    suffixes = set(file.path.lower().rpartition("/")[2].split(".")[1:])
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    if suffixes & {"jsonl", "ndjson", "json"} or re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', start):
        return "jsonl"
    if suffixes & {"libsvm", "svm"} or (not suffixes & {"csv", "tsv"} and libsvm.looks_like(start)):
        return "libsvm"
    return "parquet" if file.path.endswith(".parquet") else "csv"
