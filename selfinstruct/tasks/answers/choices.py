"""The option that a response chooses, by its letter or by its text.

Letters and options' texts are everywhere in working, so each mention must pass a rule before it can count.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.labels import LETTER
from selfinstruct.tasks.answers.sentences import (
    Announcement,
    announcements,
    declines,
    ends_in_full_stop,
    has_words,
    last_sentence_start,
    narrowed,
    sentence_end,
)
from selfinstruct.tasks.answers.stated import Claim, Force, claims, committed, without_overlaps

_LETTER_TO_TEXT = re.compile(r"[.):\]*_ $\"–—-]{1,6}")
_HEADS = re.compile(r"(?:\A|\n|[.!?:] )[\s>#*_•(\[-]*(?:(?:option|choice) [*(]*)?\Z", re.IGNORECASE)
_CLOSES_CLAUSE = re.compile(
    r"[*_\"'$}]*(?:\s*\Z|[.,;:!\n]|[^\x00-\u2e7f]| [(–—-]"
    r"| (?:because|since|as|fits|is (?:the )?(?:correct|right|best|answer))\b)"
)
_NONE_OF_THEM = re.compile(
    r"[\W_]*(?:none\b|neither\b|n/a\b|no (?:option|answer|choice)"
    r"|not (?:among|listed|in the|one of|given|provided|an option)|(?-i:[A-J]{2,5})(?:\W*\Z|。))",
    re.IGNORECASE,
)
_ONLY_A_HEADING = re.compile(r"\W*final answer\W*the answer is\W*", re.IGNORECASE)
_SECOND_CHOICE = re.compile(r"[.) ]*[,，\n] ?\(?(?P<letter>[A-Z])\b(?P<rest>.*)")
_FEW_WORDS_LEFT = re.compile(r"\S{0,20}+(?: \S{1,20}+){0,3}\s{0,20}")
_ONLY_A_UNIT = re.compile(r"(?: (?!(?:and|so|or|but|which|then|the|in|to|of|for|is|we)\b)[a-z]{1,12})?\s{0,20}")
_SHORT = 40  # characters
_A_FEW_SENTENCES = 300

_ALONE = re.compile(rf"(?<!{LETTER})(?<!{LETTER}['’-])[A-Za-z](?!{LETTER}|['’-]{LETTER})")
_CALLED = re.compile(r"\b(?:option|choice|answer|letter)s? [*_\"']{0,2}\Z", re.IGNORECASE)
_LEADS_SMALL_LETTER = re.compile(
    r"(?:\banswer\W{0,4}(?:is|be)?|\b(?:option|choice)(?: is)?|boxed(?:\{\\text\w*)?)\W*\Z", re.I
)
_ONLY_MARKS = re.compile(r"\W*")
# "A dog" and "I think" are words; "A because" and "A is right" are letters.
_WORD_FOLLOWS = re.compile(r" (?!(?:because|since|is|or|and|as|fits|seems|matches)\b)[*_\"]{0,2}[a-z\d]")
_VERB_FOLLOWS = re.compile(r" [a-z]")
_SYMBOL_BEFORE = re.compile(r"(?:[°\\^]|\w_\{?|\^\{|(?:\d|\\circ\}?|°) ?|[a-z\d]/|[+×·] ?|\b[a-z]\.|\b[A-Za-z]\()\Z")
_SYMBOL_AFTER = re.compile(
    r"\^|_[\w{]|\(\w|\.[a-z]\b|/[a-z\d]|\$? ?(?:[=+×·<>≈](?![/\w|]*>)|\\(?:times|cdot|approx))| \* \w"
)
_IN_A_SUM = re.compile(r" ?[+×*/÷^] ?\$?\d| [-x] \$?\d")
_AFTER_A_SIGN = re.compile(r"(?:\d ?[+×*/÷^] ?|\d [-x] |\d[.,]|-)\$?\Z")
_GOES_ON = re.compile(r"[.,]\d")
_EDGE = re.compile(LETTER)

# Options' letters in other scripts. Those that look Latin are taken to be, as the prompt's options were.
_OTHER_SCRIPTS = {"A": "АаΑأاঅए", "B": "ВБбΒبবब", "C": "СсΓجড", "D": "ДГгΔدঢ", "E": "ЕΕ"}
_AS_LATIN = {other: latin for latin, others in _OTHER_SCRIPTS.items() for other in others}
_FOREIGN_LETTER = re.compile(
    rf"(?:\A|[:{{—–-]|answer is)[\s*(]{{0,5}}([{''.join(_AS_LATIN)}])(?=[*}}]*(?:[.)\n]|\s*\Z))"
)


def stated_choice(text: str, options: Mapping[str, str], explicit_only: bool) -> Answer | None:
    """`options` gives each letter's text, which is empty where it is not known."""
    if not text.isascii() and not any(option in _AS_LATIN for option in options.values()):
        text = _FOREIGN_LETTER.sub(lambda found: found[0][:-1] + _AS_LATIN[found[1]], text)
    reader = _Response(text, options)
    answer = committed(text, reader.counted_claims(), explicit_only)
    return answer if answer and answer.label in options else None


class _Response:
    """One response, and the rules for which of its mentions count."""

    def __init__(self, text: str, options: Mapping[str, str]) -> None:
        self.text = text
        self.options = options
        letters = find_letters(text)
        self.letters = set(letters)
        self.mentions = self._without_restated(without_overlaps(letters + _find_option_texts(text, options)))
        self.first_word = next((at for at, sign in enumerate(text) if sign.isalnum()), 0)
        self.walk = self._walk()
        self.is_finished = ends_in_full_stop(text)
        self.last_sentence = last_sentence_start(text)
        self.first_sentence_end = sentence_end(text, len(text) - len(text.lstrip()))

    def counted_claims(self) -> list[Claim]:
        found = claims(self.text, self.mentions)
        counted = self._without_echoed_demonstration([claim for claim in found if self._counts(claim)])
        counted = self._with_pairs_hedged(counted)
        for announcement in announcements(self.text):
            late = self._late_claim(announcement, found)
            if late:
                counted.append(late)
        return sorted(counted, key=lambda claim: claim.answer.start)

    def _without_restated(self, mentions: list[Answer]) -> list[Answer]:
        """In "B. basalt", the text only restates the letter."""
        kept = mentions[:1]
        for previous, mention in itertools.pairwise(mentions):
            follows_letter = previous in self.letters and mention not in self.letters
            if not (follows_letter and _LETTER_TO_TEXT.fullmatch(self.text, previous.end, mention.start)):
                kept.append(mention)
        return kept

    def _without_echoed_demonstration(self, counted: list[Claim]) -> list[Claim]:
        """In "The answer is (A). Final answer: The answer is (E).", the second is a recap: nothing led to it."""
        statements = [claim for claim in counted if claim.force == Force.STATEMENT]
        if len(statements) < 2 or statements[-2].denied:
            return counted
        first, second = (claim.answer for claim in statements[-2:])
        if not _ONLY_A_HEADING.fullmatch(self.text, first.end, second.start):
            return counted
        return [claim for claim in counted if claim is not statements[-1]]

    def _with_pairs_hedged(self, counted: list[Claim]) -> list[Claim]:
        paired = set()
        for index, claim in enumerate(counted):
            if claim.force == Force.STATEMENT and self._has_a_second_choice(claim.answer):
                paired |= {index, index + 1}
        return [replace(claim, hedged=True) if index in paired else claim for index, claim in enumerate(counted)]

    def _has_a_second_choice(self, mention: Answer) -> bool:
        """Whether another letter is listed with this one, as in "(A, C)", or on the next line."""
        own_text = self.options.get(mention.label, "")
        second = _SECOND_CHOICE.match(self.text[mention.end : mention.end + 600].replace(own_text, "", 1))
        if not second or second["letter"] == mention.label or second["letter"] not in self.options:
            return False
        return second["rest"].strip(" .)") in ("", self.options[second["letter"]].strip(" .)"))

    def _walk(self) -> set[Answer]:
        """The letters that head the steps of a walk through the options."""
        heads = [mention for mention in self.mentions if mention.label in self.options and self._is_head(mention)]
        steps = set()
        for head, following in itertools.pairwise(heads):
            if head.label < following.label:
                steps |= {head, following}
        if heads and not ends_in_full_stop(self.text) and self._begins_walk(heads[-1]):
            steps.add(heads[-1])
        return steps

    def _is_head(self, mention: Answer) -> bool:
        before = self.text[max(0, mention.start - 20) : mention.start]
        return mention in self.letters and bool(_HEADS.search(before))

    def _begins_walk(self, head: Answer) -> bool:
        """Whether this is the first option, brought up after other words and then discussed."""
        line_end = head.end + len(self.options[head.label]) + 6
        return head.label == "A" and head.start > self.first_word and has_words(self.text, line_end)

    def _counts(self, claim: Claim) -> bool:
        mention = claim.answer
        if claim.force == Force.STATEMENT:
            return True  # even a letter past the last option, which leaves the item unanswered
        if mention.label not in self.options or mention in self.walk:
            return False
        if mention in self.letters:
            return self._letter_counts(claim)
        return self._text_counts(claim)

    def _letter_counts(self, claim: Claim) -> bool:
        """A bare letter that its sentence goes on from is a variable, as in "so F is the force"."""
        letter = claim.answer
        if not self._is_set_off(letter):
            return False
        opens_response = letter.start <= self.first_word
        return claim.force == Force.CONCLUSION or opens_response or self._frames_response(letter)

    def _text_counts(self, claim: Claim) -> bool:
        """An option's text counts outside the working. A number is there more often than a word."""
        mention = claim.answer
        concludes = claim.force == Force.CONCLUSION
        if concludes and mention.start <= self.first_word:
            return True
        if not any(map(str.isdigit, self.options[mention.label])):
            is_near_the_end = self.is_finished and len(self.text) - mention.end < _A_FEW_SENTENCES
            return (concludes and is_near_the_end) or self._ends_response(mention)
        if self.text.endswith(("=", "= ", "= $"), 0, mention.start) and _ONLY_A_UNIT.fullmatch(self.text, mention.end):
            return True  # the working ends in it
        is_result = _FEW_WORDS_LEFT.fullmatch(self.text, mention.end)
        return bool(is_result) and self._ends_response(mention) and (self.is_finished or len(self.text) < _SHORT)

    def _frames_response(self, mention: Answer) -> bool:
        return self._ends_response(mention) or (self.is_finished and mention.end <= self.first_sentence_end)

    def _ends_response(self, mention: Answer) -> bool:
        """Whether a mention is the last word, or stands in a last sentence that is whole."""
        return mention.start >= self.last_sentence and (self.is_finished or not has_words(self.text, mention.end))

    def _late_claim(self, announcement: Announcement, found: list[Claim]) -> Claim | None:
        """What an answer's sentence says, where no option comes straight after "the answer is"."""
        start, end, is_final = announcement
        inside = [claim for claim in found if start <= claim.answer.start < end]
        if any(claim.force == Force.STATEMENT for claim in inside):
            return None
        no_answer = Claim(Answer("", start, end), Force.STATEMENT, denied=False, hedged=True)
        if _NONE_OF_THEM.match(self.text, start) or declines(self.text[start:end]):
            return no_answer
        is_settled = any(claim.force == Force.STATEMENT and claim.answer.start < start for claim in found)
        if is_settled and not is_final:  # as in "this answer is better than (C)"
            return None
        standing = [claim for claim in inside if not claim.denied and claim.answer.label in self.options]
        by_letter = [claim for claim in standing if claim.answer in self.letters and self._is_set_off(claim.answer)]
        by_text = [claim for claim in standing if claim.answer not in self.letters and is_final]
        named = by_letter or by_text
        if not named:
            return None
        if len({claim.answer.label for claim in named}) > 1:
            return no_answer
        return replace(named[0], force=Force.STATEMENT if is_final else Force.CONCLUSION)

    def _is_set_off(self, letter: Answer) -> bool:
        return _is_marked(self.text, letter) or bool(_CLOSES_CLAUSE.match(self.text, letter.end))


def find_letters(text: str) -> list[Answer]:
    """Every letter that could stand for an option, as a capital."""
    found = []
    for match in _ALONE.finditer(text):
        letter = Answer(match[0].upper(), *match.span())
        is_letter = _is_small_letter if match[0].islower() else _is_capital_letter
        if is_letter(text, letter) and not _is_symbol(text, letter):
            found.append(letter)
    return found


def _is_marked(text: str, letter: Answer) -> bool:
    """Whether a letter is set off as an option's: "(B)", "B)", "**B**" or "option B"."""
    before = text[max(0, letter.start - 12) : letter.start]
    return text.startswith((")", "]", "**"), letter.end) or bool(_CALLED.search(before))


def _is_capital_letter(text: str, letter: Answer) -> bool:
    could_be_word = letter.label in "AI" and _WORD_FOLLOWS.match(text, letter.end)
    return not could_be_word or _is_marked(text, letter)


def _is_small_letter(text: str, letter: Answer) -> bool:
    """A small letter is mostly a word, a variable or a question's part, so it must be announced or stand alone."""
    if letter.label in "AI" and _WORD_FOLLOWS.match(text, letter.end):
        return False
    before = text[max(0, letter.start - 30) : letter.start]
    if _LEADS_SMALL_LETTER.search(before):
        return True
    opens_text = letter.start < 30 and _ONLY_MARKS.fullmatch(before)
    rest_of_line = text[letter.end : letter.end + 60].partition("\n")[0]
    if opens_text:
        return len(rest_of_line) < 30 and not _VERB_FOLLOWS.match(rest_of_line)
    ends_text = len(text) - letter.end < 10 and _ONLY_MARKS.fullmatch(text, letter.end)
    return bool(ends_text) and before.endswith(("(", "\n", "so ", "**"))


def _is_symbol(text: str, letter: Answer) -> bool:
    """Whether a letter is a unit or a variable: "25°C", "75 J/K", "F = ma"."""
    before = text[max(0, letter.start - 8) : letter.start]
    return bool(_SYMBOL_BEFORE.search(before) or _SYMBOL_AFTER.match(text, letter.end))


def _find_option_texts(text: str, options: Mapping[str, str]) -> list[Answer]:
    """Every place where an option's own text stands, under that option's letter."""
    lowered = _lowered(text)
    found = []
    for letter, option in options.items():
        wanted = _lowered(option).strip().removesuffix(".").removeprefix("$")
        if len(wanted) > 1 or wanted.isdigit() or not wanted.isascii():
            found += [Answer(letter, start, start + len(wanted)) for start in _places(lowered, wanted)]
    # Of options that differ only in case, such as "CO" and "Co", the one that is spelt alike comes first.
    return sorted(found, key=lambda mention: text[mention.start : mention.end] not in options[mention.label])


def _lowered(text: str) -> str:
    return narrowed(text).replace("İ", "I").replace("’", "'").lower()  # the one capital whose small form is longer


def _places(text: str, wanted: str) -> Iterator[int]:
    start = text.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        if _is_whole(text, start, end):
            yield start
        start = text.find(wanted, end)


def _is_whole(text: str, start: int, end: int) -> bool:
    """Whether a span is no part of a longer word, a longer number or a sum."""
    if start and _EDGE.match(text, start) and _EDGE.match(text, start - 1):
        return False
    if _EDGE.match(text, end - 1) and _EDGE.match(text, end):
        return False
    if text[start].isdigit() and _AFTER_A_SIGN.search(text, max(0, start - 5), start):
        return False
    return not (text[end - 1].isdigit() and (_GOES_ON.match(text, end) or _IN_A_SUM.match(text, end)))
