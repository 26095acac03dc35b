"""Trained weights as safetensors, each with a record of the model, template and data that made it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from selfinstruct.core.errors import InputError, refuse_newer
from selfinstruct.core.files import replacing
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import StandIn

FORMAT_VERSION = 1

# Everything that an artefact depends on. It is hashed and compared, so it stays plain JSON.
Recipe = dict[str, Any]


@dataclass(frozen=True)
class StoredArtefact:
    """An artefact's file, as a backend uses it. It is sent to workers, so it holds only the path."""

    method: str
    path: str

    def embeddings(self) -> Any:
        return read_tensors(self.path)["embeddings"]

    def stand_ins(self, model: Any, prefixes: Sequence[Sequence[int]]) -> list[StandIn]:
        from selfinstruct.methods.compression.compressors import compressor

        weights = read_tensors(self.path)
        with compressor(self.method, model, [0] * len(weights["embeddings"])) as trained:
            trained.restore(weights)
            return [trained.stand_in(prefix) for prefix in prefixes]


def artefact_path(cache_dir: Path, record: Recipe) -> Path:
    return cache_dir / "compression" / f"{record['method']}-{digest(record)[:20]}.safetensors"


def save(path: Path, tensors: dict[str, Any], record: Recipe) -> None:
    from safetensors.torch import save_file

    # One entry, since several are written in no fixed order and the file's hash is in the cache key.
    metadata = {"selfinstruct": json.dumps({"format_version": FORMAT_VERSION, "record": record}, sort_keys=True)}
    with replacing(path) as draft:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, metadata)


def read_record(path: Path) -> Recipe:
    try:
        with safe_open(path, "numpy") as file:
            stored = json.loads(file.metadata()["selfinstruct"])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a whole selfinstruct artefact ({error}). Delete it, and train again.") from error
    refuse_newer(path, "artefact", stored["format_version"], FORMAT_VERSION)
    return dict(stored["record"])


def read_tensors(path: str | Path) -> dict[str, Any]:
    from safetensors.torch import load_file

    return load_file(path)
