"""Evaluate and compare LaTeX formulas with math-verify, in a worker process that can be stopped.

math-verify's own timeouts need the main thread on POSIX and do not work on Windows. The worker is this file run as a
script, so the file imports nothing of selfinstruct, and only the worker imports sympy.
"""

import atexit
import faulthandler
import itertools
import json
import re
import signal
import subprocess
import sys
import threading
from functools import lru_cache
from typing import Any

# A formula past these limits is refused before any work is done on it, so on every machine alike.
_DEEPEST = 8  # levels of brackets
_LARGEST = 10_000  # exponent, or argument of a factorial
# Whatever else is slow ends the worker after this much processor time.
_SECONDS = 10

# What the parser would misread: the time 4:30 as a ratio, "3 4" as 12, 2^3^2 as 64, and 5!! as 120!.
_AMBIGUOUS = re.compile(r":|\d \d|\^\w+\^|!!")
# The first factor of a product such as 2(3), which the parser would add up like a mixed number.
_FACTOR = re.compile(r"(?<![_^\d])\d+(?=\(|\\binom)|(?:\)|\\binom\{\w+\}\{\w+\})(?=[(\d]|\\binom|\\frac)")


class _Worker:
    """Starts on first use, and again after a formula has used up its time."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[str] | None = None
        self.lock = threading.Lock()
        atexit.register(self.stop)

    def ask(self, *formulas: str) -> Any:
        """The value of one formula, or whether two are equal. None where it cannot tell."""
        with self.lock:
            try:
                reply = self._exchange(json.dumps(formulas))
            except BaseException:  # after Ctrl-C, a late reply must not answer the next question
                self.stop()
                raise
            if not reply:
                self.stop()
            return json.loads(reply or "null")

    def _exchange(self, question: str) -> str:
        if self.process is None or self.process.poll() is not None:
            command = [sys.executable, "-P", __file__, str(_SECONDS)]
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
            assert self.process.stdout
            if self.process.stdout.readline() != "ready\n":
                raise ImportError(f'math-verify did not load. To see why: {sys.executable} -c "import math_verify"')
        assert self.process.stdin
        assert self.process.stdout
        print(question, file=self.process.stdin, flush=True)
        return self.process.stdout.readline()

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


_WORKER = _Worker()


@lru_cache(maxsize=10_000)
def rational_value(formula: str) -> str | None:
    """The value as "32" or "1/40", where it is rational."""
    value: str | None = _WORKER.ask(formula)
    return value


@lru_cache(maxsize=100_000)
def equivalent(gold: str, answer: str) -> bool:
    return bool(_WORKER.ask(gold, answer))


def _serve(seconds: float) -> None:
    """The worker's loop: a line of JSON in, a line of JSON out."""
    import math_verify

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops it
    print("ready", flush=True)
    for line in sys.stdin:
        _exit_after(seconds)
        try:
            first, *others = map(_parse, json.loads(line))
            if others:
                reply = math_verify.verify(first, others, numeric_precision=100, timeout_seconds=None)
            else:
                value = first.doit()
                reply = str(value) if value.is_Rational else None
        except Exception:  # the parser raises nothing more specific
            reply = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


def _exit_after(seconds: float) -> None:
    """End this process even in the middle of a long multiplication."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:  # processor time, which a busy machine does not use up
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _parse(formula: str) -> Any:
    """A sympy expression, not yet evaluated. This is math-verify's parser, without its folding of R to r."""
    import sympy
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy

    depths = itertools.accumulate((sign in "([{") - (sign in ")]}") for sign in formula)
    if max(depths) > _DEEPEST or _AMBIGUOUS.search(formula):
        raise ValueError(formula)
    formula = _FACTOR.sub(r"\g<0>\\cdot ", formula)
    formula = re.sub(r"\^(-[\d.]+)", r"^{\1}", formula)
    # Decimals become fractions, as math-verify would round them.
    formula = re.sub(r"(\d*)\.(\d+)", lambda m: rf"{{\frac{{{m[1]}{m[2]}}}{{{10 ** len(m[2])}}}}}", formula)
    expression = latex2sympy(formula, is_real=True, conversion_config=ConversionConfig(lowercase_symbols=False))
    for part in sympy.postorder_traversal(expression):  # innermost first, so that each is safe to evaluate
        grows_fast = isinstance(part, sympy.Pow | sympy.exp | sympy.factorial)
        if grows_fast and part.args[-1].is_number and abs(part.args[-1].evalf()) > _LARGEST:
            raise OverflowError(formula)
    return expression.xreplace({symbol: sympy.I for symbol in expression.free_symbols if symbol.name == "i"})


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
