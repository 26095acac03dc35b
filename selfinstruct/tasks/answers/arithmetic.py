"""The value of a short formula in tidied LaTeX. Its size is bounded, and so is the time."""

import cmath
import math
import re
from collections.abc import Callable
from fractions import Fraction

Value = Fraction | complex

_MOST_TOKENS = 100
_MOST_BITS = 400  # of a power that is worked out exactly
_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\\[a-zA-Z]+|\S")
_BRACKETS = {"(": ")", "{": "}"}
_CONSTANTS: dict[str, Value] = {r"\pi": complex(math.pi), "e": complex(math.e), "i": 1j}
_FUNCTIONS: dict[str, Callable[[complex], complex]] = {
    r"\sin": cmath.sin,
    r"\cos": cmath.cos,
    r"\tan": cmath.tan,
    r"\ln": cmath.log,
}


def evaluate(formula: str, point: int = 0) -> Value | None:
    """Exact where it is rational. Each `point` gives the variables other values, by which formulas are compared."""
    tokens = _TOKEN.findall(formula)
    if len(tokens) > _MOST_TOKENS:
        return None
    parser = _Parser(tokens, point)
    try:
        value = parser.sum()
    except (ArithmeticError, ValueError):
        return None
    return None if parser.peek() else value


class _Parser:
    """Reads tokens from the left, with a method for each level of precedence. Raises ValueError where it cannot."""

    def __init__(self, tokens: list[str], point: int) -> None:
        self.remaining = tokens[::-1]
        self.point = point

    def peek(self) -> str:
        return self.remaining[-1] if self.remaining else ""

    def take(self, *wanted: str) -> str:
        """The next token, if it is one of these."""
        return self.remaining.pop() if self.peek() in wanted else ""

    def sum(self) -> Value:
        value = self.product()
        while sign := self.take("+", "-"):
            term = self.product()
            value = value + term if sign == "+" else value - term
        return value

    def product(self) -> Value:
        value = self.signed()
        while True:
            if self.take("/"):
                value = value / self.signed()
            elif self.take(r"\cdot") or self._factor_follows():
                value = value * self.signed()
            else:
                return value

    def _factor_follows(self) -> bool:
        return self.peek() in _BRACKETS or self.peek().lstrip("\\").isalpha()

    def signed(self) -> Value:
        sign = self.take("+", "-")
        value = self.atom()
        if self.take("!"):
            value = _factorial(value)
        if self.take("^"):
            value = _power(value, self.signed())
        return -value if sign == "-" else value

    def atom(self) -> Value:
        if not self.remaining:
            raise ValueError("it ends early")
        token = self.remaining.pop()
        if token in _BRACKETS:
            return self._closed_by(_BRACKETS[token])
        if token == r"\frac":
            return self.atom() / self.atom()
        if token == r"\sqrt":
            degree = self._closed_by("]") if self.take("[") else Fraction(2)
            return _power(self.atom(), 1 / degree)
        if token in _FUNCTIONS:
            return _FUNCTIONS[token](complex(self.atom()))
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if len(token) == 1 and token.isalpha():
            return complex(1.5 + math.sin(ord(token) * (self.point + 1.618)))
        return Fraction(token)

    def _closed_by(self, bracket: str) -> Value:
        value = self.sum()
        if not self.take(bracket):
            raise ValueError("a bracket is left open")
        return value


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        bits = max(base.numerator.bit_length(), base.denominator.bit_length())
        if bits * abs(exponent) > _MOST_BITS:
            raise OverflowError
        return base**exponent.numerator
    return complex(base) ** complex(exponent)


def _factorial(value: Value) -> Value:
    if not isinstance(value, Fraction) or value.denominator != 1 or value > 50:
        raise ValueError("no small whole number")
    return Fraction(math.factorial(value.numerator))
