"""The `stated` rule: weigh each mention of a label by the words around it.

Every pattern looks at a window of fixed size, so the time is linear in the response's length.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.markup import without_markup

_WINDOW = 100


class Force(IntEnum):
    MENTION = 0  # "the hypothesis contradicts the premise"
    CONCLUSION = 1  # "so it is neutral", or the label alone
    STATEMENT = 2  # "the answer is neutral"


@dataclass(frozen=True, slots=True)
class Claim:
    answer: Answer
    force: Force
    denied: bool
    hedged: bool


_FILLER = (
    r"(?: ?\b(?:an?|the|clearly|definitely|probably|likely|most|simply|just|actually|really|indeed|therefore|thus"
    r"|then|still|also|obviously|certainly|best|option|choice|either|one of|of|case of|example of|instance of"
    r"|that|it is|it's|this is|not|maybe|perhaps|possibly|about|approximately|exactly|equal to)\b,?){0,5} ?$"
)
_IS = r"(?:is|isn't|was|are|be|remains|becomes|seems|'s|(?:would|should|must|will|has to|seems to)(?: not)? be)"
_ABOUT = r"(?: ?,? (?:here|then|therefore|thus|however|(?:to|for|of|in|between) [\w' ]{1,45}?),?)?"
_NOUN = r"\b(?:answer|label|verdict|prediction|classification|conclusion)"
_STATEMENT = re.compile(
    rf"(?:{_NOUN}{_ABOUT} ?(?:{_IS} ?[:,-]?|[:：=>–—-]{{1,2}}|\n)|\\boxed|答案[是为為]?[:：]?|答えは)\s*[-•>]?{_FILLER}"
)
_CONCLUSION = re.compile(
    rf"(?:\b(?:it|this|that|they|there|relation(?:ship)?|pair|hypothesis|statements?|result|category|class|sentiment)"
    rf"{_ABOUT} ?(?:{_IS}|:)|\b(?:so|therefore|thus|hence|response|output)[,:]?|->|=>|→"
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
    r" ?(?:(?:is|would be|seems) (?:not|wrong|incorrect|ruled out|impossible)|isn't|(?:does ?n[o']t|cannot) \w|: ?no\b)"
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
    r"|(?:because|since|as|in|to|of|with|between|and|or|but|so|for|here|from|that|which|is|given|by|due"
    r"|rather|instead|not|than|though|although|while|based|according|overall|again|too|only|at|on|after)\b)[a-z]"
)
_ARTICLE = re.compile(r"\b(?:an?|the|his|her|their|its|in) $")
_ALTERNATIVE = re.compile(
    r"\s*(?:[/|]|,?\s*(?:or|and/or|vs\.?|versus|或者?)(?:\s+(?:maybe|perhaps|possibly|an?|it is|it could be))*"
    r"|and|,\s*(?:maybe|perhaps|possibly)|\n\s*(?:[-•]|\w[.)]|\d))\s*"
)
_COMMA = re.compile(r"\s*[,\n]\s*(?:and\s+)?")
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|on (?:second thought|reflection)|i mean|sorry|no[,:])", re.I)
_SPACES = re.compile(r"[^\S\n]+")


def claims(text: str, mentions: list[Answer]) -> list[Claim]:
    plain = without_markup(text) if mentions else text
    hedged = _listed_together(plain, mentions)
    found = []
    for index, mention in enumerate(mentions):
        before = plain[max(0, mention.start - _WINDOW) : mention.start]
        if weight := _weigh(
            before, plain[mention.end : mention.end + 40].partition("\n\n")[0].rstrip(), index in hedged
        ):
            found.append(Claim(mention, *weight))
    return found


def committed(text: str, found: list[Claim]) -> Claim | None:
    """The last of the most forceful claims, unless it is hedged or taken back."""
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
        return None if chosen.hedged else chosen
    later = [claim for claim in found if not chosen or claim.answer.start > chosen.answer.start]
    standing = [claim for claim in later if not claim.denied and not claim.hedged]
    return standing[-1] if len({claim.answer.label for claim in standing}) == 1 else None


def _overrules(text: str, claim: Claim, earlier: Claim) -> bool:
    since = max(earlier.answer.end, claim.answer.start - 3 * _WINDOW)
    return claim.force >= earlier.force or bool(_CORRECTION.search(text, since, claim.answer.start))


def _listed_together(plain: str, mentions: list[Answer]) -> set[int]:
    """The mentions that stand in a list of alternatives: "A or B", "A/B", "A, B, C"."""
    hedged: set[int] = set()
    first, has_alternative = 0, False
    for index, mention in enumerate(mentions):
        gap = plain[mention.end : mentions[index + 1].start] if index + 1 < len(mentions) else "."
        if len(gap) < 40 and _ALTERNATIVE.fullmatch(gap):
            has_alternative = True
        elif len(gap) >= 40 or not _COMMA.fullmatch(gap):
            if len({m.label for m in mentions[first : index + 1]}) > (1 if has_alternative else 2):
                hedged.update(range(first, index + 1))
            first, has_alternative = index + 1, False
    return hedged


@lru_cache(maxsize=4096)  # responses repeat their template, and some repeat themselves
def _weigh(before: str, after: str, hedged: bool) -> tuple[Force, bool, bool] | None:
    """A claim's force, and whether it is denied and hedged. None for a question, a supposition or a story's word."""
    before, after = _SPACES.sub(" ", before.lower()), _SPACES.sub(" ", after.lower())
    before = before[max(0, before.rfind(". ")) :]  # only this sentence matters
    if _SUPPOSED_AFTER.match(after):
        return None
    for force, pattern in ((Force.STATEMENT, _STATEMENT), (Force.CONCLUSION, _CONCLUSION)):
        if lead := pattern.search(before):
            opening = _CLAUSE_START.split(before[: lead.start()])[-1]
            if _SUPPOSED_LEAD.search(opening) or ("would" in lead[0] and _COUNTERFACTUAL.search(before)):
                return None
            if force == Force.CONCLUSION and _is_in_the_story(before, after):
                break
            denied = _NEGATION_IN_LEAD.search(lead[0]) or _DISBELIEF.search(opening) or _REJECTED.match(after)
            return force, bool(denied), hedged
    if _CHOSEN.match(after) and not _NEGATION.search(before[-12:]):
        return Force.STATEMENT, False, hedged
    if _SENTENCE_START.search(before) and _STANDS_ALONE.match(after) and not hedged:
        return Force.CONCLUSION, False, False
    clause = _CLAUSE_START.split(before)[-1]
    denied = _NEGATION.search(clause) or _REJECTED.match(after)
    if not denied and (_SUPPOSED.search(clause[-25:]) or _is_in_the_story(before, after)):
        return None
    return Force.MENTION, bool(denied), hedged


def _is_in_the_story(before: str, after: str) -> bool:
    """As in "a neutral colour"."""
    return bool(_ATTRIBUTE.match(after) and _ARTICLE.search(before[-8:]))
