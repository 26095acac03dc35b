"""Score labels by plain forward passes, for models that the fast path cannot serve."""

from typing import Any

import torch

from selfinstruct.core.types import Completion
from selfinstruct.models.local.labels.tree import LabelTree


@torch.inference_mode()
def scored_plainly(model: Any, tree: LabelTree) -> Completion:
    """The tree's completion. Each of its paths reads the whole prompt again."""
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
