"""The 8-bit matrix product for x86 processors with AVX-512 and VNNI.

oneDNN has one too, but it waits for each part of the weights to come from memory. A step of a few dozen tokens then
spends a third of its time waiting. This kernel fetches the next part while it multiplies.
"""
# mypy: allow-untyped-decorators

import itertools
from typing import Any

import numba
import numpy as np
import torch

from selfinstruct.models.local.int8.panels import in_panels, in_words
from selfinstruct.models.local.int8.quantize import ZERO_POINT, Product
from selfinstruct.models.local.vectors import FLOAT, FLOATS, LANES, WORD, WORDS, Code, vectorized

_ROWS, _VECTORS = 8, 2  # a tile of outputs, whose sums stay in registers
_CHANNELS = LANES * _VECTORS


def vnni(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    sums = weights.numpy().sum(1, dtype=np.int32)
    panels, factors = in_panels(weights, scales, _CHANNELS)
    offsets = np.resize(-ZERO_POINT * sums, factors.shape)  # what the inputs' zero point adds, negated

    def product(unsigned: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        inputs = in_words(unsigned, 1).numpy()
        outputs = torch.empty(len(inputs), factors.size)
        _multiply(inputs, steps.numpy(), panels, offsets, factors, outputs.numpy())
        return outputs[:, : len(scales)] if factors.size > len(scales) else outputs

    return product


@numba.njit(parallel=True, cache=True)
def _multiply(inputs: Any, steps: Any, panels: Any, offsets: Any, factors: Any, outputs: Any) -> None:
    rows, words = inputs.shape
    width = outputs.shape[1]
    for number in numba.prange(len(panels)):
        panel, offset, factor = panels[number], offsets[number], factors[number]
        following = panels[min(np.int64(number) + 1, len(panels) - 1)]
        row = tile = 0
        while row < rows:
            quarter = following[min(tile, 3) * words // 4 :]
            corner = outputs[row, number * _CHANNELS :]
            left = rows - row
            if left >= _ROWS:
                _tile(_ROWS, inputs[row], steps[row:], words, panel, offset, factor, corner, width, quarter)
                row += _ROWS
            elif left >= 4:
                _tile(4, inputs[row], steps[row:], words, panel, offset, factor, corner, width, quarter)
                row += 4
            elif left >= 2:
                _tile(2, inputs[row], steps[row:], words, panel, offset, factor, corner, width, quarter)
                row += 2
            else:
                _tile(1, inputs[row], steps[row:], words, panel, offset, factor, corner, width, quarter)
                row += 1
            tile += 1


@vectorized
def _tile(
    code: Code,
    rows: int,
    inputs: Any,
    steps: Any,
    words: Any,
    panel: Any,
    offsets: Any,
    factors: Any,
    outputs: Any,
    width: Any,
    ahead: Any,
) -> None:
    """Fill a tile of the outputs. Meanwhile a quarter of the next panel is fetched from memory."""
    tile = list(itertools.product(range(rows), range(_VECTORS)))
    sums = {(row, vector): code.variable(code.read(WORDS, offsets, LANES * vector)) for row, vector in tile}
    with code.loop(code.lshr(words, words.type(1))) as pair:
        code.prefetch(ahead, (pair, LANES))
        for word, (row, vector) in itertools.product(range(2), tile):
            unsigned = code.repeated(code.read(WORD, inputs, (words, row), (pair, 2), word), LANES)
            weights = code.read(WORDS, panel, (pair, 2 * _CHANNELS), word * _CHANNELS + LANES * vector)
            operands = code.load(sums[row, vector]), unsigned, weights
            code.store(code.intrinsic("llvm.x86.avx512.vpdpbusd.512", WORDS, *operands), sums[row, vector])
    for row, vector in tile:
        total = code.fmul(code.sitofp(code.load(sums[row, vector]), FLOATS), code.read(FLOATS, factors, LANES * vector))
        step = code.repeated(code.read(FLOAT, steps, row), LANES)
        code.write(code.fmul(total, step), outputs, (width, row), LANES * vector)
