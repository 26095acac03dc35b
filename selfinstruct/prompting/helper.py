"""Ask each helper once for each demonstration, and again, in other words, where the text is unusable."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from selfinstruct.core.errors import counted, listed
from selfinstruct.core.rows import grouped
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, Example, Failure, Request
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.load import ExperimentFile
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.helper_checks import check, is_solved
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.template import PromptTemplate

_MAX_TOKENS = {"one-sentence": 160, "detailed": 400}
_PILOT = 12  # rationales, by which a hopeless helper is known
_MOST_FAILURES_EACH = 9  # for each usable rationale
_RETRY_TEMPERATURE = 0.7
_SAMPLING_SEED = 0  # a demonstration has one rationale, whichever seed drew it


@dataclass(frozen=True, slots=True)
class HelperRow:
    """One of the helper's attempts at a rationale."""

    helper: str
    id: str
    attempt: int
    prompt: str
    fault: str | None
    completion: Completion
    key: str
    candidate: int | None = None  # in a search


@dataclass(frozen=True)
class HelperSpec:
    """Which helper is asked, and for what kind of rationale."""

    helper: Model
    template: PromptTemplate
    detail: str
    max_words: int | None
    solves: bool = False  # it is not told the label
    candidate: int | None = None  # a search asks for further rationales, each a sample of its own

    @cached_property
    def key(self) -> tuple[object, ...]:
        return self.helper.model_dump_json(), self.template, self.detail, self.max_words, self.solves, self.candidate


def helper_spec(experiment: ExperimentFile, template: PromptTemplate, condition: Condition) -> HelperSpec:
    return HelperSpec(experiment.helper(condition), template, condition.detail, condition.max_words, condition.solves)


@dataclass(eq=False)
class RationaleJob:
    """One rationale for a helper to write. In the end it has its `rationale`, or a `problem`."""

    spec: HelperSpec
    example: Example
    rationale: str | None = None
    fault: str | None = None  # what the checks found in the last attempt
    problem: str | None = None
    last_request: Request | None = None
    attempts: list[HelperRow] = field(default_factory=list)

    @property
    def request_failed(self) -> bool:
        """Whether it lacks a rationale for want of a response, so that the next run may get one."""
        return bool(self.problem) and not self.fault

    @property
    def is_unusable(self) -> bool:
        return bool(self.problem and self.fault)

    def request(self, models: Completer) -> Request:
        spec = self.spec
        layout = Layout(spec.template, models.backend(spec.helper).format())
        generation = Generation(max_tokens=_MAX_TOKENS["detailed" if spec.solves else spec.detail])
        generation = generation.overridden_by(spec.helper.generation)
        sample = spec.candidate or 0
        if spec.solves:  # a retry must give no hint, so it samples in place of rewording
            text = spec.template.render("solver", self.example, instruction=None, max_words=spec.max_words)
            sample = len(self.attempts)
            if sample and not generation.temperature:
                generation = generation.overridden_by(Generation(temperature=_RETRY_TEMPERATURE))
        else:
            text = spec.template.render(
                "helper",
                self.example,
                label=spec.template.task.shown_label(self.example.label),
                detail=spec.detail,
                max_words=spec.max_words,
                attempt=len(self.attempts) + 1,
                fault=self.fault,
            )
        sampling = generation.sampling(_SAMPLING_SEED, layout.default_stop(self.example), sample)
        retries = spec.helper.generation.retries_cut_off
        return Request(layout.question(text), sampling, may_retry=retries, has_answered=self._has_run_on)

    def _has_run_on(self, completion: Completion) -> bool:
        return check(completion, self.example, self.spec.template.task, None).fault != "cut off"


class RationaleWriter:
    """Collects the rationales that are wanted, and has each helper write its share together."""

    def __init__(self, attempts: int, checked: bool) -> None:
        self.attempts = attempts
        self.checked = checked
        self._jobs: dict[tuple[object, ...], RationaleJob] = {}

    @property
    def jobs(self) -> list[RationaleJob]:
        return list(self._jobs.values())

    @property
    def waiting(self) -> list[RationaleJob]:
        return [job for job in self.jobs if job.rationale is None and not job.problem]

    @property
    def failed(self) -> list[RationaleJob]:
        return [job for job in self.jobs if job.problem]

    @property
    def unsolved(self) -> set[str]:
        """The keys of the examples that a helper was to solve, and did not."""
        return {job.example.key for job in self.jobs if job.spec.solves and job.is_unusable}

    @property
    def hopeless(self) -> set[object]:
        """The keys of the specs for which a helper nearly always fails, and so gets no more requests."""
        usable = Counter(job.spec.key for job in self.jobs if job.rationale is not None)
        unusable = Counter(job.spec.key for job in self.jobs if job.is_unusable)
        return {key for key, count in unusable.items() if count >= _PILOT + _MOST_FAILURES_EACH * usable[key]}

    def job(self, spec: HelperSpec, example: Example) -> RationaleJob:
        """The job for this rationale, which is queued if it is new."""
        key = spec.key, example.id
        if key not in self._jobs:
            self._jobs[key] = RationaleJob(spec, example)
        return self._jobs[key]

    def write(self, models: Completer, cached_only: bool = False) -> None:
        """Run every waiting job, until it has a rationale or has failed."""
        for jobs in grouped(self.waiting, lambda job: models.backend(job.spec.helper)).values():
            is_tried = any(job.rationale is not None for job in self.jobs if job.spec.key == jobs[0].spec.key)
            pilot = len(jobs) if is_tried or cached_only or jobs[0].spec.helper.batch else _PILOT
            for part in (jobs[:pilot], jobs[pilot:]):
                hopeless = self.hopeless
                if asked := [job for job in part if job.spec.key not in hopeless]:
                    self._write_with_one_helper(asked, models, cached_only)
            for job in jobs:
                if job.rationale is None and not job.problem:
                    job.fault = "not asked for"
                    job.problem = "was not asked for, after so many others had failed"

    def forget_failed_requests(self) -> None:
        """Let the jobs whose requests failed be tried again, as a service must after an outage."""
        self._jobs = {key: job for key, job in self._jobs.items() if not job.request_failed}

    def warnings(self) -> list[str]:
        flawed = [job for job in self.jobs if job.fault and job.rationale is not None]
        faults = listed(dict.fromkeys(job.fault for job in flawed))
        return (
            [f"Accepted {counted(len(flawed), 'helper rationale')} that failed a check ({faults})."] if flawed else []
        )

    def failures(self) -> str:
        """The end of a sentence that names the rationales which were not written, with what to do."""
        failed = self.failed
        cases = "; ".join(f"the rationale for {job.example.id} {job.problem}" for job in failed[:3])
        text = f"{counted(len(failed), 'helper rationale')}: {cases}."
        if any(job.fault == "cut off" for job in failed):
            text += " Raise helper.generation.max_tokens, or leave it out."
        if self.unsolved:
            text += (
                " The helper solved too few of the pool's examples. Use a stronger --helper, or raise helper_attempts."
            )
        elif any(job.fault for job in failed):
            text += (
                f" The helper had {counted(self.attempts, 'attempt')} at each rationale. Use a stronger --helper, "
                "raise helper_attempts, or accept its rationales as they are with --set helper_checks=false."
            )
        return text

    def rows(self) -> list[HelperRow]:
        """Every attempt, once."""
        return list({row.key: row for job in self.jobs for row in job.attempts}.values())

    def _write_with_one_helper(self, jobs: list[RationaleJob], models: Completer, cached_only: bool) -> None:
        helper = jobs[0].spec.helper
        for _ in range(self.attempts):
            requests = [job.request(models) for job in jobs]
            keys = models.look_up(helper, requests)
            if not cached_only:
                models.answer(helper, requests, [f"the rationale of {job.example.id}" for job in jobs], "helper")
            for job, request, key in zip(jobs, requests, keys, strict=True):
                self._take(job, request, *models.outcome(helper, key, request))
            jobs = [job for job in jobs if job.rationale is None and not job.problem]
        for job in jobs:
            job.problem = f"was {job.fault} ({shortened(job.attempts[-1].completion.text, 90)!r})"

    def _take(self, job: RationaleJob, request: Request, key: str, outcome: Completion | Failure | None) -> None:
        """Record an attempt, and accept its text if it is usable."""
        job.last_request = request
        if not isinstance(outcome, Completion):
            job.fault = None
            job.problem = f"failed ({outcome.message})" if outcome else "is not written yet"
            return
        spec = job.spec
        result = check(outcome, job.example, spec.template.task, spec.max_words)
        job.fault = result.fault
        is_unsolved = spec.solves and not is_solved(outcome, job.example, spec.template.task)
        if is_unsolved and result.fault != "cut off":
            job.fault = "not solved"
        job.attempts.append(
            HelperRow(
                helper=spec.helper.title,
                id=job.example.id,
                attempt=len(job.attempts) + 1,
                prompt=request.prompt.text,
                fault=job.fault,
                completion=outcome,
                key=key,
                candidate=spec.candidate,
            )
        )
        if not (is_unsolved or (self.checked and result.fault)):
            job.rationale = result.rationale
