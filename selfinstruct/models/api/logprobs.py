"""Labels' probabilities from an API, which lists only the likeliest few tokens at each place of its own response."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from selfinstruct.core.types import Completion, Decision
from selfinstruct.models.answer_place import answer_place
from selfinstruct.models.api.errors import ApiError

_LEAST_LIKELY = 1e-9
_ESTIMATED = "the server lists too few tokens to tell every label's probability, so the unlikelier ones are estimated"
_NO_PLACE = "a response that gives no label has no probabilities, since an API scores only its own words"

# A byte-level vocabulary spells a printable byte as itself, and the others, in order, from U+0100 on: Ġ is a space.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}


@dataclass(frozen=True, slots=True)
class _Position:
    """A token that was written, and the probability of each that was listed in its place, itself included."""

    token: bytes
    listed: dict[bytes, float]


def with_probabilities(completion: Completion, logprobs: Any, decision: Decision) -> Completion:
    """The completion, with what the `logprobs` of its reply say of each label. An ApiError if there are none."""
    if completion.finish_reason == "refusal" or not completion.text.strip():
        return completion
    try:
        positions = _positions(logprobs, completion.text)
    except (KeyError, TypeError, ValueError, AttributeError):
        positions = []
    if not positions:
        raise ApiError("no probabilities", "its reply has no top log-probabilities")

    place = answer_place(completion.text, decision)
    ahead, before = ([], b"") if place.is_added else _from_place(positions, completion.text, place.before)
    found, exact = _label_probabilities(ahead, before, place.spellings)
    if not found:
        return replace(completion, notes=(*completion.notes, _NO_PLACE))
    # A label that is not listed is no likelier than the last token that is, nor than all that are not.
    listed = ahead[0].listed.values()
    unlisted = min(*listed, 1 - sum(listed))
    scores = {label: math.log(max(found.get(label, unlisted), _LEAST_LIKELY)) for label in decision.labels}
    notes = () if exact and len(found) == len(scores) else (_ESTIMATED,)
    return replace(completion, log_probabilities=scores, notes=completion.notes + notes)


def _positions(logprobs: Any, text: str) -> list[_Position]:
    """From the chat form or the older one of raw completions. Empty unless alternatives are listed."""
    if logprobs.get("content"):
        written = logprobs["content"]
        alternatives = [entry["top_logprobs"] for entry in written]
    else:
        written = _entries(zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True))
        alternatives = [_entries(listed.items()) for listed in logprobs["top_logprobs"]]
    if not any(alternatives):
        return []
    # A server may decode the tokens that it wrote, and still list the others as its vocabulary spells them.
    read_written = _token_reader(written, text)
    read_listed = _token_reader([entry for others in alternatives for entry in others or []], text)
    positions = []
    for own, others in zip(written, alternatives, strict=True):
        token = read_written(own)
        listed = {token: _probability(own["logprob"])}
        listed |= {read_listed(entry): _probability(entry["logprob"]) for entry in reversed(others or [])}
        positions.append(_Position(token, listed))
    return positions


def _token_reader(entries: Sequence[dict[str, Any]], text: str) -> Callable[[dict[str, Any]], bytes]:
    """What gives a token's bytes. Marks of a vocabulary are undone, unless the response shows them to be text."""
    marks = set(b"".join(map(_bytes, entries)).decode(errors="ignore")) - set(text)
    if marks & {"Ġ", "Ċ"}:
        return _from_byte_level
    if "▁" in marks:
        return lambda entry: _bytes(entry).replace("▁".encode(), b" ")
    return _bytes


def _from_byte_level(entry: dict[str, Any]) -> bytes:
    spelt = _bytes(entry).decode(errors="replace")
    is_byte_level = set(spelt) <= _BYTE_OF.keys()
    return bytes(_BYTE_OF[character] for character in spelt) if is_byte_level else _bytes(entry)


def _entries(pairs: Any) -> list[dict[str, Any]]:
    return [{"token": token, "logprob": logprob} for token, logprob in pairs]


def _bytes(entry: dict[str, Any]) -> bytes:
    """A token may be a part of a character, which only its bytes can show."""
    return bytes(entry["bytes"]) if isinstance(entry.get("bytes"), list) else _encoded(entry["token"])


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _probability(logprob: float | None) -> float:
    """JSON has no infinity, so servers write null or -9999 for the logarithm of nothing."""
    return 0.0 if logprob is None or math.isnan(logprob) else math.exp(min(logprob, 0))


def _from_place(positions: Sequence[_Position], text: str, before: str) -> tuple[Sequence[_Position], bytes]:
    """The positions from the one in which the answer begins, and what that token holds before the answer."""
    written = b"".join(position.token for position in positions)  # it may hold thinking that the text does not
    start = written.rfind(_encoded(text.strip()))
    if start < 0 and before.strip():  # tokens that were near a stop string may be left out
        start = written.rfind(_encoded(before.strip()))
    if start < 0:
        return [], b""
    remaining = start + len(_encoded(before.lstrip()))
    for index, position in enumerate(positions):
        if remaining < len(position.token):
            return positions[index:], position.token[:remaining]
        remaining -= len(position.token)
    return [], b""


def _label_probabilities(
    positions: Sequence[_Position], before: bytes, spellings: dict[str, str]
) -> tuple[dict[str, float], bool]:
    """Each listed label's probability, and whether none had to share a token's with another.

    The response's own tokens are followed for as long as they fit several labels. Any other token ends its branch.
    """
    keys = {label: _normalised(spelt) for label, spelt in spellings.items()}
    found: dict[str, float] = defaultdict(float)
    exact = True
    so_far = b""
    prefix_probability = 1.0
    for position in positions:
        is_open = False
        for token, probability in position.listed.items():
            begun = _normalised((so_far + token).removeprefix(before).decode(errors="ignore"))
            labels = _matching_labels(begun, keys)
            if token == position.token and len(labels) > 1:
                is_open = True
            elif begun:
                exact &= len(labels) < 2
                for label in labels:
                    found[label] += prefix_probability * probability / len(labels)
        if not is_open:
            return found, exact
        so_far += position.token
        prefix_probability *= position.listed[position.token]
    for label in _matching_labels(_normalised(so_far.removeprefix(before).decode(errors="ignore")) + ".", keys):
        found[label] += prefix_probability  # the response ends with a label that begins another
    return found, exact


def _normalised(text: str) -> str:
    return re.sub(r"[\s_]+", " ", text.lstrip(" \n*\"'`([").replace(")", "")).casefold()


def _matching_labels(begun: str, keys: dict[str, str]) -> list[str]:
    """The labels that a text may turn out to be: those that it begins, and the longest that it holds as a whole."""
    possible = [label for label, key in keys.items() if key.startswith(begun)]
    if possible:
        return possible
    whole = [label for label, key in keys.items() if begun.startswith(key) and not begun[len(key)].isalnum()]
    return sorted(whole, key=lambda label: len(keys[label]))[-1:]
