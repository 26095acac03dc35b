"""Build a model in 8 bits from its checkpoint, one tensor at a time, so that the full weights are never in memory."""
# mypy: allow-untyped-decorators

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numba
import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped]
from safetensors import safe_open
from transformers import AutoModelForCausalLM
from transformers.activations import ACT2CLS

from selfinstruct.models.local.cpu_attention import HalfCacheAttention
from selfinstruct.models.local.int8.activation import BatchInvariantActivation
from selfinstruct.models.local.int8.kernels import Kernel
from selfinstruct.models.local.int8.norm import fused
from selfinstruct.models.local.int8.quantize import quantize_inputs, quantize_weights
from selfinstruct.models.local.prepare import NotExact
from selfinstruct.models.local.threads import on_spare_cores

_MOST_OUTLIERS = 8
_ACTIVATIONS = tuple(entry[0] if isinstance(entry, tuple) else entry for entry in ACT2CLS.values())


class InputQuantizer:
    """Quantises a layer's inputs. It remembers the last, since neighbouring layers read the same."""

    def __init__(self) -> None:
        self._inputs: torch.Tensor | None = None

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if inputs is not self._inputs:
            self._inputs = inputs
            self._result = quantize_inputs(inputs.reshape(-1, inputs.shape[-1]))
        return self._result


class Int8Linear(torch.nn.Module):
    @on_spare_cores()
    def __init__(self, weights: torch.Tensor, bias: Any, kernel: Kernel, quantizer: InputQuantizer) -> None:
        super().__init__()
        self.product = kernel(*quantize_weights(weights))
        self.bias = bias
        self.quantizer = quantizer
        self.outliers: tuple[torch.Tensor, torch.Tensor] | None = None

    def keep_outliers(self, channels: torch.Tensor, weights: torch.Tensor) -> None:
        """Multiply these few input channels unquantised, as their values are large enough to drown the rest."""
        self.outliers = channels, weights[:, channels].T.float().contiguous()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.outliers is None:
            return self._quantized(inputs)
        channels, weights = self.outliers
        outputs = self._quantized(inputs.index_fill(-1, channels, 0))
        _add_products(inputs[..., channels].flatten(0, -2).numpy(), weights.numpy(), outputs.flatten(0, -2).numpy())
        return outputs

    def _quantized(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.product(*self.quantizer(inputs))
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)


@numba.njit(parallel=True, cache=True)
def _add_products(inputs: Any, weights: Any, outputs: Any) -> None:
    """Unlike a library's matrix product, this adds in the same order for any batch."""
    for row in numba.prange(len(inputs)):
        for channel in range(len(weights)):
            value = inputs[row, channel]
            for place in range(weights.shape[1]):
                outputs[row, place] += value * weights[channel, place]


class _Weights:
    """Reads a checkpoint's tensors by the names of a model's parameters."""

    def __init__(self, files: Sequence[Path], model: Any) -> None:
        self.files: dict[str, Path] = {}
        for path in files:
            with safe_open(path, "pt") as file:
                self.files |= dict.fromkeys(file.keys(), path)
        self.prefix = f"{model.base_model_prefix}."
        self.tied = model.all_tied_weights_keys

    def read(self, name: str) -> torch.Tensor:
        source = self.tied.get(name, name)
        found = [key for key in (name, source, source.removeprefix(self.prefix)) if key in self.files]
        if not found:
            raise NotExact(f"its checkpoint has no tensor named {name}")
        # Opened anew each time: the pages of a file count as this process's memory while a tensor maps them.
        with safe_open(self.files[found[0]], "pt") as file:
            tensor: torch.Tensor = file.get_tensor(found[0])
            return tensor


def load_in_8_bits(config: Any, files: Sequence[Path], kernel: Kernel, remote_code: bool) -> Any:
    if config.is_encoder_decoder:
        raise NotExact("it is an encoder-decoder")
    if not files:
        raise NotExact("its weights are not in the safetensors format")
    if getattr(config, "quantization_config", None):
        raise NotExact("its checkpoint is quantised already")
    with init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=remote_code)
    weights = _Weights(files, model)
    quantizer = InputQuantizer()
    # Last first: the output layer is the largest, and is best converted while there is room.
    for name, module in reversed(list(model.named_modules())):
        if type(module) is torch.nn.Linear:
            bias = None if module.bias is None else weights.read(f"{name}.bias").float().clone()
            model.set_submodule(name, Int8Linear(weights.read(f"{name}.weight"), bias, kernel, quantizer))
        elif isinstance(module, torch.nn.Embedding):
            del module.weight  # a buffer may keep the checkpoint's 16 bits while the model's type is float32
            module.register_buffer("weight", weights.read(f"{name}.weight").clone())
            module.register_forward_hook(lambda _module, _inputs, vectors: vectors.float())
        else:
            _fill(module, name, weights)
            if isinstance(module, _ACTIVATIONS):
                model.set_submodule(name, BatchInvariantActivation(module))
            elif norm := fused(module):
                model.set_submodule(name, norm)
    if not any(isinstance(module, Int8Linear) for module in model.base_model.modules()):
        raise NotExact("its layers are not torch's linear layers")
    model.step_attention = HalfCacheAttention
    model.forward = on_spare_cores()(model.forward)
    model.eval().requires_grad_(False)
    for name, channels in _massive_channels(model).items():
        model.get_submodule(name).keep_outliers(channels, weights.read(f"{name}.weight"))
    return model


def _massive_channels(model: Any) -> dict[str, torch.Tensor]:
    """By layer, the input channels in which a text's first token is far larger than a whole ordinary token.

    Most models have a handful, the same for any text (Sun et al. 2024, "Massive Activations").
    """
    found = {}

    def inspect(name: str, _layer: Int8Linear, arguments: tuple[torch.Tensor]) -> None:
        tokens = arguments[0].reshape(-1, arguments[0].shape[-1])
        largest = tokens[0].abs().topk(min(_MOST_OUTLIERS, tokens.shape[1]))
        massive = largest.values > tokens[1:].norm(dim=1).median()
        if massive.any():
            found[name] = largest.indices[massive]

    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Int8Linear)}
    hooks = [layer.register_forward_pre_hook(partial(inspect, name)) for name, layer in layers.items()]
    first = getattr(model.config, "bos_token_id", None) or 0
    with torch.inference_mode():
        model(input_ids=torch.tensor([[first, 23, 5, 17, 7, 29]]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return found


def _fill(module: torch.nn.Module, name: str, weights: _Weights) -> None:
    """Load a module's own small tensors, such as a norm's, in float32."""
    for key, parameter in list(module.named_parameters(recurse=False)):
        if parameter.dim() > 2:
            raise NotExact("it has experts or convolutions, which would stay in float32")
        module.register_parameter(key, torch.nn.Parameter(weights.read(f"{name}.{key}").float().clone()))
    for key, buffer in module.named_buffers(recurse=False):
        if f"{name}.{key}" in weights.files:
            buffer.copy_(weights.read(f"{name}.{key}"))
