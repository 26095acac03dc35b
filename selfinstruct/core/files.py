"""Where the package's own files lie, and how any file is written."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs


def shipped(folder: str) -> Path:
    """`experiments` or `prompts`: inside an installed wheel, or beside the package in a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder


def cache_folder(given: str | Path | None) -> Path:
    chosen = given or os.environ.get("SELFINSTRUCT_CACHE_DIR") or platformdirs.user_cache_dir("selfinstruct")
    return Path(chosen).expanduser()


def data_folder(given: str | Path | None) -> Path | None:
    chosen = given or os.environ.get("SELFINSTRUCT_DATA_DIR")
    return Path(chosen).expanduser() if chosen else None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the path for a draft, of a file or a folder. It becomes `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        for written in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    # A lone surrogate, which JSON from a server can hold, is written as its JSON escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(lines)


def save_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        write_lines(draft, [text])


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def compact_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except (UnicodeEncodeError, TypeError):  # msgspec is faster, but refuses lone surrogates and NumPy's numbers
        return _spaced_json(value)


def parsed_json(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:  # msgspec is faster, but refuses lone surrogates and NaN
        return json.loads(text)


_spaced_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode

# Legal in JSON, but many readers split lines at them.
_LINE_SEPARATORS = ("\x85", "\u2028", "\u2029")


def json_lines(rows: Iterable[Any], encode: Callable[[Any], str] = _spaced_json) -> Iterator[str]:
    for row in rows:
        line = encode(row)
        for separator in () if line.isascii() else _LINE_SEPARATORS:
            line = line.replace(separator, f"\\u{ord(separator):04x}")
        yield line + "\n"
