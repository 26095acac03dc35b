"""The one training loop."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from selfinstruct.core.errors import RunError, log
from selfinstruct.core.hashing import shuffle
from selfinstruct.experiment.local_settings import VLLM_OPTIONS
from selfinstruct.experiment.model import Model
from selfinstruct.methods.compression import artefacts
from selfinstruct.methods.compression.compressors import Soft, compressor
from selfinstruct.methods.compression.curriculum import Curriculum
from selfinstruct.methods.compression.recipes import ArtefactSpec
from selfinstruct.methods.compression.teacher import Lesson, Teacher, divergence
from selfinstruct.models.completer import Completer
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.runs.study import Study

CHECKPOINT_STEPS = 25
# An embedding's rate is relative to its size, which differs widely between models.
_EMBEDDING_RATES = {"soft": 0.25, "gist": 0.03}
_ADAPTER_RATE = 1e-3
_WARM_UP_STEPS = 8


def train_missing(specs: Sequence[ArtefactSpec], study: Study, models: Completer) -> set[Path]:
    """Train the artefacts that are not there yet, and return their paths."""
    trained = set()
    teacher: Teacher | None = None
    for spec in specs:
        if not spec.path.exists():
            backend = trainable(spec.model, models)
            if not teacher or teacher.backend is not backend:
                teacher = Teacher(backend, models)
            train(teacher, teacher.lessons(Curriculum(study, spec).groups()), spec.recipe, spec.path)
            trained.add(spec.path)
    return trained


def trainable(model: Model, models: Completer) -> Transformers:
    """The same model under transformers, whichever backend serves it."""
    settings = model.model_dump(exclude_unset=True, exclude=VLLM_OPTIONS) | {"backend": "transformers"}
    backend = models.backend(Model.model_validate(settings))
    assert isinstance(backend, Transformers)
    return backend


def train(teacher: Teacher, lessons: Sequence[Lesson], recipe: artefacts.Recipe, path: Path) -> None:
    """Train one artefact. A step depends on its number alone, so a resumed run ends as an unbroken one does."""
    steps = recipe["training"]["steps"]
    checkpoint = path.with_suffix(".checkpoint")
    start = (lessons[0].prefix * recipe["tokens"])[-recipe["tokens"] :]
    with compressor(recipe["method"], teacher.model, start) as student:
        embeddings, *adapter = student.weights().values()
        rates = [_EMBEDDING_RATES[recipe["method"]] * embeddings.std().item(), _ADAPTER_RATE]
        optimizer = torch.optim.Adam([{"params": [embeddings]}, {"params": adapter}], betas=(0.9, 0.98), fused=True)
        done = _resume(checkpoint, student, optimizer) if checkpoint.exists() else 0
        title = f"{recipe['method']}, {recipe['tokens']} tokens"
        with tqdm(total=steps, initial=done, desc=title, unit="step", mininterval=0.5) as bar:
            for step in range(done, steps):
                schedule = min((step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - step / steps)) * recipe["training"]["rate"]
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * schedule
                loss = _learn(teacher, _lesson_for(step, lessons), student, optimizer)
                if (step + 1) % CHECKPOINT_STEPS == 0:
                    artefacts.save(checkpoint, _state(student, optimizer), {"step": step + 1})
                bar.set_postfix_str(f"KL {loss:.3f}", refresh=False)
                bar.update()
        artefacts.save(path, student.weights(), recipe)
    checkpoint.unlink(missing_ok=True)


def _lesson_for(step: int, lessons: Sequence[Lesson]) -> Lesson:
    epoch, place = divmod(step, len(lessons))
    return lessons[shuffle(len(lessons), "lesson", epoch)[place]]


def _learn(teacher: Teacher, lesson: Lesson, student: Soft, optimizer: torch.optim.Optimizer) -> float:
    prefix, target = teacher.consult(lesson)
    loss: Any = divergence(target, student.logits(prefix, lesson.branches, lesson.scored)) / len(lesson.scored)
    if not math.isfinite(loss.item()):
        raise RunError(
            "Training diverged. Lower `training.gist.rate` or `training.soft.rate`, or set the target's `dtype` to "
            "float32 or bfloat16."
        )
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(student.weights().values(), 1.0)
    optimizer.step()
    return float(loss.item())


def _state(student: Soft, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    moments = optimizer.state_dict()["state"]
    return student.weights() | {f"adam {n} {key}": tensor for n in moments for key, tensor in moments[n].items()}


def _resume(checkpoint: Path, student: Soft, optimizer: torch.optim.Optimizer) -> int:
    step = artefacts.read_record(checkpoint)["step"]
    tensors = artefacts.read_tensors(checkpoint)
    student.restore(tensors)
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for name, tensor in tensors.items():
        if name.startswith("adam "):
            _, number, key = name.split()
            moments.setdefault(int(number), {})[key] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    log.info("Resuming from step %d.", step)
    return int(step)
