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
    return "".join(_WINDOWS_1252[byte] for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


class Decoder:
    """Unless an encoding is `named` or marked, text is UTF-8, and each byte that cannot be is
    Windows-1252.
    """

    def __init__(self, named: str | None, start: bytes) -> None:
        self.encoding = codecs.lookup(named or _marked(start) or "utf-8").name.removesuffix("-sig")
        self._errors = _AS_WINDOWS_1252 if self.encoding == "utf-8" and not named else "strict"

    def chunks(self, raw: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
        """UTF-8 for each chunk, and whether Windows-1252 was met so far.

        Where the chunks end makes no difference.
        """
        decoder, grown = codecs.getincrementaldecoder(self.encoding)(self._errors), 0
        for chunk in itertools.chain(raw, [b""]):
            data = chunk
            if self.encoding != "utf-8" or not chunk.isascii() or decoder.getstate()[0]:
                try:
                    data = decoder.decode(chunk, final=not chunk).encode()
                except UnicodeError as error:
                    raise DataError(
                        f"it is not valid {self.encoding} text ({error}); see --encoding"
                    ) from None
            grown += len(data) - len(chunk)
            if data:
                yield data, self._errors != "strict" and grown + len(decoder.getstate()[0]) > 0


def _marked(start: bytes) -> str | None:
    if start[:64].count(0) > len(start[:64]) // 4 and not start.startswith(tuple(_MARKS)):
        return "utf-16-le" if start[1:64:2].count(0) > start[:64:2].count(0) else "utf-16-be"
    return next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)
