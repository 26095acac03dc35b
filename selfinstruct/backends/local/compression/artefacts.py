"""Trained weights as safetensors, each with a record of the model, template and data that made it."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from selfinstruct.errors import InputError, refuse_newer
from selfinstruct.files import replacing
from selfinstruct.text import digest

FORMAT_VERSION = 1

Record = dict[str, Any]


def artefact_path(cache_dir: Path, record: Record) -> Path:
    return cache_dir / "compression" / f"{record['method']}-{digest(record)[:20]}.safetensors"


def save(path: Path, tensors: dict[str, Any], record: Record) -> None:
    from safetensors.torch import save_file

    # One entry, since several are written in no fixed order and the file's hash is in the cache key.
    metadata = {"selfinstruct": json.dumps({"format_version": FORMAT_VERSION, "record": record}, sort_keys=True)}
    with replacing(path) as draft:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, metadata)


def read_record(path: Path) -> Record:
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
