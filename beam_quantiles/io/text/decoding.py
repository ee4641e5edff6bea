"""From a file's bytes to UTF-8."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

from beam_quantiles.errors import DataError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Windows reads the five bytes that its code page leaves out as Latin-1.
_WINDOWS_1252 = "".join(
    bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)
)
_AS_WINDOWS_1252 = "beam_quantiles.windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    undecodable = error.object[error.start : error.end]
    return "".join(_WINDOWS_1252[byte] for byte in undecodable), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


class Decoder:
    """Text is UTF-8 unless another encoding is named or marked.

    A byte that cannot be UTF-8 is then Windows-1252, as in files that programs have appended to.
    """

    def __init__(self, named: str | None, start: bytes) -> None:
        """`start` is the file's first bytes."""
        codec = codecs.lookup(named or _marked(start) or "utf-8")
        self.encoding = codec.name.removesuffix("-sig")
        self._is_lenient = self.encoding == "utf-8" and not named

    def chunks(self, raw: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
        """UTF-8 for each chunk, and whether Windows-1252 was met so far.

        Where the chunks end makes no difference.
        """
        errors = _AS_WINDOWS_1252 if self._is_lenient else "strict"
        decoder = codecs.getincrementaldecoder(self.encoding)(errors)
        growth = 0  # valid UTF-8 keeps its length
        for chunk in itertools.chain(raw, [b""]):
            data = self._as_utf8(chunk, decoder)
            growth += len(data) - len(chunk)
            pending, _ = decoder.getstate()
            if data:
                yield data, self._is_lenient and growth + len(pending) > 0

    def _as_utf8(self, chunk: bytes, decoder: codecs.IncrementalDecoder) -> bytes:
        """An empty chunk is the end."""
        pending, _ = decoder.getstate()
        if self.encoding == "utf-8" and not pending and chunk.isascii():
            return chunk
        try:
            return decoder.decode(chunk, final=not chunk).encode()
        except UnicodeError as error:
            raise DataError(
                f"it is not valid {self.encoding} text ({error}); see --encoding"
            ) from None


def _marked(start: bytes) -> str | None:
    """What a byte order mark says. UTF-16 without one shows by its zeros."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    sample = start[:64]
    if sample.count(0) <= len(sample) // 4:
        return None
    return "utf-16-le" if sample[1::2].count(0) > sample[::2].count(0) else "utf-16-be"
