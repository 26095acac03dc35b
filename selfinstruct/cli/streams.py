"""Standard output: no escape code in what people read, and data intact where it is redirected."""

import sys
from typing import Any, TextIO

from selfinstruct.core.text import without_escape_codes


class PlainOutput:
    """Stands in for standard output during a command, and spells out control characters."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return self.stream.write(without_escape_codes(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def set_encodings() -> None:
    """A file or a pipe gets UTF-8, whatever the console's encoding."""
    for stream in (sys.stdout, sys.stderr):
        encoding = stream.encoding if stream.isatty() else "utf-8"
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]


def write_data(text: str) -> None:
    """Text for a program to read. Unless a terminal shows it, every character and line ending stays as it is."""
    if sys.stdout.isatty():
        sys.stdout.write(text)
        return
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
