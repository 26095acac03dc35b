"""What the reasoning is made of, by counting words: how much is copied from the item, and whose wording it takes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from selfinstruct.analysis.measures import shown_demos
from selfinstruct.analysis.plan import Plan
from selfinstruct.analysis.scoring import mean
from selfinstruct.core.types import Demonstration, Example, Place, Response, Trial
from selfinstruct.prompting.helper_checks import without_answers
from selfinstruct.tasks.base import Task

Words = tuple[str, ...]
Wording = frozenset[Words]
Shown = dict[tuple[int, str], dict[str, Sequence[Demonstration]]]  # by seed and item, and then by condition

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese count by the character
_FEWEST_WORDS = 4  # "The sentiment is" is no reasoning
_COPIED_RUN = 3  # words in a row
_MOST_READ = 200  # responses of a target and condition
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


def reasoning_rows(trials: Mapping[Place, Sequence[Trial]], plan: Plan, task: Task) -> Iterator[ReasoningRow]:
    shown: Shown = defaultdict(dict)
    for own in trials.values():
        for trial in own:
            shown[trial.seed, trial.item.id][trial.condition] = trial.demos
    counter = _ReasoningCounter(shown, task)
    for (target, name), own in trials.items():
        responses = [(trial, response) for trial in own for response in trial.responses]
        sample = responses[:: math.ceil(len(responses) / _MOST_READ)]
        read = [(trial, response, counter.reasoning(trial.item, response)) for trial, response in sample]
        with_reasoning = fmean(bool(words or response.completion.reasoning) for _, response, words in read)
        reasoned = [(trial, words) for trial, _, words in read if words]
        likeness = [counter.likeness(trial, words) for trial, words in reasoned]
        demos = [demo for demo in shown_demos(own) if demo.rationale][:_MOST_READ]
        yield ReasoningRow(
            target,
            name,
            n=len(read),
            with_reasoning=with_reasoning,
            demos_copied=mean(copied_share(_words(demo.rationale or ""), demo.example) for demo in demos),
            copied=mean(copied_share(words, trial.item) for trial, words in reasoned),
            like_own=mean(to_own for to_own, _ in likeness),
            like_others=mean(to_others for _, to_others in likeness),
            asked_in_vain=plan.conditions[name].asks_for_reasoning and with_reasoning < _HARDLY_ANY,
        )


class _ReasoningCounter:
    def __init__(self, shown: Shown, task: Task) -> None:
        self.shown = shown
        self.task = task
        self._wordings: dict[int, Wording] = {}  # by the id of a prompt's demonstrations

    def reasoning(self, item: Example, response: Response) -> Words:
        """Its words up to any run-on, without those that state the answer."""
        text = without_answers(response.completion.text[: response.reading.run_on_at], item, self.task)
        beside_answer = set(_words(text)) - set(_words(" ".join([response.reading.predicted or "", *item.options])))
        return _words(text) if len(beside_answer) >= _FEWEST_WORDS else ()

    def likeness(self, trial: Trial, words: Words) -> tuple[float | None, float | None]:
        """To its own demonstrations' rationales, and on average to those that other conditions showed the item."""
        own = self._wording_of(trial.demos)
        wordings = set(filter(None, map(self._wording_of, self.shown[trial.seed, trial.item.id].values())))
        # A condition with more or fewer of the same rationales is no other source.
        others = [wording for wording in wordings if not (own and (own <= wording or wording <= own))]
        wording = _wording(words, trial.item)
        return (_cosine(wording, own) if own else None), mean(_cosine(wording, each) for each in others)

    def _wording_of(self, demos: Sequence[Demonstration]) -> Wording:
        if id(demos) not in self._wordings:
            each = (_wording(_words(demo.rationale), demo.example) for demo in demos if demo.rationale)
            self._wordings[id(demos)] = frozenset().union(*each)
        return self._wordings[id(demos)]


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
