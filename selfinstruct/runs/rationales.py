"""The stage in which helpers write, and in which a demonstration that one fails on is replaced."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cache

from selfinstruct.core.rows import grouped
from selfinstruct.models.token_limits import first_key
from selfinstruct.prompting.helper import HelperRow, RationaleJob
from selfinstruct.prompting.rationales import File, Helper
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.prompter import check_sources
from selfinstruct.runs.study import Study

MOST_REDRAWS = 20  # for each demonstration, on average


def write_rationales(
    study: Study, design: Design, assignments: list[Assignment], unusable: dict[int, set[str]] | None = None
) -> list[Assignment]:
    """Have the helpers write. An example that a helper fails on is replaced by the draw's next, in all conditions.

    `unusable` has the keys of those examples for each draw, as far as earlier rounds found them.
    """
    writer = study.demonstrator.writer
    helpers = {name: source for name, source in study.demonstrator.sources.items() if isinstance(source, Helper)}
    unusable = {} if unusable is None else unusable
    if not helpers:
        return assignments
    unwritten = cache(lambda: _not_in_sheets(study))
    drawn = list(assignments)
    open_draws = grouped(range(len(drawn)), lambda position: drawn[position].draw.number)
    shown = {(each.draw.number, example.key) for each in assignments for example in each.examples}
    redraws_left = (MOST_REDRAWS - 1) * len(shown)
    while open_draws:
        jobs = []
        for draw, positions in open_draws.items():
            barred = unusable.setdefault(draw, set())
            for position in positions:
                if any(example.key in barred for example in drawn[position].examples):
                    drawn[position] = design.redrawn(drawn[position], barred | unwritten())
                jobs += [(draw, job) for job in _order(helpers, drawn[position])]
        if _displaces_target(study):  # so it writes for several rounds at once
            for each in design.upcoming():
                _order(helpers, each)
        writer.write(study.models)
        failed = {(draw, job.example.key) for draw, job in jobs if job.is_unusable}
        new = [(draw, key) for draw, key in sorted(failed) if key not in unusable[draw]]
        redraws_left -= len(new)
        if writer.hopeless or redraws_left < 0:
            return assignments
        for draw, key in new:
            unusable[draw].add(key)
        open_draws = {draw: open_draws[draw] for draw, _ in new}
    check_sources(study, drawn)
    return drawn


def recall_rationales(study: Study, stored: Sequence[HelperRow]) -> None:
    """Queue what a resumed run's helpers wrote. Their failures are in no kept draw, but count among their costs."""
    keys = {first_key(row.key) for row in stored}
    rows = {row.id: row for row in study.corpus.pool} if stored else {}
    specs = [source.spec for source in study.demonstrator.sources.values() if isinstance(source, Helper)]
    for name, spec in itertools.product(dict.fromkeys(row.id for row in stored if row.id in rows), specs):
        request = RationaleJob(spec, rows[name]).request(study.models)
        if keys.issuperset(study.models.look_up(spec.helper, [request])):
            study.demonstrator.writer.job(spec, rows[name])


def _order(helpers: Mapping[str, Helper], assignment: Assignment) -> list[RationaleJob]:
    """Queue an assignment's examples with its own helper, and with any that must solve what all conditions show."""
    if assignment.demos is not None:
        return []
    asked = [helper for name, helper in helpers.items() if helper.solves or name == assignment.variant.name]
    return [helper.context.writer.job(helper.spec, example) for helper in asked for example in assignment.examples]


def _not_in_sheets(study: Study) -> set[str]:
    """The keys of the pool's rows that cannot be a replacement, since a person has written no rationale for them."""
    sheets = [source for source in study.demonstrator.sources.values() if isinstance(source, File)]
    return {example.key for sheet in sheets for example in study.pool.examples if sheet.rationale(example) is None}


def _displaces_target(study: Study) -> bool:
    """Whether writing the queued rationales would take a target out of memory."""
    helpers = {job.spec.key: job.spec.helper for job in study.demonstrator.writer.waiting}.values()
    writing = {backend for backend in map(study.models.backend, helpers) if not backend.remote}
    answering = {backend for backend in map(study.models.backend, study.targets.values()) if not backend.remote}
    return bool(writing and answering and writing != answering)
