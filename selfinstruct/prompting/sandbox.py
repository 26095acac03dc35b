"""Where templates run. One from someone else can neither reach the machine nor use it up."""

from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_STEPS = 100_000  # turns of loops and calls, for one block
MAX_CHARACTERS = 10_000_000


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, loader: jinja2.BaseLoader) -> None:
        super().__init__(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, optimized=False)
        # As context filters, these are never run while a template is compiled.
        self.filters["_looped"] = jinja2.pass_context(lambda context, values: map(self._step, values))
        self.filters["_bounded"] = jinja2.pass_context(lambda context, value: self._step(_bounded(value)))
        self._steps = 0

    def metered(self, source: str) -> jinja2.Template:
        """A user's template, in which each turn of a loop and each computed value is counted."""
        tree = _Meter().visit(self.parse(source))
        return self.from_string(tree.set_environment(self))

    def run(self, template: jinja2.Template, values: dict[str, Any]) -> str:
        self._steps = 0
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
        if operator == "**" or any(isinstance(side, int) and side > 1000 for side in (left, right)):
            raise jinja2.TemplateError("a template may not use ** or multiply by more than 1,000")
        if _size(left) * _size(right) > MAX_CHARACTERS:
            raise _too_large()
        return super().call_binop(context, operator, left, right)

    def _step(self, value: Any) -> Any:
        self._steps += 1
        if self._steps > MAX_STEPS:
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
        if is_filter or isinstance(node, nodes.Call | nodes.Concat | nodes.BinExpr):
            return _filtered(node, "_bounded")
        return node


def _filtered(node: Any, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _size(value: Any) -> int:
    if isinstance(value, str | list | tuple):
        return len(value)
    return abs(value) if isinstance(value, int) else 1


def _bounded(value: Any) -> Any:
    if _size(value) > MAX_CHARACTERS:
        raise _too_large()
    return value


def _too_large() -> jinja2.TemplateError:
    return jinja2.TemplateError(f"a template may not make a text or a number of over {MAX_CHARACTERS:,}")
