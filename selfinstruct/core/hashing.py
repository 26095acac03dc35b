"""Hashes and shuffles that are the same in every process and release."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def stable_hash(*parts: object) -> int:
    """64 random bits that depend on `parts` alone, and not on Python's generators."""
    return int(digest(parts)[:16], 16)


def shuffle(size: int, *parts: object) -> list[int]:
    """The numbers below `size`, in an order that depends on `parts` alone."""
    return sorted(range(size), key=lambda index: stable_hash(*parts, index))
