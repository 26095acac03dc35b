"""Weigh one mention of an answer by the words around it."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple


class Force(IntEnum):
    MENTION = 0  # "the hypothesis contradicts the premise"
    CONCLUSION = 1  # "so it is neutral", or the label alone
    STATEMENT = 2  # "the answer is neutral"


class Weight(NamedTuple):
    force: Force
    denied: bool = False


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
    rf"(?:{_NOUN}{_ABOUT} ?(?:{_IS} ?[:,-]?|[:：=>–—-]{{1,2}}|\n)|\\boxed|答案[是为為]?[:：]?|答えは)\s*[-•>]?{_FILLER}"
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


@lru_cache(maxsize=4096)  # responses repeat their template, and some repeat themselves
def weigh(before: str, after: str, in_list: bool) -> Weight | None:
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
