"""Write the inner loops of Numba's functions in vector instructions, where its compiler would not find them."""
# mypy: allow-untyped-decorators

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

FLOATS = ir.VectorType(ir.FloatType(), 8)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

# An array's element is found by a sum of these: a number, or a variable and its factor.
Term = int | tuple[Any, int]


class Code:
    """LLVM's builder, with shorter ways to loop and to reach into arrays."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __getattr__(self, instruction: str) -> Any:
        return getattr(self.builder, instruction)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index

    def read(self, kind: Any, array: Any, *index: Term) -> Any:
        return self.load(self._pointer(kind, array, index), align=1)

    def write(self, value: Any, array: Any, *index: Term) -> None:
        self.store(value, self._pointer(value.type, array, index), align=1)

    def prefetch(self, array: Any, *index: Term) -> None:
        to_read, into_level_2, as_data = _INT32(0), _INT32(2), _INT32(1)
        pointer = self._pointer(ir.IntType(8), array, index)
        self.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, to_read, into_level_2, as_data)

    def repeated(self, value: Any, times: int) -> Any:
        first = self.insert_element(ir.VectorType(value.type, times)(None), value, _INT32(0))
        return self.shuffle_vector(first, first, ir.VectorType(_INT32, times)(None))

    def multiply_add(self, first: Any, second: Any, added: Any) -> Any:
        return self.intrinsic(f"llvm.fmuladd.v{added.type.count}f32", added.type, first, second, added)

    def totals(self, vectors: list[Any]) -> list[Any]:
        """Each vector's sum, in an order that does not depend on their number, which is a power of two."""
        count = len(vectors)
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.picked(first, second, range(2 * first.type.count)) for first, second in pairs]
        (sums,) = vectors
        while sums.type.count > count:
            even, odd = (self.picked(sums, sums, range(first, sums.type.count, 2)) for first in (0, 1))
            sums = self.fadd(even, odd)
        return [self.extract_element(sums, _INT32(lane)) for lane in range(count)]

    def picked(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)

    def _pointer(self, kind: Any, array: Any, index: tuple[Term, ...]) -> Any:
        for term in index:
            array = self.gep(array, [_INT64(term) if isinstance(term, int) else self.mul(term[0], _INT64(term[1]))])
        return self.bitcast(array, kind.as_pointer())


def vectorized(write: Callable[..., None]) -> Any:
    """A function for Numba, whose instructions `write` gives.

    An array reaches it as a pointer to its first element, and a parameter annotated `int` as a constant.
    """
    constant = [parameter.annotation is int for parameter in signature(write).parameters.values()][1:]

    @intrinsic(prefer_literal=True)
    def function(_typing: Any, *kinds: Any) -> Any:
        def instructions(context: Any, builder: Any, _signature: Any, packed: Any) -> None:
            arguments = cgutils.unpack_tuple(builder, packed[0])
            for place, kind in enumerate(kinds):
                if constant[place]:
                    arguments[place] = kind.literal_value
                elif isinstance(kind, numba.types.Array):
                    arguments[place] = context.make_array(kind)(context, builder, arguments[place]).data
            write(Code(builder), *arguments)

        return numba.void(numba.types.StarArgTuple.from_types(kinds)), instructions

    return function
