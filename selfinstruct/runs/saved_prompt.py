"""A finished run's prompt, taken from the run folder for `predict` and `export`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from selfinstruct.analysis.comparisons import Difference
from selfinstruct.analysis.intervals import ALPHA
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.analysis.scoring import task_of
from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.rows import RunRecord
from selfinstruct.core.types import Demonstration, Prompt, Response
from selfinstruct.models.backend import prefix_characters
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.prompting.user_prompt import as_template

_MOST_CHALLENGERS = 10


@dataclass(frozen=True)
class SavedPrompt:
    """The prompt behind one of a run's responses, and the `reason` for taking it."""

    record: RunRecord
    response: Response
    reason: str = ""

    @property
    def samples(self) -> int:
        return self.record.manifest.conditions[self.response.condition].samples

    def prompt(self) -> FewShotPrompt | None:
        """A fresh copy, under the prefix that was sent. None if the folder lacks the task or the item's template."""
        record = self.record
        response = self.response
        task = task_of(record.manifest)
        if not task:
            return None
        rows = [demo for demo in record.demos if (demo.condition, demo.draw) == (response.condition, response.draw)]
        rows = [demo for demo in rows if demo.item in (None, response.id)]
        demos = [Demonstration(row.example(), row.shown_label, row.rationale, row.source) for row in rows]
        settings = record.manifest.prompts[response.target][response.condition]
        sent = record.prompt_of(response)
        prompt = FewShotPrompt.load(settings, task, demos, response.seed)
        if not record.retrieves(response.condition):
            prompt = replace(prompt, sent_prefix=sent.prefix)
        item = record.items_by_id[response.id].example()
        return prompt if prompt.request(item).prompt.messages == sent.messages else None

    def template(self) -> Prompt | None:
        """The prompt with `str.format` placeholders, if any such template equals it for all the run's items."""
        items = {item.id: item.example() for item in self.record.items}
        prompt = self.prompt()
        if prompt:
            return prompt.template(list(items.values()))
        # All that is known of its wording is what was sent.
        cell = self.response.place, self.response.draw
        sent = [(items[row.id], row.suffix) for row in self.record.responses if (row.place, row.draw) == cell]
        return as_template(self.record.prefixes[self.response.prefix], sent, sent)

    def __str__(self) -> str:
        first = self.response
        return f"{first.condition}{self.reason}, with draw {first.draw} (seed {first.seed}), on {first.target}"


def pick_prompt(
    record: RunRecord, condition: str | None = None, target: str | None = None, choose: bool = False, **filters: object
) -> SavedPrompt:
    """The named condition's prompt, or if it may `choose`, the best value, or else a search's winner.

    `filters` name a seed, an item or a draw. Without any, the first draw is taken: the best one's lead is mostly luck.
    """
    if not record.responses:
        raise InputError("The run has no responses yet, so it has no prompt to use.")
    reason = ""
    if record.manifest.search and not (condition or choose):
        condition = _confirmed_winner(record)
    rows = _having(record.responses, "condition", condition)
    rows = _having(rows, "target", target)
    if choose and (not condition or len({row.target for row in rows}) > 1):
        rows, reason = _best_value(record, rows)
    for flag in ("condition", "target"):
        present = dict.fromkeys(getattr(row, flag) for row in rows)
        if len(present) > 1:
            raise InputError(f"The run has more than one {flag}, so name one with --{flag}. {suggest('', present)}")
    for flag, wanted in filters.items():
        rows = _having(rows, flag, wanted)
    return SavedPrompt(record, min(rows, key=lambda row: row.draw), reason)


def _confirmed_winner(record: RunRecord) -> str:
    results = Results.rescored(record)
    winners = [row for row in results.summary if row.condition == "searched"]
    if any(_is_beaten(results, row, results.summary) for row in winners):
        raise InputError("The search's winner did worse than another prompt in its test. Name one with --condition.")
    return "searched"


def _having(rows: list[Response], flag: str, wanted: object) -> list[Response]:
    """The rows with the value that a flag names, or all of them if it names none."""
    if wanted is None:
        return rows
    field = "id" if flag == "item" else flag
    matching = [row for row in rows if str(getattr(row, field)) == str(wanted)]
    if not matching:
        present = dict.fromkeys(str(getattr(row, field)) for row in rows)
        raise InputError(f"--{flag} {wanted}: the run has no response for it. {suggest(str(wanted), present)}")
    return matching


def _best_value(record: RunRecord, rows: list[Response]) -> tuple[list[Response], str]:
    """The rows of the cheapest target and condition that no other is shown to beat."""
    manifest = record.manifest
    if manifest.status != "complete":
        raise InputError("The run is not complete, so it cannot say which prompt is best. Carry it on, or name one.")
    results = Results.rescored(record)
    places = {row.place for row in rows}
    entrants = [row for row in results.summary if (row.target, row.condition) in places]
    usable = [row for row in entrants if not obstacle(record, row.condition)]
    settings = manifest.settings.conditions
    unspoiled = [row for row in usable if not (settings[row.condition].corrupt or settings[row.condition].compress)]
    field = sorted(unspoiled or usable or entrants, key=lambda row: -(row.value or 0))
    contenders = [row for row in field if not _is_beaten(results, row, field[:_MOST_CHALLENGERS])] or field[:1]
    best = min(contenders, key=lambda row: _expense(results, row, contenders))
    among = "" if len(field) == len(entrants) else " of those that are fit for use"
    top = "most accurate" if results.measure == "accuracy" else f"highest in {results.measure}"
    reason = f", the {top}{among} ({best.value or 0:.1%})"
    if len(contenders) > 1:
        reason = f", the cheapest of {len(contenders)} that cannot be told apart ({best.value or 0:.1%})"
    return [row for row in rows if row.place == (best.target, best.condition)], reason


def _is_beaten(results: Results, row: SummaryRow, challengers: Sequence[SummaryRow]) -> bool:
    """Whether another is shown to be better, or is far ahead on too few items to show it.

    Each test stands alone, without the table's correction, since passing over an equal does little harm.
    """
    far = 2 * results.manifest.experiment.margin / 100
    own = results.tally((row.target, row.condition))
    for other in challengers:
        difference = Difference.of(results.tally((other.target, other.condition)), own, results.board.clusters)
        lead = difference.spread.mean if difference else (other.value or 0) - (row.value or 0)
        if lead > far or (difference and difference.spread.interval(ALPHA)[0] > 0):
            return True
    return False


def _expense(results: Results, row: SummaryRow, rivals: Sequence[SummaryRow]) -> float:
    """Money where all the rivals have a price, and else the characters that an item takes."""
    if all(rival.costs.cost_per_1000 is not None for rival in rivals):
        return row.costs.cost_per_1000 or 0
    responses = results.board.samples[row.target, row.condition]
    prefixes = results.record.prefixes
    sizes = [prefix_characters(prefixes[each.prefix]) + len(each.suffix + each.completion.text) for each in responses]
    return fmean(sizes) * results.manifest.conditions[row.condition].samples


def obstacle(record: RunRecord, condition: str) -> str | None:
    pool = record.manifest.pool
    if record.retrieves(condition) and not pool:
        return "it retrieves from a pool that this folder lacks until its experiment is run once more"
    if record.retrieves(condition) and pool and condition not in pool.conditions:
        return "the rows that it retrieves get their rationales from a model that a run folder cannot reach"
    compress = record.manifest.settings.conditions[condition].compress
    if compress and compress["method"] != "compact":
        return f"it is compressed by {compress['method']}, and a run folder holds only the full prompt"
    return None
