"""Hide every form of the label words, so that the classifier cannot just read the answer."""

import re

from selfinstruct.tasks.answers.labels import LETTER
from selfinstruct.tasks.base import Task

_ENDING = re.compile(r"(?<=[a-z]{4})(?:ment|ation|ion|ory|ity|ive|ing|ed|es|e|s|y)$")
_LONG_STEM = 5  # from here on, whatever begins like a label is taken for one
_USUAL_ENDINGS = "(?:s|es|e|ed|ing|y|ly|ies|ive|ion|ment)?"


def label_pattern(task: Task) -> re.Pattern[str]:
    """Matches any form of a label, with a "non-" or an "an" before it, which would give the label away."""
    aliases = task.spec.labels or {}
    inflections = getattr(task, "inflections", {})
    names = {
        name.lower()
        for label in task.labels
        for name in (label, *(a for a in aliases.get(label, ()) if not a.isdigit()), *inflections.get(label, ()))
    }
    forms = "|".join(_forms(name) for name in sorted(names, key=lambda name: (-len(name), name)))
    return re.compile(rf"(?P<article>\ban\s+)?(?:{forms})", re.IGNORECASE)


def _forms(name: str) -> str:
    *words, last = re.split(r"(?<=\w)[\s_-]+(?=\w)", name)
    stem = _ENDING.sub("", last)
    ending = ""
    if re.search("[a-z]$", stem):
        ending = f"{LETTER}*" if len(stem) >= _LONG_STEM else _USUAL_ENDINGS
    body = r"[\s_-]*".join([*map(re.escape, words), f"(?:{re.escape(last)}|{re.escape(stem)}){ending}"])
    left = f"(?<!{LETTER})(?:(?:non|un)-?)?" if re.match(LETTER, name[0]) else ""
    return left + body + (f"(?!{LETTER})" if re.match(LETTER, name[-1]) else "")


def masked(text: str, pattern: re.Pattern[str], mask: str) -> str:
    return pattern.sub(lambda found: f"a {mask}" if found["article"] else mask, text)
