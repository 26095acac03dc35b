"""The structure of a response: its sentences, those that announce an answer, and its Markdown and LaTeX."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from selfinstruct.tasks.answers.endings import Ending

_LONGEST = 600
# Only the last announcements can decide, and reading no more keeps the time linear.
_MOST_ANNOUNCEMENTS = 6

# What a heading or a JSON field calls a class.
ANSWER_NOUNS = "answer|label|prediction|intent|class|classification|category|verdict|sentiment|grade|rating|score"

_BEFORE_A_NAME = "[A-Z] Mr Ms Dr St Mt Ft Jr Sr Lt Co v vs Mrs Rev Gen Gov Sen Col Sgt Inc Ltd Ave Prof Capt Bros Corp"
_BEFORE_A_NUMBER = "No no Nr Op Ch Rs ca pp p c Nos Vol vol Fig Art Sec Jan Feb Aug Oct Nov Dec Sept approx"
_ABBREVIATION = (
    "".join(rf"(?<!\b{word})" for word in _BEFORE_A_NAME.split())
    + r"(?<!\b[a-z]\.[a-z])(?:(?!\. ?\d)|"
    + "".join(rf"(?<!\b{word})" for word in _BEFORE_A_NUMBER.split())
    + ")"
)
_OPENER = r"(?:The|This|That|These|It|Its|He|She|They|We|In|So|There|Option|Because)\b"
_END = re.compile(
    rf"(?=[\n。!?.])(?:\n|。|(?:[!?]|{_ABBREVIATION}\.)(?=[*_\"'”’)]{{0,3}}(?:\s|\Z))|\.(?= {_OPENER}|\s*\Z))"
)
_END_OF_A_NAME = re.compile(rf"(?<=[a-z])[.!] (?!{_OPENER})[A-Z\d]\w+$", re.MULTILINE)  # as in "Yahoo! Japan"
_MARKS = r"[*_\"']{0,3}"
_LEAD = re.compile(
    rf"(?:(?:(?<![a-z])answer|\b(?:correct|right|best) (?:option|choice)){_MARKS}"
    rf"(?:(?: (?:to|for) [\w' ]{{1,40}}?)?,? (?:is|(?:would|should|must) be)\b(?:\*\*(?=\s))?(?: ?[:：])?"
    rf"|(?P<colon> ?[:：]|(?<=final answer)(?=\n)|(?<=final answer\*\*)(?=\n)))(?:\*\*(?=\s))?"
    r"|答案[是为為][:：]?|答案[:：])\s{0,20}(?:(?<=\n)> )?",
    re.IGNORECASE,
)
# What opens a clause whose answer is only supposed, reported, considered, or a runner-up.
SUPPOSED = Ending(
    r"(?i)\b(?:(?:if|whether|unless|suppose|what)(?: \w+){0,2}"
    r"|(?:thought(?: was)?|believed|said|says|wrote|claim(?:s|ed)|assumed|doubt|at first(?: glance| sight)?,?"
    r"|initially,?|on the surface,?|(?:(?<!\bI )(?<!\bwe )(?:might|may|could|would)|(?:tempt\w+|easy|wrong) to)"
    r" (?:think|say|argue|assume|guess|conclude|seem|expect))"
    r"(?: (?:that|the|my|their|correct|right|final|it|seem\w+|appear\w+|look\w+|like))*"
    r"|(?:second(?:ary)?|alternative|runner-up|next|other|wrong|initial|my first|tempting|obvious|naive)"
    r"(?:[ -](?:best|most|likely|possible))*) ?\Z"
)
_WORD = re.compile(r"[^\W_]")
_REFUSAL = re.compile(
    r"\b(?:can(?:no|['’])t|can not|could(?: no|n['’])t|(?:unable|impossible|not possible|no way) to) "
    r"(?:be )?(?:\w+ly )?"
    r"(?:determin|calculat|comput|work|tell|know|answer|solv|find|found|say|figure|give|provide|help)"
    r"|\b(?:not enough|n[o'’]t have enough|insufficient|(?:need|without) (?:more|further|additional)|missing)"
    r" (?:information|data|details)"
    r"|\b(?:information|data) (?:\w+ )?is (?:missing|insufficient)"
    r"|\bi (?:do not|don['’]t) know\b|\bi(?:['’]m| am) not sure\b|\b(?:unanswerable|indeterminate|undetermined)\b",
    re.IGNORECASE,
)

_MARKUP = re.compile(
    r"(?![a-zA-Z ])(?:\\(?:text\w{0,4}|math\w{2,4}|[()\[\]])"
    r"|<(?!(?:final_)?answer|label|intent|category|class>|sentiment)/?[a-zA-Z_]{1,12}/?>"
    r"|[*_`#$\"“”„«»「」【】{}\[\]()~]"
    r"|(?<!\w)['‘’]|['‘’](?!\w))"
)
_CONTENT = r"[^{}]{0,200}+"
for _ in range(4):  # levels of braces inside braces
    _CONTENT = rf"(?:[^{{}}]|\{{{_CONTENT}\}}){{0,200}}+"
BRACES = rf"\{{{_CONTENT}\}}"
_BOX = re.compile(rf"\\(?:boxed|fbox) ?\{{({_CONTENT})\}}")

# Letters and digits that are wide, circled or mathematical, with the wide signs of numbers and headings.
_VARIANTS = [*range(0xFF10, 0xFF5B), *range(0x24B6, 0x24EA), *range(0x1D400, 0x1D6A4), *range(0x1D7CE, 0x1D800)]
_NARROW = {code: unicodedata.normalize("NFKC", chr(code)) for code in _VARIANTS if chr(code) not in "；？"}
_NARROW |= dict(zip(map(ord, "（）．－／％＄٫٬\u3000"), "().-/%$., ", strict=True))
_TICK = r"\[[xX✓✔]\]|^\W{0,3}\(x\)|[☑☒✅✓✔]"
_UNTICKED = r"^[^\[☐\n]{1,40}(?:\[ \]|[☐❌✗]) *$|(?:\[ \]|^\W{0,3}\( \)|[☐⬜❌✗])[^\[☑☒✅\n]*"
_CHECKBOXES = re.compile(f"{_UNTICKED}|{_TICK}", re.MULTILINE)
_IN_EVERY_CHECKBOX = re.compile(r"[\[(\u2600-\u2bff]")  # far quicker to search for
_WIDE_COMMA = re.compile("(?<=[０-９])，(?=[０-９]{3})")


class Announcement(NamedTuple):
    """The rest of the sentence after "the answer is" or "Answer:"."""

    start: int
    end: int
    is_final: bool  # it stands under "Final answer:", or under "Answer:" at the end, where no working can follow


def announcements(text: str) -> list[Announcement]:
    """The last few sentences that announce an answer, in the order of the text."""
    found = []
    for lead in list(_LEAD.finditer(text))[-_MOST_ANNOUNCEMENTS:]:
        if SUPPOSED.search(text, max(0, lead.start() - 60), lead.start()):
            continue
        end = sentence_end(text, lead.end())
        is_called_final = text[max(0, lead.start() - 6) : lead.start()].lower() in ("final ", "final_")
        is_final = is_called_final or (lead["colon"] and not has_words(text, end))
        found.append(Announcement(lead.end(), end, bool(is_final)))
    return found


def sentence_end(text: str, start: int) -> int:
    limit = min(len(text), start + _LONGEST)
    end = _END.search(text, start, limit)
    if end and (ending := _END_OF_A_NAME.match(text, end.start())):
        return ending.end()
    return end.start() if end else limit


def sentence_start(text: str, position: int) -> int:
    """Where the sentence that holds `position` starts."""
    start = max(0, position - _LONGEST)
    for end in _END.finditer(text, start, position + 20):
        if end.end() <= position:
            start = end.end()
    return start


def last_sentence_start(text: str) -> int:
    last_word = _WORD.search(text[::-1])
    return sentence_start(text, len(text) - last_word.end()) if last_word else 0


def has_words(text: str, start: int = 0, end: int | None = None) -> bool:
    return bool(_WORD.search(text, start, len(text) if end is None else end))


def declines(text: str) -> bool:
    """Whether the text says that no answer can be given."""
    return bool(_REFUSAL.search(text))


def normalised(text: str) -> str:
    """With ordinary letters and digits for wide ones, and only the ticked items of a list. Every offset is kept."""
    text = text if text.isascii() else _WIDE_COMMA.sub(",", text).translate(_NARROW)
    text = blanked(_CHECKBOXES, text) if _IN_EVERY_CHECKBOX.search(text) else text
    return text.replace("\\_", "__").replace("&gt;", ">   ")


def blanked(pattern: re.Pattern[str], text: str) -> str:
    """With spaces for each match, so that an answer can still be marked in the raw response."""
    return pattern.sub(lambda match: " " * len(match[0]), text)


@lru_cache(maxsize=4)  # several rules ask about the same text
def without_markup(text: str) -> str:
    return blanked(_MARKUP, text)


def boxes(text: str) -> list[tuple[int, int]]:
    r"""The span inside each `\boxed{...}` that is not empty."""
    return [box.span(1) for box in _BOX.finditer(text) if box[1].strip()]
