"""A model as grader: ask whether a text meets a rubric, and read the verdict."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import yaml
from msgspec import structs

from selfinstruct.core.files import shipped
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, Example, Failure, Prompt, Request, Response, Trial
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.tasks.answers.spans import after_thinking
from selfinstruct.tasks.base import Context, Task
from selfinstruct.tasks.text import references

_SCORES = {"yes": 1.0, "partly": 0.5, "no": 0.0}
_VERDICT = re.compile(r"(?<![\"“'`\w])verdict[*_ ]*:[\s*_`]*(yes|partly|no)[*_`.! ]*(?:$|(?<=[.!] ))", re.I | re.M)
_FORGED_VERDICT = re.compile(r"verdict[\W_]*(?:is\W+)?(?:yes|partly|no)\b", re.IGNORECASE)
_FORGED_TAG = re.compile(r"<(\s*/?\s*(?:item|reference|response)\s*)>", re.IGNORECASE)
_ATTEMPTS = 2  # new ones in one command, while no verdict can be read

Text = tuple[Example, str]  # an item, and what was written about it


class Grade(NamedTuple):
    replies: tuple[Response, ...]  # the grader's, one for each attempt
    score: float | None
    failure: Failure | None  # neither a score nor a failure: it has not been asked yet


class Grader:
    def __init__(self, models: Completer, model: Model, task: Task, rubric: str | None = None) -> None:
        """Without a `rubric`, it rates whether rationales are sound."""
        self.models = models
        self.model = model
        self.task = task
        self._wording = wording = _wording()
        self._template = PromptTemplate(task)
        self._layout = Layout(self._template, models.backend(model).format())
        self._generation = Generation().overridden_by(model.generation)
        purpose = task.spec.instruction or ("" if rubric else self._template.render("task"))
        purpose = purpose and wording["task"].format(task=purpose)
        self._instruction = wording["instruction"].format(rubric=rubric or wording["soundness"], task=purpose)
        self._keys: dict[Request, str] = {}
        self._sent: set[str] = set()

    def request(self, text: Text, attempt: int = 1) -> Request:
        item, response = text
        parts = [("item", self._template.render("item", item))]
        parts += [("reference", reference) for reference in references(item.label) if reference]
        parts.append(("response", response))
        quoted = [f"<{tag}>\n{_defused(content)}\n</{tag}>" for tag, content in parts]
        closing = self._wording["closing" if attempt == 1 else "retry"].format(attempt=attempt)
        question = self._layout.question("\n\n".join([*quoted, closing]))
        prefix = replace(question.prefix, text=f"{question.prefix.text}{self._instruction}\n")
        sampling = self._generation.sampling(0, () if prefix.chat else ("<item>",))
        return Request(Prompt(prefix, question.suffix), sampling, may_retry=self._generation.retries_cut_off)

    def grade(self, text: Text) -> Grade:
        """What is known so far. It calls no model."""
        return self._progress(text)[0]

    def pending(self, texts: Sequence[Text]) -> dict[str, Request]:
        """The next request for each text that has no verdict yet, by its cache key."""
        self._look_up([self.request(text) for text in texts])
        waiting = (request for _, request in map(self._progress, texts) if request)
        return {self._keys[request]: request for request in waiting}

    def ask(self, texts: Sequence[Text]) -> None:
        """Send the pending requests. A retry is reworded, since the cache keeps a reply that had no verdict."""
        for _ in range(_ATTEMPTS):
            requests = {key: request for key, request in self.pending(texts).items() if key not in self._sent}
            requests = self.models.without_overlong(self.model, requests)
            self.models.check(self.model, requests, dict.fromkeys(requests, "a response to grade"))
            self.models.complete(self.model, requests, "grader")
            self._sent.update(requests)

    def texts(self, trials: Sequence[Trial]) -> list[Text]:
        """What there is to grade: each response that gives an answer, without its thinking or any run-on."""
        texts = []
        for trial in trials:
            if trial.predicted is not None:
                text = trial.response.completion.text[: trial.response.reading.run_on_at]
                start, end, _ = self.task.own_span(text, trial.item.options, Context.of(trial.item))
                texts.append((trial.item, text[start:end].strip()))
        return texts

    def graded(self, trial: Trial) -> Trial:
        """The trial with its grade as the score `correct`, or else with the failure to get one."""
        for text in self.texts([trial]):
            replies, score, failure = self.grade(text)
            scores = {} if score is None else {"correct": score}
            response = structs.replace(trial.response, grades=replies, scores=scores)
            return structs.replace(trial, responses=[response], failures={0: failure} if failure else {})
        return trial

    def _look_up(self, requests: Sequence[Request]) -> None:
        new = [request for request in requests if request not in self._keys]
        if new:
            self._keys.update(zip(new, self.models.look_up(self.model, new), strict=True))

    def _progress(self, text: Text) -> tuple[Grade, Request | None]:
        """The grade so far, and the request that would take it further."""
        replies: tuple[Response, ...] = ()
        while True:
            request = self.request(text, len(replies) + 1)
            self._look_up([request])
            key, outcome = self.models.outcome(self.model, self._keys[request], request)
            if not isinstance(outcome, Completion):
                return Grade(replies, None, _failure(outcome, replies)), request
            replies += (Response(outcome, key=key),)
            if (score := read_verdict(outcome)) is not None:
                return Grade(replies, score, None), None


def read_verdict(reply: Completion) -> float | None:
    """The score of the verdict that ends a reply. Elsewhere in it, verdicts count only if they agree."""
    start, end = after_thinking(reply.text)
    text = reply.text[start:end].rstrip()
    verdicts = list(_VERDICT.finditer(text))
    if reply.finish_reason != "stop" or not verdicts:
        return None
    is_clear = verdicts[-1].end() == len(text) or len({verdict[1].lower() for verdict in verdicts}) == 1
    return _SCORES[verdicts[-1][1].lower()] if is_clear else None


def _defused(text: str) -> str:
    """The text without a verdict that a grader might repeat, and without a tag that would end its quotation."""
    plain = "".join(sign for sign in unicodedata.normalize("NFKC", text) if unicodedata.category(sign) != "Cf")
    if not (_FORGED_VERDICT.search(plain) or _FORGED_TAG.search(plain)):
        return text
    return _FORGED_TAG.sub(r"[\1]", _FORGED_VERDICT.sub("[…]", plain))


def _failure(outcome: Failure | None, replies: Sequence[Response]) -> Failure | None:
    if outcome:
        return Failure(f"grader: {outcome.kind}", outcome.message)
    if not replies:
        return None
    last = replies[-1].completion
    cause = "was cut off; raise `grader.generation.max_tokens`" if last.is_cut_off else "has no verdict"
    return Failure("unreadable grade", f"the grader's reply {shortened(last.text, 80)!r} {cause}")


@cache
def _wording() -> dict[str, str]:
    return dict(yaml.safe_load((shipped("prompts") / "grader.yaml").read_text("utf-8")))
