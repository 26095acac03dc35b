"""Train a compressor by distillation: the student matches the same model reading the full prompt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from selfinstruct.core.errors import RunError, log
from selfinstruct.core.hashing import shuffle
from selfinstruct.core.types import Completion, Request
from selfinstruct.experiment.model import VLLM_OPTIONS, Model
from selfinstruct.methods.compression import artefacts
from selfinstruct.methods.compression.artefacts import ArtefactSpec
from selfinstruct.methods.compression.compressors import Soft, States, compressor, masked_forward, sliced
from selfinstruct.methods.compression.curriculum import Curriculum
from selfinstruct.models.completer import Completer
from selfinstruct.models.local.hardware import free_memory
from selfinstruct.models.local.jobs import after_prefix
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.runs.study import Study

CHECKPOINT_STEPS = 25
# An embedding's rate is relative to its size, which differs widely between models.
_EMBEDDING_RATES = {"soft": 0.25, "gist": 0.03}
_ADAPTER_RATE = 1e-3
_WARM_UP_STEPS = 8


@dataclass(frozen=True)
class TrainingBatch:
    """A few items that follow one prefix, each with the teacher's response."""

    prefix: tuple[int, ...]
    branches: tuple[tuple[int, ...], ...]
    scored: tuple[int, ...]  # the places that predict a token of a response, or its end


class Teacher:
    """The model reading the full prompt: its responses, and its distribution at each of their tokens."""

    def __init__(self, backend: Transformers, models: Completer) -> None:
        self.backend = backend
        self.models = models
        self._prefixes: dict[tuple[int, ...], States] = {}
        self._targets: dict[TrainingBatch, torch.Tensor] = {}

    def batches(self, groups: Sequence[Sequence[Request]]) -> list[TrainingBatch]:
        """A batch for each group, whose requests share a prefix. Responses go through the cache, like any others."""
        model = self.backend.model
        requests = [request for group in groups for request in group]
        outcomes = self.models.answer(model, requests, ["a training prompt"] * len(requests), "teacher")
        self.model = self.models.hold(self.backend).exact_model()
        remaining = iter(outcomes)
        return [self._batch(group, [next(remaining) for _ in group]) for group in groups]

    def _batch(self, requests: Sequence[Request], outcomes: Sequence[object]) -> TrainingBatch:
        prefix = self.backend.prefix_tokens(requests[0].prompt.prefix)
        branches: list[list[int]] = []
        scored: list[int] = []
        encoded = self.backend.encode([request.prompt for request in requests])
        for request, completion, tokens in zip(requests, outcomes, encoded, strict=True):
            assert isinstance(completion, Completion), "the transformers backend answers or raises"
            stops = request.sampling.stop
            suffix = after_prefix(tokens, prefix)
            # The student must learn to write the stop string too. With none, the last place predicts the end token.
            stop = stops[0] if stops and completion.finish_reason == "stop" else ""
            response = self.backend.tokenizer.encode(completion.text + stop, add_special_tokens=False)
            start = sum(map(len, branches)) + len(suffix) - 1
            branches.append(suffix + (response[:-1] if stop else response))
            scored += range(start, sum(map(len, branches)))
        return TrainingBatch(tuple(prefix), tuple(map(tuple, branches)), tuple(scored))

    def targets(self, batch: TrainingBatch) -> tuple[States, torch.Tensor]:
        """The prefix's keys and values, and the log-probabilities to match. Both are kept while memory lasts."""
        states = self._prefixes.get(batch.prefix)
        target = self._targets.get(batch)
        if states is None or target is None:
            with torch.no_grad():
                stem = () if states else batch.prefix
                logits, new = masked_forward(self.model, stem, batch.branches, batch.scored, states)
            states = states or sliced(new, slice(len(batch.prefix)))
            target = logits.log_softmax(-1).half()
            if free_memory(self.backend.device) > 4 * 2**30 + self.backend.checkpoint.rough_parameters:
                self._prefixes[batch.prefix] = states
                self._targets[batch] = target
        return states, target


def divergence(target: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """KL(teacher ‖ student), summed over the tokens."""
    return torch.nn.functional.kl_div(
        logits.log_softmax(-1), target.float().log_softmax(-1), reduction="sum", log_target=True
    )


def train_missing(specs: Sequence[ArtefactSpec], study: Study) -> set[Path]:
    """Train the artefacts that are not there yet, and return their paths."""
    trained = set()
    teacher: Teacher | None = None
    for spec in specs:
        if not spec.path.exists():
            backend = trainable(spec.model, study.models)
            if not teacher or teacher.backend is not backend:
                teacher = Teacher(backend, study.models)
            train(teacher, teacher.batches(Curriculum(study, spec).groups()), spec.recipe, spec.path)
            trained.add(spec.path)
    return trained


def trainable(model: Model, models: Completer) -> Transformers:
    """The same model under transformers, whichever backend serves it."""
    settings = model.model_dump(exclude_unset=True, exclude=VLLM_OPTIONS) | {"backend": "transformers"}
    backend = models.backend(Model.model_validate(settings))
    assert isinstance(backend, Transformers)
    return backend


def train(teacher: Teacher, batches: Sequence[TrainingBatch], recipe: artefacts.Recipe, path: Path) -> None:
    """Train one artefact. A step depends on its number alone, so a resumed run ends as an unbroken one does."""
    steps = recipe["training"]["steps"]
    checkpoint = path.with_suffix(".checkpoint")
    start = (batches[0].prefix * recipe["tokens"])[-recipe["tokens"] :]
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
                loss = _train_step(teacher, _batch_for(step, batches), student, optimizer)
                if (step + 1) % CHECKPOINT_STEPS == 0:
                    artefacts.save(checkpoint, _state(student, optimizer), {"step": step + 1})
                bar.set_postfix_str(f"KL {loss:.3f}", refresh=False)
                bar.update()
        artefacts.save(path, student.weights(), recipe)
    checkpoint.unlink(missing_ok=True)


def _batch_for(step: int, batches: Sequence[TrainingBatch]) -> TrainingBatch:
    epoch, place = divmod(step, len(batches))
    return batches[shuffle(len(batches), "lesson", epoch)[place]]


def _train_step(teacher: Teacher, batch: TrainingBatch, student: Soft, optimizer: torch.optim.Optimizer) -> float:
    prefix, target = teacher.targets(batch)
    loss: Any = divergence(target, student.logits(prefix, batch.branches, batch.scored)) / len(batch.scored)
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
