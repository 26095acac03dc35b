"""The two kinds of error, and helpers for wording messages and warnings."""

import difflib
import importlib.util
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from selfinstruct.core.text import without_escape_codes


def _spell_out_escape_codes(record: logging.LogRecord) -> bool:
    """Escape control characters, since messages quote files and servers and are shown on a terminal."""
    record.msg = without_escape_codes(record.getMessage())
    record.args = ()
    return True


log = logging.getLogger("selfinstruct")
log.addFilter(_spell_out_escape_codes)

# The modules by which each of pyproject.toml's extras is known to be installed.
_EXTRAS = {"local": ("torch", "transformers", "accelerate", "peft", "numba"), "vllm": ("vllm",), "ray": ("ray",)}
_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class InputError(Exception):
    """Bad input. The message gives the place, the cause and what to do."""


class RunError(Exception):
    """The run cannot continue. The work so far is saved, and the same command resumes it."""


class NoProbabilities(RunError):
    """A server has turned out to give no log-probabilities."""


def warn(message: str) -> None:
    """Tell the user of something that bears on the results. A run stores it too, for every report."""
    collected = _warnings.get()
    if collected is None or message not in collected:
        log.warning("%s", message)
    if collected is not None:
        collected.append(message)


@contextmanager
def collecting_warnings(into: list[str]) -> Iterator[None]:
    token = _warnings.set(into)
    try:
        yield
    finally:
        _warnings.reset(token)


def require_extra(extra: str, needed_by: str) -> None:
    """Refuse a feature whose optional dependencies are not installed, and say how to get them."""
    if not all(importlib.util.find_spec(module) for module in _EXTRAS[extra]):
        raise InputError(f'{needed_by} needs the `{extra}` extra. Install it with: pip install "selfinstruct[{extra}]"')


def refuse_newer(place: object, kind: str, version: int, known: int, or_else: str = "") -> None:
    if version > known:
        raise InputError(
            f"{place}: this {kind} has format {version}, and this release reads up to {known}. "
            f"Upgrade selfinstruct{or_else}."
        )


def suggest(given: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them."""
    names = list(valid)
    if nearest := difflib.get_close_matches(given.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listed(names, most=30)}."


def listed(names: Iterable[object], most: int = 8) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def first_line(error: Exception) -> str:
    """The first line of another library's error message, which may run to a page."""
    return str(error).strip().partition("\n")[0]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
