"""Which of a run's prompts `load`, `predict` and `export` take."""

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.types import Place, Trial
from selfinstruct.runs.record import RunRecord

_REASONS = {
    "better": "which is significantly better than the baseline",
    "cheaper": "which is cheaper than the baseline and shown to be within the margin of it",
    "baseline": "since no other condition is shown to be better, or as good and cheaper",
}


def choose_trial(
    record: RunRecord, condition: str | None = None, target: str | None = None, **filters: object
) -> tuple[Trial, str]:
    """A trial with the recommended prompt, among those of any `condition` and `target` that is named. And the reason.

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
    trials = _having(trials, "condition", condition)
    trials = _having(trials, "target", target)
    targets = [target] if target else record.manifest.targets
    if len(targets) > 1 or (len(record.manifest.conditions) > 1 and not condition):
        place, reason = _recommended(record, targets, condition)
        trials = [trial for trial in trials if trial.place == place]
    for flag, wanted in filters.items():
        trials = _having(trials, flag, wanted)
    return min(trials, key=lambda trial: trial.draw), reason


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


def _recommended(record: RunRecord, targets: list[str], condition: str | None) -> tuple[Place, str]:
    """What the report recommends. Where a condition is named, only its target is left to choose."""
    advice = "name the prompt with --condition" + (" and --target" if len(targets) > 1 else "")
    if record.manifest.status != "complete":
        raise InputError(f"The run is not complete, so it recommends no prompt. Resume it, or {advice}.")
    results = record.rescored().results
    contest = results.contest(targets, [condition] if condition else None)
    if not contest.survivors:
        raise InputError(f"No ranked condition gave any answer, so the run recommends no prompt: {advice}.")
    recommendation = results.recommendation(contest, condition)
    return recommendation.place, f", {_REASONS[recommendation.reason]}"
