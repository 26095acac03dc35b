"""The option that a response chooses, by its letter or by its text.

Letters and options' texts are everywhere in working, so each mention must pass a rule before it can count.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers import sentences
from selfinstruct.tasks.answers.labels import LETTER, LabelFinder
from selfinstruct.tasks.answers.stated import Claim, Force, claims, without_overlaps

_LETTER_TO_TEXT = re.compile(r"[.):\]*_ $\"–—-]{1,6}")
_HEADS = re.compile(r"(?:\A|\n|[.!?:] )[\s>#*_•(\[-]*(?:(?:option|choice) [*(]*)?\Z", re.IGNORECASE)
_CLOSES_CLAUSE = re.compile(
    r"[*_\"'$}]*(?:\s*\Z|[.,;:!\n]|[^\x00-\u2e7f]| [(–—-]"
    r"| (?:because|since|as|fits|is (?:the )?(?:correct|right|best|answer))\b)"
)
_NONE_OF_THEM = re.compile(
    r"[\W_]*(?i:none\b|neither\b|n/a\b|no (?:option|answer|choice)"
    r"|not (?:among|listed|in the|one of|given|provided|an option))|[\W_]*[A-J]{2,5}(?:\W*\Z|。)"
)
# In "The answer is (A). Final answer: The answer is (E).", the second recites a demonstration: nothing led to it.
_RECITED = re.compile(r"(?i)(?:(?<=answer is \(\w\))|(?<=answer is \w))\W*final answer\W*the answer is\W*\w\b.*")
_SECOND_CHOICE = re.compile(r"[.) ]*[,，\n] ?\(?(?P<letter>[A-Z])\b(?P<rest>.*)")
_FEW_WORDS_LEFT = re.compile(r"\S{0,20}+(?: \S{1,20}+){0,3}\s{0,20}")
_ONLY_A_UNIT = re.compile(r"(?: (?!(?:and|so|or|but|which|then|the|in|to|of|for|is|we)\b)[a-z]{1,12})?\s{0,20}")
_SUM = re.compile(r"(?<![\d.,])\d[\d.,]*+(?:(?: ?[+×*/÷^] ?| [-x] |-)\$?\d[\d.,]*+)+")
_FULL_STOP = re.compile(r"[.!。][\s*_\"'”’)\]}$]*\Z")
_SHORT, _A_FEW_SENTENCES = 40, 300  # characters

_ALONE = re.compile(rf"(?<!{LETTER})(?<!{LETTER}['’-])[A-Za-z](?!{LETTER}|['’-]{LETTER})")
_CALLED = re.compile(r"\b(?:option|choice|answer|letter)s? [*_\"']{0,2}\Z", re.IGNORECASE)
_ANNOUNCES = re.compile(r"(?i)(?:\banswer\W{0,4}(?:is|be)?|\b(?:option|choice)(?: is)?|boxed(?:\{\\text\w*)?)\W*\Z")
# "A dog" and "I think" are words; "A because" and "A is right" are letters.
_WORD_FOLLOWS = re.compile(r" (?!(?:because|since|is|or|and|as|fits|seems|matches)\b)[*_\"]{0,2}[a-z\d]")
# A unit or a variable: "25°C", "75 J/K", "F = ma".
_SYMBOL_BEFORE = re.compile(r"(?:[°\\^]|\w_\{?|\^\{|(?:\d|\\circ\}?|°) ?|[a-z\d]/|[+×·] ?|\b[a-z]\.|\b[A-Za-z]\()\Z")
_SYMBOL_AFTER = re.compile(
    r"\^|_[\w{]|\(\w|\.[a-z]\b|/[a-z\d]|\$? ?(?:[=+×·<>≈](?![/\w|]*>)|\\(?:times|cdot|approx))| \* \w"
)

# Options' letters in other scripts. Those that look Latin are taken to be, as the prompt's options were.
_OTHER_SCRIPTS = {"A": "АаΑأاঅए", "B": "ВБбΒبবब", "C": "СсΓجড", "D": "ДГгΔدঢ", "E": "ЕΕ"}
_AS_LATIN = {other: latin for latin, others in _OTHER_SCRIPTS.items() for other in others}
_FOREIGN = re.compile(rf"(?:\A|[:{{—–-]|answer is)[\s*(]{{0,5}}([{''.join(_AS_LATIN)}])(?=[*}}]*(?:[.)\n]|\s*\Z))")


class ChoiceResponse:
    """One response, and the rules for which of its mentions count. An option's text is empty where it is not known."""

    def __init__(self, text: str, options: Mapping[str, str]) -> None:
        if not text.isascii() and not any(option in _AS_LATIN for option in options.values()):
            text = _FOREIGN.sub(lambda found: found[0][:-1] + _AS_LATIN[found[1]], text)
        self.text = sentences.blanked(_RECITED, text)
        self.options = options
        self.letters = set(find_letters(self.text))
        self.first_word = next((at for at, sign in enumerate(text) if sign.isalnum()), 0)
        self.is_finished = bool(_FULL_STOP.search(self.text.rstrip()[-10:]))
        self.first_sentence_end = sentences.sentence_end(text, len(text) - len(text.lstrip()))
        self.last_sentence = sentences.last_sentence_start(self.text)

    def claims(self) -> list[Claim]:
        mentions = self._mentions()
        walk = self._walk(mentions)
        found = claims(self.text, mentions)
        counted = [each for each in found if each.force == Force.STATEMENT or self._counts(each, walk)]
        for index, claim in enumerate(counted):
            if claim.force == Force.STATEMENT and self._has_a_second_choice(claim.answer):
                counted[index : index + 2] = [replace(each, hedged=True) for each in counted[index : index + 2]]
        return sorted([*counted, *self._late_claims(found)], key=lambda claim: claim.answer.start)

    def _mentions(self) -> list[Answer]:
        """Letters and options' texts. Not the 15 in "15 + 15", nor the text that restates a letter in "B. basalt"."""
        sums = {at for each in _SUM.finditer(self.text) for at in range(each.start() + 1, each.end() - 1)}
        spelt = {letter: text.removesuffix(".") for letter, text in self.options.items()}
        texts = LabelFinder({letter: [text] for letter, text in spelt.items() if not _ALONE.fullmatch(text)})(self.text)
        whole = [each for each in texts if each.start not in sums and each.end not in sums]
        mentions = without_overlaps([*self.letters, *whole])
        restated = {
            mention
            for letter, mention in itertools.pairwise(mentions)
            if letter in self.letters and _LETTER_TO_TEXT.fullmatch(self.text, letter.end, mention.start)
        }
        return [mention for mention in mentions if mention in self.letters or mention not in restated]

    def _has_a_second_choice(self, mention: Answer) -> bool:
        """Whether another letter is listed with this one, as in "(A, C)", or on the next line."""
        own_text = self.options.get(mention.label, "")
        second = _SECOND_CHOICE.match(self.text[mention.end : mention.end + 600].replace(own_text, "", 1))
        if not second or second["letter"] == mention.label or second["letter"] not in self.options:
            return False
        return second["rest"].strip(" .)") in ("", self.options[second["letter"]].strip(" .)"))

    def _walk(self, mentions: list[Answer]) -> set[Answer]:
        """The letters that head the steps of a walk through the options, which may be cut off in its first step."""
        letters = [mention for mention in mentions if mention in self.letters and mention.label in self.options]
        heads = [each for each in letters if _HEADS.search(self.text[max(0, each.start - 20) : each.start])]
        steps = {step for pair in itertools.pairwise(heads) if pair[0].label < pair[1].label for step in pair}
        if heads and heads[-1].label == "A" and heads[-1].start > self.first_word and not self.is_finished:
            is_discussed = sentences.has_words(self.text, heads[-1].end + len(self.options["A"]) + 6)
            steps.update(heads[-1:] if is_discussed else ())
        return steps

    def _counts(self, claim: Claim, walk: set[Answer]) -> bool:
        """Whether a mention that no statement announces stands outside the working."""
        mention, text = claim.answer, self.text
        if mention.label not in self.options or mention in walk:
            return False
        concludes = claim.force == Force.CONCLUSION
        opens = mention.start <= self.first_word
        ends = mention.start >= self.last_sentence and (self.is_finished or not sentences.has_words(text, mention.end))
        if mention in self.letters:
            is_in_first_sentence = self.is_finished and mention.end <= self.first_sentence_end
            return _is_set_off(text, mention) and (concludes or opens or ends or is_in_first_sentence)
        if not any(map(str.isdigit, self.options[mention.label])):
            is_near_the_end = self.is_finished and len(text) - mention.end < _A_FEW_SENTENCES
            return ends or (concludes and (opens or is_near_the_end))
        # A number is in the working more often than a word.
        ends_a_sum = text.endswith(("=", "= ", "= $"), 0, mention.start) and _ONLY_A_UNIT.fullmatch(text, mention.end)
        is_result = ends and _FEW_WORDS_LEFT.fullmatch(text, mention.end) and (self.is_finished or len(text) < _SHORT)
        return bool((concludes and opens) or ends_a_sum or is_result)

    def _late_claims(self, found: list[Claim]) -> Iterator[Claim]:
        """What each answer's sentence says, where no option comes straight after "the answer is"."""
        statements = [claim.answer.start for claim in found if claim.force == Force.STATEMENT]
        for start, end, is_final in sentences.announcements(self.text):
            if any(start <= statement < end for statement in statements):
                continue
            inside = [claim for claim in found if start <= claim.answer.start < end and not claim.denied]
            standing = [claim for claim in inside if claim.answer.label in self.options]
            letters = [each for each in standing if each.answer in self.letters and _is_set_off(self.text, each.answer)]
            named = letters or [claim for claim in standing if claim.answer not in self.letters and is_final]
            if statements and statements[0] < start and not is_final:
                named = []  # as in "this answer is better than (C)"
            declines = _NONE_OF_THEM.match(self.text, start) or sentences.declines(self.text[start:end])
            if declines or len({claim.answer.label for claim in named}) > 1:
                yield Claim(Answer("", start, end), Force.STATEMENT, hedged=True)
            elif named:
                yield replace(named[0], force=Force.STATEMENT if is_final else Force.CONCLUSION)


def find_letters(text: str) -> list[Answer]:
    """Every letter that could stand for an option, as a capital."""
    return [Answer(each[0].upper(), *each.span()) for each in _ALONE.finditer(text) if _is_letter(text, *each.span())]


def _is_letter(text: str, start: int, end: int) -> bool:
    """A small letter is mostly a word, a variable or a question's part, so it must be announced or stand alone."""
    before = text[max(0, start - 30) : start]
    if _SYMBOL_BEFORE.search(before[-8:]) or _SYMBOL_AFTER.match(text, end):
        return False
    if text[start] in "AIai" and _WORD_FOLLOWS.match(text, end):
        return text[start].isupper() and bool(_CALLED.search(before))
    if text[start].isupper() or _ANNOUNCES.search(before):
        return True
    if start < 30 and not sentences.has_words(before):
        return bool(re.match(r"(?! [a-z]).{0,29}$", text[end : end + 60], re.MULTILINE))
    return len(text) - end < 10 and not sentences.has_words(text, end) and before.endswith(("(", "\n", "so ", "**"))


def _is_set_off(text: str, letter: Answer) -> bool:
    """As in "(B)", "**B**", "option B" or "so B.". In "so F is the force", the letter is a variable."""
    is_called = _CALLED.search(text[max(0, letter.start - 12) : letter.start])
    return text.startswith((")", "]", "**"), letter.end) or bool(is_called or _CLOSES_CLAUSE.match(text, letter.end))
