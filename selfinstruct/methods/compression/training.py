"""The one training loop."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from selfinstruct.core.errors import RunError, log
from selfinstruct.core.hashing import shuffle
from selfinstruct.methods.compression import artefacts
from selfinstruct.methods.compression.compressors import Soft, compressor
from selfinstruct.methods.compression.teacher import Lesson, Teacher, divergence

CHECKPOINT_STEPS = 25
# An embedding's rate is relative to its size, which differs widely between models.
_EMBEDDING_RATES = {"soft": 0.25, "gist": 0.03}
_ADAPTER_RATE = 1e-3
_WARM_UP_STEPS = 8


def train(teacher: Teacher, lessons: Sequence[Lesson], record: artefacts.Recipe, path: Path) -> None:
    """Every step depends on its number alone, so a resumed run ends with the same weights as an unbroken one."""
    steps, checkpoint = record["training"]["steps"], path.with_suffix(".checkpoint")
    start = (lessons[0].prefix * record["tokens"])[-record["tokens"] :]
    with compressor(record["method"], teacher.model, start) as student:
        embeddings, *adapter = student.weights().values()
        rates = [_EMBEDDING_RATES[record["method"]] * embeddings.std().item(), _ADAPTER_RATE]
        optimizer = torch.optim.Adam([{"params": [embeddings]}, {"params": adapter}], betas=(0.9, 0.98), fused=True)
        done = _resume(checkpoint, student, optimizer) if checkpoint.exists() else 0
        title = f"{record['method']}, {record['tokens']} tokens"
        with tqdm(total=steps, initial=done, desc=title, unit="step", mininterval=0.5) as bar:
            for step in range(done, steps):
                schedule = min((step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - step / steps)) * record["training"]["rate"]
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * schedule
                loss = _learn(teacher, _lesson_for(step, lessons), student, optimizer)
                if (step + 1) % CHECKPOINT_STEPS == 0:
                    artefacts.save(checkpoint, _state(student, optimizer), {"step": step + 1})
                bar.set_postfix_str(f"KL {loss:.3f}", refresh=False)
                bar.update()
        artefacts.save(path, student.weights(), record)
    checkpoint.unlink(missing_ok=True)


def _lesson_for(step: int, lessons: Sequence[Lesson]) -> Lesson:
    epoch, place = divmod(step, len(lessons))
    return lessons[shuffle(len(lessons), "lesson", epoch)[place]]


def _learn(teacher: Teacher, lesson: Lesson, student: Soft, optimizer: torch.optim.Optimizer) -> float:
    prefix, target = teacher.consult(lesson)
    loss: Any = divergence(target, student.logits(prefix, lesson.branches, lesson.scored)) / len(lesson.scored)
    if not math.isfinite(loss.item()):
        raise RunError("Training diverged. Lower `training.rate`, or set the target's `dtype` to float32 or bfloat16.")
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(student.weights().values(), 1.0)
    optimizer.step()
    return float(loss.item())


def _state(student: Soft, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    moments = optimizer.state_dict()["state"]
    return student.weights() | {f"adam {n} {key}": tensor for n in moments for key, tensor in moments[n].items()}


def _resume(checkpoint: Path, student: Soft, optimizer: torch.optim.Optimizer) -> int:
    step, tensors = artefacts.read_record(checkpoint)["step"], artefacts.read_tensors(checkpoint)
    student.restore(tensors)
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for name in (name for name in tensors if name.startswith("adam ")):
        _, number, key = name.split()
        moments.setdefault(int(number), {})[key] = tensors[name]
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    log.info("Resuming from step %d.", step)
    return int(step)
