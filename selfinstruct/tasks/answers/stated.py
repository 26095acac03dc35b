"""The `stated` rule: weigh each mention of an answer by the words around it, and find the one that a text commits to.

Every pattern looks at a window of fixed size, so the time is linear in the response's length.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.sentences import without_markup

_BEFORE = 100  # characters of context
_AFTER = 40
_ALTERNATIVE = re.compile(
    r"\s*(?:[/|]|,?\s*(?:or|and/or|vs\.?|versus|或者?|oder|ou|o|или|または|か|또는)"
    r"(?:\s+(?:maybe|perhaps|possibly|an?|it is|it could be))*"
    r"|and|[&和与及、と와과и]|und|et|y|,\s*(?:maybe|perhaps|possibly)|\n\s*(?:[-•]|\w[.)]|\d))\s*"
)
_COMMA = re.compile(r"\s*[,\n]\s*(?:and\s+)?")
_GLOSS = re.compile(r" \([^()]+\)")
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|on (?:second thought|reflection)|i mean|sorry|no[,:])", re.I)

_FILLER = (
    r"(?: ?\b(?:an?|the|clearly|definitely|probably|likely|most|simply|just|actually|really|indeed|therefore|thus"
    r"|then|still|also|obviously|certainly|best|option|choice|either|one of|of|case of|example of|instance of"
    r"|that|it is|it's|this is|not|maybe|perhaps|possibly|about|approximately|exactly|equal to)\b,?){0,5} ?$"
)
_IS = r"(?:is|isn't|was|are|be|remains|becomes|seems|'s|(?:would|should|must|will|has to|seems to)(?: not)? be)"
_ABOUT = r"(?: ?,? (?:here|then|therefore|thus|however|(?:to|for|of|in|between) [\w' ]{1,45}?),?)?"
_NOUN = (
    r"\b(?:answer|ans|label|verdict|prediction|classification|conclusion"
    r"|(?:correct|right|best|closest|final) (?:option|choice|match|answer choice|answer option))"
)
_STATEMENT = re.compile(
    rf"(?:{_NOUN}{_ABOUT} ?(?:{_IS} ?[:,-]?|[:：=>–—-]{{1,2}}|\n)|\\boxed"
    r"|\b(?:intent|category|class|sentiment) ?[:：>]"
    rf"|答案(?:应该|应)?[是为為]?[:：]?|(?:答え|正解)は|(?:정답|답)은)\s*[-•>]?{_FILLER}"
)
_CONCLUSION = re.compile(
    rf"(?:\b(?:it|this|that|they|there|relation(?:ship)?|pair|hypothesis|statements?|result|category|class|sentiment)"
    rf"{_ABOUT} ?(?:{_IS}|:)|\b(?:so|therefore|thus|hence|response|output)[,:]?|->|=>|→|选择?"
    rf"|\b(?:correspond\w* (?:to|with)|match\w*|closest to|which is)(?= (?:option|choice|answer) )"
    rf"|\b(?:choose|pick|select|say|go with|going with|answer|classif\w+ (?:\w+ ){{0,3}}as|label\w* (?:\w+ ){{0,3}}as))"
    rf"\s*{_FILLER}"
)
_SENTENCE_START = re.compile(r"(?:^|[.!?。\n])[\s>•-]*$")
_STANDS_ALONE = re.compile(r"\s*(?:$|[.!。]|[,;]? ?(?:because|since)\b|[–—-] )| *\n")
_CLAUSE_START = re.compile(
    r"[.,;:!?\n。，—]|\b(?:but|so|because|since|therefore|thus|hence|which|making|and(?= (?:it|this|the)\b))\b"
)
_NEGATION = re.compile(
    r"\b(?:not|no|non|never|neither|nor|nothing|none|cannot|without|rather than|instead of|unlike|rul\w+ out)\b"
    r"|n['’]t\b|[不非没]"
)
_NEGATION_IN_LEAD = re.compile(r"\bnot\b|n['’]t\b")
_DISBELIEF = re.compile(r"(?:not|n['’]t) (?:think|believe|say|mean|conclude|sure|true)\b")
_REJECTED = re.compile(
    r" ?(?:(?:is|would be|seems) (?:not|too|wrong|incorrect|ruled out|impossible)"
    r"|isn't|(?:does ?n[o']t|cannot) \w|: ?no\b)"
)
_CHOSEN = re.compile(
    r" ?(?:is|would be) (?:the |my )?(?:(?:correct|right|best|final) )?(?:answer|label|choice|correct)\b"
)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|unless|suppose|could|might|may|would|check|determine)\b|\b(?:to be|for)(?: an?)? $"
)
_SUPPOSED_LEAD = re.compile(r"\b(?:if|whether|unless|suppose|(?:might|may|could) (?:think|say))(?: \w+){0,2} ?$")
_COUNTERFACTUAL = re.compile(r"\b(?:if\b[^.!?\n]*\b(?:were|was|had|said)|otherwise)\b[^.!?\n]*$")
_SUPPOSED_AFTER = re.compile(r" ?(?:\?|(?:only )?(?:if|when)\b|would (?:need|require|mean)|(?:means|requires)\b)")
_ATTRIBUTE = re.compile(
    r" (?!(?:relat|case|statem|label|answer|class|categ|pair|infer|senti|examp|situa|scena)"
    r"|(?:issue|problem|request|question|query|inquiry|ticket|complaint|review|intent|topic|queue)s?\b"
    r"|(?:because|since|as|in|to|of|with|between|and|or|but|so|for|here|from|that|which|is|given|by|due"
    r"|rather|instead|not|than|though|although|while|based|according|overall|again|too|only|at|on|after)\b)[a-z]"
)
_ARTICLE = re.compile(r"\b(?:an?|the|his|her|their|its|in) $")
_SPACES = re.compile(r"[^\S\n]+")


class Force(IntEnum):
    MENTION = 0  # "the hypothesis contradicts the premise"
    CONCLUSION = 1  # "so it is neutral", or the label alone
    STATEMENT = 2  # "the answer is neutral"


class Weight(NamedTuple):
    force: Force
    denied: bool = False


@dataclass(frozen=True, slots=True)
class Claim:
    """A mention of an answer, and how the text means it."""

    answer: Answer
    force: Force
    denied: bool
    hedged: bool


def claims(text: str, mentions: list[Answer]) -> list[Claim]:
    """The mentions that assert or deny something."""
    if not mentions:
        return []
    plain = without_markup(text)
    hedged = _listed_together(text, mentions)
    found = []
    for index, mention in enumerate(mentions):
        before = plain[max(0, mention.start - _BEFORE) : mention.start]
        after = plain[mention.end : mention.end + _AFTER].partition("\n\n")[0].rstrip()
        weight = _weigh(before, after, index in hedged)
        if weight:
            found.append(Claim(mention, weight.force, weight.denied, index in hedged))
    return found


def committed(text: str, found: list[Claim], explicit_only: bool = False) -> Answer | None:
    """The last of the most forceful claims, unless it is hedged or taken back. Else mere mentions, if they agree."""
    chosen = None
    for claim in found:
        if claim.force == Force.MENTION:
            continue
        if claim.denied:
            if chosen and chosen.answer.label == claim.answer.label and _overrules(text, claim, chosen):
                chosen = Claim(chosen.answer, Force.MENTION, denied=True, hedged=False)
        elif chosen is None or chosen.hedged or _overrules(text, claim, chosen):
            chosen = claim
    if chosen and not chosen.denied:
        return None if chosen.hedged else chosen.answer
    if explicit_only:
        return None
    later = [claim for claim in found if not chosen or claim.answer.start > chosen.answer.start]
    standing = [claim for claim in later if not claim.denied and not claim.hedged]
    return standing[-1].answer if len({claim.answer.label for claim in standing}) == 1 else None


def _overrules(text: str, claim: Claim, earlier: Claim) -> bool:
    """Whether a claim replaces an earlier one: it is as forceful, or it is a correction."""
    since = max(earlier.answer.end, claim.answer.start - 3 * _BEFORE)
    return claim.force >= earlier.force or bool(_CORRECTION.search(text, since, claim.answer.start))


def _listed_together(text: str, mentions: list[Answer]) -> set[int]:
    """The mentions that stand in a list of alternatives: "A or B", "A/B", "A, B, C"."""
    hedged: set[int] = set()
    first = 0
    has_alternative = False
    for index, mention in enumerate(mentions):
        is_last = index + 1 == len(mentions)
        gap = "." if is_last else _gap(text, mention, mentions[index + 1])
        if _ALTERNATIVE.fullmatch(gap):
            has_alternative = True
        elif not _COMMA.fullmatch(gap):
            labels = {member.label for member in mentions[first : index + 1]}
            if len(labels) >= (2 if has_alternative else 3):
                hedged.update(range(first, index + 1))
            first = index + 1
            has_alternative = False
    return hedged


def _gap(text: str, mention: Answer, following: Answer) -> str:
    """What joins two mentions, without markup or a gloss, as in "entailed (true), or neutral"."""
    if following.start - mention.end >= _AFTER:
        return "."
    return without_markup(_GLOSS.sub("", text[mention.end : following.start]))


def without_overlaps(mentions: list[Answer]) -> list[Answer]:
    """In the order of the text. Of two that overlap, the earlier stays, or else the longer."""
    kept: list[Answer] = []
    for mention in sorted(mentions, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


@lru_cache(maxsize=4096)  # responses repeat their template, and some repeat themselves
def _weigh(before: str, after: str, in_list: bool) -> Weight | None:
    """How firmly the text around a mention gives it. None for a question, a supposition or a word of the story."""
    before = _SPACES.sub(" ", before.lower())
    before = before[max(0, before.rfind(". ")) :]  # only this sentence matters
    after = _SPACES.sub(" ", after.lower())
    if _SUPPOSED_AFTER.match(after):
        return None
    if lead := _STATEMENT.search(before):
        return _led_by(lead, Force.STATEMENT, after)
    if lead := _CONCLUSION.search(before):
        weight = _led_by(lead, Force.CONCLUSION, after)
        if weight is None or not _is_in_the_story(before, after):
            return weight
    if _CHOSEN.match(after) and not _NEGATION.search(before[-12:]):
        return Weight(Force.STATEMENT)
    if _SENTENCE_START.search(before) and _STANDS_ALONE.match(after) and not in_list:
        return Weight(Force.CONCLUSION)
    return _in_passing(before, after)


def _led_by(lead: re.Match[str], force: Force, after: str) -> Weight | None:
    """The weight of a mention that follows a cue such as "the answer is"."""
    before = lead.string
    opening = _CLAUSE_START.split(before[: lead.start()])[-1]
    if _SUPPOSED_LEAD.search(opening) or ("would" in lead[0] and _COUNTERFACTUAL.search(before)):
        return None
    denied = _NEGATION_IN_LEAD.search(lead[0]) or _DISBELIEF.search(opening) or _REJECTED.match(after)
    return Weight(force, bool(denied))


def _in_passing(before: str, after: str) -> Weight | None:
    """The weight of a mention that no cue announces."""
    clause = _CLAUSE_START.split(before)[-1]
    if _NEGATION.search(clause) or _REJECTED.match(after):
        return Weight(Force.MENTION, denied=True)
    if _SUPPOSED.search(clause[-25:]) or _is_in_the_story(before, after):
        return None
    return Weight(Force.MENTION)


def _is_in_the_story(before: str, after: str) -> bool:
    """Whether a label's word describes something else, as in "a neutral colour"."""
    return bool(_ATTRIBUTE.match(after) and _ARTICLE.search(before[-8:]))
