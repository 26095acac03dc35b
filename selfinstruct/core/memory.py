"""Keep Python's garbage collector from going through a large run's rows again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 100_000  # between two collections. With Python's default, they take a tenth of a large run's time
_COLLECTIONS = 100  # of one generation, before the next older one is collected


@contextmanager
def rare_collections() -> Iterator[None]:
    """For work that makes many objects which it keeps. It also serves as a decorator."""
    before = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS, _COLLECTIONS, _COLLECTIONS)
    try:
        yield
    finally:
        if before[0] != _NEW_OBJECTS:  # else an outer call, or another thread, puts it back
            gc.set_threshold(*before)
