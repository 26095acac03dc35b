"""A forward pass under any mask, which gives back its keys and values. Training and compressing both use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface

from selfinstruct.models.local.exactness import attention_replaced
from selfinstruct.models.local.forking import forked

_IMPLEMENTATION = "selfinstruct_masked"

States = dict[int, tuple[torch.Tensor, torch.Tensor]]  # each layer's keys and values: 1 × heads × tokens × width


@dataclass
class _Pass:
    visible: torch.Tensor  # tokens × (earlier tokens + tokens)
    earlier: States
    states: States = field(default_factory=dict)


def _forward(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    current: _Pass = kwargs["masked_pass"]
    current.states[module.layer_idx] = key, value
    if earlier := current.earlier.get(module.layer_idx):
        key, value = torch.cat((earlier[0], key), dim=2), torch.cat((earlier[1], value), dim=2)
    output = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, current.visible, scale=kwargs.get("scaling"), enable_gqa=True
    )
    return output.transpose(1, 2), None


AttentionInterface.register(_IMPLEMENTATION, _forward)


def embedded(model: Any, tokens: Sequence[int]) -> torch.Tensor:
    vectors: torch.Tensor = model.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long, device=model.device))
    return vectors


def read(
    model: Any,
    stem: torch.Tensor,
    branches: Sequence[Sequence[int]] = (),
    scored: Sequence[int] = (),
    earlier: States | None = None,
    bottleneck: int | None = None,
) -> tuple[torch.Tensor, States]:
    """Read the embeddings `stem` after `earlier`, then each branch as if it alone followed the stem.

    With a `bottleneck`, the branches see only that many of the stem's last tokens, and nothing before them.
    Logits are given at the places `scored`, counted through the branches laid end to end.
    """
    earlier = earlier or {}
    start = next((keys.shape[2] for keys, _ in earlier.values()), 0)
    fork = start + len(stem)
    positions, visible = (part[start:] for part in forked(fork, branches))
    if bottleneck:
        gate = fork - bottleneck
        visible[fork - start :, :gate] = False
        # Models park spare attention on a first token, which has seen nothing else. The first gist token is one.
        visible[gate - start, :gate] = bottleneck == 1
    tokens = embedded(model, [token for branch in branches for token in branch])
    current = _Pass(visible.to(model.device), earlier)
    with attention_replaced(model, _IMPLEMENTATION):
        logits = model(
            inputs_embeds=torch.cat((stem.to(tokens.dtype), tokens))[None],
            position_ids=positions[None].to(model.device),
            logits_to_keep=torch.tensor([len(stem) + place for place in scored] or [0], device=model.device),
            use_cache=False,
            masked_pass=current,
        ).logits
    return logits[0].float(), current.states


def sliced(states: States, part: slice) -> States:
    return {layer: (keys[:, :, part].clone(), values[:, :, part].clone()) for layer, (keys, values) in states.items()}
