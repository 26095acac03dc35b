"""Files that the user names with `--out`. One that selfinstruct did not write is never replaced.

The cache folder keeps the hash of each output, so a command can be run again over its own unedited file.
"""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from selfinstruct.core.errors import InputError, RunError
from selfinstruct.core.files import cache_folder, replacing, save_text, write_lines
from selfinstruct.core.hashing import digest


def refuse_input(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: this command reads that file, so it will not write over it. Choose another name.")


def refuse_to_replace(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Call this before long work, so that the refusal does not come at its end."""
    refuse_input(path, inputs)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    receipt = _receipt(path)
    if not (path.is_file() and receipt.is_file() and receipt.read_bytes() == _checksum(path).encode()):
        raise InputError(
            f"{path}: this file exists, and selfinstruct did not write it or it has been edited since. Choose another "
            "name, or delete it."
        )


@contextlib.contextmanager
def output_file(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a draft's path. If the block succeeds, the draft becomes `path` in one step."""
    refuse_to_replace(path, inputs)
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:  # a full disk's names no file, and any other names the draft
        raise RunError(f"{path}: cannot be written: {error.strerror or error}.") from error
    with contextlib.suppress(OSError):  # without its receipt, the file is only kept from being replaced
        save_text(_receipt(path), _checksum(path))


def save_output(path: Path, text: str, inputs: Iterable[Path] = ()) -> None:
    with output_file(path, inputs) as draft:
        write_lines(draft, [text])


def _receipt(path: Path) -> Path:
    return cache_folder(None) / "outputs" / digest(str(path.resolve()))[:32]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
