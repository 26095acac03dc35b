"""Ordinary padded batches through `generate`, for models that the packed engine cannot serve exactly."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from transformers import GenerationConfig

from selfinstruct.core.types import Completion
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.jobs import Detokenizer, Job
from selfinstruct.models.local.label_probs import LabelTree
from selfinstruct.models.local.sampling import sample


def generate_in_batches(model: Any, detokenizer: Detokenizer, jobs: Iterable[Job], rows: int) -> Iterator[Outcome]:
    # A checkpoint's own defaults, such as a repetition penalty, would change responses unasked.
    start = getattr(model.generation_config, "decoder_start_token_id", None)
    model.generation_config = GenerationConfig(decoder_start_token_id=start, pad_token_id=0, use_cache=True)
    # One budget to a batch, so that no row runs past the positions that it was checked for.
    for _, alike in itertools.groupby(jobs, key=lambda job: job.sampling.max_tokens):
        while batch := list(itertools.islice(alike, rows)):
            yield from _batch(model, detokenizer, batch)


def _batch(model: Any, detokenizer: Detokenizer, jobs: list[Job]) -> Iterator[Outcome]:
    width = max(len(job.tokens) for job in jobs)
    tokens = torch.zeros((len(jobs), width), dtype=torch.long)  # padded with 0: a pad token may be out of range
    mask = torch.zeros_like(tokens)
    for row, job in enumerate(jobs):
        place = slice(len(job.tokens)) if model.config.is_encoder_decoder else slice(-len(job.tokens), None)
        tokens[row, place] = torch.tensor(job.tokens)
        mask[row, place] = 1
    outputs: list[list[int]] = [[] for _ in jobs]
    done: list[Completion | None] = [None] * len(jobs)

    def force_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        chosen = sample(logits, [(job, len(output)) for job, output in zip(jobs, outputs, strict=True)])
        for row, token in enumerate(chosen):
            if not done[row]:
                outputs[row].append(token)
                done[row] = detokenizer.completion(jobs[row], outputs[row], 0)
        forced = torch.full_like(logits, -torch.inf)
        forced[range(len(jobs)), chosen] = 0
        return forced

    def finished(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([completion is not None for completion in done], device=ids.device)

    model.generate(
        input_ids=tokens.to(model.device),
        attention_mask=mask.to(model.device),
        max_new_tokens=jobs[0].sampling.max_tokens,
        do_sample=False,
        logits_processor=[force_choice],
        stopping_criteria=[finished],
    )
    for job, output, completion in zip(jobs, outputs, done, strict=True):
        assert completion, "generate ran to the job's own budget"
        if job.decision:
            completion = _with_label_probs(model, LabelTree(job, output, completion, detokenizer))
        yield job.index, completion


@torch.inference_mode()
def _with_label_probs(model: Any, tree: LabelTree) -> Completion:
    """Score the labels by plain forward passes. Each path of the tree reads the whole prompt again."""
    for path in tree.paths():
        tokens = [*tree.stem, *path]
        inputs = {"input_ids": tokens}
        if model.config.is_encoder_decoder:
            prompt = tree.job.tokens
            start = model.generation_config.decoder_start_token_id
            inputs = {"input_ids": prompt, "decoder_input_ids": [start, *tokens[len(prompt) :]]}
        tensors = {name: torch.tensor([ids], device=model.device) for name, ids in inputs.items()}
        logits = model(**tensors, use_cache=False).logits[0]
        tree.record_path(path, logits[-len(path) - 1 :])
    return tree.completion()
