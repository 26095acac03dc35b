"""From a file's bytes to text, whatever saved it."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from selfinstruct.core.errors import InputError, log

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CHUNK = 1 << 20
_RESAVE = "Save it as UTF-8."


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unzipped if it is gzipped."""
    try:
        with path.open("rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if gzipped else file
    except FileNotFoundError as error:
        raise InputError(f"{path}: there is no such file.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding=encoding)
        except UnicodeError as error:
            raise InputError(f"{path}: not valid {encoding} text ({error}). {_RESAVE}") from error


def read_text(path: Path, most_bytes: int) -> str:
    with open_bytes(path) as file:
        if len(file.read(most_bytes + 1)) > most_bytes:
            raise InputError(f"{path}: the limit for this file is {most_bytes:,} bytes.")
    with open_text(path, detect_encoding(path)) as text:
        return text.read().removesuffix("\x1a")


def detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        head = file.read(4096)
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding
        if head.count(0) > len(head) / 4:
            return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        file.seek(0)
        decoder = codecs.getincrementaldecoder("utf-8")()
        line, has_utf8 = 1, False
        while True:
            chunk = file.read(_CHUNK)
            try:
                has_utf8 |= not decoder.decode(chunk, final=not chunk).isascii()
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                return _legacy_encoding(path, line, error.object, has_utf8)
            if not chunk:
                return "utf-8-sig"
            line += chunk.count(b"\n")


def _legacy_encoding(path: Path, line: int, chunk: bytes, has_utf8: bool) -> str:
    if has_utf8 or re.search(rb"[\xc2-\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|^\xef\xbb\xbf", chunk):
        raise InputError(f"{path}, line {line}: this line is not UTF-8, though others are. {_RESAVE}")
    # Western text has few accents in a row, and none inside a word that Windows-1252 reads as a symbol.
    if re.search(rb"[\x80-\xff]{5}|[\x81\x8d\x8f\x90\x9d]|[a-z][\x86-\x89\x8e][a-z]", chunk):
        raise InputError(f"{path}, line {line}: the encoding is not UTF-8, UTF-16 or Windows-1252. {_RESAVE}")
    log.warning("%s, line %d, is not UTF-8, so the file is read as Windows-1252.", path, line)
    return "cp1252"
