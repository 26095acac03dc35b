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
_PLACEHOLDER = 0  # the token whose embedding a learned one replaces

Weights = dict[str, torch.Tensor]


@dataclass
class _Pass:
    visible: torch.Tensor  # tokens × (earlier tokens + tokens)
    positions: torch.Tensor  # of the earlier tokens and the tokens
    earlier: States
    states: States = field(default_factory=dict)


def _forward(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any = None, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    current: _Pass = kwargs["masked_pass"]
    current.states[module.layer_idx] = key, value
    if earlier := current.earlier.get(module.layer_idx):
        key, value = torch.cat((earlier[0], key), dim=2), torch.cat((earlier[1], value), dim=2)
    visible = current.visible
    if window := kwargs.get("sliding_window"):
        visible = visible & (current.positions > current.positions[-len(visible) :, None] - window)
    output = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, visible, scale=kwargs.get("scaling"), enable_gqa=True
    )
    return output.transpose(1, 2), None


AttentionInterface.register(_IMPLEMENTATION, _forward)


def embedded(model: Any, tokens: Sequence[int]) -> torch.Tensor:
    vectors: torch.Tensor = model.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long, device=model.device))
    return vectors


@contextmanager
def _embeddings_replaced(model: Any, start: int, learned: torch.Tensor | None) -> Iterator[None]:
    """A hook, since some models need token ids as well: Gemma 4 looks up further embeddings for each layer."""

    def replaced(_module: Any, _inputs: Any, vectors: torch.Tensor) -> torch.Tensor:
        if learned is None:
            return vectors
        return vectors.slice_scatter(learned.to(vectors.dtype)[None], dim=1, start=start, end=start + len(learned))

    with model.get_input_embeddings().register_forward_hook(replaced):
        yield


def masked_forward(
    model: Any,
    stem: Sequence[int],
    branches: Sequence[Sequence[int]] = (),
    scored: Sequence[int] = (),
    earlier: States | None = None,
    learned: torch.Tensor | None = None,
    bottleneck: bool = False,
) -> tuple[torch.Tensor, States]:
    """Read the tokens `stem` and the embeddings `learned` after `earlier`, then each branch as if it alone followed.

    With `bottleneck`, the branches see the learned embeddings, and nothing before them.
    Returns the logits at the places `scored`, counted through the branches laid end to end, and the new states.
    """
    earlier = earlier or {}
    start = next((keys.shape[2] for keys, _ in earlier.values()), 0)
    head = [*stem, *[_PLACEHOLDER] * (0 if learned is None else len(learned))]
    positions, visible = (part.to(model.device) for part in tree_mask(start + len(head), branches))
    visible = visible[start:]
    if bottleneck:
        gate = start + len(stem)
        visible[len(head) :, :gate] = False
        # Models need an attention sink: a first token that has seen nothing else. The first gist token is made one.
        visible[len(stem), :gate] = len(head) - len(stem) == 1
    tokens = [*head, *(token for branch in branches for token in branch)]
    current = _Pass(visible, positions, earlier)
    with attention_replaced(model, _IMPLEMENTATION), _embeddings_replaced(model, len(stem), learned):
        logits = model(
            input_ids=torch.tensor([tokens], device=model.device),
            position_ids=positions[None, start:],
            logits_to_keep=torch.tensor([len(head) + place for place in scored] or [0], device=model.device),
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
        return masked_forward(self.model, (), branches, scored, learned=self.embeddings)[0]

    def stand_in(self, prefix: Sequence[int]) -> StandIn:
        with torch.no_grad():
            return StandIn(masked_forward(self.model, (), learned=self.embeddings)[1], skipped=0)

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
        gate = output.new_zeros(output.shape[-2], 1)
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
            return masked_forward(self.model, (), branches, scored, prefix, self.embeddings, bottleneck=True)[0]

    def whole_pass(
        self, prefix: Sequence[int], branches: Sequence[Sequence[int]] = (), scored: Sequence[int] = ()
    ) -> tuple[torch.Tensor, States]:
        """The prefix, the gist tokens and any branches, in one masked pass."""
        with torch.no_grad(), self._gist_at(len(prefix)):
            return masked_forward(self.model, prefix, branches, scored, learned=self.embeddings, bottleneck=True)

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
