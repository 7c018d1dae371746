"""A file's bytes as every format reads them: decompressed, and in UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

from monitor.sources.formats.records import WrongEncodingError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {  # by the first bytes
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](?:1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_BYTE_ORDER_MARKS = {"utf-8": (codecs.BOM_UTF8,), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_CHUNK_BYTES = 2**18

# What cannot be decoded becomes a byte that is no UTF-8, so that it costs only its own row.
_KEEP_INVALID = "monitor.keep_invalid"
codecs.register_error(_KEEP_INVALID, lambda error: ("\udcff", getattr(error, "end", 0)))


def decompressed(stored: io.BufferedReader) -> IO[bytes]:
    start = stored.peek(10)
    return next((unpack(stored) for magic, unpack in _OPENERS.items() if re.match(magic, start)), stored)


def in_utf8(stream: IO[bytes], encoding: str) -> IO[bytes]:
    if encoding == "utf-8":
        return stream
    start = stream.read(4)
    for stated, marks in _BYTE_ORDER_MARKS.items():
        if start.startswith(marks) and not encoding.startswith((stated, "utf-32")):
            raise WrongEncodingError(f"the file is {stated.upper()}, and not {encoding}", stated)
    return io.BufferedReader(_Recoded(stream, encoding), _CHUNK_BYTES)


class _Recoded(io.RawIOBase):
    """Its positions count bytes of UTF-8, which those of `codecs.EncodedFile` do not. To seek back, it starts again."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._stream, self._encoding = stream, encoding
        self._rewind()

    def _rewind(self) -> None:
        self._stream.seek(0)
        self._decoder = codecs.getincrementaldecoder(self._encoding)(_KEEP_INVALID)
        self._position, self._ready = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and (chunk := self._stream.read(_CHUNK_BYTES)):
            try:
                self._ready = self._decoder.decode(chunk).encode("utf-8", "surrogateescape")
            except UnicodeError:  # UTF-16 with no byte-order mark
                raise WrongEncodingError(f"the file does not start as {self._encoding} does", "utf-16-le") from None
        given, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        buffer[: len(given)] = given
        self._position += len(given)
        return len(given)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (self._position if whence == io.SEEK_CUR else 0)
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(_CHUNK_BYTES, target - self._position)):
            pass
        return self._position
