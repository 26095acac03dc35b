"""Small operations on text that several stages must do in the same way."""

import ast
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+\-@]")

# What may stand between the words of a name: a space, an underscore or any dash.
JOINT = r"[\s_\-\u2010-\u2015\u2212]"

_Rule = tuple[str, str | Callable[[re.Match[str]], str]]  # a pattern, and what replaces it
_LABEL_RULES: list[_Rule] = [
    ("−", "-"),
    (rf"(?<=\w){JOINT}+(?=\w)", " "),
    (r"^\(?([a-z])\)$", r"\1"),
    (r"^\+?(-?\d+)(?:[.,]0{1,2})?$", r"\1"),
]
_MEANINGFUL = r"(?<!\w)-\d|(?<=\d)[./]\d|(?<=\b\w)#"  # -5, 3.5, 1/2, C#
_PHRASE_RULES: list[_Rule] = [
    (r"['’]|(?<=\b[^\W\d])\.(?=[^\W\d]\b)|(?<=\d),(?=\d{3}\b)", ""),  # O'Neil, U.S., 1,000
    (rf"(?!{_MEANINGFUL})[\W_]", lambda sign: " " if _is_punctuation(sign[0]) else sign[0]),
    (r" +", " "),
    (r"^ ?(?:(?:an?|the) (?=.))*| $", ""),
]


def folded(text: str, *rules: _Rule) -> str:
    """The one text normaliser: without differences of case, spacing or Unicode form, and then by each rule in turn."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def name_key(name: str) -> str:
    """For matching a column's name: `Gold Label`, `gold_label` and `goldLabel` are one."""
    return folded(name, (r"[\s_\-:*\u200b\ufeff]+", ""))


def label_key(label: str) -> str:
    """For matching a class: `How_To` and `how-to` are one, as are `(B)` and `b`, and `1`, `1.0` and `1,0`."""
    return folded(label, *_LABEL_RULES)


def answer_key(answer: str) -> str:
    """For matching free text: without punctuation or an opening article. Signs alone, such as "] )", are kept."""
    plain = folded(answer, ("−", "-"), (r"\\(?:text\w{0,2}|math\w{2})\b", ""))
    return folded(plain, *_PHRASE_RULES) if re.search(r"[^\W_]", plain) else plain.replace(" ", "").strip('.*`"')


def _is_punctuation(sign: str) -> bool:
    return unicodedata.category(sign).startswith("P") or sign in "$`~"


def defused(cell: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def undefused(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def shortened(text: str, width: int = 70) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def without_escape_codes(text: str) -> str:
    """Text for a terminal, with control characters spelled out. Line breaks and tabs stay."""
    return re.sub(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        are_hashes = all(re.fullmatch("[0-9a-f]{64}", str(value)) for value in (old, new))
        yield f"{path}: its content has changed" if are_hashes else f"{path}: {_shown(old)} → {_shown(new)}"


def _shown(value: Any) -> str:
    return "(none)" if value is None else "(set)" if isinstance(value, dict) else shortened(json.dumps(value), 50)


def parsed(cell: str) -> Any:
    """The list or mapping that a cell holds as JSON or as Python prints it, or None."""
    if not cell.startswith(("[", "{", "(", "'", '"')):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | tuple | dict):
            return value
    return None
