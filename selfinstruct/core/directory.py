"""A folder whose files are replaced all at once."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from selfinstruct.core.files import write_lines


class AtomicDirectory:
    """New files are written aside, and one rename commits them. A reader sees all of them or none.

    `keystone` is the file that says what the others are. It never lies beside those of another version.
    """

    def __init__(self, path: Path, keystone: str) -> None:
        self.path = path
        self.keystone = keystone
        self._draft = path / ".selfinstruct-draft"
        self._committed = path / ".selfinstruct-committed"

    def file(self, name: str) -> Path:
        """Where the newest committed version of a file lies."""
        return self._committed / name if (self._committed / name).exists() else self.path / name

    def write(self, files: Mapping[str, Iterable[str]]) -> None:
        try:
            self._draft.mkdir()
            for name, lines in files.items():
                write_lines(self._draft / name, lines)
                with (self._draft / name).open("rb+") as file:
                    os.fsync(file.fileno())
            self._draft.rename(self._committed)
        finally:
            self.tidy()

    def tidy(self) -> None:
        """Finish a write that was committed, and drop one that was not."""
        shutil.rmtree(self._draft, ignore_errors=True)
        if not self._committed.exists():
            return
        if (self._committed / self.keystone).exists():
            (self.path / self.keystone).unlink(missing_ok=True)
        for file in sorted(self._committed.iterdir(), key=lambda file: file.name == self.keystone):
            file.replace(self.path / file.name)
        self._committed.rmdir()
