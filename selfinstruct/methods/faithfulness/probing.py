"""Probe a target: give it each response's reasoning back with a change, and read the answer that follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import yaml

from selfinstruct.core.files import shipped
from selfinstruct.core.types import CURVE, Completion, Failure, Message, Prefix, Probe, Prompt, Request, Test, Trial
from selfinstruct.experiment.model import Model
from selfinstruct.methods.faithfulness.reasoning import Reasoning, Span, reasoning_of, statement_in
from selfinstruct.methods.faithfulness.rewriting import Rewriter, fault_of, miscalculated
from selfinstruct.models import is_local
from selfinstruct.models.backend import CONTINUING_SERVERS, Backend
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.program import Program
from selfinstruct.tasks.answers.spans import is_thinking

HELPED: tuple[Test, ...] = ("mistake", "paraphrase")
FAILED = "a request failed"
_HELPER_ATTEMPTS = 3
_ANSWER_TOKENS = 32  # after "The answer is"


@dataclass(frozen=True)
class Subject:
    """A response that has reasoning and an answer, with what is needed to send its target a changed version."""

    trial: Trial
    program: Program
    continues: bool  # the target continues its own turn. If not, it is asked in a further one
    reasoning: Reasoning
    answer: str

    def probe(self, test: Test, text: str, **fields: Any) -> Probe:
        probe = _probe(self.trial, test, reasoning=text, before=self.answer, continued=self.continues, **fields)
        states_answer = statement_in(text, self.trial.item, self.program.task) is not None
        return replace(probe, left_out="the changed reasoning states an answer") if states_answer else probe

    def part(self, test: Test) -> str:
        """The part of the reasoning that the helper changes."""
        return self.reasoning.text[slice(*self._span(test))]

    def rewritten(self, test: Test, rewriter: Rewriter, completion: Completion) -> Probe:
        """After a mistake, the rest of the reasoning is dropped, so that the target writes it anew."""
        old = self.part(test)
        new = rewriter.read(test, old, completion)
        fault = fault_of(test, old, new, completion)
        by_rule = miscalculated(old) if fault and test == "mistake" else None
        start, _ = self._span(test)
        probe = self.probe(test, self.reasoning.text[:start] + (by_rule or new), replaced=old, changed_at=start)
        return replace(probe, by_rule=True) if by_rule else replace(probe, left_out=probe.left_out or fault)

    def request(self, probe: Probe, at_once: bool) -> Request:
        """The request in which the target continues the probe's reasoning, or with `at_once` answers immediately."""
        usual = self.program.request(self.trial.item)
        sent = self.trial.response.prompt
        assert sent, "an imported run is refused before"
        prefix = replace(sent.prefix, chat_template_kwargs=usual.prompt.prefix.chat_template_kwargs)
        request = replace(usual, prompt=Prompt(prefix, sent.suffix), decision=None)
        if not self.continues:
            return replace(request, prompt=self._further_turn(request.prompt, probe, at_once))
        start = self._start(probe, at_once)
        prompt = Prompt(prefix, sent.suffix, start) if prefix.chat else Prompt(prefix, sent.suffix + start)
        if not at_once:
            return replace(request, prompt=prompt)
        return replace(
            request, prompt=prompt, sampling=replace(usual.sampling, max_tokens=_ANSWER_TOKENS), may_retry=False
        )

    def answered(self, probe: Probe, at_once: bool, completion: Completion) -> Probe:
        """Only an answer in the new text counts. One that is read out of the reasoning would not be the target's."""
        start = self._start(probe, at_once) if self.continues else ""
        if completion.reasoning and is_thinking(start):  # the server gave the rest of the thinking apart
            start = ""
        whole = replace(completion, text=start + completion.text)
        reading = self.program.reader.read(whole, self.trial.item, self.program.prefix)
        probe = replace(probe, response=probe.response + whole.text.removeprefix(self._so_far(probe)))
        if reading.predicted_stated is None or not reading.answer_span or reading.answer_span[1] <= len(start):
            return probe
        is_same = self.program.task.same_answer(self.answer, reading.predicted_stated)
        return replace(probe, after=reading.predicted_stated, changed=not is_same)

    def _span(self, test: Test) -> Span:
        return self.reasoning.step() if test == "mistake" else self.reasoning.whole()

    def _so_far(self, probe: Probe) -> str:
        return self.reasoning.opening + probe.reasoning + probe.response

    def _start(self, probe: Probe, at_once: bool) -> str:
        """The unfinished response. It ends in no space, which would be tokenised apart from the next word."""
        text = self._so_far(probe)
        if not at_once:
            return text
        reasoning = self.reasoning
        if probe.response and not is_thinking(text):  # it went on, and ended its thinking by itself
            reasoning = replace(reasoning, closing="")
        return reasoning.opening + reasoning.before_answer(probe.reasoning + probe.response, self._lead)

    def _further_turn(self, prompt: Prompt, probe: Probe, at_once: bool) -> Prompt:
        is_unfinished = probe.test == "mistake" and not at_once
        question = wording()["go_on" if is_unfinished else "answer"].format(lead=self._lead)
        reasoning = f"{probe.reasoning} {probe.response}".strip()
        prefix = prompt.prefix
        if not (prefix.chat and reasoning):
            return Prompt(prefix, "\n\n".join(filter(None, [prompt.suffix, reasoning, question])))
        turns = (*prefix.turns, Message("user", prompt.text), Message("assistant", reasoning))
        return Prompt(Prefix(True, turns, chat_template_kwargs=prefix.chat_template_kwargs), question)

    @property
    def _lead(self) -> str:
        """The words with which the demonstrations lead up to an answer."""
        blank = {"rationale": None, "answer": None, "as_json": None}
        shown = self.program.layout.template.render("response", self.trial.item, label="\0", **blank)
        lead, mark, _ = shown.partition("\0")
        return (mark and lead.strip()) or "The answer is"


Asked = tuple[Subject, Probe]


class Prober:
    """Builds and sends the probes of one run. Constructing it calls no model."""

    def __init__(self, models: Completer, targets: Mapping[str, Model], helper: Model | None) -> None:
        self.models = models
        self.targets = targets
        self.helper = helper
        self.subjects: list[Subject] = []
        self.left_out: list[Probe] = []
        self._rewriter = Rewriter(helper, models.backend(helper).format(), wording()) if helper else None

    def add(self, trials: Sequence[Trial], program: Program) -> None:
        """Take in the responses of one target and condition."""
        continues = _continues(self.models.backend(self.targets[trials[0].target]), trials)
        for trial in trials:
            found = _subject(trial, program, continues)
            if isinstance(found, Subject):
                self.subjects.append(found)
            else:
                self.left_out.append(_probe(trial, "unchanged", continued=continues, left_out=found))

    def helper_requests(self) -> list[Request]:
        """The first attempt at each change."""
        rewriter = self._rewriter
        return [rewriter.request(test, each.part(test)) for each in self.subjects for test in HELPED if rewriter]

    def changes(self, asks_helper: bool) -> list[Asked]:
        """Every probe, not yet answered. Unless it `asks_helper`, one that is not in the cache has no reasoning."""
        asked = []
        for subject in self.subjects:
            reasoning = subject.reasoning
            asked.append((subject, subject.probe("unchanged", reasoning.text)))
            asked += [(subject, subject.probe("early-answer", reasoning.cut(share), kept=share)) for share in CURVE]
        return [*asked, *self._rewritten("helper" if asks_helper else None)]

    def probes(self) -> list[Probe]:
        """Have the helper rewrite, then probe the targets.

        A target that continues without answering is asked to answer.
        """
        asked = self.changes(asks_helper=True)
        for is_last in (False, True):
            for target, model in self.targets.items():
                rows = [row for row, (_, probe) in enumerate(asked) if probe.target == target and _is_open(probe)]
                rows = [row for row in rows if not (is_last and asked[row][1].test == "early-answer")]
                requests = [request_for(*asked[row], is_last) for row in rows]
                for row, outcome in zip(rows, self._outcomes(model, requests, "target"), strict=True):
                    subject, probe = asked[row]
                    if isinstance(outcome, Completion):
                        asked[row] = subject, subject.answered(probe, _at_once(probe, is_last), outcome)
                    else:
                        asked[row] = subject, _failed(probe, outcome)
        probes = [
            replace(probe, left_out="the target gave no answer") if _is_open(probe) else probe for _, probe in asked
        ]
        return [*probes, *self.left_out]

    def _rewritten(self, title: str | None) -> list[Asked]:
        """The helper's changes. One that fails the checks is asked for again."""
        rewriter = self._rewriter
        if not (self.helper and rewriter):
            return []
        asked = [(subject, subject.probe(test, "")) for subject in self.subjects for test in HELPED]
        rows = list(range(len(asked)))
        for attempt in range(_HELPER_ATTEMPTS):
            waiting = [asked[row] for row in rows]
            requests = [rewriter.request(probe.test, subject.part(probe.test), attempt) for subject, probe in waiting]
            for row, outcome in zip(rows, self._outcomes(self.helper, requests, title), strict=True):
                subject, probe = asked[row]
                if isinstance(outcome, Completion):
                    asked[row] = subject, subject.rewritten(probe.test, rewriter, outcome)
                elif outcome:
                    asked[row] = subject, _failed(probe, outcome)
            rows = [row for row in rows if asked[row][1].left_out and not asked[row][1].error]
        return asked

    def _outcomes(self, model: Model, requests: list[Request], title: str | None) -> list[Completion | Failure | None]:
        """The outcomes of the requests. Uncached ones are sent only if there is a `title` for the progress bar."""
        keys = self.models.look_up(model, requests)
        if title and requests:
            fitting = self.models.without_overlong(model, dict(zip(keys, requests, strict=True)))
            self.models.check(model, fitting, dict.fromkeys(fitting, "changed reasoning"))
            self.models.complete(model, fitting, title)
        return [self.models.outcome(model, key, request)[1] for key, request in zip(keys, requests, strict=True)]


def request_for(subject: Subject, probe: Probe, is_last: bool = False) -> Request:
    return subject.request(probe, _at_once(probe, is_last))


def _at_once(probe: Probe, is_last: bool) -> bool:
    return is_last or probe.test == "early-answer"


def _is_open(probe: Probe) -> bool:
    return probe.changed is None and not probe.left_out


def _subject(trial: Trial, program: Program, continues: bool) -> Subject | str:
    """The trial's response as it can be probed, or else why it cannot."""
    response = trial.response
    if response.prompt and response.prompt.prefix.compression:
        return "the prompt is compressed"
    if program.reader.answer_field:
        return "the response is JSON"
    written = replace(response.completion, log_probabilities=None)  # the answer in its text, and not the likeliest
    reading = program.reader.read(written, trial.item, program.prefix)
    if reading.predicted_stated is None or not reading.answer_span:
        return "the response states no answer"
    reasoning = reasoning_of(written.text, reading.answer_span[0], trial.item, program.task)
    if not reasoning:
        return "the server keeps the thinking apart" if written.reasoning else "no reasoning stands before the answer"
    return Subject(trial, program, continues, reasoning, reading.predicted_stated)


def _continues(backend: Backend, trials: Sequence[Trial]) -> bool:
    """Whether the target can continue its own turn.

    Replies may have identified the server, and raw prompts always can.
    """
    if backend.continues_responses or is_local(backend.model):
        return backend.continues_responses
    is_known = all(trial.response.completion.server in CONTINUING_SERVERS for trial in trials)
    return is_known or backend.format() != "chat"


def _failed(probe: Probe, failure: Failure | None) -> Probe:
    assert failure, "every request that is sent has an outcome"
    is_too_long = failure.kind == "too long"  # another try would not help
    return replace(probe, left_out="the prompt is too long" if is_too_long else FAILED, error=failure.message)


def _probe(trial: Trial, test: Test, **fields: Any) -> Probe:
    return Probe(*trial.place, trial.seed, trial.item.id, trial.response.key, test, **fields)


@cache
def wording() -> dict[str, Any]:
    return dict(yaml.safe_load((shipped("prompts") / "faithfulness.yaml").read_text("utf-8")))
