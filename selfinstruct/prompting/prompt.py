"""A few-shot prompt: all that decides what a target is asked about an item."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os.path import commonprefix
from typing import Any, Self

from selfinstruct.core.errors import InputError
from selfinstruct.core.manifest import Decide, PromptSettings
from selfinstruct.core.types import Compression, Decision, Demonstration, Example, Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.model import Generation
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.prompting.user_prompt import UserPrompt, as_template, placeholder_item
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS


@dataclass(frozen=True)
class FewShotPrompt:
    layout: Layout
    phrasing: Phrasing
    demos: Sequence[Demonstration]
    generation: Generation
    seed: int = 0  # for sampling
    written: UserPrompt | None = None  # the user's own, in the place of the template
    decide: Decide = "text"
    response_format: dict[str, Any] | None = None
    compression: Compression | None = None
    sent_prefix: Prefix | None = None  # a stored run's, which stays whatever becomes of the templates
    _samplings: dict[int, Sampling] = field(default_factory=dict, init=False, repr=False, compare=False)
    _decisions: dict[int, Decision] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def prefix(self) -> Prefix:
        """What stands before every item."""
        return self.sent_prefix or replace(self.layout.prefix(self.phrasing, self.demos), compression=self.compression)

    @cached_property
    def _own(self) -> UserPrompt | None:
        """The user's prompt, with the demonstrations in any slot. A decision needs the words that lead to a label."""
        if not (self.written and self.written.has_slot(self.layout.template.task.inputs)):
            return self.written
        return self.written.with_demos(self.layout.slot(self.phrasing, self.demos, bare=self.decide == "text"))

    def request(self, item: Example, sample: int = 0) -> Request:
        if sample not in self._samplings:
            self._samplings[sample] = self.generation.sampling(self.seed, self.layout.default_stop(item), sample)
        if self._own:
            prompt = self._own.filled(item, self.layout.format == "chat")
        else:
            prompt = self.layout.prompt(self.prefix, item)
        decision = self._decision(len(item.options))
        response_format = json.dumps(self.response_format) if self.response_format else None
        return Request(prompt, self._samplings[sample], decision, self.generation.gives_more_room, response_format)

    def _decision(self, option_count: int) -> Decision | None:
        if self.decide == "text":
            return None
        if option_count not in self._decisions:
            self._decisions[option_count] = decision_for(self.layout.template, self.phrasing, option_count)
        return self._decisions[option_count]

    def template(self, items: Sequence[Example]) -> Prompt | None:
        """The prompt with `str.format` placeholders for an item's fields, if one equals it for all `items`."""
        if self._own:
            return self._own.template(self.layout.format == "chat")
        examples = [placeholder_item(items[0]), *items]
        filled = [(example, self.request(example).prompt.suffix) for example in examples]
        return as_template(self.prefix, filled[:1], filled[1:])

    def settings(self) -> PromptSettings:
        """What a run stores of it, beside its demonstrations."""
        return PromptSettings(
            format=self.layout.format,
            demos_as=self.layout.demos_as,
            templates=self.layout.template.templates,
            phrasing={key: value for key, value in asdict(self.phrasing).items() if value},
            generation=self.generation.model_dump(),
            more_room=self.generation.gives_more_room,
            written=self.written.content() if self.written else None,
            decide=self.decide,
            response_format=self.response_format,
        )

    @classmethod
    def load(cls, settings: PromptSettings, task: Task, demos: Sequence[Demonstration], seed: int) -> Self:
        layout = Layout(PromptTemplate(task, *settings.templates), settings.format, settings.demos_as)
        written = None if settings.written is None else UserPrompt.of(settings.written)
        stored = {
            key: value for key, value in settings.generation.items() if key != "max_tokens" or not settings.more_room
        }
        generation = Generation(**stored)
        phrasing = Phrasing(**settings.phrasing)
        return cls(layout, phrasing, demos, generation, seed, written, settings.decide, settings.response_format)


def decision_for(template: PromptTemplate, phrasing: Phrasing, option_count: int) -> Decision:
    """The labels whose probabilities decide an item's answer, and the text that leads up to them."""
    task = template.task
    labels = task.labels or tuple(LETTERS[:option_count])
    if len(labels) < 2:
        raise InputError(
            f"`decide` chooses among fixed labels or options, and this {task.spec.kind} task has none. "
            "Use `decide: text`."
        )
    blank = Example("", dict.fromkeys(task.inputs, ""), "", options=("",) * option_count)
    responses = [
        template.render(
            "response", blank, label=label, rationale=None, answer=None, as_json=phrasing.as_json(label, None)
        )
        for label in labels
    ]
    shared = commonprefix(responses)  # noqa: RUF071 (texts, not paths)
    lead = shared[: len(shared) - len(commonprefix(labels))]  # noqa: RUF071
    for label, response in zip(labels, responses, strict=True):
        if not response[len(lead) :].casefold().startswith(label.casefold()):
            raise InputError(
                "`decide` needs the template's block 'response' to write each label by its name, after the same "
                f"words. For {label!r} it writes {response!r}."
            )
    return Decision(labels, lead, task.inputs)
