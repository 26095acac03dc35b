"""`plan`: what a run would send and cost. It calls no model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

from selfinstruct.analysis.power import DISAGREEMENT, DRAW_DEVIATION, detectable_difference
from selfinstruct.api.run import prompter_for
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import as_json
from selfinstruct.core.types import Place, Prompt, Request
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import by_prefix
from selfinstruct.models.budget import cost
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.helper import RationaleJob
from selfinstruct.reports.numbers import number, percent
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.study import Options, Study, load_with

_USUAL_WORDS = {"one-sentence": 25, "detailed": 70}


@dataclass(frozen=True)
class PlanRow:
    model: str
    condition: str
    requests: int
    cached: int
    to_send: int
    shared_tokens: int
    new_tokens: int
    max_output_tokens: int
    too_long: int
    cost: float | None


_COLUMNS: list[Column[PlanRow]] = [
    ("condition", lambda row: row.condition),
    ("requests", lambda row: number(row.requests)),
    ("cached", lambda row: number(row.cached)),
    ("to send", lambda row: number(row.to_send)),
    ("shared tokens", lambda row: number(row.shared_tokens)),
    ("new tokens", lambda row: number(row.new_tokens)),
    ("too long", lambda row: number(row.too_long or None)),
    ("cost", lambda row: "" if row.cost is None else f"{row.cost:,.4f}"),
]


class Plan(Summary):
    prompts: dict[Place, Prompt]
    """The first prompt of each target and condition."""
    detectable_difference: float


def plan(experiment: ExperimentSource, **options: Unpack[Options]) -> Plan:
    """Count what a run would send and cost, and how small a difference it could find."""
    named: dict[str, Model] = {}
    work: dict[Place, list[Request]] = defaultdict(list)
    with Study(load_with(experiment, options), options) as study:
        models = study.models
        design = design_of(study)
        assignments = design.assignments()
        prompter = prompter_for(design)
        writer = study.demonstrator.writer
        for assignment in assignments:
            study.demonstrator.sources[assignment.variant.name].order(assignment.examples)
        writer.write(models, cached_only=True)
        for job in writer.jobs:
            title = f"helper {job.spec.helper.title}"
            named[title] = job.spec.helper
            work[title, job.spec.detail].append(job.last_request or job.request(models))
        unwritten = writer.failed
        _fill_with_placeholders(unwritten)
        named |= study.targets
        for cell in prompter.cells(assignments, ready=False):
            work[cell.assignment.place] += cell.requests
        seen: set[str] = set()
        rows = [_row(place, named[place[0]], requests, models, seen) for place, requests in work.items()]
        counts_exactly = all(models.backend(model).counts_exactly for model in named.values())

    notes = list(_caveats(study, rows, bool(unwritten), counts_exactly))
    smallest, power = _power(design)
    helper_rows = [row for row in rows if row.model not in study.targets]
    titles = dict.fromkeys(row.model for row in rows)
    tables = [table(title, [row for row in rows if row.model == title], _COLUMNS) for title in titles]
    document = Document(
        study.experiment.name, tables, notes, [*_totals(rows, bool(design.looks)), *_helper_cost(helper_rows), power]
    )
    result = Plan([as_json(row) for row in rows], document)
    result.prompts = {place: requests[0].prompt for place, requests in work.items() if place[0] in study.targets}
    result.detectable_difference = smallest
    return result


def _caveats(study: Study, rows: Sequence[PlanRow], has_unwritten: bool, counts_exactly: bool) -> Iterator[str]:
    """What the counts leave out, or can only guess."""
    for name, path in study.demonstrator.skipped.items():
        yield f"{name} needs your rationales in {path}, and is left out."
    if has_unwritten:
        yield "Helper rationales that are not written yet are counted at a usual length."
    if any(variant.condition.solves for variant in study.variants):
        yield "A helper that solves is also asked for retries and replacements, which are not counted."
    design = study.experiment.design
    if design and design.pause_after:
        yield "The counts are for the whole run, past its pause."
    repeats = sum(row.requests - row.cached - row.to_send for row in rows)
    if repeats:
        yield f"Not sent, since they repeat another: {counted(repeats, 'request')}."
    if not counts_exactly:
        yield "For API models, four characters are counted as a token, and context limits are not known."


def _fill_with_placeholders(jobs: Sequence[RationaleJob]) -> None:
    """Give each a text of the usual length. They all differ, or prompts that hold them would count as one."""
    for serial, job in enumerate(jobs, start=1):
        words = job.spec.max_words or _USUAL_WORDS[job.spec.detail]
        job.rationale = f"[helper rationale {serial}{' ...' * (words - 3)}]"


def _row(place: Place, model: Model, requests: Sequence[Request], models: Completer, seen: set[str]) -> PlanRow:
    """The counts for one model and condition. A request that two share is sent once, and counted for the first."""
    backend = models.backend(model)
    keys = models.look_up(model, requests)
    uncached = models.pending(dict(zip(keys, requests, strict=True)))
    unsent = {key: request for key, request in uncached.items() if key not in seen}
    seen.update(unsent)
    pending = list(unsent.values())
    cells = [backend.count_tokens([pending[index].prompt for index in group]) for group in by_prefix(pending)]
    sent = sum(count.total for cell in cells for count in cell)
    shared = sum(count.shared for cell in cells for count in cell[1:])
    output = sum(request.sampling.max_tokens for request in pending)
    return PlanRow(
        model=place[0],
        condition=place[1],
        requests=len(requests),
        cached=sum(key not in uncached for key in keys),
        to_send=len(pending),
        shared_tokens=shared,
        new_tokens=sent - shared,
        max_output_tokens=output,
        too_long=len(backend.overlong(pending)),
        cost=cost(model.price, model.batch, sent, output) if model.price else None,
    )


def _power(design: Design) -> tuple[float, str]:
    """The smallest difference that the design would find, and a sentence on it."""
    study = design.study
    grid = study.file.grid
    comparisons = len(study.targets) * len({*grid.baselines.items(), *grid.contrasts})
    items = len(design.items)
    draws = len(design.draws)
    clusters = len({item.cluster for item in design.items})
    share = design.looks[-1].share if design.looks else 1.0
    smallest = detectable_difference(items, clusters, comparisons, len(study.experiment.seeds), draws, share)
    sentence = (
        f"With {counted(items, 'item')}, {counted(draws, 'draw')} of demonstrations and "
        f"{counted(comparisons, 'comparison')}, the smallest difference that is found four times in five is about "
        f"{percent(smallest)} points, if conditions disagree on {DISAGREEMENT:.0%} of items"
    )
    if draws == 1:
        return smallest, f"{sentence}. That is for this one draw: `design: blocks` gives findings about all."
    return smallest, f"{sentence}, and their difference varies by {DRAW_DEVIATION * 100:g} points between draws."


def _helper_cost(rows: Sequence[PlanRow]) -> Iterator[str]:
    to_send = sum(row.to_send for row in rows)
    if to_send:
        tokens = sum(row.shared_tokens + row.new_tokens + row.max_output_tokens for row in rows)
        costs = [row.cost for row in rows if row.cost is not None]
        price = f", costing up to {sum(costs):,.4f}" if costs else ""
        yield f"The helper's part is {counted(to_send, 'rationale')}, in up to {tokens:,} tokens{price}, paid once."


def _totals(rows: Sequence[PlanRow], may_stop: bool) -> Iterator[str]:
    new = sum(row.new_tokens for row in rows)
    sent = new + sum(row.shared_tokens for row in rows)
    subject = "If nothing settles early, the run" if may_stop else "The run"
    yield (
        f"{subject} would send {counted(sum(row.to_send for row in rows), 'request')} with {sent:,} prompt tokens, "
        f"{new:,} of them new, and generate at most {sum(row.max_output_tokens for row in rows):,}."
    )
    costs = [row.cost for row in rows if row.cost is not None]
    if costs:
        yield f"The priced models cost up to {sum(costs):,.4f}, with full-length responses and no cache discount."
    too_long = sum(row.too_long for row in rows)
    if too_long:
        yield f"{counted(too_long, 'prompt')} will not fit, so the run would be refused."
