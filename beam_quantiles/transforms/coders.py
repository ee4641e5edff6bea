"""The coders of what our steps hand each other."""

from typing import Any

import apache_beam as beam

from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.trees.gathering import Partial
from beam_quantiles.core.wire import Packable


class PackedCoder(beam.coders.Coder):
    def __init__(self, kind: type[Packable]) -> None:
        self.kind = kind

    @classmethod
    def from_type_hint(cls, kind: Any, _: Any) -> "PackedCoder":
        return cls(kind)

    def to_type_hint(self) -> Any:
        return self.kind

    def encode(self, value: Packable) -> bytes:
        return value.pack()

    def decode(self, encoded: bytes) -> Packable:
        return self.kind.unpack(encoded)

    def estimate_size(self, value: Packable) -> int:
        """Beam samples the size of elements even between fused steps, and by default encodes them to do so."""
        return value.nbytes


for packable in (Sheet, Partial):
    beam.coders.registry.register_coder(packable, PackedCoder)
