"""Short free-text answers, matched exactly, but for case, punctuation and an opening article.

A gold label is one reference, or several as a JSON list: ["Mumbai", "Bombay"].
"""

import json
import re
from collections import Counter
from collections.abc import Sequence

from selfinstruct.core.text import answer_key, name_key, parsed, shortened
from selfinstruct.core.types import Answer, Example
from selfinstruct.tasks.answers.sentences import (
    announcements,
    boxes,
    declines,
    has_words,
    last_sentence_start,
    sentence_end,
)
from selfinstruct.tasks.base import Task

_WRAPPED = re.compile(r"(?:\*\*([^*]+)\*\*|\"([^\"\n]+)\"|“([^”\n]+)”|`([^`]+)`)(?!,? (?:and |or )?[*\"“`](?!\w+\":))")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
# A bracket is a reason or a gloss, unless it ends the answer and could be part of a name, as in "Mercury (planet)".
_GLOSS = r" \((?![^()]{1,40}\)[*.\s]*\Z)| \((?=(?:in|or|an?|the|see|also|not|which)\b)"
_REASON = re.compile(rf",? because\b|, (?:since|as|which|who|so|but)\b| [–—] |; |</|{_GLOSS}")
_CLOSING_BRACKET = re.compile(r"(?P<main>.*\S) \((?P<bracket>[^()]+)\)[*.\s]*", re.DOTALL)
_NO_PHRASE = re.compile(
    r"correct (?:because|since|as)\b|(?:based|derived|obtained|found) (?:on|by|from|in)\b|as follows"
)
_SUBJECT = re.compile(
    r"(?i:the|it|this|that|his|her|their|its)\b.*? (?:is|was|are|were) (?:called |named |known as )?"
    r"(?!(?:\w+ed|\w+en|born|built) (?:by|in|on|at) )"
    r"|.*? (?:is|was|are|were) (?:\w+ed|\w+en|born|built) (?:by|in|on|at) "
)
_CONCLUDES = re.compile(r"\s*(?:So|Therefore|Thus|Hence),? ")
_PROSE = re.compile(r":\W*\Z|\b(?:let|sure|okay|think|is|are)\b", re.IGNORECASE)
_NEGATED = re.compile(r"not\b")
_MOST_WORDS_ALONE = 5
_MOST_WORDS_MATCHED = 6
_NAMED_AS_TAGS = re.compile(r"(?:tags|keywords|topics|categories|genres|entities)\Z")


def references(label: str) -> list[str]:
    """The right answers that a label holds."""
    if not label.startswith('["'):
        return [label]
    try:
        value = json.loads(label)
    except (ValueError, RecursionError):
        return [label]
    if isinstance(value, list) and all(isinstance(reference, str) for reference in value):
        return value
    return [label]


def _listed(cell: str) -> list[str]:
    """The references in a cell, which may be a list as JSON or pandas writes it, or SQuAD's {"text": [...]}."""
    value = parsed(cell)
    if isinstance(value, dict):
        value = value.get("text")
    if isinstance(value, list) and all(isinstance(reference, str) for reference in value):
        return list(dict.fromkeys(value))
    return [cell]


def _tags_among(labels: Sequence[str], is_named_as_tags: bool) -> str | None:
    """A label that lists tags, if most lists do. Tags recur beside other tags; wordings of one answer stay together."""
    lists = {frozenset(map(answer_key, references(label))): label for label in labels}
    uses = Counter(item for items in lists for item in items)
    several = [items for items in lists if len(items) > 1]
    recombined = [items for items in several if is_named_as_tags or all(uses[item] > 1 for item in items)]
    # "Denver Broncos" and "Broncos" are wordings of one answer, whatever else they stand beside.
    tags = [items for items in recombined if not set.intersection(*(set(item.split()) for item in items))]
    return lists[tags[0]] if len(tags) > len(several) / 2 else None


class FreeText(Task):
    template = "text.jinja"
    has_working = True
    explicit_first = True
    default_inputs = ("question",)

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        found = [reference for reference in _listed(text) if reference.strip() not in ("", "-")]
        if not found:
            return None
        if len(found) == 1 and references(found[0]) == found:
            return found[0]
        return json.dumps(found, ensure_ascii=False)

    def check_labels(self, labels: Sequence[str], column: str) -> None:
        name = name_key(column)
        tags = (
            None if name.endswith(("references", "aliases")) else _tags_among(labels, bool(_NAMED_AS_TAGS.search(name)))
        )
        if tags:
            raise ValueError(
                f"{column!r} holds several labels in a row, such as {shortened(tags, 60)}. A text task reads a list as "
                "alternative wordings of one answer, so a response that gives every tag would be scored wrong. Keep "
                "one label in each row, or join the tags in a fixed order into one text. If any one item of a list is "
                "a right answer, rename the column to `references` and set `task.label: references`."
            )

    def why_unscorable(self, labels: Sequence[str]) -> str | None:
        long = [label for label in labels if min(len(each.split()) for each in references(label)) > _MOST_WORDS_MATCHED]
        if self.spec.rubric or len(long) <= len(labels) / 2:
            return None
        return (
            f"Most answers have over {_MOST_WORDS_MATCHED} words, such as {shortened(long[0], 60)!r}, so exact match "
            "will call nearly every response wrong. To have a model score them, set `task.rubric` and `grader`."
        )

    def shown_label(self, label: str) -> str:
        return references(label)[0]

    def is_right(self, answer: str, label: str) -> bool:
        """An answer that ends in a bracket, such as "mercury (planet)", is right with it or without it."""
        readings = {answer_key(answer), answer_key(_without_bracket(answer))}
        return not readings.isdisjoint(map(answer_key, references(label)))

    def same_answer(self, first: str, second: str) -> bool:
        return self.is_right(first, second) or self.is_right(second, first)

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        """The last announced phrase; else the one sentence, a bold phrase, a conclusion, or a line of its own."""
        span = _announced(text)
        if span is None and not explicit_only:
            span = (
                _only_sentence(text)
                or _only_bold(text)
                or _conclusion(text)
                or _short_last_line(text)
                or _short_opening(text)
            )
        return _answer(text, *span) if span else None

    def read_value(self, value: str, options: Sequence[str]) -> Answer | None:
        """The whole text is the answer, unless it is a sentence."""
        span = _announced(value) or (value.endswith(".") and _predicate(value, 0, len(value)))
        return _answer(value, *(span or (0, len(value))))

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        """The last-word rule for free text: the last line, or what it announces."""
        line = text.strip().rpartition("\n")[2]
        start, end = _announced(line) or (0, len(line))
        return answer_key(line[start:end]) or None

    def wrong_labels(self, example: Example) -> Sequence[str]:
        """No fixed wrong labels: only other examples' answers are plausible."""
        return ()


def _without_bracket(answer: str) -> str:
    parts = _CLOSING_BRACKET.fullmatch(answer)
    return parts["main"] if parts and has_words(parts["main"]) else answer


def _answer(text: str, start: int, end: int) -> Answer | None:
    phrase = answer_key(text[start:end])
    parts = _CLOSING_BRACKET.fullmatch(text, start, end)
    if parts and has_words(parts["main"]) and has_words(parts["bracket"]):
        phrase = f"{answer_key(parts['main'])} ({answer_key(parts['bracket'])})"
    return Answer(phrase, start, end) if phrase and not declines(text[start:end]) else None


def _announced(text: str) -> tuple[int, int] | None:
    spans = []
    for start, end, is_final in announcements(text):
        predicate = _predicate(text, start, end) if is_final else None
        if not _NO_PHRASE.match(text, start):
            spans.append(predicate or _phrase(text, start, end))
    boxed = boxes(text)
    if boxed and not (spans and spans[-1][0] > boxed[-1][1]):
        return boxed[-1]
    asserted = [span for span in spans if not _NEGATED.match(text, span[0])]
    return (asserted or spans)[-1] if spans else None


def _phrase(text: str, start: int, end: int) -> tuple[int, int]:
    """The start of a sentence, up to any reason that it gives."""
    wrapped = _WRAPPED.match(text, start)
    if wrapped:
        return wrapped.span(wrapped.lastindex or 0)
    reason = _REASON.search(text, start, end)
    return (start, reason.start()) if reason and has_words(text, start, reason.start()) else (start, end)


def _only_sentence(text: str) -> tuple[int, int] | None:
    start = len(text) - len(text.lstrip())
    end = sentence_end(text, start)
    if has_words(text, end):
        return None
    return _only_bold(text) or _predicate(text, start, end) or _phrase(text, start, end)


def _conclusion(text: str) -> tuple[int, int] | None:
    lead = _CONCLUDES.match(text, last_sentence_start(text))
    return _predicate(text, lead.end(), sentence_end(text, lead.end())) if lead else None


def _predicate(text: str, start: int, end: int) -> tuple[int, int] | None:
    """What a whole sentence says of its subject: "Lima" in "The capital of Peru is Lima"."""
    subject = _SUBJECT.match(text, start, end)
    return _phrase(text, subject.end(), end) if subject and not declines(text[start:end]) else None


def _only_bold(text: str) -> tuple[int, int] | None:
    bold = [match for match in _BOLD.finditer(text) if not text.startswith(":", match.end()) and match[1][-1] != ":"]
    return bold[0].span(1) if len(bold) == 1 else None


def _short_last_line(text: str) -> tuple[int, int] | None:
    """A few words on a line of their own, after an explanation."""
    text = text.rstrip()
    start = text.rfind("\n") + 1
    is_brief = len(text[start:].split()) <= _MOST_WORDS_ALONE
    return (start, len(text)) if start and is_brief and not text.endswith((".", "!", "?", ":")) else None


def _short_opening(text: str) -> tuple[int, int] | None:
    """A few words that are no sentence, before an explanation."""
    start = len(text) - len(text.lstrip())
    end = sentence_end(text, start)
    is_brief = len(text[start:end].split()) <= _MOST_WORDS_ALONE
    return (start, end) if is_brief and not _PROSE.search(text[start:end]) else None
