"""The `stated` rule: of all the mentions of an answer in a text, find the one that it commits to.

Every pattern looks at a window of fixed size, so the time is linear in the response's length.
"""

import re
from dataclasses import dataclass

from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.cues import Force, weigh
from selfinstruct.tasks.answers.markup import without_markup

_BEFORE = 100  # characters of context
_AFTER = 40
_ALTERNATIVE = re.compile(
    r"\s*(?:[/|]|,?\s*(?:or|and/or|vs\.?|versus|或者?)(?:\s+(?:maybe|perhaps|possibly|an?|it is|it could be))*"
    r"|and|,\s*(?:maybe|perhaps|possibly)|\n\s*(?:[-•]|\w[.)]|\d))\s*"
)
_COMMA = re.compile(r"\s*[,\n]\s*(?:and\s+)?")
_GLOSS = re.compile(r" \([^()]+\)")
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|on (?:second thought|reflection)|i mean|sorry|no[,:])", re.I)


@dataclass(frozen=True, slots=True)
class Claim:
    """A mention of an answer, and how the text means it."""

    answer: Answer
    force: Force
    denied: bool
    hedged: bool


def stated_mention(text: str, mentions: list[Answer], explicit_only: bool) -> Answer | None:
    """The mention that `text` commits to."""
    return answer_of(committed(text, claims(text, mentions)), explicit_only)


def answer_of(claim: Claim | None, explicit_only: bool) -> Answer | None:
    if claim is None or (explicit_only and claim.force == Force.MENTION):
        return None
    return claim.answer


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
        weight = weigh(before, after, index in hedged)
        if weight:
            found.append(Claim(mention, weight.force, weight.denied, index in hedged))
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
