"""The two learned stand-ins for a prefix. Both leave the model's own weights as they are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from selfinstruct.core.types import StandIn
from selfinstruct.methods.compression.masked import States, embedded, read, sliced

_RANK = 16

Weights = dict[str, torch.Tensor]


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
        return read(self.model, self.embeddings, branches, scored)[0]

    def stand_in(self, prefix: Sequence[int]) -> StandIn:
        with torch.no_grad():
            return StandIn(read(self.model, self.embeddings)[1], skipped=0)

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
            return read(self.model, self.embeddings, branches, scored, prefix, len(self.embeddings))[0]

    def whole_pass(
        self, prefix: Sequence[int], branches: Sequence[Sequence[int]] = (), scored: Sequence[int] = ()
    ) -> tuple[torch.Tensor, States]:
        """The prefix, the gist tokens and any branches, in one masked pass."""
        stem = torch.cat((embedded(self.model, prefix).float(), self.embeddings))
        with torch.no_grad(), self._gist_at(len(prefix)):
            return read(self.model, stem, branches, scored, bottleneck=len(self.embeddings))

    def stand_in(self, prefix: Sequence[int]) -> StandIn:
        return StandIn(sliced(self.whole_pass(prefix)[1], slice(len(prefix), None)), skipped=len(prefix))

    def detach(self) -> None:
        self._tuner.unload()


@contextmanager
def compressor(method: str, model: Any, start: Sequence[int]) -> Iterator[Soft]:
    """Its embeddings begin as those of the tokens `start`."""
    made = {"soft": Soft, "gist": Gist}[method](model.requires_grad_(False), start)
    try:
        yield made
    finally:
        made.detach()
