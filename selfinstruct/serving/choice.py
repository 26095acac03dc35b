"""Which of a run's prompts `load`, `predict` and `export` take."""

from collections.abc import Sequence
from statistics import fmean

from selfinstruct.analysis.comparisons import Difference
from selfinstruct.analysis.intervals import ALPHA
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.types import Trial
from selfinstruct.models.backend import prefix_characters
from selfinstruct.runs.manifest import Manifest
from selfinstruct.runs.record import RunRecord

_MOST_CHALLENGERS = 10


def choose_trial(
    record: RunRecord, condition: str | None = None, target: str | None = None, choose: bool = False, **filters: object
) -> tuple[Trial, str]:
    """A trial with the named condition's prompt, or if it may `choose`, the recommended one's. And the reason.

    `filters` name a seed, an item or a draw. Without any, the first draw is taken: the best one's lead is mostly luck.
    """
    if record.manifest.imported:
        raise InputError(
            "This run's responses were imported, so it has no prompt or model to use. "
            "To serve a prompt, make it a condition's `prompt` in an experiment file, and run that."
        )
    trials = [trial for trial in record.trials if trial.responses]
    if not trials:
        raise InputError("The run has no responses yet, so it has no prompt to use.")
    reason = ""
    if record.manifest.search and not (condition or choose):
        condition = _confirmed_winner(record)
    trials = _having(trials, "condition", condition)
    trials = _having(trials, "target", target)
    if choose and (not condition or len({trial.target for trial in trials}) > 1):
        trials, reason = _best_value(record, trials)
    for flag in ("condition", "target"):
        present = dict.fromkeys(getattr(trial, flag) for trial in trials)
        if len(present) > 1:
            raise InputError(f"The run has more than one {flag}, so name one with --{flag}. {suggest('', present)}")
    for flag, wanted in filters.items():
        trials = _having(trials, flag, wanted)
    return min(trials, key=lambda trial: trial.draw), reason


def _confirmed_winner(record: RunRecord) -> str:
    results = record.rescored().results
    winners = [row for row in results.summary if row.condition == "searched"]
    if any(_is_beaten(results, row, results.summary) for row in winners):
        raise InputError("The search's winner did worse than another prompt in its test. Name one with --condition.")
    return "searched"


def _having(trials: list[Trial], flag: str, wanted: object) -> list[Trial]:
    """The trials with the value that a flag names, or all of them if it names none."""
    if wanted is None:
        return trials
    values = [trial.item.id if flag == "item" else str(getattr(trial, flag)) for trial in trials]
    matching = [trial for trial, value in zip(trials, values, strict=True) if value == str(wanted)]
    if not matching:
        advice = suggest(str(wanted), dict.fromkeys(values))
        raise InputError(f"--{flag} {wanted}: the run has no response for it. {advice}")
    return matching


def _best_value(record: RunRecord, rows: list[Trial]) -> tuple[list[Trial], str]:
    """The trials of the cheapest target and condition that no other is shown to beat."""
    manifest = record.manifest
    if manifest.status != "complete":
        raise InputError("The run is not complete, so it cannot say which prompt is best. Carry it on, or name one.")
    results = record.rescored().results
    places = {row.place for row in rows}
    entrants = [row for row in results.summary if (row.target, row.condition) in places]
    usable = [row for row in entrants if not obstacle(manifest, row.condition)]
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
    far = 2 * results.margin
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
    trials = results.scored((row.target, row.condition))
    sent = [(each.prompt, each.completion.text) for trial in trials for each in trial.responses if each.prompt]
    sizes = [prefix_characters(prompt.prefix) + len(prompt.suffix + text) for prompt, text in sent]
    return fmean(sizes or [0]) * results.plan.conditions[row.condition].samples


def obstacle(manifest: Manifest, condition: str) -> str | None:
    """Why a condition cannot be used on new items, if it cannot."""
    retrieves = manifest.conditions[condition].retrieves
    if retrieves and not manifest.pool:
        return "it retrieves from a pool that this folder lacks until its experiment is run once more"
    if retrieves and manifest.pool and condition not in manifest.pool.conditions:
        return "the rows that it retrieves get their rationales from a model that a run folder cannot reach"
    compress = manifest.settings.conditions[condition].compress
    if compress and compress["method"] != "compact":
        return f"it is compressed by {compress['method']}, and a run folder holds only the full prompt"
    return None
