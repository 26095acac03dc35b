"""Take secrets out of what a server says, in whatever way it has escaped them."""

import re
from collections.abc import Iterable
from html.entities import codepoint2name

_SHORTEST_SECRET = 8  # a placeholder such as "none" is also a word


class Redactor:
    """Replaces each of some secrets by `[key]`."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # A server may echo `Bearer KEY` without its first word.
        forms = {form for secret in secrets for form in (secret, secret.rpartition(" ")[2])}
        longest_first = sorted(forms, key=len, reverse=True)
        self._patterns = [
            re.compile("".join(map(_spellings, form))) for form in longest_first if len(form) >= _SHORTEST_SECRET
        ]

    def __call__(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub("[key]", text)
        return text


def _spellings(character: str) -> str:
    """A pattern for a character: as it is, or escaped for JSON (nested up to three deep), a URL or HTML."""
    code = ord(character)
    forms = [rf"\\{{1,7}}u(?i:{code:04x})", f"%(?:25)?(?i:{code:02x})", f"&#0*{code};", f"&#(?i:x0*{code:x});"]
    if code in codepoint2name:
        forms.append(f"&{codepoint2name[code]};")
    backslashes = "" if character.isalnum() else r"\\{0,7}"
    forms.append(backslashes + re.escape(character))
    return f"(?:{'|'.join(forms)})"
