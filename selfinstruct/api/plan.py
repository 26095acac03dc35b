"""`plan`: what a run would send and cost. It calls no model."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Unpack

from selfinstruct.analysis.intervals import DISAGREEMENT, detectable_difference
from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import counted
from selfinstruct.core.types import Prompt, Request
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.model import Model
from selfinstruct.models.backend import by_prefix
from selfinstruct.models.budget import cost
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.sources.helper import Commission
from selfinstruct.reports.tables import CONDITION, Column, Document, number, percent, shown, table
from selfinstruct.runs.cells import build_cells
from selfinstruct.runs.demonstrations import Demonstrations
from selfinstruct.runs.study import Options, Study

_USUAL_WORDS = {"one-sentence": 25, "detailed": 70}
_COLUMNS: list[Column] = [
    CONDITION,
    ("requests", shown("requests", number)),
    ("cached", shown("cached", number)),
    ("to send", shown("to_send", number)),
    ("shared tokens", shown("shared_tokens", number)),
    ("new tokens", shown("new_tokens", number)),
    ("too long", shown("too_long", lambda count: number(count or None))),
    ("cost", shown("cost", lambda money: "" if money is None else f"{money:,.4f}")),
]


class Plan(Summary):
    prompts: dict[tuple[str, str], Prompt]
    """The first prompt of each target and condition."""
    detectable_difference: float


def plan(experiment: ExperimentSource, **options: Unpack[Options]) -> Plan:
    study = Study(experiment, options)
    targets, demos = study.targets(), Demonstrations(study)
    with study.completer() as models:
        stand_ins = {commission: _stand_in(commission, n) for n, commission in enumerate(demos.commissions.values(), 1)}
        demos.imagine_helpers(models, stand_ins.__getitem__)
        work: dict[tuple[str, str], list[Request]] = defaultdict(list)
        helpers = {}
        for commission in demos.commissions.values():
            helpers[title := f"helper {commission.helper.title}"] = commission.helper
            work[title, commission.detail].append(commission.last_request or commission.request(models))
        prompts: dict[tuple[str, str], Prompt] = {}
        for cell in build_cells(study, demos, models, trained=False):
            work[cell.target, cell.condition] += cell.requests
            prompts.setdefault((cell.target, cell.condition), cell.requests[0].prompt)
        named = helpers | targets
        seen: set[str] = set()
        rows: list[dict[str, Any]] = [
            {"model": title, "condition": name} | _counts(named[title], requests, models, seen)
            for (title, name), requests in work.items()
        ]
        estimated = [title for title, model in named.items() if not models.backend(model).counts_exactly]

    items, grid = study.corpus.items, study.loaded.grid
    comparisons = len(targets) * len({*grid.baselines.items(), *grid.contrasts})
    smallest = detectable_difference(len(items), len({item.cluster for item in items}), comparisons)
    notes = [f"{name} needs your rationales in {path}, and is left out." for name, path in demos.skipped.items()]
    if any(commission.rationale is None for commission in demos.commissions.values()):
        notes.append("Helper rationales that are not written yet are counted at a usual length.")
    if repeats := sum(row["requests"] - row["cached"] - row["to_send"] for row in rows):
        notes.append(f"Not sent, since they repeat another: {counted(repeats, 'request')}.")
    if estimated:
        notes.append("For API models, four characters are counted as a token, and context limits are not known.")
    found = [
        *_totals(rows),
        f"With {counted(len(items), 'item')} and {counted(comparisons, 'comparison')}, the smallest difference that is "
        f"found four times in five is about {percent(smallest)} points, if conditions disagree on "
        f"{DISAGREEMENT:.0%} of items. Variation between seeds can only raise it.",
    ]
    tables = [table(title, own, _COLUMNS) for title in named if (own := [row for row in rows if row["model"] == title])]
    result = Plan(rows, Document(study.experiment.name, tables, notes, found))
    result.prompts, result.detectable_difference = prompts, smallest
    return result


def _stand_in(commission: Commission, serial: int) -> str:
    """Each is unlike the rest, or prompts that differ only in their rationales would be counted as one."""
    words = commission.max_words or _USUAL_WORDS[commission.detail]
    return f"[helper rationale {serial}{' ...' * (words - 3)}]"


def _counts(model: Model, requests: Sequence[Request], models: Completer, seen: set[str]) -> dict[str, Any]:
    """A request that two cells share is sent once, and counted for the first."""
    backend, exchanges = models.backend(model), models.look_up(model, requests)
    pending = list({e.key: e.request for e in exchanges if e.outcome is None and e.key not in seen}.values())
    seen.update(exchange.key for exchange in exchanges)
    groups = ([pending[index].prompt for index in group] for group in by_prefix(pending))
    counts = [backend.count_tokens(prompts) for prompts in groups]
    sent = sum(count.total for cell in counts for count in cell)
    shared = sum(count.shared for cell in counts for count in cell[1:])
    output = sum(request.sampling.max_tokens for request in pending)
    return {
        "requests": len(requests),
        "cached": sum(exchange.outcome is not None for exchange in exchanges),
        "to_send": len(pending),
        "shared_tokens": shared,
        "new_tokens": sent - shared,
        "max_output_tokens": output,
        "too_long": len(backend.overlong(pending)),
        "cost": cost(model, sent, 0, output) if model.price else None,
    }


def _totals(rows: list[dict[str, Any]]) -> list[str]:
    def total(key: str) -> Any:
        return sum(row[key] or 0 for row in rows)

    sent = total("shared_tokens") + total("new_tokens")
    sentences = [
        f"The run would send {counted(total('to_send'), 'request')} with {sent:,} "
        f"prompt tokens, {total('new_tokens'):,} of them new, and generate at most {total('max_output_tokens'):,}."
    ]
    if any(row["cost"] is not None for row in rows):
        sentences.append(
            f"The priced models cost up to {total('cost'):,.4f}, with full-length responses and no cache discount."
        )
    if total("too_long"):
        sentences.append(f"{counted(total('too_long'), 'prompt')} will not fit, so the run would be refused.")
    return sentences
