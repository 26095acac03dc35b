"""The completion cache: one SQLite file that any number of runs can share."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from selfinstruct.core.errors import RunError, log, refuse_newer
from selfinstruct.core.types import Completion

FORMAT_VERSION = 1
_KEYS_IN_A_QUERY = 500

T = TypeVar("T")


def _as_json(completion: Completion) -> str:
    """Fields that the first release lacks are written only where they are set, so that it can read the rest."""
    stored = asdict(completion)
    if completion.cache_write_tokens is None:
        del stored["cache_write_tokens"]
    if not completion.notes:
        del stored["notes"]
    return json.dumps(stored)


def _from_json(text: str) -> Completion:
    stored = dict(json.loads(text))
    notes = tuple(stored.pop("notes", ()))
    return Completion(**stored, notes=notes)


class Cache:
    """Completions by their requests' keys."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "completions.sqlite"
        self._database: sqlite3.Connection | None = None

    def get(self, keys: Sequence[str]) -> dict[str, Completion]:
        def select(database: sqlite3.Connection) -> dict[str, Completion]:
            found: dict[str, Completion] = {}
            for start in range(0, len(keys), _KEYS_IN_A_QUERY):
                some = keys[start : start + _KEYS_IN_A_QUERY]
                query = f"SELECT key, completion FROM completions WHERE key IN ({','.join('?' * len(some))})"
                found |= {key: _from_json(stored) for key, stored in database.execute(query, some)}
            return found

        return self._guarded(select) if keys else {}

    def put(self, completions: Mapping[str, Completion]) -> None:
        """Store completions, and commit them before returning. The first response to a request stays."""
        rows = [(key, _as_json(completion)) for key, completion in completions.items()]

        def insert(database: sqlite3.Connection) -> None:
            with database:
                database.executemany("INSERT OR IGNORE INTO completions VALUES (?, ?)", rows)

        self._guarded(insert)

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _guarded(self, action: Callable[[sqlite3.Connection], T], may_reset: bool = True) -> T:
        """Run `action` on the database. If the file is damaged, set it aside and run it on a new one."""
        try:
            return action(self._database or self._open())
        except (OSError, sqlite3.Error, ValueError, TypeError) as error:
            unwritable = isinstance(error, OSError | sqlite3.OperationalError) and "no such" not in str(error)
            if unwritable or not may_reset:
                raise RunError(f"{self.path}: {error}. Free some space, or choose another --cache-dir.") from error
            self._set_aside(error)
            return self._guarded(action, may_reset=False)

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):  # two runs must not both create it
            self._database = database = sqlite3.connect(self.path, timeout=60)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                self.close()
                refuse_newer(self.path, "cache", version, FORMAT_VERSION, ", or choose another --cache-dir")
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            if not version:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS completions (key TEXT PRIMARY KEY, completion TEXT NOT NULL)"
                )
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return database

    def _set_aside(self, cause: Exception) -> None:
        self.close()
        aside = f"{self.path.name}.damaged-{time.time_ns()}"
        for ending in ("", "-wal", "-shm"):
            part = self.path.with_name(self.path.name + ending)
            if part.exists():
                part.rename(part.with_name(aside + ending))
        log.warning("%s is damaged (%s). It is set aside as %s, and a new cache begins.", self.path, cause, aside)
