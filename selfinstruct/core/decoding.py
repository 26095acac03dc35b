"""From a file's bytes to text, whatever saved it."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from selfinstruct.core.errors import InputError, log
from selfinstruct.core.text import shortened

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# How odd a text may look. The library's 0.2 suits prose, and turns down tables of French or of formulas.
_MOST_ODDNESS = 0.8
_ACCENT = re.compile(rb"[\x80-\xff]")
_MOST_GROWTH = 100
_HARMLESS_BYTES = 50_000_000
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


def read_bytes(path: Path) -> bytes:
    """The whole content, unless it unpacks to more than a table plausibly would."""
    with open_bytes(path) as file:
        is_packed = isinstance(file, gzip.GzipFile)
        content = file.read(_most_unpacked_bytes(path) + 1 if is_packed else -1)
    check_unpacked_size(len(content), path)
    return content


def check_unpacked_size(size: int, path: Path) -> None:
    if size > _most_unpacked_bytes(path):
        raise InputError(
            f"{path}: it unpacks to over {_MOST_GROWTH} times its size, which is the limit. "
            "If it really is a table, save it as plain CSV or JSON Lines."
        )


def _most_unpacked_bytes(path: Path) -> int:
    return max(_MOST_GROWTH * path.stat().st_size, _HARMLESS_BYTES)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding=encoding)
        except UnicodeError as error:
            raise InputError(f"{path}: not valid {encoding} text ({error}). {_RESAVE}") from error


def read_text(path: Path, most_bytes: int) -> str:
    with open_bytes(path) as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InputError(f"{path}: the limit for this file is {most_bytes:,} bytes.")
    with open_text(path, detect_encoding(content, path)) as text:
        return text.read().removesuffix("\x1a")


def detect_encoding(content: bytes, path: Path) -> str:
    """Which of the documented encodings a file is in. Where several fit, UTF-8 wins."""
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=_MOST_ODDNESS, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(f"{path}: the encoding is not UTF-8, UTF-16 or Windows-1252. {_RESAVE}")
    encoding = max(matches, key=lambda match: match.encoding == "utf_8").encoding
    if encoding == "cp1252":
        _show_how_it_reads(content, path)
    return "utf-8-sig" if encoding == "utf_8" else encoding.replace("_", "-")


def _show_how_it_reads(content: bytes, path: Path) -> None:
    """Almost any bytes are valid Windows-1252, so only a person can see that they were meant otherwise."""
    if accent := _ACCENT.search(content):
        line = content.count(b"\n", 0, accent.start()) + 1
        around = content[max(0, accent.start() - 30) : accent.end() + 30]
        sample = shortened(around.decode("cp1252", errors="replace"))
        log.warning(
            "%s is read as Windows-1252; line %d has %r. If that is garbled, save it as UTF-8.", path, line, sample
        )
