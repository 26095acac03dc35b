"""The 8-bit matrix product for x86 processors without VNNI.

AVX2 multiplies bytes into 16-bit sums of two products. Libraries widen each such sum at once, with a second
multiplication. This kernel first adds up a run of them in 16 bits, which nearly halves the multiplications.
A sum may wrap around on the way, but quantising sees to it that its final value fits.
"""
# mypy: allow-untyped-decorators

import itertools
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir

from selfinstruct.models.local.int8.panels import in_panels, in_words
from selfinstruct.models.local.int8.quantize import RUN, ZERO_POINT, Product
from selfinstruct.models.local.vectors import FLOAT, WORD, Code, vectorized

_STEPS = RUN // 4  # an instruction takes a word of four inputs, for eight channels
_ROWS, _VECTORS = 4, 2  # a tile of outputs, whose sums stay in registers
_CHANNELS = 8 * _VECTORS
_FLOATS = ir.VectorType(FLOAT, 8)
_BYTES, _SHORTS, _WORDS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))


def avx2(weights: torch.Tensor, scales: torch.Tensor) -> Product:
    panels, factors = in_panels(weights, scales, _CHANNELS)

    def product(unsigned: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        inputs = in_words(unsigned, _ROWS)
        outputs = torch.empty(len(inputs), len(factors) * _CHANNELS)
        _multiply(inputs.numpy(), panels, factors, outputs.numpy())
        return outputs[: len(unsigned), : len(scales)].mul_(steps)

    return product


@numba.njit(parallel=True, cache=True)
def _multiply(inputs: Any, panels: Any, factors: Any, outputs: Any) -> None:
    runs = inputs.shape[1] // _STEPS
    for number in numba.prange(len(panels)):
        panel = panels[number]
        following = panels[min(np.int64(number) + 1, len(panels) - 1)]
        offsets = np.empty((runs, _CHANNELS), np.int32)
        _offsets(panel, offsets, runs)
        for row in range(0, len(inputs), _ROWS):
            quarter = following[min(row // _ROWS, 3) * len(panel) // 4 :]
            corner = outputs[row, number * _CHANNELS :]
            _tile(inputs[row], panel, offsets, runs, factors[number], corner, outputs.shape[1], quarter)


@vectorized
def _offsets(code: Code, panel: Any, offsets: Any, runs: Any) -> None:
    """What the inputs' zero point adds to each run's sums, negated."""
    with code.loop(runs) as run:
        for vector in range(_VECTORS):
            total = _SHORTS(None)
            for step in range(_STEPS):
                total = code.sub(total, _products(code, _BYTES([ZERO_POINT] * 32), panel, run, step, vector))
            code.write(total, offsets, (run, _CHANNELS), 8 * vector)


@vectorized
def _tile(
    code: Code, inputs: Any, panel: Any, offsets: Any, runs: Any, factors: Any, outputs: Any, width: Any, ahead: Any
) -> None:
    """Fill a tile of the outputs. Meanwhile a quarter of the next panel is fetched from memory."""
    tile = list(itertools.product(range(_ROWS), range(_VECTORS)))
    totals = {place: code.variable(_WORDS(None)) for place in tile}
    with code.loop(runs) as run:
        for line in range(_VECTORS):
            code.prefetch(ahead, (run, 2 * _CHANNELS), 16 * line)
        sums = {(row, vector): code.read(_SHORTS, offsets, (run, _CHANNELS), 8 * vector) for row, vector in tile}
        for step, (row, vector) in itertools.product(range(_STEPS), tile):
            word = code.read(WORD, inputs, (runs, row * _STEPS), (run, _STEPS), step)
            unsigned = code.bitcast(code.repeated(word, 8), _BYTES)
            added = code.add(sums[row, vector], _products(code, unsigned, panel, run, step, vector))
            # An empty instruction, lest the compiler regroup the sums and run out of registers.
            sums[row, vector] = code.asm(ir.FunctionType(_SHORTS, [_SHORTS]), "", "=x,0", [added], False)
        for place in tile:
            widened = code.intrinsic("llvm.x86.avx2.pmadd.wd", _WORDS, sums[place], _SHORTS([1] * 16))
            code.store(code.add(code.load(totals[place]), widened), totals[place])
    for row, vector in tile:
        total = code.sitofp(code.load(totals[row, vector]), _FLOATS)
        code.write(code.fmul(total, code.read(_FLOATS, factors, 8 * vector)), outputs, (width, row), 8 * vector)


def _products(code: Code, unsigned: Any, panel: Any, run: Any, step: int, vector: int) -> Any:
    weights = code.read(_BYTES, panel, (run, _STEPS * _CHANNELS), step * _CHANNELS + 8 * vector)
    return code.intrinsic("llvm.x86.avx2.pmadd.ub.sw", _SHORTS, unsigned, weights)
