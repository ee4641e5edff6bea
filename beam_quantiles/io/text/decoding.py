"""From a file's bytes to UTF-8."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

from beam_quantiles.errors import UNDECODED

_BY_BYTE_ORDER_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Python's own "replace" would give a character that valid files have too.
_MARKED = "beam_quantiles.marked"
codecs.register_error(_MARKED, lambda error: (UNDECODED, getattr(error, "end", 0)))


def encoding_of(named: str | None, start: bytes) -> str:
    """The one that is named, or that the file's first bytes mark, or else UTF-8."""
    marked = (name for mark, name in _BY_BYTE_ORDER_MARK.items() if start.startswith(mark))
    return codecs.lookup(named or next(marked, "utf-8")).name.removesuffix("-sig")


def as_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Bytes that are not valid become `UNDECODED`, which is an error only where it is used."""
    decoder = codecs.getincrementaldecoder(encoding)(_MARKED)
    for chunk in itertools.chain(chunks, [b""]):
        pending, _ = decoder.getstate()
        is_as_it_should_be = encoding == "utf-8" and not pending and chunk.isascii()
        data = chunk if is_as_it_should_be else decoder.decode(chunk, final=not chunk).encode()
        if data:
            yield data
