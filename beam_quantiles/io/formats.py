"""The formats that can be read, and how a file's is told from its name and first bytes."""

import re

from beam_quantiles import limits
from beam_quantiles.errors import DataError, about_file
from beam_quantiles.io.avro.reader import Avro
from beam_quantiles.io.columnar import Arrow
from beam_quantiles.io.contents import Contents, contents_of
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.parquet import Parquet
from beam_quantiles.io.source import Source
from beam_quantiles.io.text import libsvm
from beam_quantiles.io.text.delimited import Delimited
from beam_quantiles.io.text.json_lines import JsonLines
from beam_quantiles.io.tfrecord import framing
from beam_quantiles.io.tfrecord.reader import TfRecord

_BINARY = {"parquet": Parquet, "arrow": Arrow, "avro": Avro, "tfrecord": TfRecord}
_TEXT = {"csv": Delimited, "jsonl": JsonLines, "libsvm": libsvm.LibSvm}
_SIGNATURES = {
    # An encrypted one starts with PARE. No header of text has a control character after that.
    "parquet": rb"PAR1|PARE.{0,3}[\0-\x08]",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "avro": rb"Obj\x01",
}
# Such as `train.tfrecords`, and TFX's `data_tfrecord-00000-of-00002.gz`.
_TFRECORD_NAME = re.compile(r"[._]tfrecords?(-\d+(-of-\d+)?)?(\.gz)?$")
_START_BYTES = 1 << 16


def inspect(file: File, options: ReadOptions) -> Source:
    """Looks at the head of a file."""
    file = file.identified()
    if contents_of(file) is Contents.SAVED_SUMMARIES:
        raise DataError(
            f"{file.path}: this holds saved summaries and not rows; FeatureSummaries.load reads it"
        )

    name = options.format or _by_signature(file.magic or b"")
    start = b""
    if name not in _BINARY:
        with file.open() as stream:
            start = stream.read(_START_BYTES)
    name = name or _by_name_or_text(file.path, start)

    source: Source
    if name in _BINARY:
        source = _BINARY[name](file, options)
    else:
        source = _TEXT[name](file, options, start)
    num_columns = len(source.types)
    with about_file(file.path):
        limits.check_columns(num_columns)
    return source


def _by_signature(magic: bytes) -> str | None:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, magic, re.DOTALL):
            return name
    return None


def _by_name_or_text(path: str, start: bytes) -> str:
    file_name = path.lower().rpartition("/")[2]
    endings = set(file_name.split(".")[1:])
    if framing.starts_a_record(start) or _TFRECORD_NAME.search(file_name):
        return "tfrecord"
    starts_an_object = re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', start)
    if endings & {"jsonl", "ndjson", "json"} or starts_an_object:
        return "jsonl"
    if endings & {"libsvm", "svm"}:
        return "libsvm"
    if not endings & {"csv", "tsv"} and libsvm.looks_like(start):
        return "libsvm"
    if "avro" in endings:
        return "avro"
    return "parquet" if path.endswith(".parquet") else "csv"
