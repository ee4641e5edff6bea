"""`tf.train.Example` as protobuf itself reads it: one at a time, and however it is spelled."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from beam_quantiles.errors import DataError

# A `SequenceExample` is an `Example` with `feature_lists`. A map is a list of entries on the wire.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: 3 type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: 3 type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: 3 type: TYPE_INT64 } }
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 label: 1 type_name: ".Bytes" oneof_index: 0 }
  field { name: "float_list" number: 2 label: 1 type_name: ".Floats" oneof_index: 0 }
  field { name: "int64_list" number: 3 label: 1 type_name: ".Integers" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: 3 type_name: ".Features.FeatureEntry" }
  nested_type {
    name: "FeatureEntry"
    options { map_entry: true }
    field { name: "key" number: 1 label: 1 type: TYPE_STRING }
    field { name: "value" number: 2 label: 1 type_name: ".Feature" }
  }
}
message_type {
  name: "Example"
  field { name: "features" number: 1 label: 1 type_name: ".Features" }
  field { name: "feature_lists" number: 2 label: 3 type: TYPE_BYTES }
}
"""


@functools.cache
def example_class() -> Any:
    """In a pool of its own, so that it never meets TensorFlow's."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def in_usual_spelling(record: bytes) -> bytes:
    """The same Example, as protobuf writes it. The error says why a record is none."""
    try:
        example = example_class().FromString(record)
    except (message.DecodeError, UnicodeDecodeError):
        raise DataError("is not a tf.train.Example") from None
    if example.feature_lists:
        raise DataError("is a SequenceExample, whose feature lists cannot be read")
    # A newer Example may have more than its features, but another message has none.
    known_size = example.features.ByteSize() if example.HasField("features") else None
    whole_size = example.ByteSize()
    example.DiscardUnknownFields()
    is_another_message = known_size is None and whole_size > 0
    if is_another_message or example.features.ByteSize() < (known_size or 0):
        raise DataError("has fields that a tf.train.Example does not have")
    return bytes(example.SerializeToString())
