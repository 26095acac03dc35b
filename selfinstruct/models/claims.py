"""Claims on requests, so that runs which share a cache do not both send one.

A claim is a file of keys beside a lock that its run holds. The system drops the lock when the process ends, however
it ends, and the claim lapses with it.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from selfinstruct.models.cache import unwritable


@contextmanager
def claiming(cache_dir: Path, keys: Iterable[str]) -> Iterator[list[str]]:
    """Claim those of `keys` that no living run has claimed, until the block ends. Yields them."""
    folder = cache_dir / "claims"
    own = folder / f"{uuid.uuid4().hex}.keys"
    with ExitStack() as cleanup:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(cache_dir / "claims.lock"):
                taken = _claimed_keys(folder)
                free = [key for key in keys if key not in taken]
                cleanup.callback(_remove, own)
                cleanup.enter_context(_lock_of(own))
                own.write_text("\n".join(free))
        except OSError as error:
            raise unwritable(folder, error) from error
        yield free


def _claimed_keys(folder: Path) -> set[str]:
    """The keys of living runs. The claims of dead ones are cleared away."""
    keys: set[str] = set()
    for claim in folder.glob("*.keys"):
        try:
            if _is_held(claim):
                keys.update(claim.read_text(errors="replace").split())
            else:
                _remove(claim)
        except FileNotFoundError:  # its run has just finished with it
            continue
    return keys


def _is_held(claim: Path) -> bool:
    try:
        with _lock_of(claim):
            return False
    except filelock.Timeout:
        return True


def _lock_of(claim: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(claim.with_suffix(".lock"), timeout=0)


def _remove(claim: Path) -> None:
    claim.unlink(missing_ok=True)
    claim.with_suffix(".lock").unlink(missing_ok=True)
