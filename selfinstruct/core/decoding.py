"""From a file's bytes to text, whatever saved it."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import chardet

from selfinstruct.core.errors import InputError, warn
from selfinstruct.core.text import shortened

# What today's programs save. Left to choose among DOS code pages too, chardet reads a lone "don’t" as "donít".
# UTF-7 and ISO-2022 are left out because plain ASCII can pass for them.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WINDOWS = ("cp874", "cp932", "cp949", *(f"cp{page}" for page in range(1250, 1259)))
_ENCODINGS = (*_UNICODE, *_WINDOWS, "gb18030", "big5hkscs", "euc_jis_2004", "koi8-r", "iso8859-2", "mac-roman")
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_MOST_GROWTH = 100
_HARMLESS_BYTES = 50_000_000
_ADVICE = "save it as UTF-8, or for data name its `encoding`."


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


def read_bytes(path: Path) -> bytes:
    """The whole content, unless it unpacks to more than a table plausibly would."""
    with open_bytes(path) as file:
        is_packed = isinstance(file, gzip.GzipFile)
        content = file.read(most_unpacked_bytes(path) + 1 if is_packed else -1)
    check_unpacked_size(len(content), path)
    return content


def check_unpacked_size(size: int, path: Path) -> None:
    if size > most_unpacked_bytes(path):
        raise InputError(
            f"{path}: it unpacks to over {_MOST_GROWTH} times its size, which is the limit. "
            "If it really is a table, save it as plain CSV or JSON Lines."
        )


def most_unpacked_bytes(path: Path) -> int:
    return max(_MOST_GROWTH * path.stat().st_size, _HARMLESS_BYTES)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """The file's text, without a byte-order mark."""
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding=encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise InputError(f"{path}: not valid {encoding} text ({error}). If it is text, {_ADVICE}") from error


def read_text(path: Path, most_bytes: int) -> str:
    """A small file's text, such as an experiment, a template or a prompt."""
    with open_bytes(path) as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InputError(f"{path}: the limit for this file is {most_bytes:,} bytes.")
    with open_text(path, encoding_of(content, path)) as text:
        return text.read().removesuffix("\x1a")


def check_encoding(name: str) -> None:
    """Refuse a name that is not one of Python's text encodings."""
    try:
        "".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(f"{name!r} is no known encoding. Write a name such as utf-8, cp1250 or shift_jis.") from error


def encoding_of(content: bytes, path: Path, named: str | None = None) -> str:
    """The encoding that the user named, or else the likeliest. A code page is a guess, so a sample of it is shown."""
    if named:
        check_encoding(named)
        return named
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False)
    encoding = found["encoding"] or "utf-8"  # chardet takes ASCII with control characters for binary
    if encoding not in _UNICODE and (first := _NOT_ASCII.search(content)):
        line = content.count(b"\n", 0, first.start()) + 1
        around = content[max(0, first.start() - 30) : first.end() + 30]
        sample = shortened(around.decode(encoding, errors="ignore"))
        warn(f"{path} is read as {encoding}; line {line} has {sample!r}. If that is garbled, {_ADVICE}")
    return encoding
