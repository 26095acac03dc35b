"""Where templates run. One from someone else can neither reach the machine nor use it up."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_STEPS = 100_000  # turns of loops and calls, for one block
MAX_CHARACTERS = 10_000_000
_CHARACTERS_IN_A_STEP = 1000
_SIZE_OF_AN_ENTRY = 10  # of a list, in characters
# Filters and methods whose result can be as large as the product of their arguments.
_MULTIPLYING = {"batch", "expandtabs", "indent", "join", "replace", "tojson", "translate", "urlize", "wordwrap"}
_FORMATTING = {"format", "format_map"}
_COMPUTED_WIDTH = re.compile(r"%(?:\(\w*\))?[-+#0-9. ]*\*|\{[\w.!\[\]]*:[^{}]*\{")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, loader: jinja2.BaseLoader) -> None:
        super().__init__(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, optimized=False)
        # As context filters, these are never run while a template is compiled.
        self.filters["_looped"] = jinja2.pass_context(lambda context, values: map(self._step, values))
        self.filters["_bounded"] = jinja2.pass_context(lambda context, value: self._step(value))
        for name in (_MULTIPLYING | _FORMATTING) & self.filters.keys():
            self.filters[name] = _foreseeing(name, self.filters[name])
        del self.globals["lipsum"]
        self._spent = threading.local()  # each thread renders a block of its own

    def metered(self, source: str) -> jinja2.Template:
        """A user's template, in which each turn of a loop and each computed value is counted."""
        tree = _Meter().visit(self.parse(source))
        return self.from_string(tree.set_environment(self))

    def run(self, template: jinja2.Template, values: dict[str, Any]) -> str:
        self._spent.steps = 0
        return template.render(values)

    def concat(self, pieces: Any) -> str:
        """Jinja joins all output with this, so its size is checked while it grows."""
        kept = []
        size = 0
        for piece in pieces:
            size += len(piece)
            if size > MAX_CHARACTERS:
                raise _too_large()
            kept.append(piece)
        return "".join(kept)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _foresee("format", left, right)
        elif operator == "**" or any(isinstance(side, int) and side > 1000 for side in (left, right)):
            raise jinja2.TemplateError("a template may not use ** or multiply by more than 1,000")
        elif _size(left) * _size(right) > MAX_CHARACTERS:
            raise _too_large()
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # Jinja wraps `str.format`
        owner = getattr(method, "__self__", None)
        if isinstance(owner, str | bytes):
            arguments = tuple(map(_listed, arguments))
            _foresee(method.__name__, owner, *arguments, *named.values())
        return super().call(context, function, *arguments, **named)

    def call_filter(self, *arguments: Any, **named: Any) -> Any:
        """This is how `map` calls a filter."""
        return self._step(super().call_filter(*arguments, **named))

    def _step(self, value: Any) -> Any:
        size = _size(value)
        if size > MAX_CHARACTERS:
            raise _too_large()
        self._spent.steps += 1 if isinstance(value, int) else 1 + size // _CHARACTERS_IN_A_STEP
        if self._spent.steps > MAX_STEPS:
            raise jinja2.TemplateError(f"a template may not take over {MAX_STEPS:,} steps")
        return value


class _Meter(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        is_call_block = isinstance(node, nodes.CallBlock)
        node = super().generic_visit(node, *args, **kwargs)
        if is_call_block:  # it must hold the bare call
            node.call = node.call.node  # type: ignore[attr-defined]
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_looped")
        if isinstance(node, nodes.Const) and isinstance(node.value, int) and node.value > MAX_CHARACTERS:
            return _filtered(node, "_bounded")
        is_filter = isinstance(node, nodes.Filter) and node.node is not None
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        is_computed = isinstance(node, nodes.Call | nodes.Concat | nodes.BinExpr | nodes.List | nodes.Dict)
        if is_filter or is_tuple or is_computed:
            return _filtered(node, "_bounded")
        return node


def _filtered(node: Any, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _foreseeing(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def checked(*given: Any, **named: Any) -> Any:
        arguments = list(map(_listed, given))
        _foresee(name, *arguments, *named.values())
        return function(*arguments, **named)

    return checked


def _foresee(name: str, subject: Any = None, *arguments: Any) -> None:
    """Refuse a call whose result may be far too large, before it takes the memory."""
    size = 0
    if name in _MULTIPLYING:
        *_, second, largest = sorted([1, *map(_size, (subject, *arguments))])
        size = second * largest
    elif name in _FORMATTING:
        pattern = str(subject)
        widths = [int(digits[:20]) for digits in re.findall(r"(?!0)\d+", pattern)]
        size = (pattern.count("%") + pattern.count("{")) * max([0, *widths, *map(_size, arguments)])
        if _COMPUTED_WIDTH.search(pattern):
            raise jinja2.TemplateError("a template may not take the width of a format from a value")
    if size > 5 * MAX_CHARACTERS:  # this is only a bound, and the result itself is measured too
        raise _too_large()


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _size(value: Any) -> int:
    """About how much memory a value takes when it is written out, or for a number, how much it can ask for."""
    if isinstance(value, str | bytes | range):
        return len(value)
    if isinstance(value, Mapping):
        return _size(list(value.items()))
    if isinstance(value, list | tuple):
        return sum(_SIZE_OF_AN_ENTRY + (0 if isinstance(each, int) else _size(each)) for each in value)
    return abs(value) if isinstance(value, int) else 1


def _too_large() -> jinja2.TemplateError:
    return jinja2.TemplateError(f"a template may not make a text or a number of over {MAX_CHARACTERS:,}")
