"""Blank out markup and keep every offset, so that an answer can be marked in the raw response."""

import re

_MARKUP = re.compile(
    r"(?![a-zA-Z ])(?:\\(?:text\w{0,4}|math\w{2,4}|[()\[\]])"
    r"|<(?!(?:final_)?answer|label)/?[a-zA-Z_]{1,12}/?>"
    r"|[*_`#$\"“”„«»「」{}\[\]()~]"
    r"|(?<!\w)['‘’]|['‘’](?!\w))"
)


def without_markup(text: str) -> str:
    return _MARKUP.sub(lambda match: " " * len(match[0]), text)
