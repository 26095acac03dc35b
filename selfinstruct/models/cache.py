"""The completion cache: requests' keys, one SQLite file that many runs can share, and claims on what is being sent."""

import hashlib
import json
import math
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any, TypeVar

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from selfinstruct.core.errors import RunError, counted, log, refuse_newer
from selfinstruct.core.files import parsed_json
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Attempt, Completion, Prefix, Request, Sampling
from selfinstruct.models.backend import Backend
from selfinstruct.models.budget import is_token_count

FORMAT_VERSION = 2
LOCK_SECONDS = 60  # a running process holds a lock for a moment only
_KEY_LENGTH = 32
_KEYS_IN_A_QUERY = 500
_FIELDS = [field.name for field in fields(Completion)]
_ROW = "CAST(completion AS BLOB)"  # as text, one bad byte would fail the whole query

T = TypeVar("T")


def request_keys(backend: Backend, requests: Iterable[Request]) -> list[str]:
    """A hash of the model, the settings and the whole prompt, wherever its prefix ends.

    A change to what is hashed would make users pay again for the responses that they have.
    """
    identity = backend.identity()
    prefix_hashes: dict[tuple[Prefix, Sampling], hashlib._Hash] = {}
    keys = []
    for request in requests:
        shared = request.prompt.prefix, request.sampling
        prefix_hash = prefix_hashes.get(shared)
        if prefix_hash is None:
            prefix_hash = prefix_hashes[shared] = _hash_prefix(identity, *shared)
        whole = prefix_hash.copy()
        whole.update(_encoded(request.prompt.suffix))
        key = whole.hexdigest()
        extras = backend.key_extras(request)
        if request.decision:
            extras = extras | {"decision": asdict(request.decision)}
        if request.response_format:
            extras = extras | {"response_format": request.response_format}
        if request.prompt.prefill:
            extras = extras | {"prefill": request.prompt.prefill}
        if (request.extra_body, request.prompt.prefix.chat_template_kwargs) != ("{}", "{}"):
            extras = extras | {"own_fields": request.own_fields}
        if extras:
            key = digest([key, extras])
        keys.append(key[:_KEY_LENGTH])
    return keys


def _hash_prefix(identity: Mapping[str, Any], prefix: Prefix, sampling: Sampling) -> "hashlib._Hash":
    parts = [identity, asdict(sampling), prefix.chat, prefix.turns]
    compression = prefix.compression
    if compression:  # where the prefix ends matters then; where its artefact lies does not
        source = astuple(compression.source)[:4] if compression.source else None  # later fields would change keys
        parts.append([compression.method, compression.tokens, compression.checksum, len(prefix.text), source])
    settings = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(_encoded(f"{settings}\n{prefix.text}"))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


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
            for key, row in _rows(database, keys, f"key, {_ROW}"):
                completion = _from_json(row)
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

    def put(self, completions: Mapping[str, Completion], replace: bool = False) -> None:
        """Store completions, and commit them before returning. The first response to a request stays, by default."""
        rows = [(key, _as_json(completion)) for key, completion in completions.items()]

        def insert(database: sqlite3.Connection) -> None:
            with database:
                database.executemany(
                    f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO completions VALUES (?, ?)", rows
                )

        self._guarded(insert)

    def refill(self, completions: Mapping[str, Completion]) -> None:
        """Store those that the cache lacks, which are seldom any."""
        stored = self._guarded(lambda database: {key for (key,) in _rows(database, list(completions), "key")})
        self.put({key: completion for key, completion in completions.items() if key not in stored})

    def claiming(self, keys: Iterable[str]) -> AbstractContextManager[list[str]]:
        return claiming(self.path.parent, keys)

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
        with FileLock(self.path.with_suffix(".lock"), LOCK_SECONDS):  # two runs must not both create it
            self._database = database = sqlite3.connect(self.path, timeout=LOCK_SECONDS)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                self.close()
                refuse_newer(self.path, "cache", version, FORMAT_VERSION, ", or choose another --cache-dir")
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            if version < FORMAT_VERSION:
                _migrate(database)
        return database

    def _set_aside(self, cause: Exception) -> None:
        self.close()
        aside = f"{self.path.name}.damaged-{time.time_ns()}"
        for ending in ("", "-wal", "-shm"):
            part = self.path.with_name(self.path.name + ending)
            if part.exists():
                part.rename(part.with_name(aside + ending))
        log.warning("%s is damaged (%s). It is set aside as %s, and a new cache begins.", self.path, cause, aside)


class NoCache:
    """Takes the cache's place where nothing may be written to disk."""

    def get(self, keys: Sequence[str]) -> dict[str, Completion]:
        return {}

    def put(self, completions: Mapping[str, Completion], replace: bool = False) -> None:
        pass

    def refill(self, completions: Mapping[str, Completion]) -> None:
        pass

    def claiming(self, keys: Iterable[str]) -> AbstractContextManager[list[str]]:
        return nullcontext(list(keys))

    def close(self) -> None:
        pass


def _migrate(database: sqlite3.Connection) -> None:
    """Bring a new file, or one of an older format, to the current format. Nothing else knows the older ones."""
    database.execute("CREATE TABLE IF NOT EXISTS completions (key TEXT PRIMARY KEY, completion TEXT NOT NULL)")
    with database:
        # Format 1 may keep `seconds` in a table apart. It is not dropped, as an older run may still be using it.
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'timings'").fetchone():
            seconds = "SELECT seconds FROM timings WHERE timings.key = completions.key"
            database.execute(
                f"UPDATE completions SET completion = json_set(completion, '$.seconds', ({seconds})) "
                "WHERE key IN (SELECT key FROM timings) AND json_valid(completion)"
            )
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _rows(database: sqlite3.Connection, keys: Sequence[str], columns: str) -> Iterator[Any]:
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        some = keys[start : start + _KEYS_IN_A_QUERY]
        marks = ",".join("?" * len(some))
        yield from database.execute(f"SELECT {columns} FROM completions WHERE key IN ({marks})", some)


def _as_json(completion: Completion) -> str:
    return json.dumps({name: getattr(completion, name) for name in _FIELDS})  # `asdict` would copy each, slowly


def _from_json(row: bytes | None) -> Completion | None:
    """The completion in a row, or None if the row is damaged. Fields that a later release has added are not read."""
    try:
        stored = {name: value for name, value in dict(parsed_json(row or b"")).items() if name in _FIELDS}
        notes = tuple(stored.pop("notes", ()))
        if (earlier := stored.get("earlier_attempts")) is not None:
            counts = ([count if is_token_count(count) else None for count in attempt] for attempt in earlier)
            stored["earlier_attempts"] = tuple(map(Attempt._make, counts))
        completion = Completion(**stored, notes=notes)
        numbers = (*(completion.log_probabilities or {}).values(), completion.seconds or 0)
        if not all(map(math.isfinite, numbers)):
            return None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    texts = (completion.text, completion.finish_reason, completion.reasoning or "", completion.model or "", *notes)
    return completion if all(isinstance(text, str) for text in texts) else None


def unwritable(path: Path, error: Exception) -> RunError:
    if not (isinstance(error, Timeout) or "is locked" in str(error)):
        return RunError(f"{path}: {error}. Free some space, or choose another --cache-dir.")
    suspended = _suspended_with(Path(error.lock_file) if isinstance(error, Timeout) else path)
    holder = f"process {suspended}, which is suspended" if suspended else "another run"
    return RunError(f"{path} is locked by {holder}. Let that process finish or end it, or choose another --cache-dir.")


def _suspended_with(file: Path) -> int | None:
    """The id of a process that has this file open and is suspended, as by Ctrl-Z."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_STOPPED and any(file.samefile(f.path) for f in process.open_files()):
                return process.pid
    return None


@contextmanager
def claiming(cache_dir: Path, keys: Iterable[str]) -> Iterator[list[str]]:
    """Claim those of `keys` that no running process has claimed, until the block ends. Yields them.

    A claim is a file of keys beside a lock that its run holds. The system drops the lock when the process ends,
    however it ends, and the claim lapses with it.
    """
    folder = cache_dir / "claims"
    own = folder / f"{uuid.uuid4().hex}.keys"
    with ExitStack() as cleanup:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(cache_dir / "claims.lock", LOCK_SECONDS):
                taken = _claimed_keys(folder)
                free = [key for key in keys if key not in taken]
                cleanup.callback(_remove_claim, own)
                cleanup.enter_context(_claim_lock(own))
                own.write_text("\n".join(free))
        except OSError as error:
            raise unwritable(folder, error) from error
        yield free


def _claimed_keys(folder: Path) -> set[str]:
    """The keys of running processes. The claims of dead ones are cleared away, and suspended ones' passed over."""
    keys: set[str] = set()
    for claim in folder.glob("*.keys"):
        try:
            if not _is_held(claim):
                _remove_claim(claim)
            elif suspended := _suspended_with(claim.with_suffix(".lock")):
                log.warning(
                    "Process %d, another run that uses this cache, is suspended. This run will not wait for it.",
                    suspended,
                )
            else:
                keys.update(claim.read_text(errors="replace").split())
        except FileNotFoundError:  # its run has just finished with it
            continue
    return keys


def _is_held(claim: Path) -> bool:
    try:
        with _claim_lock(claim):
            return False
    except Timeout:
        return True


def _claim_lock(claim: Path) -> BaseFileLock:
    return FileLock(claim.with_suffix(".lock"), timeout=0)


def _remove_claim(claim: Path) -> None:
    claim.unlink(missing_ok=True)
    claim.with_suffix(".lock").unlink(missing_ok=True)
