"""Clean a helper's text, and say what makes it unusable."""

import re
from dataclasses import dataclass

from selfinstruct.core.types import Completion, Example
from selfinstruct.tasks.base import Context, Task

_REFUSAL = re.compile(
    r"\W*(?:(?:unfortunately|sorry),? )?(?:i(?:['’]m| am) (?:\w+ )?(?:sorry|afraid|unable|not able)"
    r"|as an? (?:ai|language model)"
    r"|i (?:apologi[sz]e|refuse|(?:must|have to) decline)|sorry\b"
    r"|i (?:can(?:no|['’])t|can not|won['’]t|will not) (?:help|assist|provide|answer|comply|fulfil|write|explain|do))",
    re.IGNORECASE,
)
_PREAMBLE = re.compile(
    r"^(?:(?:sure|certainly|of course|okay)[,.!]\s*|here(?: is|['’]s)[^:\n]{0,60}:\s*"
    r"|(?:one-sentence )?(?:rationale|explanation|reason(?:ing)?|response)\s*:\s*)+",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"\*\*|`|^[ \t]*(?:#{1,4}|[-•*]|\d\.) ", re.MULTILINE)
_SO = r"(?:(?:and )?(?:so|therefore|thus|hence),? )?"
_ANSWER_IS = r"(?:the )?(?:(?:correct|final|right) )?(?:answer|label)(?: is:?|:)"
ANSWER_LEAD = re.compile(rf"(?:^|[,;]\s*|(?<=[.!?\n])\s*| (?=and so|so )){_SO}{_ANSWER_IS}\s*[\"'“]?\Z", re.IGNORECASE)
_OPENING = re.compile(rf"(?:{_ANSWER_IS}|(?:this|it) is(?: an?)?)?\s*[\"'“]?", re.IGNORECASE)
_AFTER_OPENING = re.compile(r"[\"'”]?(?:,? (?:because|since|as)\b|[.:\n]| [-–—])\s*", re.IGNORECASE)
_ONLY_PUNCTUATION = re.compile(r"\W*")


@dataclass(frozen=True)
class Checked:
    """A helper's rationale, cleaned, and what makes it unusable, if anything does."""

    rationale: str
    fault: str | None


def check(completion: Completion, example: Example, task: Task, max_words: int | None) -> Checked:
    start, end, ran_on = task.own_span(completion.text, example.options, Context.of(example))
    own = completion.text[start:end]
    rationale = _cleaned(own, example, task)
    # A worked step's last number need not be the answer, so a task without classes is held to its statement.
    argued = task.stated(own, example.options, explicit_only=not task.labels)
    if completion.finish_reason == "refusal" or is_refusal(own):
        return Checked(rationale, "a refusal")
    if completion.finish_reason != "stop" and not ran_on:
        return Checked(rationale, "cut off")
    if argued and task.is_right(argued.label, example.label) < 1:
        return Checked(rationale, "for another label")
    if _ONLY_PUNCTUATION.fullmatch(rationale):
        return Checked(rationale, "empty")
    if max_words and len(rationale.split()) > max_words:
        return Checked(rationale, "too long")
    return Checked(rationale, None)


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.match(text))


def is_solved(completion: Completion, example: Example, task: Task) -> bool:
    """Whether a helper that was not told the label reached it."""
    score = task.read_response(completion.text, example.options, completion.finish_reason, Context.of(example))
    answer = score.predicted_stated
    return answer is not None and task.is_right(answer, example.label) == 1


def without_answers(text: str, example: Example, task: Task) -> str:
    """The reasons alone: a cleaned text, without any statement of the answer, even in its middle."""
    text = _cleaned(text, example, task)
    while answer := task.stated(text, example.options, explicit_only=True):
        lead = ANSWER_LEAD.search(text[: answer.start])
        if not lead:
            break
        text = text[: lead.start()] + text[answer.end :].lstrip("\"'”")
    return text.lstrip(" .,;:\n")


def _cleaned(text: str, example: Example, task: Task) -> str:
    """A rationale as the response template needs it: without markup, a preamble or a statement of the answer."""
    text = _PREAMBLE.sub("", _MARKUP.sub("", text).strip())
    if re.fullmatch(r'"[^"]*"|“[^”]*”', text):
        text = text[1:-1]
    text = _without_closing_answer(text, example, task)
    return _without_opening_answer(text, example, task).strip()


def _without_closing_answer(text: str, example: Example, task: Task) -> str:
    answer = task.stated(text, example.options, explicit_only=True)
    if not answer or not _ONLY_PUNCTUATION.fullmatch(text, answer.end):
        return text
    before = text[: answer.start]
    if closing := ANSWER_LEAD.search(before):
        return text[: closing.start()]
    return "" if _OPENING.fullmatch(before) else text


def _without_opening_answer(text: str, example: Example, task: Task) -> str:
    answer = task.stated(text, example.options, explicit_only=True)
    if not answer or not _OPENING.fullmatch(text[: answer.start]):
        return text
    joint = _AFTER_OPENING.match(text, answer.end)
    return _PREAMBLE.sub("", text[joint.end() :]) if joint else text
