"""The key under which a request's response is cached."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple
from typing import Any

from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Prefix, Request, Sampling
from selfinstruct.models.backend import Backend

_KEY_LENGTH = 32


def request_keys(backend: Backend, requests: Iterable[Request]) -> list[str]:
    """A hash of the model, the settings and the whole prompt, wherever its prefix ends."""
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
        if extras:
            key = digest([key, extras])
        keys.append(key[:_KEY_LENGTH])
    return keys


def _hash_prefix(identity: Mapping[str, Any], prefix: Prefix, sampling: Sampling) -> "hashlib._Hash":
    parts = [identity, asdict(sampling), prefix.chat, prefix.turns]
    compression = prefix.compression
    if compression:  # where the prefix ends matters then; where its artefact lies does not
        source = astuple(compression.source) if compression.source else None
        parts.append([compression.method, compression.tokens, compression.checksum, len(prefix.text), source])
    settings = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(_encoded(f"{settings}\n{prefix.text}"))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
