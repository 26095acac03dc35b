"""Patterns for how a text ends, such as the words that lead up to an answer."""

import re

import regex


class Ending:
    """A pattern that closes with `$` or `\\Z`.

    `re` tries it from every position of the text. So it is first matched backwards, which mostly fails at once.
    """

    def __init__(self, pattern: str) -> None:
        self._forwards = re.compile(pattern)
        self._backwards = regex.compile(rf"{pattern}\n?", regex.REVERSE)  # `$` also matches before a last line break

    def search(self, text: str, start: int = 0, end: int | None = None) -> re.Match[str] | None:
        span = max(0, start), len(text) if end is None else max(0, end)
        return self._forwards.search(text, *span) if self._backwards.match(text, *span) else None
