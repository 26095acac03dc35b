"""What a response claims about a task's classes. A claim with an empty label is for an answer that is no class.

The ways to deny or qualify a class have no end, so these rules list the few ways to affirm one.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import regex

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.endings import Ending
from selfinstruct.tasks.answers.labels import LETTER
from selfinstruct.tasks.answers.sentences import ANSWER_NOUNS, has_words, sentence_end, sentence_start, without_markup
from selfinstruct.tasks.answers.stated import ATTRIBUTE, FILLER, INFERS, Claim, Force, claims

VERB = (
    r"(?: ?\b(?:is|are|was|be|seem|appear|sound|look|feel|read|seen|discuss|express|convey|show|has|have|contain|use"
    r"|indicate|suggest|reflect|describe|concern|relate|belong|fall|go|fit|ask|want|request|consider|deserve|get|do"
    r"|match|include)(?:e?s|e?d)?(?: (?:to be|to|as|like|in|into|under|about|for|with|any))?\b)"
)
_OPENING = r"^|[,:;=>.\n–—]|\W-|[^\x00-\u024f]|['’]s|\b(?:but|and|ist|est|es|é|è)"
_AFFIRMS = Ending(rf"(?:{_OPENING}|(?<!\bto)(?<!\bto )(?<!only)(?<!only ){VERB})\s*{FILLER}")
_WEAKENS_A_VERB = re.compile(r"\b(?:to|almost|(?!direct|logical|necessari)\w+ly) $")
_LIMITED = re.compile(r",? (?:only(?! bec)|or |except|part\w*ly|at (?:first|best)|in part|on the s|to (?:some|a) )")
_CONTRAST = re.compile(r"[^.\n]*?(?:\b(?:but|(?:al)?though|yet)\b|\.\s+(?:but|however)\b)|: ?(?:not\b|\S+\s*(?:\n|$))")
_RATES = re.compile(rf"(?:rat(?:e|ing)|giv|say|pick|deserv|{ANSWER_NOUNS})[^.,]*\Z")  # unlike "it is 3 days late"
_JOINT = r"(?:\\?_{1,2}|[-/]| > |::)"
_JOINED_BEFORE = re.compile(rf"{LETTER}{_JOINT}\Z")
_JOINED_AFTER = re.compile(rf"(?:{_JOINT}| [/→] ){LETTER}|\.[a-z]")

# Words of grammar, which any explanation is full of.
_GRAMMAR = frozenset(
    "a i it other others another none no not any all both either neither some same different general more less "  # noqa: SIM905
    "most many few one two first second last else maybe unknown unclear on off in out up down before after "
    "who what when where why how which can may will so".split()
)
_NEW_CLAUSE = r"because|since|as|or|and|but|here|given|for|it|s?he|they|we|this|(?<=[Nn]o )the|there|is (?:the|correct)"
_GOES_ON = re.compile(rf"-\w| (?!(?:{_NEW_CLAUSE})\b)\w")
_OPENING_SIGNS = tuple("\"'“‘«*`[{>")
_QUANTIFIED = re.compile(r"\b(?:(?<!is )the|each|any|no|some|an|one|every|at|of) \Z", re.IGNORECASE)
_OWNED = re.compile(r"(?:\b(?:his|her|their|its|my|your|our)|(?<!\bit)(?<!that)['’]s) \Z", re.IGNORECASE)

_NOUN = rf"\b(?:{ANSWER_NOUNS})\b[*\"]*"
_OWN_NOUN = rf"(?:(?:the|my|our|final|overall|primary|main|top|predicted|correct|right|best|most \w+) )*{_NOUN}"
_HEADING = Ending(rf"(?im)(?:^|\. )[\W_]{{0,6}}{_OWN_NOUN} ?[:>–-][\W_]*\Z")
_MAIN_CLAUSE = regex.compile(  # searched backwards, since the noun is near the end
    rf"(?ir)(?:^|[,;:]|\b(?:so|thus|therefore|hence|and|(?:I|we) \w+(?: that)?))\W*{_OWN_NOUN}"
)
_ANNOUNCED = re.compile(
    rf"(?i)(?:{_NOUN}(?: ?[:>]|(?: (?:of|in) [\w ]{{1,30}}?)? is )|\bclassif\w+ (?:\w+ ){{0,3}}as "
    r"|\A(?:[\s*]{0,6}\w+\**:(?=[ *]*\w+\**\n))?(?=[\s*]{0,6}\w+(?: sentiment)?\**(?:[.\n]| [–—-] )))[\s*\"'`]{0,6}+"
    r"(?!(?:yes|no|sure|ok|okay|certainly|clear|as follows|analysis|reasoning|explanation)\b)(\w(?:[\w '’/]|-\w){0,80})"
)


def class_claims(text: str, mentions: list[Answer], verbs: frozenset[str]) -> list[Claim]:
    """`verbs` name a class in a sentence's predicate, as "contradicts" does."""
    plain = without_markup(text)
    found = list(ranked(text, claims(text, [mention for mention in mentions if _is_name(text, mention)])))
    affirmed = {claim for claim in found if claim.denied or _is_affirmed(text, plain, claim, verbs)}
    return [claim if claim in affirmed else replace(claim, answer=replace(claim.answer, label="")) for claim in found]


def _is_name(text: str, mention: Answer) -> bool:
    """Tell a class's name from the same word in ordinary use: the class `Other` from "other categories"."""
    word = text[mention.start : mention.end]
    before = text[max(0, mention.start - 12) : mention.start]
    is_capitalised = len(word) > 1 and (word.isupper() or (word[0].isupper() and re.search(r"[a-z,] \Z", before)))
    is_set_off = before.endswith(_OPENING_SIGNS) and not text.startswith(" ", mention.end)
    if is_capitalised or is_set_off or "_" in word:
        return True
    if word.lower() in _GRAMMAR:
        return not _GOES_ON.match(text, mention.end) and not _QUANTIFIED.search(before)
    is_clause = word.lower() in ("true", "false") and text.startswith(" that ", mention.end)
    return not is_clause and not _OWNED.search(before)


def _is_affirmed(text: str, plain: str, claim: Claim, verbs: frozenset[str]) -> bool:
    """Not so for a part of a longer name, as in `refund_delay`, or a qualified one, as in "partially correct"."""
    start, end = claim.answer.start, claim.answer.end
    before = re.sub("  +", " ", plain[max(0, start - 80) : start].lower())
    after = re.sub("  +", " ", plain[end : end + 120].lower())
    if _JOINED_BEFORE.search(text, max(0, start - 5), start) or _JOINED_AFTER.match(text, end) or _LIMITED.match(after):
        return False
    if text[start:end].lower() in verbs:
        return not _WEAKENS_A_VERB.search(re.sub(FILLER, " ", before, count=1))
    if claim.answer.label.isdecimal() and (re.match(" [a-z]", after) or not text[start:end].isalnum()):
        return not text[start:end].isalnum() or bool(_RATES.search(before)) or after.startswith((" because", " since"))
    has_lead = claim.force >= Force.STATEMENT and not re.search(r"\ban? $", before)
    goes_on = ATTRIBUTE.match(text[end : end + 30].lower()) and not after.startswith(f" {text[start:end].lower()}")
    if goes_on and (has_lead or re.search(r"(?:^|[.:\n])\W*\Z", before)):
        return False  # "cancel subscription" is not `cancel`
    if claim.force > Force.MENTION:
        return claim.force > Force.CONCLUSION or not after.startswith((", but ", " but "))
    return bool(_AFFIRMS.search(before) and not _CONTRAST.match(after) and not after.startswith(" answer"))


def ranked(text: str, found: list[Claim]) -> Iterator[Claim]:
    """Rank claims more finely, so that fewer of them are equal and disagree."""
    for claim in found:
        before = text[max(0, claim.answer.start - 100) : claim.answer.start]
        sentence = before[sentence_start(before + "x", len(before)) :]
        force = claim.force
        is_aside = text.startswith(" is correct", claim.answer.end) and re.search(r"(?:\w+ ){3}\Z", sentence)
        if is_aside or (len(found) > 1 and sentence.strip() in ("-", "•") and not _HEADING.search(before)):
            force = Force.MENTION  # as in "they make sure the exchange rate is correct", or one item of a list
        elif _HEADING.search(before) or (force == Force.STATEMENT and INFERS.search(sentence)):
            force = Force.HEADING
        elif force == Force.STATEMENT and not _MAIN_CLAUSE.search(sentence) and re.search(_NOUN, sentence):
            force = Force.CONCLUSION  # it may be anyone's, as in "a hasty reader's answer is positive"
        elif force == Force.CONCLUSION and text.startswith((" about ", " toward"), claim.answer.end):
            force = Force.MENTION
        elif force == Force.CONCLUSION and (INFERS.search(sentence) or not has_words(sentence)):
            force = Force.VERDICT
        yield claim if force == claim.force else replace(claim, force=force)


def with_other_answer(text: str, mentions: list[Answer], found: list[Claim], has_numbers: bool) -> list[Claim]:
    """Add the first answer that is announced and is no class, as in "Sentiment: mixed", unless a class outranks it."""
    qualified = {claim.answer.start for claim in found if not claim.answer.label}
    named = [mention for mention in mentions if mention.start not in qualified]
    firm = [claim for claim in found if claim.answer.label and claim.force and not claim.denied and not claim.hedged]
    if any(claim.force >= Force.STATEMENT for claim in firm):
        return found
    for announced in list(_ANNOUNCED.finditer(text))[:10]:
        start, end = announced.span(1)
        is_brief = len(announced[1].split()) <= 3
        is_heading = is_brief and bool(re.search(rf"(?i){_NOUN} ?[:>]", announced[0]))
        reach = end if is_brief else sentence_end(text, end)
        is_class = any(start <= name.end and name.start < reach for name in named)
        is_working = announced[0].lower().startswith("answer") and not is_brief
        is_confidence = text[start].isdigit() and not has_numbers
        if not (is_class or is_working or is_confidence) and (is_heading or not firm or start < firm[0].answer.start):
            other = Claim(Answer("", start, end), Force.STATEMENT if is_heading else Force.CONCLUSION)
            return sorted([*found, other], key=lambda claim: claim.answer.start)
    return found
