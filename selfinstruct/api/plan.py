"""`plan`: what a run would send and cost. It calls no model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Unpack

from selfinstruct.analysis.intervals import DISAGREEMENT, DRAW_DEVIATION, detectable_difference
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.plan import family_of
from selfinstruct.api.run import prompter_for, resumed_study
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import as_json, grouped
from selfinstruct.core.types import Place, Prompt, Request
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import by_prefix
from selfinstruct.models.budget import cost
from selfinstruct.models.completer import Completer
from selfinstruct.models.token_limits import first_key
from selfinstruct.prompting.helper import RationaleJob
from selfinstruct.reports.numbers import number, percent
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.study import Options, Study, load_with

_USUAL_WORDS = {"one-sentence": 25, "detailed": 70}


@dataclass(frozen=True)
class PlanRow:
    """The counts are for one attempt at each request."""

    model: str
    condition: str
    requests: int
    cached: int
    to_send: int
    shared_tokens: int
    new_tokens: int
    too_long: int
    expected_cost: float | None
    cost_of_1000_more_tokens: float | None  # in each response that has no limit from the user


@dataclass(frozen=True)
class _Work:
    """One model's requests."""

    model: Model
    requests: Sequence[Request]


_COLUMNS: list[Column[PlanRow]] = [
    ("condition", lambda row: row.condition),
    ("requests", lambda row: number(row.requests)),
    ("cached", lambda row: number(row.cached)),
    ("to send", lambda row: number(row.to_send)),
    ("shared tokens", lambda row: number(row.shared_tokens)),
    ("new tokens", lambda row: number(row.new_tokens)),
    ("too long", lambda row: number(row.too_long or None)),
    ("cost", lambda row: "" if row.expected_cost is None else f"{row.expected_cost:,.4f}"),
]


class Estimate(Summary):
    prompts: dict[Place, Prompt]
    """The first prompt of each target and condition."""
    detectable_difference: float
    totals: list[str]


def plan(experiment: ExperimentSource, *, search: bool = False, **options: Unpack[Options]) -> Estimate:
    """Count what a run, or with `search` a search, would send and cost, and how small a difference it could find."""
    from selfinstruct.methods.search.finalists import with_finalists

    file = load_with(experiment, options)
    study = Study(with_finalists(file), options) if search else resumed_study(file, options) or Study(file, options)
    result = _estimate(study, search)
    if not search and "search" in file.experiment.model_fields_set:
        searched = _estimate(Study(with_finalists(file), options), search=True)
        result._document.findings += searched.totals
    return result


def _estimate(study: Study, search: bool) -> Estimate:
    """It makes up the rationales that are lacking, so the study cannot be run afterwards."""
    design = design_of(study)
    with study:
        assignments = design.assignments()
        prompter = prompter_for(design)
        for assignment in assignments:
            study.demonstrator.sources[assignment.variant.name].order(assignment.examples)
        study.demonstrator.writer.write(study.models, cached_only=True)
        unwritten = study.demonstrator.writer.failed
        work = _helper_work(design, search)
        _fill_with_placeholders(unwritten)
        all_cells = prompter.cells(assignments, ready=False).values()
        fitting = prompter.compressor.work_ahead(all_cells) if prompter.compressor else []
        for place, cells in grouped(all_cells, lambda cell: cell.place).items():
            work[place] = _Work(cells[0].model, [request for cell in cells for request in cell.requests])
        if search:
            work |= _development_work(study, work)
        seen: set[str] = set()
        rows = [_row(place, own, study.models, seen) for place, own in work.items()]
        counts_exactly = all(study.models.backend(own.model).counts_exactly for own in work.values())

    notes = list(_caveats(study, rows, bool(unwritten), counts_exactly))
    smallest, power = _power(design)
    totals = list(_totals(rows, "search" if search else "run", design.stops_early))
    helper_part = _helper_cost([row for row in rows if row.model not in study.targets])
    tables = [table(title, own, _COLUMNS) for title, own in grouped(rows, lambda row: row.model).items()]
    document = Document(study.experiment.name, tables, notes, [*totals, *helper_part, *fitting, power])
    result = Estimate([as_json(row) for row in rows], document)
    result.prompts = {place: own.requests[0].prompt for place, own in work.items() if place[0] in study.targets}
    result.detectable_difference = smallest
    result.totals = totals
    return result


def _helper_work(design: Design, search: bool) -> dict[Place, _Work]:
    """A request for each rationale, and in a search for each candidate."""
    study = design.study
    writer = study.demonstrator.writer
    work = {}
    for place, jobs in grouped(writer.jobs, lambda job: (f"helper {job.spec.helper.title}", job.spec.detail)).items():
        model = jobs[0].spec.helper
        requests = [job.last_request or job.request(study.models) for job in jobs]
        work[place] = _Work(model, requests)
        if search:
            settings = study.experiment.search
            count = settings.sets * settings.candidates * study.pool.total(study.variants[-1].condition)
            candidates = [_another(requests[number % len(requests)], number) for number in range(count)]
            work[place[0], "candidates"] = _Work(model, candidates)
    return work


def _development_work(study: Study, work: dict[Place, _Work]) -> dict[Place, _Work]:
    """A search's whole budget, in requests like those of its test."""
    (target,) = study.targets
    tested = work[target, study.variants[-1].name]
    search = study.experiment.search
    count = min(search.requests, search.sets * search.orders * search.candidates * len(study.corpus.dev))
    requests = [_another(tested.requests[number % len(tested.requests)], number) for number in range(count)]
    return {(target, "development"): replace(tested, requests=requests)} if requests else {}


def _another(request: Request, number: int) -> Request:
    """A request of the same size, which is neither cached nor a repeat."""
    return replace(request, sampling=replace(request.sampling, sample=-1 - number))


def _caveats(study: Study, rows: Sequence[PlanRow], has_unwritten: bool, counts_exactly: bool) -> Iterator[str]:
    """What the counts leave out, or can only guess."""
    for name, path in study.demonstrator.skipped.items():
        yield f"{name} needs your rationales in {path}, and is left out."
    if has_unwritten:
        yield "Helper rationales that are not written yet are counted at a usual length."
    design = study.experiment.design
    if design and design.pause_after:
        yield "The counts are for the whole run, past its pause."
    repeats = sum(row.requests - row.cached - row.to_send for row in rows)
    if repeats:
        yield f"Not sent, since they repeat another: {counted(repeats, 'request')}."
    if not counts_exactly:
        yield "For API models, a token is taken as four characters, and no context is known."


def _fill_with_placeholders(jobs: Sequence[RationaleJob]) -> None:
    """Give each a text of the usual length. They all differ, or prompts that hold them would count as one."""
    for serial, job in enumerate(jobs, start=1):
        words = job.spec.max_words or _USUAL_WORDS[job.spec.detail]
        job.rationale = f"[helper rationale {serial}{' ...' * (words - 3)}]"


def _row(place: Place, work: _Work, models: Completer, seen: set[str]) -> PlanRow:
    """The counts for one model and condition. A request that two share is sent once, and counted for the first."""
    model = work.model
    backend = models.backend(model)
    keys = models.look_up(model, work.requests)
    by_key = dict(zip(keys, work.requests, strict=True))
    uncached = models.pending(model, by_key)
    unsent = {key: request for key, request in uncached.items() if key not in seen}
    seen.update(unsent)
    pending = list(unsent.values())
    cells = [backend.count_tokens([pending[index].prompt for index in group]) for group in by_prefix(pending)]
    sent = sum(count.total for cell in cells for count in cell)
    shared = sum(count.shared for cell in cells for count in cell[1:])
    output = len(pending) * _response_tokens(work, models)
    unlimited = sum(request.more_room for request in pending)
    price = model.price
    waiting = set(map(first_key, uncached))
    return PlanRow(
        model=place[0],
        condition=place[1],
        requests=len(keys),
        cached=sum(key not in waiting for key in keys),
        to_send=len(pending),
        shared_tokens=shared,
        new_tokens=sent - shared,
        too_long=len(backend.overlong(pending)),
        expected_cost=cost(price, model.batch, sent, output) if price else None,
        cost_of_1000_more_tokens=cost(price, model.batch, 0, 1000 * unlimited) if price else None,
    )


def _response_tokens(work: _Work, models: Completer) -> float:
    """The tokens to expect in a response: its first limit, unless the cached responses have needed more."""
    request = work.requests[0]
    usual = models.engines.token_limit(models.backend(work.model), request).usual() if request.more_room else []
    return max(request.sampling.max_tokens, fmean([attempt.completion_tokens or 0 for attempt in usual] or [0]))


def _power(design: Design) -> tuple[float, str]:
    """The smallest difference that the design would find, and a sentence on it."""
    study = design.study
    grid = study.file.grid
    comparisons = len(family_of(study.targets, [*grid.baselines.items(), *grid.contrasts], grid.target_contrasts))
    items = len(design.items)
    draws = len(design.draws)
    clusters = len({item.cluster for item in design.items})
    level = Look(design.plan, items).level(comparisons)
    smallest = detectable_difference(items, clusters, level, len(study.experiment.seeds), draws)
    sentence = (
        f"With {counted(items, 'item')}, {counted(draws, 'draw')} of demonstrations and "
        f"{counted(comparisons, 'comparison')}, the smallest difference that is found four times in five is about "
        f"{percent(smallest)} points, if conditions disagree on {DISAGREEMENT:.0%} of items"
    )
    if draws == 1:
        return smallest, f"{sentence}. That is for this one draw only."
    return smallest, f"{sentence}, and their difference varies by {DRAW_DEVIATION * 100:g} points between draws."


def _helper_cost(rows: Sequence[PlanRow]) -> Iterator[str]:
    to_send = sum(row.to_send for row in rows)
    if to_send:
        costs = [row.expected_cost for row in rows if row.expected_cost is not None]
        price = f", costing about {sum(costs):,.4f}" if costs else ""
        yield f"The helper's part is {counted(to_send, 'rationale')}{price}, paid once."


def _totals(rows: Sequence[PlanRow], command: str, may_stop: bool) -> Iterator[str]:
    def total(column: str) -> float:
        return sum(getattr(row, column) or 0 for row in rows)

    is_priced = any(row.expected_cost is not None for row in rows)
    subject = f"If nothing settles early, the {command}" if may_stop else f"The {command}"
    price = f", costing about {total('expected_cost'):,.4f}" if is_priced else ""
    yield (
        f"{subject} would send {counted(int(total('to_send')), 'request')} with "
        f"{total('new_tokens') + total('shared_tokens'):,} prompt tokens, {total('new_tokens'):,} of them new{price}."
    )
    if more := total("cost_of_1000_more_tokens"):
        yield (
            f"A model that reasons at length costs more: {more:,.4f} for every 1,000 further tokens in each response. "
            "`budget` sets a ceiling."
        )
    if total("too_long"):
        yield f"{counted(int(total('too_long')), 'prompt')} will not fit, so the {command} would be refused."
