"""Ask each helper once for each demonstration, and again, in other words, where the text is unusable."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, Example, Request
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.models.completer import Completer, Exchange
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.sources.checks import check
from selfinstruct.prompting.wording import Wording
from selfinstruct.runs.folder import completion_row

_MAX_TOKENS = {"one-sentence": 160, "detailed": 400}
_SAMPLING_SEED = 0  # a demonstration has one rationale, whichever seed drew it


@dataclass(eq=False)
class Commission:
    """One rationale that a helper owes. In the end it has its `rationale`, or a `problem`."""

    helper: Model
    wording: Wording
    example: Example
    detail: str
    max_words: int | None
    candidate: int = 0  # a search asks for further rationales, each a sample of its own
    rationale: str | None = None
    fault: str | None = None  # of the last attempt
    problem: str | None = None
    last_request: Request | None = None
    attempts: list[dict[str, Any]] = field(default_factory=list)

    def request(self, models: Completer) -> Request:
        layout = Layout(self.wording, models.backend(self.helper).format())
        text = self.wording.render(
            "helper",
            self.example,
            label=self.example.label,
            detail=self.detail,
            max_words=self.max_words,
            attempt=len(self.attempts) + 1,
            fault=self.fault,
        )
        generation = Generation(max_tokens=_MAX_TOKENS[self.detail]).overridden_by(self.helper.generation)
        sampling = generation.sampling(_SAMPLING_SEED, layout.default_stop(self.example), self.candidate)
        return Request(layout.question(text), sampling)


def write_rationales(
    commissions: Iterable[Commission], models: Completer, attempts: int, checked: bool, cached_only: bool = False
) -> None:
    by_helper: dict[int, list[Commission]] = {}
    for commission in commissions:
        by_helper.setdefault(id(models.backend(commission.helper)), []).append(commission)
    for waiting in by_helper.values():
        helper = waiting[0].helper
        for _ in range(attempts):
            requests = [commission.request(models) for commission in waiting]
            places = [f"the rationale of {commission.example.id}" for commission in waiting]
            exchanges = (
                models.look_up(helper, requests) if cached_only else models.answer(helper, requests, places, "helper")
            )
            asked = zip(waiting, exchanges, strict=True)
            waiting = [c for c, exchange in asked if not _settle(c, exchange, checked)]
        for commission in waiting:
            last = shortened(commission.attempts[-1]["response"], 90)
            commission.problem = f"was {commission.fault} ({last!r})"


def _settle(commission: Commission, exchange: Exchange, checked: bool) -> bool:
    """False where the helper must be asked again."""
    key, request, outcome = exchange.key, exchange.request, exchange.outcome
    commission.last_request = request
    if not isinstance(outcome, Completion):
        failure = outcome
        commission.fault, commission.problem = (
            None,
            f"failed ({failure.message})" if failure else "is not written yet",
        )
        return True
    completion, example = outcome, commission.example
    result = check(completion, example, commission.wording.task, commission.max_words)
    commission.fault = result.fault
    commission.attempts.append(
        {
            "helper": commission.helper.title,
            "id": example.id,
            "attempt": len(commission.attempts) + 1,
            "prompt": request.prompt.text,
            "fault": result.fault,
            **completion_row(key, completion),
        }
    )
    if checked and result.fault:
        return False
    commission.rationale = result.rationale
    return True
