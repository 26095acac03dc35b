"""What a compressed condition needs trained, and whether it has been."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.hashing import digest
from selfinstruct.core.text import differences
from selfinstruct.experiment.compression import Compress
from selfinstruct.experiment.model import Model
from selfinstruct.methods.compression.artefacts import Recipe, artefact_path, read_record
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.runs.prompter import Prompter

# These are in an artefact's recipe, so changing one leaves users' artefacts unfound.
_USUAL = {"soft": {"steps": 150, "lessons": 50}, "gist": {"steps": 600, "lessons": 150}}


@dataclass(frozen=True)
class ArtefactSpec:
    """One artefact: what it is trained for, all that it depends on, and where it lies once it is."""

    model: Model
    prompt: FewShotPrompt  # in full, and greedy
    recipe: Recipe
    path: Path


def artefact_spec(compress: Compress, prompt: FewShotPrompt, model: Model, prompter: Prompter) -> ArtefactSpec:
    study = prompter.study
    prompt = replace(prompt, generation=prompt.generation.model_copy(update={"temperature": 0.0}))
    identity = prompter.models.backend(model).identity()
    schedule = getattr(study.experiment.training, compress.method).model_dump(exclude_none=True)
    recipe = {
        "method": compress.method,
        "tokens": compress.tokens,
        "model": {key: identity[key] for key in ("model", "revision", "chat_template_kwargs")},
        "template": {
            "format": [prompt.layout.format, prompt.layout.demos_as],
            "item": prompt.layout.blank_item(study.corpus.items[0]),
            "task": study.task.spec.model_dump(exclude_defaults=True),
        },
        "data": study.pool_fingerprint,
        "generation": prompt.generation.model_dump(include={"max_tokens", "stop"}),
        "training": _USUAL[compress.method] | schedule,
    }
    if compress.method == "soft":
        recipe["prefix"] = digest([prompt.prefix.turns, prompt.prefix.text])[:16]
    recipe = json.loads(json.dumps(recipe))
    return ArtefactSpec(model, prompt, recipe, artefact_path(prompter.models.cache_dir, recipe))


def verified_checksum(spec: ArtefactSpec, experiment: str) -> str:
    """The SHA-256 of an artefact that is there, and was trained for this recipe."""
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
    return f" The nearest artefact does not match: {listed(fewest, 3)}." if fewest else ""
