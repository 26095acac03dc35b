"""A program: all that is needed to ask a model about an item, and to read its reply."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from selfinstruct.core.errors import InputError
from selfinstruct.core.rows import Stored, optional
from selfinstruct.core.types import (
    Compression,
    Decide,
    Decision,
    Demonstration,
    Example,
    Prefix,
    Prompt,
    Request,
    Sampling,
)
from selfinstruct.experiment.model import Format, Generation
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.fitting import Fit
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.reader import Reader
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.prompting.user_prompt import UserPrompt, as_template, placeholder_item
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

if TYPE_CHECKING:
    from selfinstruct.prompting.retrieval import Retrieval


class PromptSettings(Stored):
    """A program's wording and generation settings, as they are stored."""

    format: Format
    demos_as: str
    templates: list[str]
    phrasing: dict[str, str]
    generation: dict[str, Any]
    more_room: bool = False  # a cut-off response is retried with a higher token limit
    written: str | list[dict[str, str]] | None = optional()
    decide: Decide = Field(default="text", exclude_if=lambda value: value == "text")
    fit: Fit | None = optional()
    response_format: dict[str, Any] | None = optional()
    extra_body: dict[str, Any] | None = optional()
    chat_template_kwargs: dict[str, Any] | None = optional()


@dataclass(frozen=True)
class Program:
    """A run makes one for each target, condition and draw. `predict`, `load` and `export` take one out again."""

    layout: Layout
    phrasing: Phrasing
    generation: Generation
    reader: Reader
    demos: Sequence[Demonstration] = ()
    retrieval: "Retrieval | None" = None  # gives each item demonstrations of its own, in the place of `demos`
    seed: int = 0  # for sampling
    written: UserPrompt | None = None  # the user's own, in the place of the template
    decide: Decide = "text"
    response_format: dict[str, Any] | None = None
    extra_body: dict[str, Any] | None = None  # the condition's own, which go over the model's
    chat_template_kwargs: dict[str, Any] | None = None
    compression: Compression | None = None
    sent_prefix: Prefix | None = None  # a stored run's, which stays whatever becomes of the templates
    learned_limit: int = 0  # the higher token limit that a run found its target to need
    _samplings: dict[int, Sampling] = field(default_factory=dict, init=False, repr=False, compare=False)
    _decisions: dict[int, Decision] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def task(self) -> Task:
        return self.layout.template.task

    @cached_property
    def prefix(self) -> Prefix:
        """What stands before every item."""
        return self.sent_prefix or replace(self.layout.prefix(self.phrasing, self.demos), compression=self.compression)

    @cached_property
    def _own(self) -> UserPrompt | None:
        """The user's prompt, with the demonstrations in any slot. A decision needs the words that lead to a label."""
        if not (self.written and self.written.has_slot(self.task.inputs)):
            return self.written
        return self.written.with_demos(self.layout.slot(self.phrasing, self.demos, bare=self.decide == "text"))

    def for_items(self, items: Sequence[Example], models: Completer) -> list[tuple[Self, Sequence[Example]]]:
        """The items, in groups that share their demonstrations. `models` reach a helper, if retrieval needs one."""
        if not self.retrieval:
            return [(self, items)]
        found = zip(self.retrieval.demonstrations(items, models), items, strict=True)
        return [(replace(self, demos=demos, retrieval=None), [item]) for demos, item in found]

    def request(self, item: Example, sample: int = 0) -> Request:
        if sample not in self._samplings:
            self._samplings[sample] = self.generation.sampling(self.seed, self.layout.default_stop(item), sample)
        if self._own:
            prompt = self._own.filled(item, self.layout.format == "chat")
        else:
            prompt = self.layout.prompt(self.prefix, item)
        if self.chat_template_kwargs:
            prefix = replace(prompt.prefix, chat_template_kwargs=json.dumps(self.chat_template_kwargs))
            prompt = replace(prompt, prefix=prefix)
        decision = self._decision(len(item.options))
        response_format = json.dumps(self.response_format) if self.response_format else None
        has_answered = partial(self.reader.has_answered, item, prompt.prefix)
        retries = self.generation.retries_cut_off
        sampling = self._samplings[sample]
        request = Request(prompt, sampling, decision, retries, response_format, self.learned_limit, has_answered)
        return replace(request, extra_body=json.dumps(self.extra_body)) if self.extra_body else request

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
        return PromptSettings(
            format=self.layout.format,
            demos_as=self.layout.demos_as,
            templates=self.layout.template.templates,
            phrasing={key: value for key, value in asdict(self.phrasing).items() if value},
            generation=self.generation.model_dump(),
            more_room=self.generation.retries_cut_off,
            written=self.written.content() if self.written else None,
            decide=self.decide,
            fit=self.reader.fit,
            response_format=self.response_format,
            extra_body=self.extra_body,
            chat_template_kwargs=self.chat_template_kwargs,
        )

    @classmethod
    def from_settings(cls, settings: PromptSettings, reader: Reader, seed: int) -> Self:
        """The program without its demonstrations."""
        assert reader.task
        layout = Layout(PromptTemplate(reader.task, *settings.templates), settings.format, settings.demos_as)
        written = None if settings.written is None else UserPrompt.of(settings.written)
        stored = {
            key: value for key, value in settings.generation.items() if key != "max_tokens" or not settings.more_room
        }
        generation = Generation(**stored)
        phrasing = Phrasing(**settings.phrasing)
        program = cls(layout, phrasing, generation, replace(reader, fit=settings.fit), seed=seed, written=written)
        unchanged = settings.model_dump(include={"decide", "response_format", "extra_body", "chat_template_kwargs"})
        return replace(program, **unchanged)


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
