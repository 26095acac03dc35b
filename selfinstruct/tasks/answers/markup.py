"""Markdown, LaTeX and tags around an answer."""

import re

_MARKUP = re.compile(
    r"(?![a-zA-Z ])(?:\\(?:text\w{0,4}|math\w{2,4}|[()\[\]])"
    r"|<(?!(?:final_)?answer|label)/?[a-zA-Z_]{1,12}/?>"
    r"|[*_`#$\"“”„«»「」{}\[\]()~]"
    r"|(?<!\w)['‘’]|['‘’](?!\w))"
)


def _braces(depth: int) -> str:
    """Matches what stands between two braces, with up to `depth` levels of braces in it."""
    inner = rf"|\{{{_braces(depth - 1)}\}}" if depth else ""
    return rf"(?:[^{{}}]{inner}){{0,200}}+"


BRACES = rf"\{{{_braces(3)}\}}"
_BOX = re.compile(rf"\\(?:boxed|fbox) ?\{{({_braces(4)})\}}")


def without_markup(text: str) -> str:
    """Blank out markup and keep every offset, so that an answer can be marked in the raw response."""
    return _MARKUP.sub(lambda match: " " * len(match[0]), text)


def boxes(text: str) -> list[tuple[int, int]]:
    r"""The span inside each `\boxed{...}` that is not empty."""
    return [box.span(1) for box in _BOX.finditer(text) if box[1].strip()]
