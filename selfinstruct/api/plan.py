"""`plan`: what a run would send and cost. It calls no model."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Unpack

from selfinstruct.analysis.intervals import DISAGREEMENT, DRAW_DEVIATION, detectable_difference
from selfinstruct.analysis.looks import Look
from selfinstruct.api.run import prompter_for, resumed_study
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import counted, log
from selfinstruct.core.memory import rare_collections
from selfinstruct.core.rows import as_json, grouped
from selfinstruct.core.types import Place, Prompt, Request
from selfinstruct.experiment.load import ExperimentFile, ExperimentSource, assigned
from selfinstruct.experiment.model import Model, shared_currency
from selfinstruct.methods.search.finalists import with_finalists
from selfinstruct.methods.search.search import Search
from selfinstruct.models.backend import by_prefix
from selfinstruct.models.budget import cost
from selfinstruct.models.completer import Completer
from selfinstruct.models.token_limits import first_key
from selfinstruct.prompting.helper import RationaleJob
from selfinstruct.reports.numbers import money, number, percent
from selfinstruct.reports.tables import Column, Document, table
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.design import Design
from selfinstruct.runs.development import MOST_FITTED_ROWS
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.study import Options, Study, load_with

_USUAL_WORDS = {"one-sentence": 25, "detailed": 70}
_SAMPLED_REQUESTS = 10_000
_FEWEST_SAMPLED = 200  # items
_SAMPLED_FROM = 5  # a run is sampled if it has this many times the sample's items
_COUNTS = ("requests", "cached", "to_send", "shared_tokens", "new_tokens", "too_long")
_COSTS = ("expected_cost", "cost_of_1000_more_tokens")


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
    currency: str | None = None


@dataclass(frozen=True)
class Work:
    """One model's requests."""

    model: Model
    requests: Sequence[Request]


_COLUMNS: list[Column[PlanRow]] = [
    ("condition", lambda row: row.condition),
    ("requests", lambda row: number(row.requests)),
    ("cached", lambda row: number(row.cached)),
    ("to send", lambda row: number(row.to_send)),
    ("shared prefix tokens", lambda row: number(row.shared_tokens)),
    ("other tokens", lambda row: number(row.new_tokens)),
    ("too long", lambda row: number(row.too_long or None)),
    ("cost", lambda row: money(row.expected_cost, row.currency)),
]


class Estimate(Summary):
    prompts: dict[Place, Prompt]
    """The first prompt of each target and condition."""
    detectable_difference: float
    totals: list[str]


@rare_collections()
def plan(experiment: ExperimentSource, *, search: bool = False, **options: Unpack[Options]) -> Estimate:
    """Estimate a run's requests, tokens and cost, and the smallest difference that it could detect.

    With `search`, estimate a search instead. No model is called.
    """
    file = load_with(experiment, options)
    if search:
        return _estimate(Study(with_finalists(file), options), searched=file)
    resumed = resumed_study(file, options)
    study = resumed or Study(file, options)
    result = None if resumed else _estimate_from_sample(study, experiment, options)
    result = result or _estimate(study)
    if "search" in file.experiment.model_fields_set:
        result._document.findings += plan(experiment, search=True, **options).totals
    return result


def announce(work: dict[Place, Work], models: Completer) -> None:
    """Say what a command that works on a finished run is about to send and cost, or refuse one that cannot start."""
    seen: set[str] = set()
    rows = [_row(place, own, models, seen) for place, own in work.items() if own.requests]
    for row in rows:
        if row.to_send:
            models.backend(work[row.model, row.condition].model).check_access()
    for sentence in _totals([replace(row, too_long=0) for row in rows], "command", may_stop=False):
        log.info("%s", sentence)


def _estimate_from_sample(study: Study, experiment: ExperimentSource, options: Options) -> Estimate | None:
    """A large run is counted on its first items, which are a random sample. None if it must be counted in full."""
    items = len(study.corpus.items)
    for_an_item = len(study.targets) * len(study.experiment.seeds) * sum(v.condition.samples for v in study.variants)
    limit = max(_FEWEST_SAMPLED, _SAMPLED_REQUESTS // for_an_item)
    if items < _SAMPLED_FROM * limit:
        return None
    overrides = {key: value for key, value in assigned(options.get("set")).items() if key != "data.limit"}
    sample = Study(load_with(experiment, options | {"limit": limit, "set": overrides}), options)
    estimate = _estimate(sample, scale=items / len(sample.corpus.items))
    # An earlier run with a lower limit would have cached just these items, and their rationales.
    return None if any(row["cached"] for row in estimate._rows) else estimate


def _scaled(row: PlanRow, scale: float) -> PlanRow:
    counts = {name: round(scale * getattr(row, name)) for name in _COUNTS}
    costs = {name: getattr(row, name) and scale * getattr(row, name) for name in _COSTS}
    return replace(row, **counts, **costs)


def _estimate(study: Study, searched: ExperimentFile | None = None, scale: float = 1) -> Estimate:
    """Estimate a study's work. Missing rationales get placeholders, so the study cannot be run afterwards."""
    with study:
        search = Search(searched, study, prompter_for) if searched else None
        design = design_of(study)
        assignments = design.assignments()
        prompter = prompter_for(design)
        for assignment in assignments:
            study.demonstrator.sources[assignment.variant.name].order(assignment.examples)
        study.demonstrator.writer.write(study.models, cached_only=True)
        unwritten = study.demonstrator.writer.failed
        work = _helper_work(study)
        _fill_with_placeholders(unwritten)
        all_cells = prompter.cells(assignments, ready=False).values()
        fitting = prompter.compressor.work_ahead(all_cells) if prompter.compressor else []
        for place, cells in grouped(all_cells, lambda cell: cell.place).items():
            work[place] = Work(cells[0].model, [request for cell in cells for request in cell.requests])
        work |= _fitting_work(study, work)
        if search:
            work |= _search_work(search, work)
        work |= _grading_work(study, all_cells, work)
        seen: set[str] = set()
        rows = [_row(place, own, study.models, seen) for place, own in work.items()]
        if scale > 1:
            rows = [_scaled(row, _growth(row, design, scale)) for row in rows]
        counts_exactly = all(study.models.backend(own.model).counts_exactly for own in work.values())

    notes = list(_caveats(study, rows, bool(unwritten), counts_exactly))
    if scale > 1:
        notes.append(f"The run is large, so the counts are estimated from {counted(len(design.items), 'item')}.")
    smallest, power = _power(design, scale)
    totals = list(_totals(rows, "search" if search else "run", design.stops_early))
    if search:
        totals.append(
            "This estimate assumes prompts as long as the starting prompt. More demonstrations or rationales cost more."
        )
    helper_part = _helper_cost([row for row in rows if row.model.startswith("helper ")])
    tables = [table(title, own, _COLUMNS) for title, own in grouped(rows, lambda row: row.model).items()]
    document = Document(study.experiment.name, tables, notes, [*totals, *helper_part, *fitting, power])
    result = Estimate([as_json(row) for row in rows], document)
    result.prompts = {place: own.requests[0].prompt for place, own in work.items() if place[0] in study.targets}
    result.detectable_difference = smallest
    result.totals = totals
    return result


def _growth(row: PlanRow, design: Design, scale: float) -> float:
    """How many times a sample's work the whole run has. A helper writes only once for each row of the pool."""
    if row.model.startswith("helper "):
        jobs = design.study.demonstrator.writer.jobs
        share_of_pool = len({job.example.key for job in jobs}) / len(design.pool.examples)
        study = design.study
        is_fixed = not (study.experiment.design or any(each.condition.retrieves for each in study.variants))
        return 1 if is_fixed else (1 - (1 - share_of_pool) ** scale) / share_of_pool
    return 1 if row.condition.endswith(" (fit)") else scale


def _helper_work(study: Study) -> dict[Place, Work]:
    """A request for each rationale."""
    jobs = grouped(study.demonstrator.writer.jobs, lambda job: (f"helper {job.spec.helper.title}", job.spec.detail))
    return {
        place: Work(own[0].spec.helper, [job.last_request or job.request(study.models) for job in own])
        for place, own in jobs.items()
    }


def _fitting_work(study: Study, work: dict[Place, Work]) -> dict[Place, Work]:
    """The development requests of the conditions with `decide: fitted`."""
    fitted = {variant.name for variant in study.variants if variant.condition.decide == "fitted"}
    count = min(MOST_FITTED_ROWS, len(study.corpus.dev))
    return {(target, f"{name} (fit)"): like(own, count) for (target, name), own in work.items() if name in fitted}


def _grading_work(study: Study, cells: Collection[Cell], work: dict[Place, Work]) -> dict[Place, Work]:
    """A request for each response. One that has not arrived is taken to fill its token limit."""
    grader = study.evaluator.grader
    if not grader:
        return {}
    trials = study.evaluator.trials(cells)
    texts = grader.texts(trials)
    targets = [own for (name, _), own in work.items() if name in study.targets]
    unasked = sum(len(own.requests) for own in targets) - sum(len(trial.responses) for trial in trials)
    placeholder = " ..." * targets[0].requests[0].sampling.max_tokens
    usual = Work(grader.model, [grader.request((item, placeholder)) for item in study.corpus.items])
    requests = [*map(grader.request, texts), *like(usual, unasked).requests]
    return {(f"grader {grader.model.title}", "all"): Work(grader.model, requests)} if requests else {}


def _search_work(search: Search, work: dict[Place, Work]) -> dict[Place, Work]:
    """The requests of a search and of its winner's test, assumed to be the size of the starting prompt's."""
    (target,) = search.study.targets
    tested = work[target, "unsearched"]
    added = {
        (target, "searched"): like(tested, len(tested.requests)),
        (target, "development"): like(tested, search.most_requests, first=len(tested.requests)),
    }
    if writing := search.helper_work():
        job, count = writing
        helper = job.spec.helper
        added[f"helper {helper.title}", "candidates"] = like(Work(helper, [job.request(search.study.models)]), count)
    return added


def like(work: Work, count: int, first: int = 0) -> Work:
    """`count` requests of the same size as those in `work`, none of which is cached or a duplicate."""
    numbered = zip(range(first, first + count), itertools.cycle(work.requests))
    return Work(work.model, [replace(each, sampling=replace(each.sampling, sample=-1 - n)) for n, each in numbered])


def _caveats(study: Study, rows: Sequence[PlanRow], has_unwritten: bool, counts_exactly: bool) -> Iterator[str]:
    """What the counts leave out, or can only guess."""
    for name, path in study.demonstrator.skipped.items():
        yield f"{name} needs your rationales in {path}, and is left out."
    if has_unwritten:
        yield "Helper rationales that are not written yet are counted at a typical length."
    design = study.experiment.design
    if design and design.pause_after:
        yield "The counts are for the whole run, including what comes after `design.pause_after`."
    repeats = sum(row.requests - row.cached - row.to_send for row in rows)
    if repeats:
        yield f"Not sent, since they duplicate other requests: {counted(repeats, 'request')}."
    if not counts_exactly:
        yield (
            "For API models, a token is estimated as four characters, and prompts are not checked against the "
            "context length."
        )


def _fill_with_placeholders(jobs: Sequence[RationaleJob]) -> None:
    """Give each job a placeholder of typical length. All differ, or their prompts would be counted as duplicates."""
    for serial, job in enumerate(jobs, start=1):
        words = job.spec.max_words or _USUAL_WORDS[job.spec.detail]
        job.rationale = f"[helper rationale {serial}{' ...' * (words - 3)}]"


def _row(place: Place, work: Work, models: Completer, seen: set[str]) -> PlanRow:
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
    unlimited = sum(request.may_retry for request in pending)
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
        currency=price.currency if price else None,
    )


def _response_tokens(work: Work, models: Completer) -> float:
    """The tokens to expect in a response: its first limit, unless the cached responses have needed more."""
    request = work.requests[0]
    usual = models.engines.token_limit(models.backend(work.model), request).usual() if request.may_retry else []
    return max(request.sampling.max_tokens, fmean([attempt.completion_tokens or 0 for attempt in usual] or [0]))


def _power(design: Design, scale: float) -> tuple[float, str]:
    """The smallest difference that the design would find, and a sentence on it."""
    study = design.study
    comparisons = len(study.family)
    items = round(scale * len(design.items))
    draws = round(scale * len(design.draws)) if study.experiment.design else len(design.draws)
    clusters = round(scale * len({item.cluster for item in design.items}))
    level = Look(design.plan, len(design.items)).level(comparisons)
    smallest = detectable_difference(items, clusters, level, len(study.experiment.seeds), draws)
    sentence = (
        f"With {counted(items, 'item')}, {counted(draws, 'draw')} of demonstrations and "
        f"{counted(comparisons, 'comparison')}, the run is likely to detect a difference of about "
        f"{percent(smallest)} points or more (80% power). That assumes that conditions disagree on "
        f"{DISAGREEMENT:.0%} of items"
    )
    if draws == 1:
        return smallest, f"{sentence}. The result will hold only for this one draw of demonstrations."
    return smallest, f"{sentence}, and that their difference varies by {DRAW_DEVIATION * 100:g} points between draws."


def _helper_cost(rows: Sequence[PlanRow]) -> Iterator[str]:
    to_send = sum(row.to_send for row in rows)
    if to_send:
        price = _costing(rows)
        yield f"The helper gets {to_send:,} of those requests{price}. Later runs reuse what it writes."


def _costing(rows: Sequence[PlanRow]) -> str:
    costs = [row.expected_cost for row in rows if row.expected_cost is not None]
    return f", costing about {money(sum(costs), _currency(rows))}" if costs else ""


def _currency(rows: Sequence[PlanRow]) -> str | None:
    return shared_currency(row.currency for row in rows if row.expected_cost is not None)


def _totals(rows: Sequence[PlanRow], command: str, may_stop: bool) -> Iterator[str]:
    def total(column: str) -> float:
        return sum(getattr(row, column) or 0 for row in rows)

    subject = f"If no condition stops early, the {command}" if may_stop else f"The {command}"
    yield (
        f"{subject} would send {counted(int(total('to_send')), 'request')} with "
        f"{total('new_tokens') + total('shared_tokens'):,} prompt tokens, {total('new_tokens'):,} of them outside a "
        f"shared prefix{_costing(rows)}."
    )
    if any(row.expected_cost and row.shared_tokens for row in rows):
        yield "That cost counts every prompt token at full price, so a provider's prompt cache may lower it."
    if more := total("cost_of_1000_more_tokens"):
        price = money(more, _currency(rows))
        yield (
            f"A model that reasons at length costs more: {price} for every 1,000 further tokens in each response. "
            "Set `budget` to limit the cost."
        )
    if total("too_long"):
        yield (
            f"{counted(int(total('too_long')), 'prompt')} will not fit the model's context, so the {command} would be "
            "refused."
        )
