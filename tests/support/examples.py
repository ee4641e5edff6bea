"""TFRecord files of Examples, made and read one record at a time by Beam's framing and protobuf."""

import gzip
import io
from pathlib import Path

import google_crc32c
from apache_beam.io.tfrecordio import _TFRecordUtil

from beam_quantiles.io.tfrecord.messages import example_class

_LISTS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def record_of(row):
    """None is left out, and an empty list is a feature without values."""
    example = example_class()()
    for name, cell in row.items():
        if cell is None:
            continue
        feature = example.features.feature[name]
        for value in cell if isinstance(cell, list) else [cell]:
            value = value.encode() if isinstance(value, str) else value
            value = int(value) if isinstance(value, bool) else value
            getattr(feature, _LISTS[type(value)]).value.append(value)
    return example.SerializeToString(deterministic=True)


def row_of(record):
    """Each feature that has values, as their list."""
    features = example_class().FromString(record).features.feature
    kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
    lists = {name: getattr(features[name], kind).value for name, kind in kinds.items() if kind}
    return {name: list(values) for name, values in lists.items() if values}


class _Framing(_TFRecordUtil):
    """Without a library for checksums, Beam's own would work them out in Python."""

    @classmethod
    def _masked_crc32c(cls, value):
        return super()._masked_crc32c(value, crc32c_fn=google_crc32c.value)


def framed(records):
    stream = io.BytesIO()
    for record in records:
        _Framing.write_record(stream, record)
    return stream.getvalue()


def write_examples(path, rows):
    data = framed(map(record_of, rows))
    Path(path).write_bytes(gzip.compress(data) if str(path).endswith(".gz") else data)
    return str(path)


def read_examples(path):
    data = Path(path).read_bytes()
    stream = io.BytesIO(gzip.decompress(data) if str(path).endswith(".gz") else data)
    return list(map(row_of, iter(lambda: _Framing.read_record(stream), None)))
