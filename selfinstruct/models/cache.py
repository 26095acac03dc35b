"""The completion cache: one SQLite file that any number of runs can share."""

import json
import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from selfinstruct.core.errors import RunError, counted, log, refuse_newer
from selfinstruct.core.types import Completion

FORMAT_VERSION = 1
_KEYS_IN_A_QUERY = 500
_FIELDS = [field.name for field in fields(Completion) if field.name != "seconds"]
_LATER_FIELDS = ("cache_write_tokens", "notes", "log_probabilities")
_ROW = "CAST(completion AS BLOB)"  # as text, one bad byte would fail the whole query

T = TypeVar("T")


def _as_json(completion: Completion) -> str:
    """Fields that the first release lacks are written only where they are set, so that it can read the rest."""
    stored = {name: getattr(completion, name) for name in _FIELDS}  # `asdict` would copy each, slowly
    for name in _LATER_FIELDS:
        if stored[name] in (None, ()):
            del stored[name]
    return json.dumps(stored)


def _from_json(row: bytes | None, seconds: float | None) -> Completion | None:
    """The completion in a row, or None if the row is damaged."""
    try:
        stored = dict(json.loads(row or b""))
        notes = tuple(stored.pop("notes", ()))
        completion = Completion(**stored, notes=notes, seconds=seconds)
        scores = (completion.log_probabilities or {}).values()
        if not all(map(math.isfinite, scores)):
            return None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    texts = (completion.text, completion.finish_reason, completion.reasoning or "", *notes)
    return completion if all(isinstance(text, str) for text in texts) else None


def _rows(database: sqlite3.Connection, keys: Sequence[str]) -> Iterator[tuple[str, bytes | None, float | None]]:
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        some = keys[start : start + _KEYS_IN_A_QUERY]
        marks = ",".join("?" * len(some))
        query = f"SELECT key, {_ROW}, seconds FROM completions LEFT JOIN timings USING (key) WHERE key IN ({marks})"
        yield from database.execute(query, some)


def unwritable(path: Path, error: Exception) -> RunError:
    return RunError(f"{path}: {error}. Free some space, or choose another --cache-dir.")


class Cache:
    """Completions by their requests' keys."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "completions.sqlite"
        self._database: sqlite3.Connection | None = None

    def get(self, keys: Sequence[str]) -> dict[str, Completion]:
        """The completions that are stored for these keys. A damaged row is deleted, and so asked for again."""

        def select(database: sqlite3.Connection) -> dict[str, Completion]:
            found = {}
            damaged = []
            for key, row, seconds in _rows(database, keys):
                completion = _from_json(row, seconds)
                if completion:
                    found[key] = completion
                else:
                    damaged.append((key, row))
            if damaged:
                with database:  # by content too, since another run may have mended the row meanwhile
                    database.executemany(f"DELETE FROM completions WHERE key = ? AND {_ROW} IS ?", damaged)
                log.warning("%s: %s could not be read, and will be replaced.", self.path, counted(len(damaged), "row"))
            return found

        return self._guarded(select) if keys else {}

    def put(self, completions: Mapping[str, Completion]) -> None:
        """Store completions, and commit them before returning. The first response to a request stays."""
        rows = [(key, _as_json(completion)) for key, completion in completions.items()]
        timings = [(key, each.seconds) for key, each in completions.items() if each.seconds is not None]

        def insert(database: sqlite3.Connection) -> None:
            with database:
                database.executemany("INSERT OR IGNORE INTO completions VALUES (?, ?)", rows)
                database.executemany("INSERT OR IGNORE INTO timings VALUES (?, ?)", timings)

        self._guarded(insert)

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _guarded(self, action: Callable[[sqlite3.Connection], T], may_reset: bool = True) -> T:
        """Run `action` on the database. If the file is damaged, set it aside and run it on a new one."""
        try:
            return action(self._database or self._open())
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            disk_fault = isinstance(error, OSError | sqlite3.OperationalError) and "no such" not in str(error)
            if disk_fault or not may_reset:
                raise unwritable(self.path, error) from error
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
            # A table apart, since the first release sets a cache aside if a row has a field that it does not know.
            database.execute("CREATE TABLE IF NOT EXISTS timings (key TEXT PRIMARY KEY, seconds REAL NOT NULL)")
        return database

    def _set_aside(self, cause: Exception) -> None:
        self.close()
        aside = f"{self.path.name}.damaged-{time.time_ns()}"
        for ending in ("", "-wal", "-shm"):
            part = self.path.with_name(self.path.name + ending)
            if part.exists():
                part.rename(part.with_name(aside + ending))
        log.warning("%s is damaged (%s). It is set aside as %s, and a new cache begins.", self.path, cause, aside)
