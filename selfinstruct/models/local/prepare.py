"""Prepare a model for the packed engine: check that it gives the model's own logits, and prepack the weights."""

import platform
from functools import cached_property
from typing import Any

import numpy as np
import torch

from selfinstruct.models.local.attention import KVCache, Span, attention_replaced, run_step
from selfinstruct.models.local.hardware import is_out_of_memory


class NotExact(Exception):
    """The packed engine cannot serve this model. The message says why."""


def exact_length(config: Any) -> int | None:
    """The length up to which a sliding window or a length-dependent rotation changes nothing."""
    config = config.get_text_config()
    limits = [getattr(config, "sliding_window", None), getattr(config, "attention_chunk_size", None)]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        limits.append(rope.get("original_max_position_embeddings") or config.max_position_embeddings)
    return min(filter(None, limits), default=None)


def check_exact(model: Any, quantized: bool = False) -> int:
    """Raise NotExact unless packed attention gives the model's own logits. Return the KV cache's bytes for a token.

    A `quantized` model magnifies small differences, and is allowed more.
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
    kv_cache = KVCache(10)
    first = np.arange(7)  # each branch's slots
    second = np.array([0, 1, 2, 3, 7, 8, 9])
    with torch.inference_mode():
        whole = torch.tensor([stem + branch for branch in branches], device=model.device)
        expected = model(input_ids=whole, use_cache=False).logits[:, -1].float()
    try:
        with attention_replaced(model):
            run_step(model, kv_cache, [Span(first[:6], 6, 0)], stem + branches[0][:2], [])
            spans = [Span(second, 3, 4), Span(first, 1, 4)]
            actual = run_step(model, kv_cache, spans, branches[1] + branches[0][2:], [3, 2]).float()
    except Exception as error:  # whatever stops it here, the ordinary path can still serve it
        if is_out_of_memory(error):
            raise
        raise NotExact(f"its attention cannot be replaced ({error})") from error
    tolerance = 1e-3 if model.dtype == torch.float32 else 5e-2
    if quantized:
        tolerance = 0.15
    if actual.shape != expected.shape or not (actual - expected).norm() <= tolerance * expected.norm():
        raise NotExact("a trial prompt gave other logits")
    return kv_cache.bytes_per_slot


def _reordered(weight: torch.Tensor) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


def _product(inputs: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


class _PrepackedLinear(torch.nn.Linear):
    """A frozen layer. Gradients pass through it, to a soft prompt or an adapter."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, bias=False, device="meta")
        del self.weight
        self.weight = _reordered(linear.weight)
        self.bias = linear.bias

    @cached_property
    def transposed(self) -> Any:
        return _reordered(self.weight.to_dense().T.contiguous())

    def forward(self, inputs: torch.Tensor) -> Any:
        if inputs.requires_grad:
            return _FrozenProduct.apply(inputs, self)  # type: ignore[no-untyped-call]
        return _product(inputs, self.weight, self.bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: _PrepackedLinear) -> Any:
        context.layer = layer
        return _product(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return _product(gradients[0], context.layer.transposed, None), None


def prepack(model: Any) -> None:
    """Reorder float32 weights once for oneDNN, which on x86 multiplies them faster than torch's default.

    Layers are replaced one at a time, so that the weights are never in memory twice.
    """
    on_x86 = platform.machine().lower() in ("x86_64", "amd64") and model.device.type == "cpu"
    if not (on_x86 and model.dtype == torch.float32 and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return
    names = [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]
    for name in names:
        model.set_submodule(name, _PrepackedLinear(model.get_submodule(name)))
