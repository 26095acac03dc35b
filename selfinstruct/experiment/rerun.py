"""An experiment with its overrides, as a file that runs again from a run folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from selfinstruct.experiment.load import Loaded
from selfinstruct.experiment.yaml_file import dump

HEADING = "# Written by selfinstruct with every save of this run. Edit a copy.\n"
_PATH_KEYS = {"demos", "dev", "test", "source", "file", "template", "prompt"}


def rerun_text(loaded: Loaded, folder: Path) -> str:
    """The file for this run folder. Its paths stay as written, and `paths_from` says where they start."""
    settings = _with_typed_paths_resolved(loaded.settings, loaded)
    settings["paths_from"] = os.path.relpath(loaded.folder, folder.resolve())
    frames = "".join(f"# Name a file in the place of {name}.\n" for name in loaded.frames)
    return HEADING + frames + dump(settings)


def input_files(loaded: Loaded) -> list[Path]:
    """The files that an experiment names."""
    return [loaded.locate(text) for text in _paths(loaded.settings) if _is_file(loaded.locate(text))]


def _paths(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, key)
    elif isinstance(value, str) and key in _PATH_KEYS:
        yield value


def _with_typed_paths_resolved(value: Any, loaded: Loaded, key: str = "") -> Any:
    """A copy in which a path that the user typed is absolute, if it starts elsewhere than the file's own."""
    if isinstance(value, dict):
        return {name: _with_typed_paths_resolved(inner, loaded, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_typed_paths_resolved(inner, loaded, key) for inner in value]
    if isinstance(value, str) and key in _PATH_KEYS and _is_file(loaded.locate(value)):
        found = loaded.locate(value).resolve()
        return value if found == (loaded.folder / value).resolve() else str(found)
    return value


def _is_file(path: Path) -> bool:
    """A template may be its own text, which as a path is too long or holds NUL."""
    return os.path.isfile(path)  # noqa: PTH113
