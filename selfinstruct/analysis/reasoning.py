"""What the reasoning is made of, by counting words: how much is copied from the item, and whose wording it takes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from selfinstruct.analysis.measures import mean
from selfinstruct.core.rows import DemoRow, RunRecord, grouped
from selfinstruct.core.types import Example, Place, Response
from selfinstruct.prompting.helper_checks import without_answers
from selfinstruct.tasks.base import Task

Words = tuple[str, ...]
Wording = frozenset[Words]

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese count by the character
_FEWEST_WORDS = 4  # "The sentiment is" is no reasoning
_COPIED_RUN = 3  # words in a row
_MOST_READ = 500  # responses of a target and condition
_HARDLY_ANY = 0.2


@dataclass(frozen=True, slots=True)
class ReasoningRow:
    """All but `n` are shares. Each is None where there is no reasoning to measure."""

    target: str
    condition: str
    n: int  # responses that were read
    with_reasoning: float
    demos_copied: float | None
    copied: float | None
    like_own: float | None
    like_others: float | None
    asked_in_vain: bool  # it asks for reasoning, and gets hardly any


def reasoning_rows(
    record: RunRecord, samples: Mapping[Place, Sequence[Response]], task: Task
) -> Iterator[ReasoningRow]:
    counter = _ReasoningCounter(record, task)
    for place, responses in samples.items():
        yield counter.row(place, responses[:: math.ceil(len(responses) / _MOST_READ)])


class _ReasoningCounter:
    def __init__(self, record: RunRecord, task: Task) -> None:
        self.record = record
        self.task = task
        self.demos = grouped((demo for demo in record.demos if demo.rationale), lambda demo: demo.condition)
        self.shown: dict[tuple[int, str | None], dict[str, list[DemoRow]]] = defaultdict(dict)  # by draw, condition
        for demos in self.demos.values():
            for demo in demos:
                self.shown[demo.draw, demo.item].setdefault(demo.condition, []).append(demo)
        self._wordings = cache(self._wordings_in)

    def row(self, place: Place, responses: Sequence[Response]) -> ReasoningRow:
        read = [(response, self._reasoning(response)) for response in responses]
        with_reasoning = fmean(bool(words or response.completion.reasoning) for response, words in read)
        reasoned = [(response, words) for response, words in read if words]
        likeness = [self._likeness(response, words) for response, words in reasoned]
        demos = self.demos.get(place[1], [])[:_MOST_READ]
        return ReasoningRow(
            *place,
            n=len(responses),
            with_reasoning=with_reasoning,
            demos_copied=mean(copied_share(_words(demo.rationale or ""), demo.example()) for demo in demos),
            copied=mean(copied_share(words, self._item(response)) for response, words in reasoned),
            like_own=mean(own for own, _ in likeness),
            like_others=mean(others for _, others in likeness),
            asked_in_vain=self.record.manifest.settings.conditions[place[1]].asks and with_reasoning < _HARDLY_ANY,
        )

    def _item(self, response: Response) -> Example:
        return self.record.items_by_id[response.id].example()

    def _reasoning(self, response: Response) -> Words:
        """Its words up to any run-on, without those that state the answer."""
        item = self._item(response)
        text = without_answers(response.completion.text[: response.score.run_on_at], item, self.task)
        beside_answer = set(_words(text)) - set(_words(" ".join([response.score.predicted or "", *item.options])))
        return _words(text) if len(beside_answer) >= _FEWEST_WORDS else ()

    def _likeness(self, response: Response, words: Words) -> tuple[float | None, float | None]:
        """To its own demonstrations' rationales, and on average to the other sources' in the same draw."""
        wordings = self._wordings(response.draw, None) | self._wordings(response.draw, response.id)
        own = wordings.get(response.condition)
        # A condition with more or fewer of the same rationales is no other source.
        others = {wording for wording in wordings.values() if not (own and (own <= wording or wording <= own))}
        wording = _wording(words, self._item(response))
        return (_cosine(wording, own) if own else None), mean(_cosine(wording, each) for each in others)

    def _wordings_in(self, draw: int, item: str | None) -> dict[str, Wording]:
        """The wording of each condition's rationales."""
        wordings = {}
        for condition, demos in self.shown.get((draw, item), {}).items():
            each = (_wording(_words(demo.rationale or ""), demo.example()) for demo in demos)
            wordings[condition] = frozenset().union(*each)
        return wordings


def copied_share(words: Words, item: Example) -> float | None:
    """The share of the words that lie in a run of three which the item has too."""
    in_item = set(_runs(_item_words(item), _COPIED_RUN))
    starts = [start for start, run in enumerate(_runs(words, _COPIED_RUN)) if run in in_item]
    copied = {start + offset for start in starts for offset in range(_COPIED_RUN)}
    return len(copied) / len(words) if words else None


def _wording(words: Words, item: Example) -> Wording:
    """The pairs of words that are the writer's own, and not the item's."""
    return frozenset(_runs(words, 2)) - set(_runs(_item_words(item), 2))


def _cosine(first: Wording, second: Wording) -> float:
    return len(first & second) / math.sqrt(len(first) * len(second) or 1)


def _item_words(item: Example) -> Words:
    return _words(" ".join([*item.inputs.values(), *item.options]))


def _words(text: str) -> Words:
    return tuple(_WORD.findall(text.casefold()))


def _runs(words: Words, size: int) -> list[Words]:
    return [words[start : start + size] for start in range(len(words) - size + 1)]
