"""Trained weights as safetensors files, each named after its recipe: the model, template and data that made it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, listed, refuse_newer
from selfinstruct.core.files import replacing
from selfinstruct.core.hashing import digest
from selfinstruct.core.text import differences
from selfinstruct.core.types import StandIn
from selfinstruct.experiment.condition import Compress
from selfinstruct.experiment.model import Model
from selfinstruct.prompting.program import Program
from selfinstruct.runs.study import Study

FORMAT_VERSION = 1

# Everything that an artefact depends on. It is hashed and compared, so it stays plain JSON.
Recipe = dict[str, Any]
# These are in an artefact's recipe, so changing one leaves users' artefacts unfound.
_DEFAULT_SCHEDULES = {"soft": {"steps": 150, "lessons": 50}, "gist": {"steps": 600, "lessons": 150}}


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
    return cache_dir / "compression" / file_name(record["method"], recipe_hash(record))


def recipe_hash(record: Recipe) -> str:
    return digest(record)[:20]


def file_name(method: str, hashed_recipe: str) -> str:
    return f"{method}-{hashed_recipe}.safetensors"


def save(path: Path, tensors: dict[str, Any], record: Recipe) -> None:
    from safetensors.torch import save_file

    # One entry, since several are written in no fixed order and the file's hash is in the cache key.
    metadata = {"selfinstruct": json.dumps({"format_version": FORMAT_VERSION, "record": record}, sort_keys=True)}
    with replacing(path) as draft:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, metadata)


def read_record(path: Path) -> Recipe:
    from safetensors import SafetensorError, safe_open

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


@dataclass(frozen=True)
class ArtefactSpec:
    """An artefact that a compressed condition needs, whether it is trained yet or not."""

    model: Model
    program: Program  # in full, and greedy
    recipe: Recipe
    path: Path


def artefact_spec(compress: Compress, program: Program, model: Model, study: Study) -> ArtefactSpec:
    program = replace(program, generation=program.generation.model_copy(update={"temperature": 0.0}))
    identity = study.models.backend(model).identity()
    schedule = getattr(study.experiment.training, compress.method).model_dump(exclude_none=True)
    recipe = {
        "method": compress.method,
        "tokens": compress.tokens,
        "model": {key: identity[key] for key in ("model", "revision", "chat_template_kwargs")},
        "template": {
            "format": [program.layout.format, program.layout.demos_as],
            "item": program.layout.blank_item(study.corpus.items[0]),
            "task": study.task.spec.model_dump(exclude_defaults=True),
        },
        "data": study.pool_fingerprint,
        "generation": program.generation.model_dump(include={"max_tokens", "stop"}),
        "training": _DEFAULT_SCHEDULES[compress.method] | schedule,
    }
    if compress.method == "soft":
        recipe["prefix"] = digest([program.prefix.turns, program.prefix.text])[:16]
    recipe = json.loads(json.dumps(recipe))
    return ArtefactSpec(model, program, recipe, artefact_path(study.models.engines.cache_dir, recipe))


def verified_checksum(spec: ArtefactSpec, experiment: str) -> str:
    """The artefact's SHA-256. One that is missing, or was trained for another recipe, is refused."""
    if not spec.path.exists():
        command = f"selfinstruct gist train {experiment}"
        raise InputError(
            f"it is not trained for {spec.model.title}.{_nearest(spec)} Run `{command}` with the same flags."
        )
    changes = list(differences(read_record(spec.path), spec.recipe))
    if changes:
        raise InputError(f"{spec.path} was trained for something else ({listed(changes, 3)}). Delete it.")
    return hashlib.sha256(spec.path.read_bytes()).hexdigest()


def _nearest(spec: ArtefactSpec) -> str:
    others = spec.path.parent.glob(f"{spec.recipe['method']}-*.safetensors")
    mismatches = [list(differences(read_record(path), spec.recipe)) for path in others]
    fewest = min(mismatches, key=len, default=[])
    return f" The closest trained artefact differs in: {listed(fewest, 3)}." if fewest else ""
