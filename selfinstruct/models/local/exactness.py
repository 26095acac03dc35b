"""Decide whether the fast path gives a model's own answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from selfinstruct.models.local.attention import IMPLEMENTATION, Span, Store, run_step
from selfinstruct.models.local.hardware import is_out_of_memory


class NotExact(Exception):
    """Why a model must use ordinary batching."""


@contextmanager
def attention_replaced(model: Any, implementation: str = IMPLEMENTATION) -> Iterator[None]:
    original = model.config._attn_implementation
    model.config._attn_implementation = implementation
    try:
        yield
    finally:
        model.config._attn_implementation = original


def reach(config: Any) -> int | None:
    """The length up to which a sliding window or a length-dependent rotation changes nothing."""
    config = config.get_text_config()
    limits = [getattr(config, "sliding_window", None), getattr(config, "attention_chunk_size", None)]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        limits.append(rope.get("original_max_position_embeddings") or config.max_position_embeddings)
    return min(filter(None, limits), default=None)


def probe(model: Any, rounded: bool = False) -> int:
    """The cache's bytes for a token, after a forked prompt has given the same logits both ways.

    A model whose inputs are `rounded` to 8 bits magnifies small differences, and is allowed more.
    """
    config = model.config.get_text_config()
    if model.config.is_encoder_decoder:
        raise NotExact("it is an encoder-decoder")
    if getattr(config, "attn_logit_softcapping", None):
        raise NotExact("its attention is soft-capped")
    kinds = set(getattr(config, "layer_types", None) or ())
    if getattr(model, "_is_stateful", False) or kinds - {"full_attention", "sliding_attention"}:
        raise NotExact("it has layers with a state of their own")
    if not getattr(model, "_supports_attention_backend", False):
        raise NotExact("its code does not use transformers' attention interface")

    stem = [11, 23, 5, 17]
    branches = ([7, 29, 13], [19, 3, 31])
    store = Store(10)
    first = np.arange(7)  # each branch's slots
    second = np.array([0, 1, 2, 3, 7, 8, 9])
    with torch.inference_mode():
        whole = torch.tensor([stem + branch for branch in branches], device=model.device)
        expected = model(input_ids=whole, use_cache=False).logits[:, -1].float()
    try:
        with attention_replaced(model):
            run_step(model, store, [Span(first[:6], 6, 0)], stem + branches[0][:2], [])
            spans = [Span(second, 3, 4), Span(first, 1, 4)]
            actual = run_step(model, store, spans, branches[1] + branches[0][2:], [3, 2]).float()
    except Exception as error:  # whatever stops it here, the ordinary path can still serve it
        if is_out_of_memory(error):
            raise
        raise NotExact(f"its attention cannot be replaced ({error})") from error
    tolerance = 1e-3 if model.dtype == torch.float32 else 5e-2
    if rounded:
        tolerance = 0.15
    if actual.shape != expected.shape or not (actual - expected).norm() <= tolerance * expected.norm():
        raise NotExact("a trial prompt gave other logits")
    return store.bytes_per_slot
