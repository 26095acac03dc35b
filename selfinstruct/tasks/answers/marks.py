"""An answer that a response marks as such: in a box, between tags, or under a heading. Prose does not overrule it."""

import re
from typing import Literal, NamedTuple

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.sentences import ANSWER_NOUNS, SUPPOSED, boxes, has_words, sentence_end

_TAGGED = re.compile(
    r"(?:<(?P<tag>(?:final[_ -]?)?answer|label|solution|final)>|\[(?P<name>answer)\](?=[^\[]{1,200}\[/)"
    r"|<\|begin_of_box\|>|\[\[ ## (?:(?:final_)?answer|label|prediction) ## \]\])"
    r"\s*+(?P<value>.{1,200}?)\s*+(?:</(?P=tag)>|\[/(?P=name)\]|<\|end_of_box\|>|\[\[ ## )",
    re.IGNORECASE | re.DOTALL,
)
_ANSWER = (
    r"answer|label|antwort|r[ée]ponse|respuesta|resposta|risposta|antwoord|odpowiedź|svar|cevap|yanıt|jawaban|jibu"
    r"|đáp án|ответ|відповідь|απάντηση"
    r"|ال[إا]جابة|الجواب|پاسخ|תשובה|उत्तर|উত্তর|คำตอบ|答案|答え?|解答|回答|正解|정답|답변?"
)
_FINAL = r"final[ea]?|endgültige|итоговый|окончательный|النهائية|最终的?|最終的?な?|최종"
_RIGHT = r"correcte?|correcta|correta|corretta|richtige|правильный|الصحيحة|正确的?|正確的?"
_HEADING = re.compile(
    rf"(?:^|(?<=[.!?] )|(?<=。)|(?=【))[ \t>*_]{{0,6}}(?:#{{1,4}} [*_]{{0,2}})?(?P<bracket>[【\[](?:\[ ## )?)?"
    rf"(?:(?:(?P<final>{_FINAL})|{_RIGHT})[ _]?)?(?:{_ANSWER})(?: (?:(?P<final_after>{_FINAL})|{_RIGHT}))?"
    r"(?(bracket)(?:】|(?: ## \])?\])[*_]{0,2}(?: ?:)?|[*_]{0,2}(?: ?:|(?=[ \t]*\n)))(?:[*_]{1,2}(?=\s))?\s{0,20}"
    r"|^#### ?(?=[-$€£]{0,2}\d[\d,.]*\s*$)",  # as in GSM8K
    re.IGNORECASE | re.MULTILINE,
)
_ANY_HEADING = re.compile(rf"(?im)^[ *#]{{0,6}}(?:{ANSWER_NOUNS})\**:(.+)")
# After a heading: working, a list, or a sentence that announces the answer itself.
_NO_VALUE = re.compile(r"\W*(?:\d\d?[.)]\** \S|(?:let|sure|first|step|we)['’ ,]|the(?: answer\b|\s*\Z))", re.I)
_LISTED = re.compile(r"[.\s]*\n[ \t]*(?:[-•*]|\(?\w[.)]) ")
_JOINED = re.compile(r"\}(?:[\s$,]|\\[()]|\\quad|\\text\{|\})*(?:,|\bor|\band)(?:[\s$}]|\\[()]|\\quad|\w ?=)*\\\w+ ?\{")
_CORRECTION = re.compile(
    r"(?:^|[.!?。,] ?)[\s*_]{0,4}(?:(?:but|no|oh),? )?(?:wait|actually|hmm+|oops|sorry|correction"
    r"|on (?:second|reflection)|i (?:mean|made|was wrong)|(?:that|this)(?: is|['’]s) (?:wrong|incorrect)"
    r"|等等|更正|不对)|\bfinal answer\b[^.\n]",
    re.IGNORECASE | re.MULTILINE,
)
_SET_OFF = re.compile(r"[*_\"'$}\])]*(?:[.,;:)]| [(–—-]| (?:because|since)\b)")
_IN_EVERY_MARK = re.compile(r"[\\<\[【:#\n]")  # far quicker to search for than the marks
_FEW_WORDS = 4


class Mark(NamedTuple):
    """The span of what is marked. Working may follow a plain `heading`, but not a `final` one."""

    start: int
    end: int
    kind: Literal["box", "tag", "final", "heading"]
    rival: str = ""  # an equal mark that this one does not replace, as in "\boxed{4} or \boxed{5}"

    def is_brief(self, text: str) -> bool:
        return len(text[self.start : self.end].split()) < _FEW_WORDS

    def holds_only(self, answer: Answer, text: str) -> bool:
        """Whether the answer opens it, and no sentence goes on from there."""
        opens = not has_words(re.sub("(?i)option|choice", "", text[self.start : answer.start]))
        is_short = len(text[answer.start : answer.end].split()) <= _FEW_WORDS
        closes = self.is_brief(text) or answer.end >= self.end or _SET_OFF.match(text, answer.end)
        return opens and is_short and bool(closes)


def last_mark(text: str) -> Mark | None:
    """The last mark, unless the response goes on to correct itself."""
    if not _IN_EVERY_MARK.search(text):
        return None
    boxed = [span for span in boxes(text)[-2:] if not SUPPOSED.search(text, span[0] - 60, span[0] - len(r"\boxed{"))]
    is_joined = len(boxed) > 1 and _JOINED.fullmatch(text, boxed[-2][1], boxed[-1][0])
    marks = [Mark(*span, "box", text[slice(*boxed[-2])] if is_joined else "") for span in boxed[-1:]]
    marks += [Mark(*tagged.span("value"), "tag") for tagged in _TAGGED.finditer(text)][-1:]
    for last in list(_HEADING.finditer(text))[-1:]:
        end = sentence_end(text, last.end())
        is_called_final = last["final"] or last["final_after"] or last["bracket"]
        earlier = None if is_called_final else _ANY_HEADING.search(text, 0, last.start())
        rival = earlier[1] if earlier and not _CORRECTION.search(text, earlier.end()) else ""
        is_final = is_called_final or not has_words(text, end)
        marks.append(Mark(last.end(), end, "final" if is_final else "heading", rival))
    mark = max(marks, key=lambda mark: mark.start, default=None)
    if mark is None or _CORRECTION.search(text, mark.end):
        return None
    is_other = _NO_VALUE.match(text, mark.start) or _LISTED.match(text, mark.end) or mark.start == mark.end
    return None if is_other and mark.kind in ("final", "heading") else mark
