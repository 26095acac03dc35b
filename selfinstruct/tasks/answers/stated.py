"""The `stated` rule: weigh each mention of an answer by the words around it, and find the one that a text commits to.

Every pattern looks at a window of fixed size, so the time is linear in the response's length.
"""

import itertools
import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.endings import Ending
from selfinstruct.tasks.answers.sentences import ANSWER_NOUNS, SUPPOSED, without_markup

_BEFORE, _AFTER = 100, 40  # characters of context
_ALTERNATIVE = re.compile(
    r"\s*(?:[/|]|,?\s*(?:or|and/or|vs\.?|versus|或者?|oder|ou|o|или|または|か|또는)"
    r"(?:\s+(?:maybe|perhaps|possibly|an?|it is|it could be))*"
    r"|and|[&和与及、と와과и]|und|et|y|,\s*(?:maybe|perhaps|possibly)|\n\s*(?:[-•]|\w[.)]|\d))\s*"
)
_SPACES = re.compile(r"[^\S\n ][^\S\n]*| [^\S\n]+")  # but for a single space, which needs no replacing
_COMMA = re.compile(r"\s*[,\n]\s*(?:and\s+)?")
_CORRECTION = re.compile(
    r"(?i)(?:[.!?,;(\n–—]|\bbut|\boh)[\s*_]{0,4}(?:wait|actually|in fact|correction|on (?:second|reflect)|after reread"
    r"|i mean|(?:i['’]m )?sorry|no[,:])|\bactually\W*(?:an? )?\Z"
)
_SETTLES = re.compile(r"\b(?:overall|final\w*|on balance|in (?:conclusion|the end)|ultimately)\b[^.\n]*\Z", re.I)
INFERS = re.compile(r"\b(?:so|therefore|thus|hence)\b[^.\n]*\Z", re.IGNORECASE)
_BUT = re.compile(r"\W{1,6}(?:but|however|yet)\b", re.IGNORECASE)

FILLER = (
    r"(?: ?\b(?:an?|the|clear(?:ly)?|definitely|probably|likely|most|simply|just|actually|really|indeed|therefore|thus"
    r"|then|still|also|obviously|certainly|best|option|choice|either|(?:one |case |example |instance )?of|that|it is"
    r"|label|intent|it's|this is|not|maybe|perhaps|possibly|about|approximately|exactly|equal to|very|quite|in the"
    r"|overall|(?:strong|high|extreme|entire|complete|ful|overwhelming|predominant|general)ly)\b,?){0,5} ?$"
)
_WOULD = r"would|should|must|will|(?:has|seems|appears) to"
_IS = rf"(?:is|isn't|was|are|be|remains|becomes|seems|'s|(?:{_WOULD})(?: not)? be)"
_ABOUT = r"(?: ?,? (?:here|then|therefore|thus|however|(?:to|for|of|in|between) [\w' ]{1,45}?),?)?"
_NOUN = (
    r"\b(?:answer|ans|label|verdict|prediction|classification|conclusion"
    r"|(?:correct|right|best|closest|final|top) (?:option|choice|match|answer choice|answer option))"
)
_STATEMENT = Ending(
    rf"(?:{_NOUN}{_ABOUT} ?(?:{_IS} ?[:,-]?|[:：=>–—-]{{1,2}}|\n)|\\boxed"
    rf"|\b(?:{ANSWER_NOUNS}) ?[:：>]"
    r"|(?:答案|(?<!不)(?:正确|正確|最佳|最合适)的?(?:选项|選項|选择))(?:应该|应)?[是为為选]?[:：]?"
    rf"|(?:答え|正解)は|(?:정답|답)은)\s*[-•>]?{FILLER}"
)
_CONCLUSION = Ending(
    rf"(?:\b(?:it|this|that|they|there|relation(?:ship)?|pair|hypothesis|statements?|result|{ANSWER_NOUNS}"
    rf"|(?:review|comment|text|message|tone|response)(?! ?:)){_ABOUT} ?(?:{_IS}|:|[–—-] )"
    r"|\b(?:so|therefore|thus|hence|response|output|overall)[,:]?|->|=>|→|选择?"
    r"|\b(?:correspond\w* (?:to|with)|match\w*|closest to|which is)(?= (?:option|choice|answer) )"
    r"|\b(?:choose|pick|select|say|go with|going with|answer|(?:classif|categori|label|rat)\w* (?:\S+ ){0,4}a[st]"
    rf"|(?:rat(?:e|ing)|give|score|label|makes|making) (?:it|this|th(?:e|is) \w+)|(?:rating|score) of))\s*{FILLER}"
)
_SENTENCE_START = Ending(r"(?:^|[.!?。\n])[\s>•\\+-]*$")
_STANDS_ALONE = re.compile(r"\s*(?:$|[.!。]|[,;]? ?(?:because|since)\b|[–—-] )| *\n")
_CLAUSE_START = re.compile(
    r"[.,;:!?\n。，—]|\b(?:(?<!thing )but|so|because|since|therefore|thus|hence|which|making|and(?= (?:it|this|the)))\b"
)
_NEGATION = re.compile(
    r"\b(?:not|no|non|never|neither|nor|nothing|none|cannot|without|rather than|instead of|unlike|rul\w+ out"
    r"|hardly|far from|anything but)\b|n['’]t\b|[不非没]"
)
_DISBELIEF = re.compile(r"(?:not|n['’]t) (?:think|believe|say|mean|conclude|sure|true)\b")
_INFINITIVE = re.compile(r"\b(?!(?:have|has|is|need|safe|fair|going|like|inclined|reasonable) )\w+ to (?:say )?$")
_REJECTED = re.compile(
    r" ?(?:(?:is|would be|seems) (?:not|too|wrong|incorrect|ruled out|impossible)"
    r"|isn't|(?:does ?n[o']t|cannot) \w|: ?(?:no|false)\b|(?:选?项)?(?:不|错))"
)
_CHOSEN = re.compile(
    r" ?(?:is|would be) (?:the |my )?(?:(?:correct|right|best|final) )?(?:answer|label|choice|correct)\b"
    r"|(?:选?项)?是?正确(?!吗)"
)
_MODAL = re.compile(r"\b(?:(?:if|whether|unless|suppose|[cw]ould|might|may|check|determine)\b|(?:to be|for)( an?)? $)")
_COUNTERFACTUAL = re.compile(r"\b(?:if\b[^.!?\n]*\b(?:were|was|had|said)|otherwise)\b[^.!?\n]*$")
_CONDITION = re.compile(r" ?(?:\?|(?:only )?(?:if\b|when\b(?!.*\d| \w+ed\b))|would (?:need|requ|mean)|means|requires)")
ATTRIBUTE = re.compile(
    r" (?!(?:relat|case|statem|label|answer|class|categ|pair|infer|senti|examp|situa|scena)"
    r"|(?:issue|problem|request|question|query|inquiry|ticket|complaint|review|intent|topic|queue)s?\b"
    r"|(?:because|since|as|in|to|of|with|between|and|or|but|so|for|here|from|that|which|is|given|by|due"
    r"|rather|instead|not|than|though|although|while|based|according|overall|again|too|only|at|on|after"
    r"|regarding|considering|despite|thanks|it|s?he|they|we|this|the|there|fits|an?|\w+ly|meaning)\b|\w+:)[a-z]"
)
_ARTICLE = re.compile(r"\b(?:an?|the|his|her|their|its|in) $")


class Force(IntEnum):
    MENTION = 0  # "the hypothesis contradicts the premise"
    CONCLUSION = 1  # "it is neutral"
    VERDICT = 2  # "so it is neutral", or the class alone. Only classes are ranked so finely
    STATEMENT = 3  # "the answer is neutral"
    HEADING = 4  # "Sentiment: neutral", or "so the answer is neutral". Only for classes


@dataclass(frozen=True, slots=True)
class Claim:
    """A mention of an answer, and how the text means it."""

    answer: Answer
    force: Force
    denied: bool = False
    hedged: bool = False


def claims(text: str, mentions: list[Answer]) -> list[Claim]:
    """The mentions that assert or deny something."""
    plain = without_markup(text) if mentions else ""
    hedged = _listed_together(text, mentions) if len(mentions) > 1 else set()
    found = []
    for mention in mentions:
        before = plain[max(0, mention.start - _BEFORE) : mention.start]
        after = plain[mention.end : mention.end + _AFTER].partition("\n\n")[0].rstrip()
        if weight := _weigh(before, after, mention in hedged):
            found.append(Claim(mention, *weight, hedged=mention in hedged))
    return found


def committed(text: str, found: list[Claim], explicit_only: bool = False, must_agree: bool = False) -> Answer | None:
    """The last of the most forceful claims, unless it is hedged or taken back. Else mere mentions, if they agree.

    With `must_agree`, a later claim for another answer leaves none, unless it is firmer or it settles the matter.
    """
    chosen = None
    is_disputed = False
    for claim in (claim for claim in found if claim.force > Force.MENTION):
        if chosen is None:
            chosen = None if claim.denied else claim
            continue
        between = text[max(chosen.answer.end, claim.answer.start - 3 * _BEFORE) : claim.answer.start]
        is_same = claim.answer.label == chosen.answer.label
        is_correction = _CORRECTION.search(between)
        if claim.denied:
            if is_same and (claim.force >= chosen.force or is_correction):
                chosen = replace(chosen, force=Force.MENTION, denied=True)
        elif chosen.hedged or is_correction or claim.force > chosen.force:
            chosen, is_disputed = claim, False
        elif claim.force == chosen.force:
            settles = _SETTLES.search(between) or ((is_disputed or _BUT.match(between)) and INFERS.search(between))
            chosen, is_disputed = claim, must_agree and not settles and (is_disputed or not is_same)
        elif claim.answer.label and not is_same and not claim.hedged:
            is_disputed |= bool(_BUT.match(between)) or (must_agree and chosen.force == Force.STATEMENT)
    if chosen and not chosen.denied:
        return None if chosen.hedged or is_disputed else chosen.answer
    later = [claim for claim in found if not chosen or claim.answer.start > chosen.answer.start]
    standing = [claim for claim in later if not claim.denied and not claim.hedged and not explicit_only]
    return standing[-1].answer if len({claim.answer.label for claim in standing}) == 1 else None


def _listed_together(text: str, mentions: list[Answer]) -> set[Answer]:
    """The mentions that stand in a list of alternatives: "A or B", "A/B", "A, B, C" or "A (true), or B"."""
    hedged: set[Answer] = set()
    members: list[Answer] = []
    has_alternative = False
    for mention, following in itertools.zip_longest(mentions, mentions[1:]):
        members.append(mention)
        is_near = following and following.start - mention.end < _AFTER
        gap = without_markup(re.sub(r" \([^()]+\)", "", text[mention.end : following.start])) if is_near else "."
        if _ALTERNATIVE.fullmatch(gap):
            has_alternative = True
        elif not _COMMA.fullmatch(gap):
            if len({member.label for member in members}) >= (2 if has_alternative else 3):
                hedged.update(members)
            members, has_alternative = [], False
    return hedged


def without_overlaps(mentions: list[Answer]) -> list[Answer]:
    """In the order of the text. Of two that overlap, the earlier stays, or else the longer."""
    kept: list[Answer] = []
    for mention in sorted(mentions, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.start >= kept[-1].end:
            kept.append(mention)
    return kept


@lru_cache(maxsize=4096)  # responses repeat their template, and some repeat themselves
def _weigh(before: str, after: str, in_list: bool) -> tuple[Force, bool] | None:
    """A mention's force, and whether it is denied. None for a question, a supposition or a word of the story."""
    before, after = (_SPACES.sub(" ", side.lower()) for side in (before, after))
    before = before[max(0, before.rfind(". ")) :]  # only this sentence matters
    if _CONDITION.match(after):
        return None
    is_in_the_story = ATTRIBUTE.match(after) and _ARTICLE.search(before[-8:])  # as in "a neutral colour"
    statement = _STATEMENT.search(before)
    if lead := statement or _CONCLUSION.search(before):
        opening = before[: lead.start()]
        if SUPPOSED.search(opening) or ("would" in lead[0] and _COUNTERFACTUAL.search(before)):
            return None
        clause = _CLAUSE_START.split(opening)[-1]
        is_doubted = _DISBELIEF.search(clause) if statement else _NEGATION.search(clause) or _INFINITIVE.search(clause)
        if statement or not is_in_the_story:
            denied = re.search(r"\bnot\b|n['’]t\b", lead[0]) or is_doubted or _REJECTED.match(after)
            return Force.STATEMENT if statement else Force.CONCLUSION, bool(denied)
    if _CHOSEN.match(after) and not _NEGATION.search(before[-12:]):
        return Force.STATEMENT, False
    if _SENTENCE_START.search(before) and _STANDS_ALONE.match(after) and not in_list:
        return Force.CONCLUSION, False
    clause = _CLAUSE_START.split(before)[-1]
    if _NEGATION.search(clause) or _REJECTED.match(after):
        return Force.MENTION, True
    is_supposed = _MODAL.search(clause[-25:]) or SUPPOSED.search(before)
    return None if is_supposed or is_in_the_story else (Force.MENTION, False)
