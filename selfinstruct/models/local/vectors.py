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

LANES = 16  # on any processor, so that sums have one order. LLVM splits a vector that is wider than a register
FLOAT = ir.FloatType()
FLOATS = ir.VectorType(FLOAT, LANES)
WORD, _INT64 = ir.IntType(32), ir.IntType(64)
WORDS = ir.VectorType(WORD, LANES)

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

    def variable(self, value: Any) -> Any:
        """A place for a value that changes in a loop. The compiler keeps it in a register."""
        return cgutils.alloca_once_value(self.builder, value)

    def read(self, kind: Any, array: Any, *index: Term) -> Any:
        return self.load(self._pointer(kind, array, index), align=1)

    def write(self, value: Any, array: Any, *index: Term) -> None:
        self.store(value, self._pointer(value.type, array, index), align=1)

    def prefetch(self, array: Any, *index: Term) -> None:
        to_read, into_level_2, as_data = WORD(0), WORD(2), WORD(1)
        pointer = self._pointer(ir.IntType(8), array, index)
        self.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, to_read, into_level_2, as_data)

    def repeated(self, value: Any, times: int) -> Any:
        first = self.insert_element(ir.VectorType(value.type, times)(None), value, WORD(0))
        return self.shuffle_vector(first, first, ir.VectorType(WORD, times)(None))

    def multiply_add(self, first: Any, second: Any, added: Any) -> Any:
        return self.intrinsic(f"llvm.fmuladd.v{added.type.count}f32", added.type, first, second, added)

    def larger(self, first: Any, second: Any) -> Any:
        return self.select(self.fcmp_ordered(">", first, second), first, second)

    def absolute(self, values: Any) -> Any:
        return self.larger(values, self.fneg(values))

    def exp(self, values: Any) -> Any:
        """For x up to 0, as exp(x / 64) to the 64th power. The C library's own cannot be vectorised."""
        small = self.fmul(self.larger(values.type(-20.0), values), values.type(1 / 64))
        power = values.type(1 / 24)
        for factor in (1 / 6, 1 / 2, 1.0, 1.0):  # Taylor's series
            power = self.multiply_add(power, small, values.type(factor))
        for _ in range(6):
            power = self.fmul(power, power)
        return power

    def joined(self, vectors: list[Any]) -> Any:
        """One vector of them all. Their number is a power of two."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.picked(first, second, range(2 * first.type.count)) for first, second in pairs]
        return vectors[0]

    def reduced(self, vector: Any, combine: Callable[[Any, Any], Any], lanes: int = 1) -> Any:
        """Combine neighbouring lanes, again and again, until so many are left."""
        while vector.type.count > lanes:
            vector = combine(*(self.picked(vector, vector, range(first, vector.type.count, 2)) for first in (0, 1)))
        return vector

    def picked(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(WORD, len(lanes))(list(lanes)))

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
