"""Soft prompts and gist tokens, and the masked forward pass that both use. The model's own weights stay frozen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface

from selfinstruct.core.types import StandIn
from selfinstruct.models.local.attention import attention_replaced, tree_mask

_IMPLEMENTATION = "selfinstruct_masked"

States = dict[int, tuple[torch.Tensor, torch.Tensor]]  # each layer's keys and values: 1 × heads × tokens × width
_RANK = 16

Weights = dict[str, torch.Tensor]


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


def masked_forward(
    model: Any,
    stem: torch.Tensor,
    branches: Sequence[Sequence[int]] = (),
    scored: Sequence[int] = (),
    earlier: States | None = None,
    bottleneck: int | None = None,
) -> tuple[torch.Tensor, States]:
    """Read the embeddings `stem` after `earlier`, then each branch as if it alone followed the stem.

    With a `bottleneck`, the branches see only that many of the stem's last tokens, and nothing before them.
    Returns the logits at the places `scored`, counted through the branches laid end to end, and the new states.
    """
    earlier = earlier or {}
    start = next((keys.shape[2] for keys, _ in earlier.values()), 0)
    fork = start + len(stem)
    positions, visible = (part[start:] for part in tree_mask(fork, branches))
    if bottleneck:
        gate = fork - bottleneck
        visible[fork - start :, :gate] = False
        # Models need an attention sink: a first token that has seen nothing else. The first gist token is made one.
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


class Soft:
    """A few input embeddings in the place of one prefix."""

    def __init__(self, model: Any, start: Sequence[int]) -> None:
        self.model = model
        self.embeddings = embedded(model, start).detach().float().requires_grad_()

    def weights(self) -> Weights:
        return {"embeddings": self.embeddings}

    def restore(self, stored: Weights) -> None:
        with torch.no_grad():
            for name, weight in self.weights().items():
                weight.copy_(stored[name])

    def logits(self, prefix: States, branches: Sequence[Sequence[int]], scored: Sequence[int]) -> torch.Tensor:
        return masked_forward(self.model, self.embeddings, branches, scored)[0]

    def stand_in(self, prefix: Sequence[int]) -> StandIn:
        with torch.no_grad():
            return StandIn(masked_forward(self.model, self.embeddings)[1], skipped=0)

    def detach(self) -> None:
        """Leave the model as it was found."""


class Gist(Soft):
    """Tokens that follow any prefix, and are all that later tokens see of it.

    The adapter acts at the gist tokens alone. So the prefix needs no backward pass, the adapter cannot learn the
    task except through the gist, and answering needs only the ordinary model.
    """

    def __init__(self, model: Any, start: Sequence[int]) -> None:
        import peft

        super().__init__(model, start)
        last = model.get_output_embeddings()
        linear = (torch.nn.Linear, peft.tuners.tuners_utils.Conv1D)
        layers = [name for name, module in model.named_modules() if isinstance(module, linear) and module is not last]
        conv = not isinstance(model.get_submodule(layers[0]), torch.nn.Linear)
        config = peft.LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules=layers, fan_in_fan_out=conv)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self._tuner = peft.LoraModel(model, config, "gist")
        self._adapter = {name: weight for name, weight in model.named_parameters() if ".lora_" in name}
        for weight in self._adapter.values():
            weight.data = weight.data.float()
        self._first: int | None = None  # where the gist tokens begin, in the pass that is running
        for name, module in model.named_modules():
            if name.endswith("lora_A.gist"):
                module.register_forward_hook(self._at_gist_only)

    def _at_gist_only(self, module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        gate = output.new_zeros(output.shape[1], 1)
        if self._first is not None:
            gate[self._first : self._first + len(self.embeddings)] = 1
        return output * gate

    @contextmanager
    def _gist_at(self, first: int) -> Iterator[None]:
        self._first = first
        try:
            yield
        finally:
            self._first = None

    def weights(self) -> Weights:
        return super().weights() | self._adapter

    def logits(self, prefix: States, branches: Sequence[Sequence[int]], scored: Sequence[int]) -> torch.Tensor:
        with self._gist_at(0):
            return masked_forward(self.model, self.embeddings, branches, scored, prefix, len(self.embeddings))[0]

    def whole_pass(
        self, prefix: Sequence[int], branches: Sequence[Sequence[int]] = (), scored: Sequence[int] = ()
    ) -> tuple[torch.Tensor, States]:
        """The prefix, the gist tokens and any branches, in one masked pass."""
        stem = torch.cat((embedded(self.model, prefix).float(), self.embeddings))
        with torch.no_grad(), self._gist_at(len(prefix)):
            return masked_forward(self.model, stem, branches, scored, bottleneck=len(self.embeddings))

    def stand_in(self, prefix: Sequence[int]) -> StandIn:
        return StandIn(sliced(self.whole_pass(prefix)[1], slice(len(prefix), None)), skipped=len(prefix))

    def detach(self) -> None:
        self._tuner.unload()


@contextmanager
def compressor(method: str, model: Any, start: Sequence[int]) -> Iterator[Soft]:
    """A compressor attached to the model. Its embeddings begin as those of the tokens `start`."""
    made = {"soft": Soft, "gist": Gist}[method](model.requires_grad_(False), start)
    try:
        yield made
    finally:
        made.detach()
