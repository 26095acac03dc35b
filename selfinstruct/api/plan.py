"""`plan`: what a run would send and cost, and the most that it could. It calls no model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

from selfinstruct.analysis.intervals import DISAGREEMENT, DRAW_DEVIATION, detectable_difference
from selfinstruct.analysis.looks import Look
from selfinstruct.analysis.plan import family_of
from selfinstruct.api.run import prompter_for
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import as_json, grouped
from selfinstruct.core.types import Example, Place, Prompt, Request
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.model import Model
from selfinstruct.models import room
from selfinstruct.models.backend import by_prefix
from selfinstruct.models.budget import cost
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.helper import RationaleJob
from selfinstruct.reports.numbers import number, percent
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.rationales import MOST_REDRAWS
from selfinstruct.runs.study import Options, Study, load_with

_USUAL_WORDS = {"one-sentence": 25, "detailed": 70}
_TOKENS_A_MESSAGE = 16  # for its role, and a share of whatever the chat template adds
_RETRY_WORDING = 400  # bytes that a helper's second attempt may add


@dataclass(frozen=True)
class PlanRow:
    """The counts are for one try at each request. Those named `max`, and `cost`, allow for all that may follow."""

    model: str
    condition: str
    requests: int
    cached: int
    to_send: int
    shared_tokens: int
    new_tokens: int
    too_long: int
    expected_cost: float | None
    max_requests: int
    max_prompt_tokens: int
    max_output_tokens: int
    cost: float | None


@dataclass(frozen=True)
class _Work:
    """One model's requests, and what is not known of them yet."""

    model: Model
    requests: Sequence[Request]
    times: int = 1  # how many may be sent for each of them
    growth: int = 0  # the tokens by which each may grow
    is_settled: bool = True  # if not, other requests may take the place of the cached ones


_COLUMNS: list[Column[PlanRow]] = [
    ("condition", lambda row: row.condition),
    ("requests", lambda row: number(row.requests)),
    ("cached", lambda row: number(row.cached)),
    ("to send", lambda row: number(row.to_send)),
    ("shared tokens", lambda row: number(row.shared_tokens)),
    ("new tokens", lambda row: number(row.new_tokens)),
    ("too long", lambda row: number(row.too_long or None)),
    ("cost", lambda row: "" if row.expected_cost is None else f"{row.expected_cost:,.4f}"),
    ("at most", lambda row: "" if row.cost is None else f"{row.cost:,.4f}"),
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
    result = _estimate(Study(with_finalists(file) if search else file, options), search)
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
        growth = max((_most_output(each.requests[0]) for each in work.values()), default=0)
        growth += max(map(_size, study.pool.examples), default=0)
        _fill_with_placeholders(unwritten)
        all_cells = prompter.cells(assignments, ready=False).values()
        fitting = prompter.compressor.work_ahead(all_cells) if prompter.compressor else []
        for place, cells in grouped(all_cells, lambda cell: cell.place).items():
            work[place] = _target_work(cells, growth if unwritten or search else 0)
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
    """Each rationale may take several attempts, and a demonstration that fails them all gives way to another."""
    study = design.study
    writer = study.demonstrator.writer
    slots = sum(len(drawn) for variant in study.variants for drawn in design.drawn(variant))
    most_examples = min(len(study.pool.examples), MOST_REDRAWS * slots)
    growth = _RETRY_WORDING + max(map(_size, study.pool.examples), default=0)
    work = {}
    for place, jobs in grouped(writer.jobs, lambda job: (f"helper {job.spec.helper.title}", job.spec.detail)).items():
        model = jobs[0].spec.helper
        requests = [job.last_request or job.request(study.models) for job in jobs]
        specs = len({job.spec.key for job in jobs})
        times = writer.attempts * math.ceil(specs * most_examples / len(jobs))
        work[place] = _Work(model, requests, times, growth, is_settled=not writer.failed)
        if search:
            settings = study.experiment.search
            count = settings.sets * settings.candidates * study.pool.total(study.variants[-1].condition)
            candidates = [_another(requests[number % len(requests)], number) for number in range(count)]
            work[place[0], "candidates"] = _Work(model, candidates, writer.attempts, growth)
    return work


def _target_work(cells: Sequence[Cell], growth_of_a_demo: int) -> _Work:
    requests = [request for cell in cells for request in cell.requests]
    growth = growth_of_a_demo * len(cells[0].program.demos)
    return _Work(cells[0].model, requests, growth=growth, is_settled=not growth)


def _development_work(study: Study, work: dict[Place, _Work]) -> dict[Place, _Work]:
    """A search's whole budget, in requests like those of its test."""
    (target,) = study.targets
    tested = work[target, study.variants[-1].name]
    search = study.experiment.search
    count = min(search.requests, search.sets * search.orders * search.candidates * len(study.corpus.dev))
    requests = [_another(tested.requests[number % len(tested.requests)], number) for number in range(count)]
    growth = tested.growth + max(map(_size, study.corpus.dev), default=0)
    return {(target, "development"): replace(tested, requests=requests, growth=growth)} if requests else {}


def _another(request: Request, number: int) -> Request:
    """A request of the same size, which is neither cached nor a repeat."""
    return replace(request, sampling=replace(request.sampling, sample=-1 - number))


def _size(example: Example) -> int:
    """In bytes, of which a token has at least one."""
    texts = [*example.inputs.values(), *example.options, example.rationale or "", *(example.columns or {}).values()]
    return sum(len(text.encode(errors="replace")) for text in texts)


def _caps(request: Request) -> list[int]:
    """The token cap of each try that a request may take."""
    first = request.sampling.max_tokens
    return [first, *(cap for cap in room.CAPS if request.more_room and cap > first)]


def _most_output(request: Request) -> int:
    return _caps(request)[-1]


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
        yield "For API models, a token is taken as four characters (one byte in the bounds), and no context is known."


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
    output = sum(request.sampling.max_tokens for request in pending)

    most_requests = most_sent = most_output = 0
    for request in pending if work.is_settled else work.requests:
        times = work.times * (2 if backend.remote and request.sampling.patient_stop else 1)  # once more, with no stop
        size = sum(
            len(each["content"].encode(errors="replace")) + _TOKENS_A_MESSAGE for each in request.prompt.messages
        )
        caps = _caps(request)
        most_requests += times * len(caps)
        most_sent += times * len(caps) * (size + work.growth)
        most_output += times * sum(caps)
    price = model.price
    bounds = [cost(price, model.batch, most_sent, most_output, written=written) for written in (0, most_sent) if price]
    waiting = set(map(room.first_key, uncached))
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
        max_requests=most_requests,
        max_prompt_tokens=most_sent,
        max_output_tokens=most_output,
        cost=max(bounds, default=None),
    )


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

    is_priced = any(row.cost is not None for row in rows)
    subject = f"If nothing settles early, the {command}" if may_stop else f"The {command}"
    price = f", costing about {total('expected_cost'):,.4f}" if is_priced else ""
    yield (
        f"{subject} would send {counted(int(total('to_send')), 'request')} with "
        f"{total('new_tokens') + total('shared_tokens'):,} prompt tokens, {total('new_tokens'):,} of them new{price}."
    )
    price = f", and cost up to {total('cost'):,.4f}" if is_priced else ""
    if total("max_requests"):
        yield (
            f"If every response needed all its tries and the most room, it would send up to {total('max_requests'):,} "
            f"and generate up to {total('max_output_tokens'):,} tokens{price}. `budget` sets a lower limit."
        )
    if total("too_long"):
        yield f"{counted(int(total('too_long')), 'prompt')} will not fit, so the {command} would be refused."
